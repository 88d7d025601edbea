"""Sentences as sequences of numbered words, so that stand-ins for text depend on no tokenizer."""

from itertools import chain, pairwise

import torch

from vprobe.data.batch import Batch
from vprobe.data.fields import Fields
from vprobe.data.split import Split
from vprobe.data.text import Texts

END = 0


class Words:
    """A mark stands after each sentence of a pair. A text without spaces is cut into its characters."""

    def __init__(self, split: Split) -> None:
        assert isinstance(split.source, Texts)
        rows = split.source.of_rows(split.rows)
        spaced = [" " in text.strip() or text.isascii() for text in chain.from_iterable(rows)]
        self.space = " " if 2 * sum(spaced) >= len(spaced) else ""
        self.where = split.source.where
        self._numbers = {"": END}

    def numbered(self, split: Split) -> Split:
        """The same examples as sequences. A new word gets the next number."""
        assert isinstance(split.source, Texts)
        numbers = self._numbers
        sequences = [
            [numbers.setdefault(word, len(numbers)) for text in row for word in (*self._words_of(text), "")]
            for row in split.source.of_rows(split.rows)
        ]
        lengths = torch.tensor(list(map(len, sequences)))
        fields = {"words": torch.tensor(list(chain.from_iterable(sequences)))}
        return Split.of(Fields(fields, lengths=lengths, sequences=frozenset(fields)), split.labels)

    def texts(self, batches: list[Batch]) -> Texts:
        """The sentences that these sequences spell."""
        words = list(self._numbers)
        rows = []
        for batch in batches:
            assert batch.present is not None
            for row, kept in zip(batch.values, batch.present, strict=True):
                rows.append(self._sentences(row[kept].tolist(), words))
        return Texts(list(map(list, zip(*rows, strict=True))), self.where)

    def _words_of(self, text: str) -> list[str]:
        return text.split() if self.space else list(text)

    def _sentences(self, numbers: list[int], words: list[str]) -> list[str]:
        ends = [-1, *(place for place, number in enumerate(numbers) if number == END)]
        return [self.space.join(words[n] for n in numbers[start + 1 : end]) for start, end in pairwise(ends)]
