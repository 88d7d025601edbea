"""A callback for the Trainer of `transformers` (docs/in-the-loop.md)."""

from typing import Any

from torch.utils.data import DataLoader
from transformers import TrainerCallback

from vprobe.callbacks.watching import Watcher
from vprobe.notes import warn


class MeasureCallback(Watcher, TrainerCallback):
    """Adds measures to each of the Trainer's evaluations, with `eval_` before their names."""

    _first_set: str | None = None

    def add_to(self, trainer: Any) -> "MeasureCallback":
        """Go before the Trainer's loggers, so that they see the measures too."""
        trainer.callback_handler.callbacks.insert(0, self)
        return self

    def on_train_begin(self, args: Any, *_: Any, **held: Any) -> None:
        """Without evaluations there would be nothing to add to."""
        self.begin_run()
        self._first_set = None
        if args.eval_strategy == "no":
            warn("no_evaluation", "vprobe measures when the Trainer evaluates: set eval_strategy")

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **held: Any) -> None:
        """An evaluation logs the very dict that early stopping and the choice of the best checkpoint then read."""
        evaluated = next((name for name in logs if name.startswith("eval_") and name.endswith("runtime")), None)
        # Several sets are evaluated in turn, and each would use up the patience of early stopping.
        self._first_set = self._first_set or evaluated
        if evaluated is None or evaluated != self._first_set:
            return
        if (loader := held["train_dataloader"]) is not None:
            # The Trainer's own loader is sharded, and counts its passes to seed its shuffling.
            loader = DataLoader(loader.dataset, args.per_device_train_batch_size, collate_fn=loader.collate_fn)
        elif self.train is None:
            return
        found = self.take(held["model"], loader, state.epoch or 0, state.global_step)
        added = {f"eval_{name}": value for name, value in found.items()}
        logs |= added
        state.log_history[-1] |= added
