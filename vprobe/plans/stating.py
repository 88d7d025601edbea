"""What is said of a checkpoint before any trial: by flags, then by a card, then by the file itself."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from vprobe.checkpoints.catalogue import check_architecture
from vprobe.checkpoints.contents import CARD_SUFFIX, SUFFIXES, Checkpoint
from vprobe.checkpoints.hub import with_hub_prefix
from vprobe.checkpoints.processors import library_steps
from vprobe.checkpoints.stated import stated_preprocess
from vprobe.data.loading import check_data_name
from vprobe.errors import InputError, UsageError, as_input_error, check_known, listed
from vprobe.files import jsonable
from vprobe.inputs.preprocess import Preprocess, parse_decoding, parse_normalization, parse_size
from vprobe.inputs.processors import processor_name
from vprobe.models.fitted import features_of
from vprobe.models.sealed import Sealed
from vprobe.notes import Note, collected_notes
from vprobe.plans.card import MASK, Facts, card_beside, checked_facts, read_card
from vprobe.plans.plan import Plan

PathLike = str | os.PathLike[str]
# The flags of `vprobe measure` that describe a model and its data, by their names with _ for -.
Flags = Mapping[str, Any]

FRAMING = ("size", "crop", "interpolation", "channels")
_NOT_FLAGS = {"checkpoint", "data", "sha256", "architecture", "features", "label_noise", "preprocess", "hparams"}
_ONLY_FLAGS = {"arch", "trust_code", "data_dir", "normalize", "input_size", "crop", "interpolation", "decode"}
_FLAGS = (Facts.__annotations__.keys() - _NOT_FLAGS) | _ONLY_FLAGS


def plan_of_flags(data: PathLike | None, flags: Flags | None) -> Plan:
    """What holds for every checkpoint of a call. All that can be checked without reading one is checked."""
    check_known("flag", *(flags or {}), among=_FLAGS)
    given: dict[str, Any] = {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in {**(flags or {}), "data": data}.items()
        if value is not None
    }
    for first, second in (("arch", "model"), ("train_size", "train_indices")):
        if first in given and second in given:
            raise UsageError(f"give --{first} or --{second}, not both.".replace("_", "-"))
    if "data" in given:
        check_data_name(given["data"])
    if "arch" in given:
        check_architecture(given["arch"])
        given["architecture"] = given.pop("arch")
    given["preprocess"] = _popped_steps(given)
    plan = Plan(data_dir=given.pop("data_dir", None), trust_code=given.pop("trust_code", False))
    with as_input_error("a flag is not valid", "Correct it.", ValueError, blame=UsageError):
        return plan.completed("flag", checked_facts(given))


def _popped_steps(given: dict[str, Any]) -> dict[str, Any]:
    """The flags of images are taken out, and become fields of `Preprocess`."""
    steps: dict[str, Any] = {name: given.pop(name) for name in ("crop", "interpolation") if name in given}
    if "normalize" in given:
        steps["mean"], steps["std"] = parse_normalization(str(given.pop("normalize")))
    if "input_size" in given:
        steps["size"] = parse_size(str(given.pop("input_size")).strip("()[]"))
    if isinstance(steps.get("size"), tuple) and steps.get("crop", 1) != 1:
        raise UsageError("--input-size HEIGHTxWIDTH squashes the whole image. With --crop, give it one number.")
    if "decode" in given:
        steps["decoding"] = parse_decoding(str(given.pop("decode")))
    return steps


def stated_plan(path: str, flagged: Plan) -> tuple[Plan, Checkpoint]:
    """The plan of a checkpoint or a card, in which what no one states stays open; and the checkpoint itself."""
    plan = _with_card(with_hub_prefix(path, SUFFIXES), flagged)
    if lacking := [name for name, value in (plan.model_args or {}).items() if value == MASK]:
        raise InputError(
            f"{path}: its card (the .vprobe.yaml file) leaves out {listed(lacking)}. Give all of --model-args, or "
            "edit the card."
        )
    with collected_notes() as notes:
        checkpoint = plan.read_checkpoint()
    if plan.sha256 not in (None, checkpoint.sha256):
        raise InputError(
            f"{plan.name}: these are not the weights that its .vprobe.yaml file describes. Restore the weights, or "
            "delete that file."
        )
    if checkpoint.ignores_code:
        plan = replace(plan, model=None, model_args=None)
    plan = replace(plan, notes=tuple(notes)).completed("file", _facts_in(checkpoint))
    if plan.sources.get("data") == "file" and ".py:" in str(plan.data) and not plan.trust_code:
        raise InputError(f"{plan.name}: it names the code {plan.data} as its data. To run that, add --trust-code.")
    return plan, checkpoint


def with_library_steps(plan: Plan, checkpoint: Checkpoint) -> Plan:
    """The plan of a model of raw images, with the preprocessing of timm or transformers, where the file is theirs.

    That goes before whatever else the file states. A flag or a card that gives another framing turns the library's
    processor off, and vprobe then frames the images itself.
    """
    given = plan.steps_not_from("file")
    try:
        steps = library_steps(checkpoint)
    except InputError:
        if {"size", "mean"} <= given.keys():
            return plan
        raise
    if not steps:
        return plan
    if isinstance(checkpoint.module, Sealed):
        given = checkpoint.module.image_steps() | given
    differing = [name for name in FRAMING if name in given and given[name] != steps.get(name)]
    if differing:
        name = processor_name(steps.pop("processor"))
        if any(plan.sources[f"preprocess.{step}"] == "card" for step in differing):
            text = (
                f"its .vprobe.yaml file resizes or crops images differently from {name}. Unless you mean that, delete "
                "`preprocess` from the file"
            )
            plan = replace(plan, notes=(*plan.notes, Note("processor_replaced", text)))
    own = {name: value for name, value in plan.preprocess.items() if name in given}
    if "decoding" in steps and "decoding" in own:
        # The library's order of channels holds however the files were decoded.
        own["decoding"] = parse_decoding(",".join((*own["decoding"], *steps["decoding"])))
    return replace(plan, preprocess=own).completed("file", {"preprocess": steps})


def _with_card(path: str, flagged: Plan) -> Plan:
    """The plan with its card's facts. A card that lies beside a checkpoint may have come with it, and runs no code."""
    if path.endswith(CARD_SUFFIX):
        return flagged.completed("card", read_card(Path(path)))
    plan, card = replace(flagged, checkpoint=path), card_beside(path)
    misnamed = Path(path).with_suffix(CARD_SUFFIX) if Path(path).suffix else card
    if not card.is_file() and misnamed.is_file() and not Path(read_card(misnamed)["checkpoint"]).exists():
        raise InputError(f"{misnamed}: this card names no checkpoint. If it is for {path}, call it {card.name}.")
    if not card.is_file():
        return plan
    plan = plan.completed("card", read_card(card))
    for name in ("model", "data", "tokenizer", "scaler"):
        if plan.sources.get(name) == "card" and ".py:" in getattr(plan, name) and not plan.trust_code:
            raise InputError(
                f"{path}: its card (the .vprobe.yaml file) names the code {getattr(plan, name)}. To run that, give "
                f"the card {card} in the checkpoint's place, or add --trust-code."
            )
    return plan


def _facts_in(checkpoint: Checkpoint) -> dict[str, Any]:
    """The facts that a checkpoint states. A zoo's describes itself in full."""
    facts = {"sha256": checkpoint.sha256, "weights": checkpoint.key, "hparams": checkpoint.hparams}
    if checkpoint.estimator is not None:
        return facts | {"features": features_of(checkpoint.estimator) or None}
    if not checkpoint.from_zoo:
        return facts | {"preprocess": stated_preprocess(checkpoint)}
    entries = checkpoint.entries
    return facts | {
        "architecture": entries["architecture"],
        "model_args": jsonable(checkpoint.model_args),
        "data": entries["data"]["name"],
        "train_size": entries["data"].get("train_size"),
        "label_noise": entries["data"].get("label_noise") or None,
        "preprocess": Preprocess(**entries["preprocess"]).steps(),
    }
