"""The sentences behind tokens, so that a model in a training loop gets the stand-ins that its files would."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby
from typing import Any

import torch

from vprobe.data.fields import Fields
from vprobe.data.split import Data, Split
from vprobe.data.text import Texts, Wording, encoder_of
from vprobe.notes import Note

# The sentences must give the tokens back for at least this share of the examples.
AGREEING = 0.99
NO_SENTENCES = Note(
    "stand_ins_of_tokens",
    "the tokenizer does not give these tokens' sentences back, so the stand-ins are made from tokens, and the "
    "values differ from those on the sentences. Give the sentences as the training data",
)


def with_wording(data: Data, tokenizer: Any, written: Iterable[list[list[str]]], models_limit: int | None) -> Data:
    """The data keeps its tokens. `written` are columns that may hold its sentences; failing those, they are decoded."""
    train = data.train
    if train.wording is not None or not hasattr(tokenizer, "decode"):
        return data
    if not isinstance(train.source, Fields) or "input_ids" not in train.source.fields:
        return data
    if not train.read(torch.arange(1)).is_tokens or not torch.equal(train.rows, torch.arange(len(train))):
        return data
    tokens = list(_tokens_of(train, tokenizer.pad_token_id))
    encode, _ = encoder_of(tokenizer, None, models_limit, data.name)
    for columns in chain(written, _decoded(tokens, tokenizer)):
        texts = Texts(columns, data.name)
        if len(columns[0]) == len(tokens) and _gives(tokens[:32], texts, encode) and _gives(tokens, texts, encode):
            return replace(data, train=replace(train, wording=Wording(texts, encode)))
    return replace(data, notes=(*data.notes, NO_SENTENCES))


def _tokens_of(split: Split, pad_id: int | None) -> Iterator[list[int]]:
    assert isinstance(split.source, Fields)
    for batch in replace(split, source=replace(split.source, pad_id=pad_id)).batches(256):
        assert batch.present is not None
        yield from (row[kept].tolist() for row, kept in zip(batch.values, batch.present, strict=True))


def _gives(tokens: list[list[int]], texts: Texts, encode: Any) -> bool:
    """An example may have been cut short, and then ends in the tokenizer's mark."""
    first = replace(texts, columns=[column[: len(tokens)] for column in texts.columns])
    if not all(any(map(str.strip, row)) for row in zip(*first.columns, strict=True)):
        return False
    again = _tokens_of(Split.of(encode(first), torch.zeros(len(tokens))), None)
    longest = max(map(len, tokens))
    is_same = [
        own == other or (len(own) == longest and own[:-1] == other[: longest - 1])
        for own, other in zip(tokens, again, strict=True)
    ]
    return sum(is_same) >= AGREEING * len(tokens)


def _decoded(tokens: list[list[int]], tokenizer: Any) -> Iterator[list[list[str]]]:
    """The stretches between the tokenizer's marks, if every example has one, or every example two."""
    around_nothing = copy.deepcopy(tokenizer)("")["input_ids"]
    marks = {*tokenizer.all_special_ids, *around_nothing} - {tokenizer.unk_token_id}
    rows = [[list(part) for is_mark, part in groupby(row, marks.__contains__) if not is_mark] for row in tokens]
    if set(map(len, rows)) in ({1}, {2}):
        columns = zip(*rows, strict=True)
        yield [tokenizer.batch_decode(list(column), clean_up_tokenization_spaces=False) for column in columns]
