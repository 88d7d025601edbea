"""Sentences, or pairs of them, as they were written."""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import torch
from torch import Tensor

from vprobe.errors import InputError
from vprobe.inputs.base import Coding, Inputs, OwnGenerator, Preparation, Tensors
from vprobe.inputs.batch import Batch
from vprobe.inputs.fields import Fields
from vprobe.inputs.keys import Keys, hashes_of

LONGEST_LINE = 200
END = 0
# Chinese or Thai that was cut into words has fewer characters than this between two spaces, on average.
MOST_PER_PIECE = 5
# Scripts without spaces count by the character.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]|[^\W\u0e00-\u0eff\u3040-\u9fff]+")


@dataclass(frozen=True, eq=False)
class Texts(Inputs):
    """One list of sentences, or two for pairs. `where` names the first of them, for a message."""

    lists: list[list[str]]
    where: str

    @classmethod
    def of_tuples(cls, examples: list[Any], where: str) -> "Texts":
        """Texts from a tuple of sentences for each example."""
        return cls(list(map(list, zip(*examples, strict=True))), where)

    def tuples(self) -> list[tuple[str, ...]]:
        """Each example's sentences."""
        return [tuple(texts[row] for texts in self.lists) for row in self.rows.tolist()]

    @property
    def stored_count(self) -> int:
        return len(self.lists[0])

    @property
    def form(self) -> str:
        return "sentences" if len(self.lists) == 1 else "pairs of sentences"

    @property
    def plan_facts(self) -> tuple[str, ...]:
        return "tokenizer", "max_tokens"

    def hashed(self) -> bytes:
        return hashlib.sha256("".join(map(json.dumps, self.tuples())).encode()).digest()

    @cached_property
    def keys(self) -> Keys:
        """Texts count as equal if they differ only in case, spacing or punctuation."""
        bare = [[_WORD.findall(text.casefold()) or text for text in row] for row in self.tuples()]
        exact, as_written = (hashes_of(json.dumps(row).encode() for row in rows) for rows in (bare, self.tuples()))
        return Keys(exact.astype("uint64"), as_written.astype("uint64"))

    def conformed(self, other: Inputs, name: str) -> Inputs:
        return super().conformed(_texts_of(other), name)

    def plain(self) -> list[str]:
        return [" ".join(sentences) for sentences in self.tuples()]

    def tensors(self, preparation: Preparation) -> Tensors:
        if preparation.tokenize is None:
            raise InputError(
                f"{self.where} holds words, and the model has no tokenizer. "
                "Give one with --tokenizer, or --drop the column if the others are the model's features."
            )
        return preparation.tokenize(self.of_tuples(self.tuples(), self.where).lists).tensors(preparation)

    def coding(self, preparation: Preparation) -> Coding:
        return WordCoding(self)

    def line(self, position: int) -> str:
        return " | ".join(texts[self.rows[position]] for texts in self.lists)[:LONGEST_LINE]


class WordCoding(Coding):
    """Sentences as sequences of numbered words, so that stand-ins for text depend on no tokenizer.

    A mark stands after each sentence of a pair. A text without spaces is cut into its characters.
    """

    may_be_rows = False

    def __init__(self, texts: Texts) -> None:
        spaced = list(map(_has_spaces, chain.from_iterable(texts.tuples())))
        self._space = " " if 2 * sum(spaced) >= len(spaced) else ""
        self._where = texts.where
        self._numbers = {"": END}
        if len(texts.lists) > 1:
            self.caveat = "the stand-ins are altered pairs of sentences, which may not keep their labels"

    def encode(self, inputs: Any) -> Tensors:
        """The numbers of the words. A new word gets the next number."""
        sequences = [
            [self._numbers.setdefault(word, len(self._numbers)) for text in row for word in (*self._words(text), "")]
            for row in _texts_of(inputs).tuples()
        ]
        fields = {"words": torch.tensor(list(chain.from_iterable(sequences)))}
        return Fields(fields, stored_lengths=torch.tensor(list(map(len, sequences))), sequences=frozenset(fields))

    def decode(self, batches: list[Batch]) -> Texts:
        words = list(self._numbers)
        sequences = chain.from_iterable(batch.sequences() for batch in batches)
        return Texts.of_tuples([self._sentences(numbers, words) for numbers in sequences], self._where)

    def generated_by(self, function: OwnGenerator, sources: Any, labels: Tensor) -> Texts:
        """What a user's generator makes of lists of the sentences, or of the pairs."""
        texts = _texts_of(sources)
        width = len(texts.lists)
        examples = []
        for part in torch.arange(len(texts)).split(64):
            given = [row if width > 1 else row[0] for row in texts.take(part).tuples()]
            made = [(row,) if isinstance(row, str) else tuple(row) for row in function(given, labels[part])]
            if len(made) != len(given) or any(list(map(type, row)) != [str] * width for row in made):
                raise InputError("your generator of stand-ins must return a sentence, or a pair, for each it gets.")
            examples += made
        return Texts.of_tuples(examples, self._where)

    def _words(self, text: str) -> list[str]:
        return text.split() if self._space else list(text)

    def _sentences(self, numbers: list[int], words: list[str]) -> list[str]:
        ends = [-1, *(place for place, number in enumerate(numbers) if number == END)]
        return [self._space.join(words[n] for n in numbers[start + 1 : end]) for start, end in pairwise(ends)]


def _has_spaces(text: str) -> bool:
    """Whether spaces stand between a text's words, and not just between its clauses."""
    return text.isascii() or (" " in text.strip() and len(_WORD.findall(text)) <= MOST_PER_PIECE * len(text.split()))


def _texts_of(inputs: Any) -> Texts:
    """The texts themselves, or the sentences behind tokens."""
    sentences = getattr(inputs, "sentences", None)
    return inputs if sentences is None else sentences.take(inputs.rows)
