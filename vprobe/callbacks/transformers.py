"""A callback for the Trainer of `transformers` (docs/in-the-loop.md)."""

from typing import Any

from torch.utils.data import DataLoader
from transformers import TrainerCallback

from vprobe.callbacks.watching import Watcher


class MeasureCallback(Watcher, TrainerCallback):
    """Adds measures to each of the Trainer's evaluations, with `eval_` before their names."""

    def add_to(self, trainer: Any) -> "MeasureCallback":
        """Go before the Trainer's loggers, so that they see the measures too."""
        trainer.callback_handler.callbacks.insert(0, self)
        return self

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **held: Any) -> None:
        """An evaluation logs the very dict that early stopping and the choice of the best checkpoint then read."""
        if not any(name.startswith("eval_") and name.endswith("runtime") for name in logs):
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
