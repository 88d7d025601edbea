"""What Lightning's callback, with its defaults, adds to each epoch of a ResNet-20 on 10,000 CIFAR-10 images."""

import time
from collections.abc import Iterator
from typing import Any

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.meters import as_tensor
from vprobe.callbacks.lightning import MeasureCallback
from vprobe.data.named import load_named
from vprobe.models.architectures import build
from vprobe.text_table import Table

EXAMPLES, EPOCHS = 10_000, 3


class ResNet(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = build("resnet20", 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.net(x)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)


class Timed(MeasureCallback):
    """`rows` has each epoch's seconds of training and of measuring."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[list[str]] = []

    def on_train_epoch_start(self, *_: Any) -> None:
        self._began = time.perf_counter()

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        trained = time.perf_counter()
        super().on_train_epoch_end(trainer, module)
        training, measuring = trained - self._began, time.perf_counter() - trained
        self.rows.append(
            [str(len(self.rows) + 1), f"{training:.1f}", f"{measuring:.1f}", f"{measuring / training:.0%}"]
        )


def run(**_: object) -> Iterator[Table]:
    train, timed = load_named("cifar10", None).train, Timed()
    dataset = TensorDataset(4 * as_tensor(train.take(torch.arange(EXAMPLES))) - 2, train.labels[:EXAMPLES])
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    lightning.Trainer(max_epochs=EPOCHS, callbacks=[timed], **quiet).fit(ResNet(), DataLoader(dataset, 128, True))
    yield Table("Watching every epoch", ["epoch", "training, seconds", "measuring, seconds", "added"], timed.rows)
