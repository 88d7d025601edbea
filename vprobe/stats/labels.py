"""What the test set itself can tell: how many labels a measure is worth, and how far noise holds any τ down."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from vprobe.records.estimate import Answers
from vprobe.stats.intervals import FEWEST_MODELS, Statistic
from vprobe.stats.kendall import Floats, Ints, known, tau
from vprobe.tables.model import TEST_ACCURACY, ModelRow, numbers_of

SPLITS = 100
MOST_MODELS = 200
FEWEST_EXAMPLES = 40
FEWEST_LABELS, SIZES = 10, 12


@dataclass(frozen=True)
class Worth(Statistic):
    """A number of labels and its rough interval. Each is within `limits`, and at a limit it means "or beyond"."""

    limits: tuple[int, int] = (0, 0)

    def bound(self, count: float | None) -> str | None:
        """Which limit a count of labels is at: "under", "over", or None."""
        if count is None or self.limits[0] < count < self.limits[1]:
            return None
        return "under" if count <= self.limits[0] else "over"

    def rounded(self, count: float) -> float:
        """A count of labels to two digits, unless it is at a limit."""
        return count if self.bound(count) else float(f"{count:.2g}")

    def words(self, count: float) -> str:
        """A count of labels as text, such as "1,500" or "over 5,000"."""
        return f"{self.bound(count) or ''} {self.rounded(count):,.0f}".lstrip()


class TestSplits:
    """Random splits of a test set, for the models at `positions`. One half judges, and the other gives labels."""

    def __init__(self, answers: Sequence[Answers], positions: np.ndarray, seed: int) -> None:
        generator, count = np.random.default_rng(seed), answers[0].count
        chosen = np.sort(generator.permutation(len(answers))[:MOST_MODELS])
        self.positions = positions[chosen]
        correct = np.stack([answers[at].by_example().astype(np.uint8) for at in chosen], 1)
        half = count // 2
        self.sizes = np.unique(np.geomspace(FEWEST_LABELS, half, SIZES).round().astype(int))
        cuts, totals = [0, *self.sizes], []
        for _ in range(SPLITS):
            parts = np.split(generator.permutation(count), cuts[1:])
            totals.append([correct[part].sum(0, dtype=np.int32) for part in parts])
        # (splits, sizes, models) and (splits, 1, models).
        self.labelled = np.cumsum(totals, 1)[:, :-1] / self.sizes[:, None]
        self.judging = np.array(totals)[:, -1:] / (count - half)
        self._curves: dict[bytes, tuple[Floats, Floats]] = {}

    def worth(self, x: Floats, y: Floats, baseline: Floats, measured: Statistic) -> Worth:
        """The number of labels at which `baseline` less their accuracy orders `baseline` less the judges' as x does.

        `measured` is x's τ with y on all models. Its interval, and how it differs on these, are carried over.
        """
        key = baseline.tobytes()
        if key not in self._curves:
            truth = _directions(baseline[self.positions] - self.judging)
            guesses = (_directions(baseline[self.positions] - own) for own in self.labelled.swapaxes(0, 1))
            taus = [(guess * truth[:, 0]).sum(1).mean() for guess in guesses]
            self._curves[key] = truth.mean((0, 1)), np.maximum.accumulate(taus)
        truth, curve = self._curves[key]
        offsets = np.array([measured.value, *(measured.interval or ())]) - tau(x[self.positions], y[self.positions])
        own_taus = _directions(x[self.positions]) @ truth + np.nan_to_num(offsets)
        value, *bounds = np.exp(np.interp(own_taus, curve, np.log(self.sizes))).round().tolist()
        return Worth(value, (bounds[0], bounds[1]) if bounds else None, limits=(FEWEST_LABELS, int(self.sizes[-1])))

    def noise(self) -> Floats:
        """Errors as large as the whole test set's, and shared among models as those are, as (splits, models)."""
        return (self.judging[:, 0] - self.labelled[:, -1]) / 2


def _directions(values: Floats) -> Floats:
    """The signs of all differences along the last axis, at length 1. The product of two of these is τ-b."""
    first, second = np.triu_indices(values.shape[-1], 1)
    values = values.round(12)
    signs = (values[..., first] > values[..., second]).astype(np.float32) - (values[..., first] < values[..., second])
    return signs / np.linalg.norm(signs, axis=-1, keepdims=True).clip(1)


class TestResults:
    """What is known of each model on its test set: the set's size, the accuracy, and perhaps each answer."""

    def __init__(self, models: Sequence[ModelRow], order: Ints, test_size: int | None, seed: int) -> None:
        self.sizes = np.array([test_size or model.test_size or np.nan for model in models])
        self._accuracies = numbers_of(models, TEST_ACCURACY)
        self._models, self._order, self._seed = models, order, seed
        self._splits = cache(self._new_splits)

    def worth(self, x: Floats, y: Floats, measured: Statistic) -> Worth:
        """How many held-out labels x is worth, given its τ with a `y` in units of accuracy."""
        splits = self._splits(*self._with_values(x, y).tolist())
        if isinstance(splits, str):
            return Worth(reason=splits)
        return splits.worth(x, y, (y + self._accuracies).round(12), measured)

    def ceiling(self, gaps: Floats) -> tuple[Statistic, bool]:
        """The noise ceiling of accuracy gaps, and whether it is from answers. Else errors count as independent."""
        positions = self._with_values(self.sizes, gaps)
        if len(positions) < FEWEST_MODELS or not 0 < gaps[positions].var() < np.inf:
            return Statistic(reason="it needs the test set's size (--test-size) and accuracy gaps that differ"), False
        splits = self._splits(*positions.tolist())
        if isinstance(splits, TestSplits):
            return _ceiling(gaps[splits.positions], splits.noise()), True
        accuracies, draws = self._accuracies[positions], max(3, min(200, 20_000 // len(positions)))
        errors = np.sqrt((accuracies * (1 - accuracies)).clip(0) / self.sizes[positions])
        noise = np.random.default_rng(self._seed).normal(0, errors, (draws, len(errors)))
        return _ceiling(gaps[positions], noise), False

    def _with_values(self, *columns: Floats) -> Ints:
        """The positions of the models that have a value in every column, in the design's order."""
        return self._order[known(*columns)[self._order]]

    def _new_splits(self, *positions: int) -> TestSplits | str:
        """The splits on these models, or why their answers are not all to one test set that can be halved."""
        answers = [found for at in positions if (found := self._models[at].test_answers)]
        if len(answers) < len(positions):
            return (
                "the worth in labels needs to know which test examples each model got right, which tables and older "
                "records do not say"
            )
        if len({(found.inputs, found.count) for found in answers}) > 1:
            return "the worth in labels needs one test set for all the models"
        if answers[0].count < FEWEST_EXAMPLES:
            return f"the worth in labels needs {FEWEST_EXAMPLES} test examples"
        return TestSplits(answers, np.array(positions), self._seed)


def _ceiling(gaps: Floats, noise: Floats) -> Statistic:
    """The τ that true gaps would score against measured ones. Those seen are shrunk, since they hold the noise too."""
    truth = gaps * np.sqrt(max(1e-9, 1 - noise.var(1, ddof=1).mean() / gaps.var(ddof=1)))
    return Statistic(float(np.mean([tau(truth, truth + errors) for errors in noise])))
