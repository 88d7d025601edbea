"""A callback for Lightning (docs/guides/in-the-loop.md)."""

import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Any

from vprobe.callbacks.watching import Watcher
from vprobe.errors import InputError, validated

# Lightning comes under two names, whose classes do not mix.
_HAS_OLDER_NAME = "pytorch_lightning" in sys.modules and "lightning" not in sys.modules
_LIGHTNING: Any = import_module("pytorch_lightning" if _HAS_OLDER_NAME else "lightning.pytorch")
Callback: Any = _LIGHTNING.Callback


class MeasureCallback(Watcher, Callback):
    """Logs measures after each epoch, and whenever Lightning validates or saves by steps.

    Args:
        train: The training data, as `vprobe.measure` takes it. By default the trainer's own.
        measures: Names of measures or of groups.
        every: The number of epochs from one measurement to the next.
        submodule: The classifier's name, where the module has no `forward` of its own.
        **options: Those of `vprobe.measure`; and `metric`, which is logged on stand-ins beside accuracy.
    """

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

    def on_train_start(self, trainer: Any, module: Any) -> None:
        """The loader's batches must be what the model takes."""
        self.begin_run()
        self._by_step: dict[int, dict[str, float]] = {}
        is_overridden = _LIGHTNING.utilities.model_helpers.is_overridden
        for hook in ("on_before_batch_transfer", "on_after_batch_transfer"):
            if self.train is None and any(is_overridden(hook, owner) for owner in (module, trainer.datamodule)):
                raise InputError(f"{hook} changes the batches. Give MeasureCallback the data as the model takes it.")

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        """Before a checkpoint that is saved by steps."""
        periods = [getattr(saver, "_every_n_train_steps", 0) for saver in trainer.checkpoint_callbacks]
        if any(period and trainer.global_step % period == 0 for period in periods):
            self._log(trainer, module)

    def on_validation_epoch_end(self, trainer: Any, module: Any) -> None:
        """Where there is validation, early stopping and checkpointing look after it."""
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._log(trainer, module)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        """Otherwise they look after this, from the first epoch on."""
        epochs = trainer.current_epoch + 1
        if epochs % self.every == 0 or not self._by_step or epochs == trainer.max_epochs:
            self._log(trainer, module)

    def _log(self, trainer: Any, module: Any) -> None:
        if (step := trainer.global_step) not in self._by_step:
            moment, model = {"epoch": trainer.current_epoch, "step": step}, trainer.strategy.model
            self._by_step[step] = self.take(model, trainer.train_dataloader, moment, trainer.world_size, self.submodule)
        module.log_dict(self._by_step[step], sync_dist=True)
