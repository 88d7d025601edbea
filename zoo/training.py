"""One run's training, an epoch at a time. Each epoch has its own seed, so that a run can stop and go on exactly."""

import copy
import math
import time
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from vprobe.data.examples import Data
from vprobe.errors import brief
from vprobe.inputs.preprocess import Preprocess
from vprobe.models.architectures import build, signature, starting
from vprobe.models.networks import Network
from vprobe.notes import warn
from vprobe.records.record import RunInfo
from vprobe.runtime.hardware import choose_precision, full_float32, precision_name, tuned_convolutions
from vprobe.runtime.randomness import seeded
from vprobe.training.dib import DIB
from zoo.feed import Feed, mixed, preprocess_for
from zoo.spec import RunSpec

# Compiling takes about a minute.
STEPS_WORTH_COMPILING = 30_000


class Diverged(Exception):
    """The loss stopped being a finite number."""


class Trainer:
    """A run's model, optimizer and data. `loss` is the last epoch's, which is compared with `stop_loss`."""

    def __init__(self, spec: RunSpec, data: Data, device: torch.device) -> None:
        self.spec, self.device = spec, device
        preprocess = preprocess_for(spec, data)
        self.preprocess = preprocess or Preprocess()
        self.feed = Feed(data.train, preprocess, spec, device)
        self.model_args = spec.model_args(len(data.class_names), self.feed.shape)
        self.precision = _precision(spec.precision, device)
        self.dib: DIB | None = None
        with starting(spec.seed):
            start: dict[str, Any] = {"pretrained": True} if spec.pretrained else {}
            self.model = build(spec.architecture, **self.model_args, **start).to(device)
            if spec.regularizer == "dib":
                heads: dict[str, Any] = {"width": spec.dib_width, "depth": spec.head_depth, "seed": spec.seed}
                heads |= {"method": spec.dib_method, "steps": spec.dib_steps, "lr": spec.dib_lr}
                heads |= {"optimizer": spec.dib_optimizer}
                self.dib = DIB(self.network.z_dim, data.train.labels, spec.beta, **heads).to(device)
        self.initial_signature = signature(self.model).tolist()
        self.model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        shared: dict[str, Any] = {"lr": spec.lr, "weight_decay": spec.weight_decay, "fused": True}
        if spec.optimizer == "sgd":
            shared["momentum"] = spec.momentum
        kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}[spec.optimizer]
        self.optimizer = kind(self.model.parameters(), **shared)
        # Without it, small gradients would vanish in float16.
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.precision == torch.float16)
        self._fast_model = _compiled(self.model) if self._is_worth_compiling() else None
        self.epochs, self.loss, self.seconds = 0, math.inf, 0.0
        self.best: dict[str, Any] = {"objective": math.inf}

    @property
    def network(self) -> Network:
        """The model as an encoder and a head. Only a run with the paper's head has this."""
        assert isinstance(self.model, Network)
        return self.model

    @property
    def finished(self) -> bool:
        """Whether the run has reached its stopping loss or its last epoch."""
        return self.epochs >= self.spec.max_epochs or self.loss < self.spec.stop_loss

    def train_epoch(self) -> None:
        """Train for one pass over the data, at this epoch's learning rate."""
        started = time.perf_counter()
        decay = self.spec.lr_decay ** (-self.epochs / self.spec.max_epochs)
        for group in self.optimizer.param_groups:
            group["lr"] = self.spec.lr * decay
        if self.dib is not None and self.dib.optimizer == "adam":
            self.dib.lr = self.spec.dib_lr * decay
        self.model.train()
        totals = torch.zeros(2, device=self.device)
        exactness = full_float32() if self.precision == torch.float32 else nullcontext()
        with seeded("epoch", self.spec.seed, self.epochs), exactness, tuned_convolutions():
            for inputs, labels, rows in self.feed.epoch(self.spec.batch_size):
                totals += self.step(inputs, labels, rows) * len(labels)
            cross_entropy, objective = (totals / len(self.feed)).tolist()
            self.loss = float(self._evaluation_loss()) if self.spec.stop_on == "eval" else cross_entropy
        if self.spec.keep == "best" and objective < self.best["objective"]:
            self.best = {"objective": objective, "loss": self.loss, "weights": copy.deepcopy(self.model.state_dict())}
        self.epochs += 1
        self.seconds += time.perf_counter() - started
        if not math.isfinite(self.loss):
            raise Diverged(f"diverged: the loss was {self.loss} in epoch {self.epochs}. Lower lr")

    def step(self, inputs: Tensor, labels: Tensor, rows: Tensor) -> Tensor:
        """Update the weights on one batch. Return its cross-entropy, without and with the regularizer's term."""
        targets = labels
        if self.spec.mixup or self.spec.cutmix:
            inputs, targets = mixed(inputs, labels, self.spec, self.model_args["classes"])
        with torch.autocast(self.device.type, self.precision) if self.precision != torch.float32 else nullcontext():
            logits, penalty = self._forward(inputs, labels, rows)
        loss = functional.cross_entropy(logits.float(), targets, label_smoothing=self.spec.label_smoothing)
        self.optimizer.zero_grad()
        objective = loss if penalty is None else loss + penalty
        self.scaler.scale(objective).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return torch.stack([loss, objective]).detach()

    def keep_best(self) -> None:
        """Go back to the epoch of the lowest objective, where the run asks for that."""
        if "weights" in self.best:
            self.model.load_state_dict(self.best["weights"])
            self.loss = self.best["loss"]

    def _forward(self, inputs: Tensor, labels: Tensor, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        if self.spec.regularizer == "none":
            output = self._output(inputs)
            return (output[0] if isinstance(output, tuple) else output), None
        mean, deviation = self.network.encode(inputs)
        z = self.network.represent(mean, deviation)
        if self.dib is not None:
            redrawn = self.network.represent(mean, deviation) if self.spec.dib_redraw else None
            return self.network.head(z), self.dib(z, labels, rows, redrawn)
        assert deviation is not None
        divergence = (mean.square() + deviation.square() - 1) / 2 - deviation.clamp_min(1e-20).log()
        return self.network.head(z), self.spec.beta * divergence.sum(1).mean()

    def _is_worth_compiling(self) -> bool:
        steps = self.spec.max_epochs * len(self.feed) / self.spec.batch_size
        return self.device.type == "cuda" and self.spec.regularizer == "none" and steps >= STEPS_WORTH_COMPILING

    def _output(self, inputs: Tensor) -> Any:
        """Run the compiled model, or the plain one where the machine lacks what compiling needs."""
        if self._fast_model is not None:
            try:
                return self._fast_model(inputs)
            except torch._dynamo.exc.TorchDynamoException as error:
                warn("not_compiled", f"torch.compile is not used ({brief(error)}), so training is slower")
                self._fast_model = None
        return self.model(inputs)

    @torch.no_grad()
    def _evaluation_loss(self) -> Tensor:
        self.model.eval()
        batches = self.feed.epoch(256, shuffle=False)
        losses = [functional.cross_entropy(self.model(x), labels, reduction="sum") for x, labels, _ in batches]
        return torch.stack(losses).sum() / len(self.feed)

    def run_info(self) -> RunInfo:
        """How the run ended, as its record stores it."""
        converged = self.loss < self.spec.stop_loss if self.spec.stop_loss > 0 else None
        precision = precision_name(self.precision)
        return RunInfo(self.spec.id, self.epochs, self.loss, self.spec.stop_loss, converged, self.seconds, precision)

    def snapshot(self) -> dict[str, Any]:
        """All that is needed to resume training."""
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        progress = self.epochs, self.loss, self.seconds
        return parts | {"progress": progress, "threads": torch.get_num_threads(), "best": self.best}

    def restore(self, state: dict[str, Any]) -> None:
        """Resume training from a `snapshot`."""
        for name, part in self._parts().items():
            # A run may move to a GPU that needs a scaler, from one that did not.
            if name != "scaler" or name in state:
                part.load_state_dict(state[name])
        self.epochs, self.loss, self.seconds = state["progress"]
        if self.spec.keep == "best":
            self.best = state["best"]

    def _parts(self) -> dict[str, Any]:
        parts = {"model": self.model, "optimizer": self.optimizer, "dib": self.dib}
        parts["scaler"] = self.scaler if self.scaler.is_enabled() else None
        return {name: part for name, part in parts.items() if part is not None}


def _precision(name: str, device: torch.device) -> torch.dtype:
    """The type to train in. "auto" is float16 on a GPU with tensor cores and no bfloat16, such as a V100 or a T4."""
    if name == "auto" and device.type == "cuda" and torch.cuda.get_device_capability(device)[0] == 7:
        return torch.float16
    return torch.float16 if name == "float16" else choose_precision(name, device)


def _compiled(model: nn.Module) -> Any:
    """Compile the model with CUDA graphs, so that Python no longer launches each small kernel."""
    # torch compiles one function only a few times, and each run's model needs its own.
    torch.compiler.reset()
    return torch.compile(model, mode="reduce-overhead", dynamic=False)
