"""The one place that knows how earlier releases stored a record. Their files stay as they are."""

import copy
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from vprobe.files import digest
from vprobe.notes import CLASS_ORDER, NEAR_CHANCE
from vprobe.records.identity import SCHEME, FileMark, Identity

Stored = dict[str, Any]

# What a zoo's runs had before these could be set.
_RECIPE: Stored = {"randaugment": 0, "mixup": 0.0, "cutmix": 0.0, "label_smoothing": 0.0, "pretrained": False}
_RECIPE |= {"keep": "last", "dib_optimizer": "sgd", "dib_redraw": True}
# Warnings were stored as sentences, which begin like this.
_CODES = {
    "NEAR CHANCE": NEAR_CHANCE,
    "whole classes": CLASS_ORDER,
    "saturated probe": "saturated_probe",
    "dead probe": "dead_probe",
}
# Before records had an identity, these were wrong for reparametrized, attention and recurrent layers. No zoo had any.
_OF_WEIGHTS = re.compile("path_norm|sharpness|gradient_variance|pac_bayes.*|.*_product|weightwatcher_alpha")


def upgrade(stored: Stored) -> Stored:
    """Fill in what a record of an earlier release lacks, in a copy of its parsed JSON. Nothing is taken out."""
    record = _with_notes(copy.deepcopy(stored))
    if record.get("identity"):
        record["identity"].setdefault("scheme", 1)
    if record.get("run"):
        record["hparams"] = _RECIPE | record.get("hparams", {})
    predates_identity = not record.get("identity") and not record.get("run")
    for name, estimate in record["measures"].items():
        if "version" not in _with_notes(estimate).setdefault("settings", {}):
            _describe(name, estimate, was_wrong=predates_identity and bool(_OF_WEIGHTS.fullmatch(name)))
    return record


def recency_without_origin(quick: bool, file: Path | None) -> tuple[bool, float]:
    """A key that sorts records that hold no time: quick ones before full ones, and then by their file's time."""
    return not quick, file.stat().st_mtime if file else 0


def weights_without_origin(path: str | None, sha256: str | None, file: Path) -> list[FileMark]:
    """The checkpoint of a record that lists no files, if `path` leads to the place whose hash is in `file`'s name."""
    if not path or not sha256 or "\0" in path:
        return []
    place = str(Path(path).resolve())
    return [FileMark(place, sha256)] if f"-{digest(place, 6)}-" in file.name else []


def are_comparable(first: Identity, second: Identity) -> bool:
    """Whether two identities were hashed in the same way."""
    return first.scheme == second.scheme


def same_without_identity(losses: Iterable[tuple[float, float]]) -> bool:
    """Whether two records whose hashes cannot be compared are of the same code, as their pairs of losses show."""
    return all(math.isclose(one, other, rel_tol=1e-3, abs_tol=1e-6) for one, other in losses)


def is_old_run_of(wanted: Identity, stored: Identity | None, sha256: str | None, quick: bool) -> bool:
    """Whether a zoo's record has no identity of today's scheme, and its values still hold for `wanted`.

    A zoo's checkpoint describes its own network and data, so the hash of that file is enough.
    """
    is_old = stored is None or stored.scheme != SCHEME
    return is_old and (sha256, quick) == (wanted.weights, wanted.quick)


def is_head_of(wanted: Stored, stored: Stored | None) -> bool:
    """Whether a stored head has the wanted settings. Earlier releases stored none, and a head's name then decides."""
    return stored is None or stored == wanted


def lacks_test_answers(record: Any) -> bool:
    """Whether a record has a test accuracy without the answers behind it, as those of the first release do."""
    return bool(record.test) and not record.test_answers


def _with_notes(part: Stored) -> Stored:
    notes = [{"code": _code_of(text), "text": text} for text in part.get("warnings", ())]
    part.setdefault("notes", notes)
    return part


def _code_of(text: str) -> str:
    return next((code for start, code in _CODES.items() if text.startswith(start)), "other")


def _describe(name: str, estimate: Stored, was_wrong: bool) -> None:
    """Give an estimate its version, its direction and the settings that it really had."""
    settings, details = estimate["settings"], estimate.get("details", {})
    if name in ("gap_score", "v_information_lost") and "examples" in settings:
        settings.setdefault("stand_ins", "alterations")
    if settings.get("own_head") and "hidden" in details:
        hidden = details["hidden"]
        settings |= {"width": max(hidden, default=0), "depth": len(hidden), "hidden": hidden}
    settings["version"] = 0 if was_wrong or settings.get("stand_ins") == "alterations" else 1
    if estimate.get("asked"):
        estimate["asked"]["version"] = settings["version"]
    if (estimate.get("reason") or "").startswith("failed: "):
        estimate |= {"reason": estimate["reason"].removeprefix("failed: "), "status": "failed"}
    estimate.setdefault("samples", settings.get("repeats") or settings.get("searches"))
    estimate.setdefault("larger_is_better", name == "v_sufficiency")
    estimate.setdefault("accuracy_drop", name == "gap_score")
