"""Which checkpoints were saved along one training run."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from vprobe.tables.model import Model

PROGRESS = ("epoch", "start_epoch", "step", "global_step", "iteration", "iter")
# What may change along one run.
_CHANGING = re.compile(r"\blr|lr\b|learning_rate|momentum|loss|acc|score|time|best", re.IGNORECASE)
_IN_A_NAME = re.compile(r"(epoch|ep|step|iter|checkpoint|ckpt)[-_= ]?(\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class Moment:
    """A checkpoint's run, and how far that had come, in a `unit` such as "epoch"."""

    run: str
    unit: str
    count: float


def moments(models: Sequence[Model]) -> dict[int, Moment]:
    """By the model's position, for the runs that have several checkpoints."""
    groups: dict[tuple[str, str], dict[int, float]] = {}
    for position, model in enumerate(models):
        if progress := _progress(model):
            unit, count = progress
            groups.setdefault((_home(model), unit), {})[position] = count
    found: dict[int, Moment] = {}
    for (home, unit), counts in groups.items():
        for name, positions in _runs_among([*counts], models).items():
            run = " ".join(filter(None, [home, name])) or "in memory"
            by_count = {position: Moment(run, unit, counts[position]) for position in positions}
            steps = {at: models[at].label("step") or models[at].label("global_step") for at in positions}
            by_step = {position: Moment(run, "step", step) for position, step in steps.items()}
            # Several checkpoints of one epoch are told apart by their steps.
            has_steps = all(isinstance(step, int) for step in steps.values())
            own = by_step if has_steps and len(set(by_count.values())) < len(positions) else by_count
            found |= own if len(set(own.values())) > 1 else {}
    return found


def _progress(model: Model) -> tuple[str, float] | None:
    """What the checkpoint says, or else what its file's name does."""
    for name in PROGRESS:
        if isinstance(count := model.label(name), int | float):
            return name.removeprefix("start_").removeprefix("global_"), count
    if match := _IN_A_NAME.search(PurePath(model.keys.get("checkpoint", "")).name):
        return "epoch" if match[1].lower().startswith("ep") else "step", int(match[2])
    return None


def _home(model: Model) -> str:
    """A zoo's run, or else the checkpoint's folder."""
    path = model.keys.get("checkpoint")
    return model.keys.get("run") or (str(PurePath(path).parent) if path else "")


def _runs_among(positions: list[int], models: Sequence[Model]) -> dict[str, list[int]]:
    """Several runs in one folder differ in their settings, or in their files' names before the count.

    A value that changes from each checkpoint to the next, as a scheduled rate does, sets no run apart.
    """
    labels: dict[int, list[str]] = {position: [] for position in positions}
    counts_repeat = len({_progress(models[position]) for position in positions}) < len(positions)
    names = dict.fromkeys(name for at in positions for name in models[at].hparams if name not in PROGRESS)
    for name in {"architecture": None, "data": None} | names:
        values = len({models[position].label(name) for position in positions})
        if values > 1 and (not _CHANGING.search(name) or (counts_repeat and values < len(positions))):
            for position in positions:
                labels[position].append(f"{name}={models[position].label(name)}")
    stems = {at: _before_count(models[at]) for at in positions}
    if len(set(stems.values()) - {""}) > 1:
        labels = {position: [stems[position]] for position in positions}
    runs: dict[str, list[int]] = {}
    for position, label in labels.items():
        runs.setdefault(", ".join(label), []).append(position)
    return runs


def _before_count(model: Model) -> str:
    name = PurePath(model.keys.get("checkpoint", "")).name
    match = _IN_A_NAME.search(name)
    return name[: match.start()].strip("-_. ") if match else ""
