"""A callback for Lightning (docs/in-the-loop.md)."""

import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Any

from vprobe.callbacks.watching import Watcher
from vprobe.errors import validated

# Lightning comes under two names, whose classes do not mix.
_HAS_OLDER_NAME = "pytorch_lightning" in sys.modules and "lightning" not in sys.modules
Callback: Any = import_module("pytorch_lightning" if _HAS_OLDER_NAME else "lightning.pytorch").Callback


class MeasureCallback(Watcher, Callback):
    """Logs measures after the first epoch, and then after `every` so many. `submodule` names the classifier."""

    def __init__(
        self,
        train: Any = None,
        measures: str | Iterable[str] = "gap_score",
        *,
        every: int = 1,
        submodule: str = "",
        **options: Any,
    ) -> None:
        super().__init__(train, measures, **options)
        self.every, self.submodule = validated("every", every, int, gt=0), submodule

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        """Lightning calls this before it lets early stopping and checkpointing look."""
        epoch = trainer.current_epoch
        if epoch % self.every == 0 or not self.records or epoch + 1 == trainer.max_epochs:
            model = module.get_submodule(self.submodule)
            module.log_dict(self.take(model, trainer.train_dataloader, epoch, trainer.global_step), sync_dist=True)
