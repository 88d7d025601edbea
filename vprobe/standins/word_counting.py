"""A linear model on word counts, whose real accuracy anchors the estimate for a model of text.

A stand-in sentence holds only words that its class had in training. That flatters a model by anything from nothing to
25 points, as far as it leans on those words, and the stand-ins cannot show how far that is.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from vprobe.data.examples import Examples, place_in_class
from vprobe.inputs.base import Inputs

FOLDS, ENOUGH_HELD_OUT = 10, 1500


class WordCounting:
    """The model, with its cross-validated `real_accuracy` on a sample. Duplicates, by their `groups`, share a fold."""

    def __init__(self, sample: Examples, groups: Tensor, words_in: Callable[[Inputs], list[list[Any]]]) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.linear_model import SGDClassifier

        self._words_in = words_in
        labels = sample.labels.numpy()
        self._counter = TfidfVectorizer(analyzer=list)
        x = self._counter.fit_transform(words_in(sample.inputs))
        _, firsts, places = np.unique(groups.numpy(), return_index=True, return_inverse=True)
        folds = (place_in_class(sample.labels).numpy() + labels)[firsts][places] % FOLDS
        hits: list[bool] = []
        for fold in np.unique(folds):
            self._model = SGDClassifier("log_loss", alpha=1e-5, max_iter=10, tol=None, random_state=0)
            self._model.fit(x[folds != fold], labels[folds != fold])
            hits += (self._model.predict(x[folds == fold]) == labels[folds == fold]).tolist()
            if len(hits) >= ENOUGH_HELD_OUT:
                break
        self.real_accuracy, self.stderr = float(np.mean(hits)), float(np.std(hits) / len(hits) ** 0.5)

    def accuracy_on(self, examples: Examples) -> float:
        """The accuracy on other texts of the sample's form."""
        predicted = self._model.predict(self._counter.transform(self._words_in(examples.inputs)))
        return float((predicted == examples.labels.numpy()).mean())
