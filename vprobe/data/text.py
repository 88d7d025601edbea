"""Sentences, and how a model's tokenizer turns them into its inputs."""

import copy
import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vprobe.data.fields import Fields
from vprobe.data.preprocess import Preprocess
from vprobe.data.split import Data, Source, Split
from vprobe.errors import DAMAGE, InputError, as_input_error, hub_failures_explained
from vprobe.files import parse_json, read_text
from vprobe.notes import Note
from vprobe.usercode import load_callable

# A tokenizer needs one of the first files, and may need any of the second.
TOKENIZER_FILES = (
    "tokenizer.json", "vocab.txt", "vocab.json", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model",
    "sentencepiece.model", "spm.model",
)  # fmt: skip
TOKENIZER_SETTINGS = (
    "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt", "bpe.codes", "dict.txt",
    "entity_vocab.json",
)  # fmt: skip
NO_LIMIT = 10**6


@dataclass(eq=False)
class Texts(Source):
    """One column of sentences, or two for pairs. `where` names the first cell, for a message."""

    columns: list[list[str]]
    where: str

    def read(self, rows: Tensor, preprocess: Preprocess) -> Tensor:
        """Text has to be tokenized first."""
        raise InputError(
            f"{self.where} holds words, and the model has no tokenizer. "
            "Give one with --tokenizer, or --drop the column if the others are the model's features."
        )

    def of_rows(self, rows: Tensor) -> list[tuple[str, ...]]:
        """Each of these examples' sentences."""
        return [tuple(column[row] for column in self.columns) for row in rows.tolist()]

    def fingerprint(self, rows: Tensor) -> bytes:
        """A hash of the sentences."""
        running = hashlib.sha256()
        for sentences in self.of_rows(rows):
            running.update(json.dumps(sentences).encode())
        return running.digest()


@dataclass(frozen=True)
class Wording:
    """The sentences behind a split's tokens, and the way from any others to theirs."""

    texts: Texts
    encode: Callable[[Texts], Fields]


def tokenizer_files(folder: Path) -> list[Path]:
    """A saved tokenizer's files; none unless its vocabulary is among them."""
    files = [folder / name for name in (*TOKENIZER_FILES, *TOKENIZER_SETTINGS) if (folder / name).is_file()]
    return files if any(file.name in TOKENIZER_FILES for file in files) else []


def load_tokenizer(name: str) -> Any:
    """FILE.py:CALLABLE, a folder, or a name on the Hugging Face Hub."""
    if ".py:" in name:
        return load_callable(name)
    # transformers would build a tokenizer with no vocabulary, and read every word as unknown.
    if Path(name).is_dir() and not tokenizer_files(Path(name)):
        raise InputError(f"{name}: this folder holds no tokenizer. Give --tokenizer the base model's name.")
    with (
        as_input_error(f"{name}: no tokenizer can be loaded", "Check --tokenizer.", ImportError, *DAMAGE),
        hub_failures_explained(f"the tokenizer {name}"),
    ):
        from transformers import AutoTokenizer

        return AutoTokenizer.from_pretrained(name.removeprefix("hf-hub:"), trust_remote_code=False)


def trained_length(tokenizer_folder: str | Path) -> int | None:
    """The number of tokens at which a saved tokenizer last cut texts, as it did in training; None if it did not."""
    file = Path(tokenizer_folder) / "tokenizer.json"
    saved = parse_json(read_text(file), file) if file.is_file() else {}
    return (saved.get("truncation") or {}).get("max_length")


def tokenized(data: Data, tokenizer: Any, most_tokens: int | None, models_limit: int | None = None) -> Data:
    """`tokenizer` is one of transformers', or a function from a sentence, or a pair, to a list of token numbers.

    Without `most_tokens`, texts are cut at the length that the tokenizer was saved with.
    """
    as_tokens, limit = encoder_of(tokenizer, most_tokens, models_limit, data.name)

    def with_tokens(split: Any) -> Split:
        return replace(split, source=as_tokens(split.source), wording=Wording(split.source, as_tokens))

    data = data.with_splits(with_tokens)
    assert data.train.source.lengths is not None
    cut = int((data.train.source.lengths == limit).sum())
    if cut:
        text = f"{cut} training texts reach {limit} tokens, and are cut there. --max-tokens gives another limit"
        return replace(data, notes=(*data.notes, Note("texts_cut", text)))
    return data


def encoder_of(
    tokenizer: Any, most_tokens: int | None, models_limit: int | None, origin: str
) -> tuple[Callable[[Texts], Fields], int]:
    """The way from sentences to a model's inputs, and the number of tokens at which it cuts them."""
    is_function = not hasattr(tokenizer, "model_max_length")
    own_limit = NO_LIMIT if is_function else tokenizer.model_max_length
    limit = min(filter(None, (most_tokens or _last_limit(tokenizer), models_limit, own_limit, NO_LIMIT)))
    # A tokenizer remembers its last limit, and is saved with it. The user's own must not learn ours.
    tokenizer = tokenizer if is_function else copy.deepcopy(tokenizer)

    def encode(*columns: list[str]) -> dict[str, list[list[int]]]:
        if is_function:
            rows = zip(*columns, strict=True)
            return {"input_ids": [[int(token) for token in tokenizer(*row)][:limit] for row in rows]}
        return dict(tokenizer(*columns, truncation=True, max_length=limit, padding=False))

    def as_tokens(texts: Texts) -> Fields:
        with as_input_error(f"{origin}: the tokenizer failed", "Check --tokenizer and --text.", Exception):
            return _as_tokens(texts, encode, int(is_function), None if is_function else tokenizer.pad_token_id)

    return as_tokens, limit


def _last_limit(tokenizer: Any) -> int | None:
    """That at which it last cut a text, or else that which it was saved with."""
    truncation = getattr(getattr(tokenizer, "backend_tokenizer", None), "truncation", None)
    folder = getattr(tokenizer, "name_or_path", None)
    return truncation["max_length"] if truncation else trained_length(folder) if folder else None


def _as_tokens(texts: Texts, encode: Callable[..., dict[str, Any]], positional: int, pad_id: int | None) -> Fields:
    lengths: list[int] = []
    parts: dict[str, list[Tensor]] = {}
    for start in range(0, len(texts.columns[0]), 2048):
        encoded = encode(*(column[start : start + 2048] for column in texts.columns))
        lengths += map(len, encoded["input_ids"])
        for name in dict.fromkeys(["input_ids", *encoded]):
            parts.setdefault(name, []).append(torch.tensor(list(chain.from_iterable(encoded[name])), dtype=torch.long))
    if 0 in lengths:
        raise InputError(f"example {lengths.index(0) + 1} of a split has no tokens. Remove it from the data.")
    fields = {name: torch.cat(tensors) for name, tensors in parts.items()}
    return Fields(fields, positional, pad_id, torch.tensor(lengths), frozenset(fields))
