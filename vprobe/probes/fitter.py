"""Fit a stack of probes on features that stay on the device. The loop never waits for the device."""

from collections.abc import Callable

import torch
from torch import Tensor

from vprobe.errors import brief
from vprobe.notes import warn
from vprobe.probes.optimizer import Optimizer
from vprobe.probes.schedule import Schedule
from vprobe.probes.stack import Stack
from vprobe.runtime.progress import track


class Fitter:
    """Trains a stack of probes on features (groups, draws, examples, size) and targets (probes, examples).

    An example goes through its stored draws in turn, one an epoch. `weights` multiply the examples' losses.
    """

    def __init__(
        self, stack: Stack, features: Tensor, targets: Tensor, schedule: Schedule, weights: Tensor | None = None
    ) -> None:
        self.stack, self.targets, self.schedule, self.weights = stack, targets, schedule, weights
        _, self.draws, self.examples, _ = features.shape
        self.features = features.flatten(1, 2).contiguous()
        self.starts = torch.arange(len(features), device=features.device)[:, None] * self.features.shape[1]
        self.optimizer = Optimizer(stack, schedule.protocol == "fast", features.dtype)
        self.rates = iter(schedule.rates(self.examples).to(self.optimizer.lr))
        self.rows = torch.arange(schedule.batch_size, device=features.device)
        self.replay: Callable[[], None] | None = None

    @torch.no_grad()
    def fit(self, generator: torch.Generator, before_epoch: Callable[[int], None] | None = None) -> None:
        """Train the probes for the whole schedule."""
        device = self.features.device
        if type(self.features) is Tensor and self.features.is_cuda:
            with torch.cuda.device(device):
                self.replay = checked_replay(lambda: self._step(self.rows), self.optimizer, _capture)
        orders = self.schedule.orders(self.examples, generator)
        for epoch, order in enumerate(track(orders, "fitting probes", self.schedule.epochs)):
            if before_epoch is not None:
                before_epoch(epoch)
            rows = (order + (order + epoch) % self.draws * self.examples).to(device, non_blocking=True)
            for batch in rows.split(self.schedule.batch_size):
                self.step(batch)

    def step(self, rows: Tensor) -> None:
        """Update the probes once, on these rows of the features."""
        self.optimizer.lr.copy_(next(self.rates))
        if self.replay is not None and len(rows) == len(self.rows):
            self.rows.copy_(rows)
            self.replay()
        else:
            self._step(rows)

    def _step(self, rows: Tensor) -> None:
        examples = rows % self.examples if self.draws > 1 else rows
        weights = None if self.weights is None else self.weights.index_select(0, examples)
        # Whole rows of a matrix are much faster to gather than entries along a middle axis.
        x = self.features.flatten(0, 1).index_select(0, (self.starts + rows).flatten())
        targets = self.targets.gather(1, examples.expand(len(self.targets), -1))
        self.stack.differentiate(x.unflatten(0, (len(self.starts), -1)), targets, weights)
        self.optimizer.step()


def checked_replay(
    step: Callable[[], None], optimizer: Optimizer, capture: Callable[[Callable[[], None]], Callable[[], None]]
) -> Callable[[], None] | None:
    """Capture `step` as a graph. Warn and return None unless two replays move the weights as two plain steps do."""
    start = [tensor.clone() for tensor in optimizer.state]

    def reset() -> None:
        for tensor, saved in zip(optimizer.state, start, strict=True):
            tensor.copy_(saved)

    def movement(run: Callable[[], None]) -> Tensor:
        reset()
        for rate in (0.01, 0.003):
            optimizer.lr.fill_(rate)
            run()
        return optimizer.state[0] - start[0]

    expected = movement(step)
    try:
        replay = capture(step)
        if (movement(replay) - expected).norm() <= 0.02 * expected.norm():
            return replay
        cause = "their result differs from the plain steps'"
    except RuntimeError as error:
        cause = brief(error)
    finally:
        reset()
    warn("no_cuda_graphs", f"CUDA graphs are not used ({cause}), so probes are slower")
    return None


def _capture(step: Callable[[], None]) -> Callable[[], None]:
    usual, side, graph = torch.cuda.current_stream(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(usual)
    try:
        torch.cuda.set_stream(side)
        step()
        # In the global mode, a CUDA call in any other thread, such as a loader's, would break the capture.
        with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            step()
    finally:
        # A capture that fails leaves its own stream current.
        torch.cuda.set_stream(usual)
    usual.wait_stream(side)
    return graph.replay


def standardization(draws: Tensor) -> tuple[Tensor, Tensor]:
    """Each feature's mean, and the factor that gives it deviation 1, from (groups, draws, examples, size).

    A feature that varies by no more than its rounding error gets factor 0, lest that error be magnified.
    """
    largest = torch.linalg.vector_norm(draws, torch.inf, dim=(1, 2), keepdim=True).clamp_min(1e-30)
    parts = draws.split(4096, 2)
    count = draws.shape[1] * draws.shape[2]
    mean = sum((part / largest).sum((1, 2), keepdim=True, dtype=torch.float64) for part in parts) / count
    mean = torch.as_tensor(mean).to(draws.dtype)
    squares = sum((part / largest - mean).square_().sum((1, 2), keepdim=True) for part in parts)
    deviation = (torch.as_tensor(squares) / count).sqrt()
    return mean * largest, torch.where(deviation > 1e-6, 1 / (deviation * largest), 0)
