"""How a network's tokenizer turns sentences into its inputs."""

import copy
import re
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from vprobe.errors import DAMAGE, InputError, as_input_error, hub_failures_explained
from vprobe.files import parse_json, read_text
from vprobe.inputs.fields import Fields
from vprobe.models.effective import transformers_config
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


class Tokenizing:
    """A function from one list of sentences, or two for pairs, to a network's tokens.

    Args:
        tokenizer: One of `transformers`, its name, or a function from a sentence or a pair to token numbers.
        module: The network, which may limit the length.
        most_tokens: Where texts are cut. By default it is the length that the tokenizer was saved with.
    """

    def __init__(self, tokenizer: Any, module: nn.Module, most_tokens: int | None = None) -> None:
        self._given = tokenizer
        self._module = module
        self._most_tokens = most_tokens

    @cached_property
    def tokenizer(self) -> Any:
        """The tokenizer, loaded on first use. It is a copy, since one remembers its last limit and is saved with it."""
        if isinstance(self._given, str):
            return load_tokenizer(self._given)
        return copy.deepcopy(self._given) if hasattr(self._given, "model_max_length") else self._given

    @cached_property
    def limit(self) -> int:
        """The number of tokens at which texts are cut."""
        own_limit = getattr(self.tokenizer, "model_max_length", NO_LIMIT)
        limits = self._most_tokens or _last_limit(self.tokenizer), _longest_input(self._module), own_limit
        return min(filter(None, (*limits, NO_LIMIT)))

    def __call__(self, lists: list[list[str]]) -> Fields:
        """The tokens of these sentences, with a note if any are cut."""
        lengths: list[int] = []
        parts: dict[str, list[Tensor]] = {}
        for start in range(0, len(lists[0]), 2048):
            encoded = self._encode([texts[start : start + 2048] for texts in lists])
            lengths += map(len, encoded["input_ids"])
            for name in dict.fromkeys(["input_ids", *encoded]):
                parts.setdefault(name, []).append(torch.tensor(list(chain(*encoded[name])), dtype=torch.long))
        if 0 in lengths:
            raise InputError(f"example {lengths.index(0) + 1} of a split has no tokens. Remove it from the data.")
        fields = {name: torch.cat(tensors) for name, tensors in parts.items()}
        cut = f"{lengths.count(self.limit)} training texts reach {self.limit} tokens, and are cut there"
        notes = (Note("texts_cut", f"{cut}. To change that limit, give --max-tokens"),) if self.limit in lengths else ()
        positional, pad_id = int(self._is_function), getattr(self.tokenizer, "pad_token_id", None)
        return Fields(fields, positional, pad_id, torch.tensor(lengths), frozenset(fields), notes=notes)

    @property
    def _is_function(self) -> bool:
        return not hasattr(self.tokenizer, "model_max_length")

    def _encode(self, lists: list[list[str]]) -> dict[str, list[list[int]]]:
        tokenizer, limit = self.tokenizer, self.limit
        with as_input_error("the tokenizer failed", "Check --tokenizer and --text.", Exception):
            if self._is_function:
                return {"input_ids": [list(map(int, tokenizer(*row)))[:limit] for row in zip(*lists, strict=True)]}
            return dict(tokenizer(*lists, truncation=True, max_length=limit, padding=False))


def tokenizer_files(folder: Path) -> list[Path]:
    """A saved tokenizer's files; none unless its vocabulary is among them."""
    files = [folder / name for name in (*TOKENIZER_FILES, *TOKENIZER_SETTINGS) if (folder / name).is_file()]
    return files if any(file.name in TOKENIZER_FILES for file in files) else []


def load_tokenizer(name: str) -> Any:
    """The tokenizer of FILE.py:CALLABLE, a folder, or a name on the Hugging Face Hub."""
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


def _last_limit(tokenizer: Any) -> int | None:
    """The length at which a tokenizer last cut a text, or else that which it was saved with."""
    truncation = getattr(getattr(tokenizer, "backend_tokenizer", None), "truncation", None)
    folder = getattr(tokenizer, "name_or_path", None)
    return truncation["max_length"] if truncation else trained_length(folder) if folder else None


def _longest_input(module: nn.Module) -> int | None:
    """The most tokens that a model of `transformers` takes. RoBERTa and its kin keep two positions for padding."""
    config = transformers_config(module)
    places = getattr(config, "max_position_embeddings", None)
    if not places or places < 0:
        return None
    is_offset = re.search("roberta|camembert|mpnet|longformer|data2vec|luke", getattr(config, "model_type", ""))
    return places - 2 if is_offset else places
