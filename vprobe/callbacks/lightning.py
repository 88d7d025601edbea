"""A callback for Lightning (docs/guides/in-the-loop.md)."""

import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Any

from torch.utils.data import SequentialSampler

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
        **options: Any arguments of `vprobe.measure`. `metric="balanced_accuracy"` or `"macro_f1"` also logs that metric
            on stand-ins.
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
        """Begin a run. A loop in which the logged value would not be that of the saved weights is refused."""
        self.begin_run()
        self._by_step: dict[int, dict[str, float]] = {}
        if self.train is None:
            _check_loader(trainer, module)
        if any(saver._train_time_interval for saver in self._savers_that_watch(trainer)):
            raise InputError(
                "a ModelCheckpoint with train_time_interval would save weights under the score of earlier ones. Use "
                "every_n_train_steps or every_n_epochs."
            )
        if _averagers(trainer.callbacks[trainer.callbacks.index(self) :]):
            raise InputError(
                "the weights must be averaged before they are measured. Put MeasureCallback after WeightAveraging."
            )

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        """Log before a checkpoint that is saved by steps."""
        periods = [getattr(saver, "_every_n_train_steps", 0) for saver in trainer.checkpoint_callbacks]
        if any(period and trainer.global_step % period == 0 for period in periods):
            self._log(trainer, module)

    def on_validation_epoch_end(self, trainer: Any, module: Any) -> None:
        """Log after validation, which is when early stopping and checkpointing look, if there is any."""
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._log(trainer, module)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        """Log after an epoch, which is when early stopping and checkpointing look if there is no validation."""
        epochs = trainer.current_epoch + 1
        # A saver of the one best checkpoint passes over a score that it has seen. Any other would use it again.
        periods = [saver.every_n_epochs for saver in self._savers_that_watch(trainer) if saver.save_top_k != 1]
        is_due = any(period and epochs % period == 0 for period in (self.every, *periods))
        if is_due or not self._by_step or epochs == trainer.max_epochs:
            if any(each.should_update(epoch_idx=trainer.current_epoch) for each in _averagers(trainer.callbacks)):
                self._by_step.pop(trainer.global_step, None)
            self._log(trainer, module)

    def _savers_that_watch(self, trainer: Any) -> list[Any]:
        own = ("stand_in_", "vprobe_", *self.measures)
        return [saver for saver in trainer.checkpoint_callbacks if str(getattr(saver, "monitor", "")).startswith(own)]

    def _log(self, trainer: Any, module: Any) -> None:
        if (step := trainer.global_step) not in self._by_step:
            moment, model = {"epoch": trainer.current_epoch, "step": step}, _as_saved(trainer)
            loader, device = trainer.train_dataloader, trainer.strategy.root_device
            self._by_step[step] = self.take(model, loader, moment, trainer.world_size, device, self.submodule)
        module.log_dict(self._by_step[step], sync_dist=True)


def _averagers(callbacks: list[Any]) -> list[Any]:
    return [each for each in callbacks if isinstance(each, getattr(_LIGHTNING.callbacks, "WeightAveraging", ()))]


def _as_saved(trainer: Any) -> Any:
    """The model that a checkpoint would hold, which is the average where weights are averaged."""
    averagers = _averagers(trainer.callbacks)
    return averagers[0]._average_model.module if averagers else trainer.strategy.model


def _check_loader(trainer: Any, module: Any) -> None:
    """Refuse a loader whose batches are not what the model takes, or are not all trained on."""
    is_overridden = _LIGHTNING.utilities.model_helpers.is_overridden
    for hook in ("on_before_batch_transfer", "on_after_batch_transfer"):
        if any(is_overridden(hook, owner) for owner in (module, trainer.datamodule)):
            raise InputError(f"{hook} changes the batches. Give MeasureCallback the data as the model takes it.")
    loader = trainer.train_dataloader
    sampler = getattr(loader, "sampler", None)
    is_in_order = isinstance(sampler, SequentialSampler) or getattr(sampler, "shuffle", None) is False
    if is_in_order and trainer.num_training_batches < len(loader) and not trainer.fast_dev_run:
        raise InputError(
            "with limit_train_batches, the trainer uses only the loader's first batches. Give MeasureCallback those "
            "examples."
        )
