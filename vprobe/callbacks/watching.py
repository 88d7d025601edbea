"""What the callbacks share: measuring a model in mid-training, without changing that training."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import Any

import torch
from torch import distributed, nn

from vprobe.errors import InputError, brief
from vprobe.measures.registry import requested
from vprobe.models.plain import is_sharded, plain_model
from vprobe.notes import MEASURED_WRONGLY, Note, warn
from vprobe.pipeline.in_memory import HeldData, measure
from vprobe.records.estimate import ON_STAND_INS, check_metric
from vprobe.records.fitted import fitted
from vprobe.records.record import Record
from vprobe.runtime.gpu_memory import free_gpus
from vprobe.runtime.hardware import plain_torch
from vprobe.runtime.own_generators import generators_restored
from vprobe.runtime.randomness import seeded

# On a larger set, all of it and all its stand-ins would add half to each epoch.
MOST_IN_FULL, SAMPLE = 5000, 1000
_RUNS = count(1)
NOT_LOGGED = Note(
    "not_logged", "stand_in_accuracy is not logged, since stand-ins do not work on this data. Monitor a validation set"
)


class Watcher:
    """Measures a model during training, and adds a record with the epoch and the step to `records` each time.

    `options` are those of `vprobe.measure`. `metric` is logged on stand-ins, beside accuracy.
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
        """Forget the last run's data, since a callback may serve several runs."""
        self._data: HeldData | None = None
        self._run = next(_RUNS)

    def take(
        self,
        model: nn.Module,
        loader: Any,
        moment: dict[str, float],
        processes: int,
        device: torch.device,
        submodule: str = "",
    ) -> dict[str, float]:
        """The numbers to log. Every process calls this: the first measures, and all get its record.

        `model` is the outermost wrapper. The loop's own `loader` serves where no data was given.
        `device` is the one that the loop trains on, wherever the model's weights are kept.
        """
        is_first = processes == 1 or distributed.get_rank() == 0
        gathered = plain_model(model) if is_sharded(model) else None

        def measured() -> Record:
            plain = plain_model(model) if gathered is None else gathered
            try:
                return self._measured(plain.get_submodule(submodule), loader, moment, device)
            finally:
                free_gpus()

        record = measured() if processes == 1 else _from_first_process(measured, is_first)
        self.records.append(record)
        is_withheld = self._is_withheld(record)
        notes = [*_notes_of(record, self.metric), *([NOT_LOGGED] if is_withheld else [])]
        for note in notes if is_first else ():
            warn(note.code, note.text)
        wanted = () if is_withheld else ("accuracy", self.metric)
        unwanted = [key for metric, key in ON_STAND_INS.items() if metric not in wanted]
        values = {name: value for name, value in record.metrics().items() if name not in unwanted}
        # A loop logs its own training loss, which is another number: a mean along the epoch, with dropout on.
        return {f"vprobe_{name}" if name.startswith("train_") else name: value for name, value in values.items()}

    def _is_withheld(self, record: Record) -> bool:
        """Whether stand-ins cannot even order one run's epochs. Those that the user asked for by name are logged."""
        checks = [found.checks["accuracy"] for found in record.measures.values() if found.checks]
        is_blocked = any(check.obstacle and fitted().on(check.kind).gives != "order" for check in checks)
        return is_blocked and self.options.get("stand_ins") is None

    def hold(self, train: Any) -> HeldData:
        """The training set, which is read once a run."""
        return HeldData(train, self.options.get("test"), self.options.get("tokenizer"))

    @plain_torch()
    def _measured(self, model: nn.Module, loader: Any, moment: dict[str, float], device: torch.device) -> Record:
        options: dict[str, Any] = {"device": device if device.type == "cuda" else "cpu"} | self.options
        options["hparams"] = {"run": self._run} | self.options.get("hparams", {}) | moment
        with seeded("callback"), generators_restored(loader, self.train, self.options.get("test")):
            self._data = self._data or self.hold(loader if self.train is None else self.train)
            is_large = len(self._data.data_for(model).train) > MOST_IN_FULL
            if self.measures == ["gap_score"] and is_large and not options.get("quick"):
                options = {"sample": SAMPLE} | options
            return measure(model, self._data, measures=self.measures, **options)


def _from_first_process(measured: Callable[[], Record], is_first: bool) -> Record:
    """The first process's record, in every process. A failure is sent too, or the others would wait for ever."""
    message: list[Any] = [None]
    try:
        message = [measured() if is_first else None]
    except Exception as error:
        message = [brief(error)]
        raise
    finally:
        distributed.broadcast_object_list(message)
    if not isinstance(message[0], Record):
        raise InputError(f"the first process could not measure the model ({message[0]}).")
    return message[0]


def _notes_of(record: Record, metric: str) -> Iterator[Note]:
    """The warnings to show. Early in training, being near chance or confusing classes is no sign of wrong data."""
    for name, estimate in record.measures.items():
        if estimate.reason:
            yield Note("no_value", f"{name} has no value: {estimate.reason}")
        if metric in estimate.checks and not estimate.checks[metric].passed:
            check = estimate.checks[metric]
            only_order = (
                f"on {check.kind}, stand_in_accuracy only orders the epochs of one run, and is not an estimate of "
                "accuracy"
            )
            yield Note("self_check_failed", only_order if fitted().on(check.kind).gives == "order" else str(check))
        yield from (Note(note.code, f"{name}: {note}") for note in estimate.notes)
    yield from (note for note in record.notes if note.code not in MEASURED_WRONGLY)
