"""A callback for the Trainer of `transformers` (docs/guides/in-the-loop.md)."""

from collections.abc import Iterator, Mapping, Sized
from itertools import permutations
from typing import Any

import torch
from transformers import TrainerCallback

from vprobe.callbacks.watching import Watcher
from vprobe.notes import warn
from vprobe.pipeline.in_memory import HeldData

MOST_TEXT_COLUMNS = 4


class MeasureCallback(Watcher, TrainerCallback):
    """Adds measures to each of the Trainer's evaluations, with `eval_` before their names.

    Args:
        train: The training data, as `vprobe.measure` takes it. By default the Trainer's own.
        measures: Names of measures or of groups.
        metric: "balanced_accuracy" or "macro_f1" is logged on stand-ins, beside accuracy.
        **options: Any arguments of `vprobe.measure`.
    """

    _trainer: Any = None
    _tokenizer: Any = None
    _first_set: str | None = None
    _random_state: torch.Tensor | None = None

    def add_to(self, trainer: Any) -> "MeasureCallback":
        """Add this callback to a Trainer, ahead of its loggers, so that they see the measures too.

        Args:
            trainer: A `transformers.Trainer`.
        """
        trainer.callback_handler.callbacks.insert(0, self)
        self._trainer = trainer
        return self

    def hold(self, train: Any) -> HeldData:
        """The training set with its sentences, so that stand-ins are made from those, as they are from files."""
        dataset = getattr(self._trainer, "train_dataset", None) if self.train is None else self.train
        tokenizer = self.options.get("tokenizer", self._tokenizer)
        return HeldData(train, self.options.get("test"), tokenizer, list(_text_columns(dataset)))

    def on_train_begin(self, args: Any, *_: Any, **held: Any) -> None:
        """Begin a run, and warn if the Trainer never evaluates."""
        self.begin_run()
        self._first_set = None
        self._random_state = torch.get_rng_state()
        if args.eval_strategy == "no":
            warn("no_evaluation", "vprobe measures when the Trainer evaluates: set eval_strategy")

    def on_step_end(self, *_: Any, **held: Any) -> None:
        """Note the random state, since an evaluation may follow."""
        self._random_state = torch.get_rng_state()

    on_epoch_end = on_step_end

    def on_train_end(self, *_: Any, **held: Any) -> None:
        """Forget the random state, since later evaluations are the user's own."""
        self._random_state = None

    def on_evaluate(self, *_: Any, **held: Any) -> None:
        """Put the random state back after an evaluation on an empty set, whose loader would change training."""
        loader = held["eval_dataloader"]
        is_empty = loader is not None and isinstance(loader.dataset, Sized) and not len(loader.dataset)
        if is_empty and self._random_state is not None:
            torch.set_rng_state(self._random_state)

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **held: Any) -> None:
        """Add the measures to an evaluation's log, which early stopping and the choice of the best checkpoint read."""
        evaluated = next((name for name in logs if name.startswith("eval_") and name.endswith("runtime")), None)
        # Several sets are evaluated in turn, and each would use up the patience of early stopping.
        self._first_set = self._first_set or evaluated
        loader = held["train_dataloader"]
        if evaluated is None or evaluated != self._first_set or (loader is None and self.train is None):
            return
        self._tokenizer = held.get("processing_class") or getattr(
            getattr(loader, "collate_fn", None), "tokenizer", None
        )
        model = held["model"] if self._trainer is None else self._trainer.model_wrapped
        moment = {"epoch": state.epoch or 0, "step": state.global_step}
        found = self.take(model, loader, moment, args.world_size, args.device)
        added = {f"eval_{name}": value for name, value in found.items()}
        logs |= added
        state.log_history[-1] |= added


def _text_columns(dataset: Any) -> Iterator[list[list[str]]]:
    """Each column of strings, and then each pair. The Trainer hides those that the model does not take."""
    if not isinstance(dataset, list) and not hasattr(dataset, "to_pandas"):
        return
    first = next(iter(dataset))
    names = [name for name, cell in first.items() if isinstance(cell, str)] if isinstance(first, Mapping) else []
    columns = [
        list(map(str, (row[name] for row in dataset) if isinstance(dataset, list) else dataset[name]))
        for name in names[:MOST_TEXT_COLUMNS]
    ]
    for count in (1, 2):
        yield from map(list, permutations(columns, count))
