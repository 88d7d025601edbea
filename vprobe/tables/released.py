"""What release 0.1 left unsaid in its records and tables, filled in for comparing them. The files stay as they are."""

from dataclasses import replace
from pathlib import Path

from vprobe.records import Estimate, FileMark, Record
from vprobe.runtime.files import digest


def described(name: str, estimate: Estimate) -> Estimate:
    """The estimate with its direction, its number of repeats and the settings really used."""
    measure, settings, details = name.partition(" [")[0], dict(estimate.settings), estimate.details
    if measure.startswith("v_") and "precision" in details and "code" not in settings:
        settings["precision"] = details["precision"]
    if settings.get("own_head") and (hidden := details.get("hidden")) is not None:
        settings |= {"width": max(hidden, default=0), "depth": len(hidden), "hidden": hidden}
    return replace(
        estimate,
        settings=settings,
        samples=estimate.samples or settings.get("repeats") or settings.get("searches"),
        larger_is_better=estimate.larger_is_better or measure == "v_sufficiency",
        accuracy_drop=estimate.accuracy_drop or measure == "gap_score",
    )


def weight_files(record: Record, file: Path) -> list[FileMark]:
    """The checkpoint, if its path leads to the same place from here. A hash of that place is in the file's name."""
    path, sha256 = record.checkpoint.path, record.checkpoint.sha256
    if path and sha256 and "\0" not in path and f"-{digest(place := str(Path(path).resolve()), 6)}-" in file.name:
        return [FileMark(place, sha256)]
    return []
