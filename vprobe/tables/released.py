"""What release 0.1 left unsaid in its records and tables, filled in for comparing them. The files stay as they are."""

from dataclasses import replace
from pathlib import Path

from vprobe.records import Estimate, FileMark, Record
from vprobe.runtime.files import digest
from vprobe.runtime.names import ALTERATIONS

# What a zoo's runs had before these could be set.
RECIPE = {"randaugment": 0, "mixup": 0.0, "cutmix": 0.0, "label_smoothing": 0.0, "pretrained": False}
RECIPE |= {"dib_revision": 1}


def described(name: str, estimate: Estimate) -> Estimate:
    """The estimate with its direction, its number of repeats and the settings really used."""
    measure, settings, details = name.partition(" [")[0], dict(estimate.settings), estimate.details
    if measure.startswith("v_") and "precision" in details and "code" not in settings:
        settings["precision"] = details["precision"]
    if predates_stand_ins(measure, estimate):
        settings["stand_ins"] = ALTERATIONS
    if settings.get("own_head") and (hidden := details.get("hidden")) is not None:
        settings |= {"width": max(hidden, default=0), "depth": len(hidden), "hidden": hidden}
    return replace(
        estimate,
        settings=settings,
        samples=estimate.samples or settings.get("repeats") or settings.get("searches"),
        larger_is_better=estimate.larger_is_better or measure == "v_sufficiency",
        accuracy_drop=estimate.accuracy_drop or measure == "gap_score",
    )


def predates_stand_ins(measure: str, estimate: Estimate) -> bool:
    """Whether it was taken on release 0.1's alterations, when there was no other choice to record."""
    settings = estimate.settings
    return measure in ("gap_score", "v_information_lost") and "examples" in settings and "stand_ins" not in settings


def weight_files(record: Record, file: Path) -> list[FileMark]:
    """The checkpoint, if its path leads to the same place from here. A hash of that place is in the file's name."""
    path, sha256 = record.checkpoint.path, record.checkpoint.sha256
    if path and sha256 and "\0" not in path and f"-{digest(place := str(Path(path).resolve()), 6)}-" in file.name:
        return [FileMark(place, sha256)]
    return []
