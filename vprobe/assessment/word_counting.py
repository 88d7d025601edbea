"""A linear model on word counts, whose real accuracy anchors the estimate for a model of text.

A stand-in sentence holds only words that its class had in training. That flatters a model by anything from nothing to
25 points, as far as it leans on those words, and the stand-ins cannot show how far that is.
"""

import re
from collections.abc import Iterator

import numpy as np

from vprobe.data.split import Split, place_in_class
from vprobe.data.text import Texts
from vprobe.standins.making import Maker

FOLDS, ENOUGH_HELD_OUT = 10, 1500
# Scripts without spaces count by the character.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]|[^\W\u0e00-\u0eff\u3040-\u9fff]+")


class WordCounting:
    """`real_accuracy` is cross-validated on the maker's sample. Copies share a fold."""

    def __init__(self, maker: Maker) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.linear_model import SGDClassifier

        self._maker = maker
        labels = maker.sample.labels.numpy()
        self._counter = TfidfVectorizer(analyzer=list)
        x = self._counter.fit_transform(self._words_of(maker.sample))
        _, firsts, groups = np.unique(maker.pool.groups.numpy(), return_index=True, return_inverse=True)
        folds = (place_in_class(maker.sample.labels).numpy() + labels)[firsts][groups] % FOLDS
        hits: list[bool] = []
        for fold in np.unique(folds):
            self._model = SGDClassifier("log_loss", alpha=1e-5, max_iter=10, tol=None, random_state=0)
            self._model.fit(x[folds != fold], labels[folds != fold])
            hits += (self._model.predict(x[folds == fold]) == labels[folds == fold]).tolist()
            if len(hits) >= ENOUGH_HELD_OUT:
                break
        self.real_accuracy, self.stderr = float(np.mean(hits)), float(np.std(hits) / len(hits) ** 0.5)

    def accuracy_on(self, split: Split) -> float:
        """On other texts in the sample's form."""
        predicted = self._model.predict(self._counter.transform(self._words_of(split)))
        return float((predicted == split.labels.numpy()).mean())

    def _words_of(self, split: Split) -> Iterator[list[object]]:
        if isinstance(split.source, Texts):
            yield from (_WORD.findall(" ".join(row).lower()) for row in split.source.of_rows(split.rows))
            return
        for batch in self._maker.batches(split):
            assert batch.present is not None
            yield from (tokens[kept].tolist() for tokens, kept in zip(batch.values, batch.present, strict=True))
