"""What the callbacks share: measuring a model in mid-training, without changing that training."""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

import torch
from torch import nn

from vprobe.data.objects import as_data
from vprobe.data.split import Data
from vprobe.measures.registry import requested
from vprobe.notes import MEASURED_WRONGLY, Note, warn
from vprobe.pipeline.in_memory import measure
from vprobe.records.estimate import ON_STAND_INS, check_metric
from vprobe.records.record import Record
from vprobe.runtime.randomness import seeded

_RUNS = count(1)


class Watcher:
    """`options` are those of `vprobe.measure`. `records` gains one at each call, with the epoch and the step.

    `metric` is logged on stand-ins, beside accuracy.
    """

    def __init__(
        self,
        train: Any = None,
        measures: str | Iterable[str] = "gap_score",
        *,
        metric: str = "accuracy",
        **options: Any,
    ) -> None:
        check_metric(metric)
        self.train = train
        self.metric = metric
        self.options = options
        self.measures = [entry.name for entry in requested(measures, options.get("settings"))]
        self.records: list[Record] = []
        self.begin_run()

    def begin_run(self) -> None:
        """A callback may serve several runs, each on its own data."""
        self._data: Data | None = None
        self._run = next(_RUNS)

    def take(self, model: nn.Module, loader: Any, epoch: float, step: int) -> dict[str, float]:
        """The numbers to log. The loop's own `loader` serves where no data was given."""
        device = next(model.parameters(), torch.empty(0)).device
        options: dict[str, Any] = {"device": device if device.type == "cuda" else "cpu"} | self.options
        options["hparams"] = {"run": self._run} | self.options.get("hparams", {}) | {"epoch": epoch, "step": step}
        with seeded("callback"):
            self._data = self._data or as_data(loader if self.train is None else self.train, None)
            record = measure(model, self._data, measures=self.measures, **options)
        self.records.append(record)
        for note in _notes_of(record, self.metric):
            warn(note.code, note.text)
        unwanted = [key for metric, key in ON_STAND_INS.items() if metric not in ("accuracy", self.metric)]
        values = {name: value for name, value in record.metrics().items() if name not in unwanted}
        # A loop logs its own training loss, which is another number: a mean along the epoch, with dropout on.
        return {f"vprobe_{name}" if name.startswith("train_") else name: value for name, value in values.items()}


def _notes_of(record: Record, metric: str) -> Iterator[Note]:
    """Early in training a model is near chance and confuses classes, which is no sign of wrong data."""
    for name, estimate in record.measures.items():
        if estimate.reason:
            yield Note("no_value", f"{name} has no value: {estimate.reason}")
        if metric in estimate.checks and not estimate.checks[metric].passed:
            yield Note("self_check_failed", str(estimate.checks[metric]))
        yield from (Note(note.code, f"{name}: {note}") for note in estimate.notes)
    yield from (note for note in record.notes if note.code not in MEASURED_WRONGLY)
