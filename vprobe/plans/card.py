"""A card: a plan's facts as a YAML file. Its paths start from its own folder."""

import os
import re
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import AfterValidator, Field, PositiveInt, TypeAdapter, ValidationError

from vprobe.checkpoints.contents import CARD_SUFFIX
from vprobe.checkpoints.hparams import read_yaml
from vprobe.checkpoints.hub import PREFIX
from vprobe.data.named import NAMED
from vprobe.data.numbering import parse_classes
from vprobe.errors import InputError, UsageError, as_input_error, listed, unknown
from vprobe.files import jsonable, read_text, write_atomically
from vprobe.inputs.preprocess import DECODINGS, Preprocess, parse_decoding, parse_size
from vprobe.redaction import without_secrets

MASK = "(left out, as it may be a secret)"

_PATHS = ("checkpoint", "model", "init", "data", "train_indices", "tokenizer", "scaler")


def _checked_steps(steps: dict[str, Any]) -> dict[str, Any]:
    _refuse_unknown(steps, Preprocess)
    if "processor" in steps:
        raise ValueError("a card cannot set the image processor, which is read from the checkpoint's own folder")
    for name, parse in (("size", parse_size), ("decoding", parse_decoding)):
        if isinstance(steps.get(name), str):
            steps[name] = parse(steps[name])
    if ("mean" in steps) != ("std" in steps):
        raise ValueError("give both mean and std, or neither")
    whole = asdict(TypeAdapter(Preprocess).validate_python(steps))
    sides = Preprocess(**whole).shape or (1,)
    if min(*whole["std"], *sides) <= 0 or not 0 < (1 if whole["crop"] is None else whole["crop"]) <= 1:
        raise ValueError("std and size must be above 0, and crop between 0 and 1")
    if len(whole["mean"]) != len(whole["std"]) or not set(whole["decoding"]) <= set(DECODINGS):
        raise ValueError(f"mean and std must be equally long, and decoding among {', '.join(DECODINGS)}")
    return {name: whole[name] for name in steps}


@dataclass(frozen=True)
class Facts:
    """What a card can say. `preprocess` holds those fields of `Preprocess` that are settled."""

    __pydantic_config__ = {"coerce_numbers_to_str": True}  # noqa: RUF012

    checkpoint: str | None = None
    sha256: str | None = None
    weights: str | None = None
    architecture: str | None = None
    model: str | None = None
    model_args: dict[str, Any] | None = None
    head: str | None = None
    init: str | None = None
    data: str | None = None
    label: str | None = None
    text: str | None = None
    drop: str | None = None
    features: tuple[str, ...] | None = None
    scaler: str | None = None
    train_size: PositiveInt | None = None
    train_indices: str | None = None
    label_noise: Annotated[float, Field(ge=0, lt=1)] | None = None
    classes: tuple[str, ...] | None = None
    tokenizer: str | None = None
    max_tokens: Annotated[int, Field(ge=4)] | None = None
    preprocess: Annotated[dict[str, Any], AfterValidator(_checked_steps)] = field(default_factory=dict)
    hparams: dict[str, Any] | None = None


def checked_facts(given: Any) -> dict[str, Any]:
    """Convert facts to their proper types, or raise ValueError with the key and the cause."""
    if not isinstance(given, dict):
        raise ValueError("it is not a mapping from names to values")
    _refuse_unknown(given, Facts)
    if isinstance(given.get("classes"), str):
        given["classes"] = parse_classes(given["classes"])
    if any(isinstance(name, bool) for name in given.get("classes") or ()):
        raise ValueError("classes: YAML reads yes, no, on and off as truth values. Put the names in quotes")
    for name in ("text", "drop"):
        if isinstance(given.get(name), list | tuple):
            given[name] = ",".join(map(str, given[name]))
    try:
        return vars(TypeAdapter(Facts).validate_python(given))
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error


def _refuse_unknown(given: dict[str, Any], kind: type) -> None:
    known = [entry.name for entry in fields(kind)]
    for name in given.keys() - set(known):
        raise ValueError(unknown("key", str(name), known))


def _refuse_repeats(node: Any) -> None:
    """Refuse a key that stands twice, of which YAML would silently keep the last."""
    entries = node.value if isinstance(node, yaml.MappingNode) else []
    keys = [key.value for key, _ in entries]
    for key, value in entries:
        if keys.count(key.value) > 1:
            raise ValueError(f"{key.value} stands twice")
        if key.value == "preprocess":
            _refuse_repeats(value)


def masked(facts: dict[str, Any]) -> dict[str, Any]:
    """The facts as they may be shown or saved, with `MASK` for each of `model_args` that may hold a secret."""
    if "model_args" not in facts:
        return facts
    arguments, safe = facts["model_args"], without_secrets(facts["model_args"])
    return facts | {
        "model_args": {
            name: value if repr(safe.get(name)) == repr(value) else MASK for name, value in arguments.items()
        }
    }


def card_beside(checkpoint: str) -> Path:
    """Where a checkpoint's own card lies."""
    return Path(f"{Path(checkpoint)}{CARD_SUFFIX}")


def read_card(path: Path) -> dict[str, Any]:
    """Read a card's facts, with paths that start from the working folder."""
    with as_input_error(f"{path}: not a valid card", "Correct it, or delete it.", yaml.YAMLError, ValueError):
        _refuse_repeats(yaml.compose(read_text(path), yaml.SafeLoader))
        return _facts_of(read_yaml(path), path)


def _facts_of(content: Any, card: Path) -> dict[str, Any]:
    facts = checked_facts(content)
    facts["checkpoint"] = facts["checkpoint"] or card.name.removesuffix(CARD_SUFFIX)
    facts["hparams"] = facts["hparams"] and without_secrets(facts["hparams"])
    return _with_paths(facts, card.parent, Path())


def write_card(facts: dict[str, Any], path: str | Path | None, flagged: Collection[str] = ()) -> Path:
    """Write a card, by default beside the checkpoint. Of a card that is there, only `flagged` facts may change."""
    checkpoint = facts.get("checkpoint", PREFIX)
    if path is None and checkpoint.startswith(PREFIX):
        name = facts.get("checkpoint", facts["data"])
        raise InputError(
            f"{name}: this is not a local file, so its settings cannot be saved beside it. Name a .vprobe.yaml file "
            "with --out."
        )
    path = card_beside(checkpoint) if path is None else Path(path)
    if not path.name.endswith(CARD_SUFFIX):
        raise UsageError(f"{path}: vprobe recognizes a card of settings by its name. End the name in {CARD_SUFFIX}.")
    if path == card_beside(checkpoint):
        facts = {name: value for name, value in facts.items() if name != "checkpoint"}
    content = jsonable(_with_paths(masked(facts), Path(), path.parent))
    text = yaml.safe_dump(content, default_flow_style=None, sort_keys=False, allow_unicode=True)
    if path.exists() and read_text(path) not in ("", text):
        _refuse_loss(path, _facts_of(content, path), flagged)
    write_atomically(path, text, is_update=True)
    return path


def _refuse_loss(card: Path, facts: dict[str, Any], flagged: Collection[str]) -> None:
    old, new = _by_dotted_names(read_card(card)), _by_dotted_names(facts)
    lost = [name for name in old if old[name] != new.get(name) and name not in flagged]
    if re.search(r"(^|\s)#", read_text(card)):
        lost.append("comments")
    if lost:
        raise InputError(f"{card}: saving would lose this card's {listed(lost)}. Edit it, or move it away first.")


def _by_dotted_names(facts: dict[str, Any]) -> dict[str, Any]:
    """The settled facts, under the names that a plan's `sources` gives them."""
    settled = {name: value for name, value in facts.items() if value is not None and name != "preprocess"}
    return settled | {f"preprocess.{name}": value for name, value in facts["preprocess"].items()}


def _with_paths(facts: dict[str, Any], old_start: Path, new_start: Path) -> dict[str, Any]:
    """The facts with their relative paths starting from another folder. Names and full paths stay as they are."""
    moved = dict(facts)
    for name in _PATHS:
        file, suffix, function = (facts.get(name) or "").partition(".py:")
        path = Path(file + suffix.removesuffix(":"))
        if file and file not in NAMED and not path.is_absolute() and (old_start / path).exists():
            relative = Path(os.path.relpath(old_start.resolve() / path, new_start.resolve())).as_posix()
            moved[name] = f"{relative}:{function}" if suffix else relative
    return moved
