"""The sentences behind tokens, so that a model in a training loop gets the stand-ins that its files would."""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby
from typing import Any

from vprobe.data.examples import Data, Examples
from vprobe.inputs.fields import Fields
from vprobe.inputs.texts import Texts
from vprobe.notes import Note

# The sentences must give the tokens back for at least this share of the examples.
AGREEING = 0.99
NO_SENTENCES = Note(
    "stand_ins_of_tokens",
    "the tokenizer cannot turn these tokens back into their sentences, so stand-ins are made from tokens, which "
    "gives other values. Give the sentences as the training data",
)
# One list of sentences, or two for pairs.
Lists = list[list[str]]


def with_sentences(data: Data, tokenize: Any, written: Iterable[Lists] = ()) -> Data:
    """Tokenized data that knows its sentences. They are sought among `written`, and else decoded.

    `tokenize` is the model's `Tokenizing`. Data of any other kind stays as it is.
    """
    inputs = data.train.inputs
    if (
        not isinstance(inputs, Fields)
        or "input_ids" not in inputs.fields
        or inputs.sentences
        or not inputs.has_sequences
    ):
        return data
    if inputs.chosen is not None or not hasattr(tokenize.tokenizer, "decode") or NO_SENTENCES in data.notes:
        return data
    tokens = _tokens_of(replace(inputs, pad_id=tokenize.tokenizer.pad_token_id))
    for lists in chain(written, _decoded(tokens, tokenize.tokenizer)):
        if len(lists[0]) == len(tokens) and _give(tokens[:32], lists, tokenize) and _give(tokens, lists, tokenize):
            return replace(data, train=Examples(replace(inputs, sentences=Texts(lists, data.name)), data.train.labels))
    return replace(data, notes=(*data.notes, NO_SENTENCES))


def _tokens_of(fields: Fields) -> list[list[int]]:
    return [tokens for batch in fields.batches(256) for tokens in batch.sequences()]


def _give(tokens: list[list[int]], lists: Lists, tokenize: Callable[[Lists], Fields]) -> bool:
    """Whether the first sentences give these tokens. An example may have been cut, and then ends in the end mark."""
    first = [texts[: len(tokens)] for texts in lists]
    if not all(any(map(str.strip, row)) for row in zip(*first, strict=True)):
        return False
    longest = max(map(len, tokens))
    is_same = [
        own == other or (len(own) == longest and own[:-1] == other[: longest - 1])
        for own, other in zip(tokens, _tokens_of(replace(tokenize(first), pad_id=None)), strict=True)
    ]
    return sum(is_same) >= AGREEING * len(tokens)


def _decoded(tokens: list[list[int]], tokenizer: Any) -> Iterator[Lists]:
    """The stretches between the tokenizer's marks, if every example has one, or every example two."""
    around_nothing = copy.deepcopy(tokenizer)("")["input_ids"]
    marks = {*tokenizer.all_special_ids, *around_nothing} - {tokenizer.unk_token_id}
    rows = [[list(part) for is_mark, part in groupby(row, marks.__contains__) if not is_mark] for row in tokens]
    if set(map(len, rows)) in ({1}, {2}):
        columns = zip(*rows, strict=True)
        yield [tokenizer.batch_decode(list(column), clean_up_tokenization_spaces=False) for column in columns]
