"""Which checkpoints were saved along one training run. In doubt, they are separate models."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from vprobe.tables.model import SEEDS, ModelRow

# The hyperparameters that say how far a run has come, with their units. A later one goes before an earlier one.
PROGRESS = dict.fromkeys(("start_epoch", "epoch"), "epoch")
PROGRESS |= dict.fromkeys(("iter", "iteration", "global_step", "step"), "step")
_RATES = ("lr", "learning_rate", "current_lr", "last_lr")
_NUMBERING_MODELS = (*SEEDS, "sweep", "fold", "split", "cv", "exp", "experiment", "version", "config", "member", "job")
_METRIC = r"(?:loss|acc|accuracy|top|err|error|score|f1|auc|auroc|map|m?iou|dice|ppl|metric)[15]?(?:_epoch|_step)?"
_METRIC_IN_NAME = re.compile(
    rf"(?<![a-z])(?:(?:(?:val|valid|train|test|eval)_?)?{_METRIC}[-_=]?"
    r"|val_(?!split|size|frac|ratio|fold)\w+=)-?\d+\.\d+"
)
_RESULT = re.compile(rf"best_.*|(.*_)?({_METRIC}|time)")
_COUNT = re.compile(r"(epoch|(?<![a-z])(?:ep|(?:global_)?step|iter|iteration|checkpoint|ckpt))[-_= ]?(\d+)")
_BARE_NUMBER = re.compile(r"(?<![^-_ ])e?(\d+)(?![.\d])")
_SUFFIXES = re.compile(r"(\.(pt|pth|th|tar|ckpt|bin|pkl|safetensors))+$")
_FILLERS = ("", "best", "last", "latest", "final", "model", "checkpoint", "ckpt")


class Run(NamedTuple):
    """What the checkpoints of one run share. `name` is that of their files, without counts and metrics."""

    folder: str
    name: str
    settings: frozenset[str]


class Moment(NamedTuple):
    """A checkpoint's run, and how far that had come, in a `unit` such as "epoch"."""

    run: str
    unit: str
    progress: float


def run_of(path: str, hparams: Mapping[str, Any]) -> Run | None:
    """A key that is equal for the checkpoints of one training run. No file is read.

    Args:
        path: The checkpoint's file or folder, or "" for a model in memory. Spell all paths from the same folder.
        hparams: What was saved with the weights, `epoch` and `step` included.

    Returns:
        None where neither the name nor the hyperparameters show any progress.
    """
    folder, name, counts = _read_path(path, hparams)
    if not counts:
        return None
    # Only files whose names show one run may differ in their learning rate, which is then a scheduled one.
    changing = (*PROGRESS, *_RATES) if path else PROGRESS
    settings = {
        f"{key}={value}"
        for key, value in hparams.items()
        if key not in changing and not (isinstance(value, float) and _RESULT.fullmatch(key))
    }
    return Run(folder, name, frozenset(settings))


def _read_path(path: str, hparams: Mapping[str, Any]) -> tuple[str, str, dict[str, float]]:
    """The run's folder, its name, and the checkpoint's count in each unit."""
    saved = {unit: hparams[key] for key, unit in PROGRESS.items() if isinstance(hparams.get(key), int | float)}
    folder = PurePath(path).parent
    name = _SUFFIXES.sub("", PurePath(path).name.lower())
    if _COUNT.fullmatch(folder.name.lower()) and not _COUNT.search(name):
        name = f"{folder.name.lower()}-{name}"
        folder = folder.parent
    named: dict[str, float] = {}
    for match in _COUNT.finditer(name):
        # checkpoint_2.pt from epoch 30 is the second model of a sweep.
        if match[1] not in ("checkpoint", "ckpt") or int(match[2]) >= saved.get("epoch", 0) - 1:
            named["epoch" if match[1].startswith("ep") else "step"] = int(match[2])
            name = name.replace(match[0], "-", 1)
    if named or "=" in name:
        name = _METRIC_IN_NAME.sub("-", name)
    if not named:
        name = _without_saved_count(name, saved, hparams)
    words = [word for word in re.split("[-_ ]", name) if word.strip(".") not in _FILLERS]
    return str(folder) if path else "", "_".join(words), named | saved


def _without_saved_count(name: str, saved: Mapping[str, float], hparams: Mapping[str, Any]) -> str:
    """A name without its saved count: the 10 of resnet_10 if the file is from epoch 10, and never that of seed_10."""
    other_meanings = (*_NUMBERING_MODELS, *hparams)
    for match in reversed(list(_BARE_NUMBER.finditer(name))):
        before = name[: match.start()].rstrip("-_ ")
        is_saved = any(int(match[1]) - count in (0, 1) for count in saved.values())
        if is_saved and not any(re.search(rf"(^|[-_ ]){re.escape(word)}$", before) for word in other_meanings):
            return f"{before}-{name[match.end() :]}"
    return name


def moments(models: Sequence[ModelRow]) -> dict[int, Moment]:
    """The run and progress of each model whose run has several checkpoints, by the model's position."""
    groups: dict[Run, dict[int, dict[str, float]]] = defaultdict(dict)
    for position, model in enumerate(models):
        path = model.keys.get("checkpoint", "")
        labels = {name: model.label(name) for name in ("architecture", "data", *model.hparams)}
        run = run_of(path, labels)
        if run is not None:
            run = Run(model.keys["run"], "", frozenset()) if "run" in model.keys else run
            groups[run][position] = _read_path(path, labels)[2]
    runs = {run: counts for run, counts in groups.items() if len(counts) > 1}
    namesakes = Counter((run.folder, run.name) for run in runs)
    with_setting = Counter((run.folder, run.name, setting) for run in runs for setting in run.settings)
    found: dict[int, Moment] = {}
    for run, counts in runs.items():
        own = [s for s in sorted(run.settings) if with_setting[run.folder, run.name, s] < namesakes[run[:2]]]
        title = " ".join(filter(None, [run.folder, run.name, ", ".join(own)])) or "in memory"
        unit = _finest_unit(list(counts.values()))
        if unit is not None:
            found |= {position: Moment(title, unit, count[unit]) for position, count in counts.items()}
    return found


def _finest_unit(counts: list[dict[str, float]]) -> str | None:
    """The unit that tells most checkpoints apart, with epochs before steps. None if neither tells any apart."""
    shared = [unit for unit in ("epoch", "step") if all(unit in count for count in counts)]
    distinct = {unit: len({count[unit] for count in counts}) for unit in shared}
    return max((unit for unit in shared if distinct[unit] > 1), key=distinct.__getitem__, default=None)
