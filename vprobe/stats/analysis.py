"""Every statistic of one group of models (docs/statistics.md)."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from vprobe.stats import kendall
from vprobe.stats.design import Design, as_numbers
from vprobe.stats.kendall import Floats
from vprobe.stats.ranking import ordered
from vprobe.tables.model import GAPS, LARGER_IS_BETTER, Model, base_name, measure_columns

FEWEST_MODELS = 3
FEWEST_FOR_INTERVAL = 5
RESAMPLES = 1000
UNEQUAL_FIT = 0.1


@dataclass(frozen=True)
class Statistic:
    """A value with its 95% interval where it has one, or the reason why it is undefined."""

    value: float | None = None
    interval: tuple[float, float] | None = None
    reason: str | None = None


@dataclass
class Score:
    """How one predictor does on one gap. `behind` is the leading measure's τ less its own, on the models both have."""

    tau: Statistic
    psi: Statistic
    psi_by: dict[str, Statistic]
    cmi: Statistic
    behind: Statistic = Statistic()


@dataclass
class Predictor:
    """A measure, or a hyperparameter as its rival. `regret` is the test accuracy lost by its first choice."""

    name: str
    values: Floats
    hparam: str | None = None
    reason: str | None = None
    seconds: float | None = None
    regret: float | None = None
    scores: dict[str, Score] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return int((~np.isnan(self.values)).sum())


class Analysis:
    def __init__(
        self,
        models: Sequence[Model],
        left_out: dict[str, int],
        hparams: Sequence[str] | None,
        measures: Sequence[str] | None,
        test_size: int | None,
        seed: int,
    ) -> None:
        self.models, self.left_out, self.design = models, left_out, Design(models, hparams)
        self.notes = self.design.doubts()
        gaps = {gap: self.column(column) for gap, (column, _) in GAPS.items()}
        self.gaps = {gap: values for gap, values in gaps.items() if not np.isnan(values).all()}
        self._weights = kendall.resampling_weights(self.design.clusters, RESAMPLES, seed)
        self._taus: dict[tuple[int, str, bytes], Floats] = {}
        self.measures = self._measures(measures)
        self.rivals = [self._rival(name, values) for name, values in self.design.values.items()]
        self.leaders: dict[str, Predictor] = {}
        for gap in self.gaps:
            for predictor in self.predictors:
                predictor.scores[gap] = self._score(predictor, gap)
            self._compare(gap)
        accuracies = self.column("test_accuracy")
        self.random_regret = float(np.nanmax(accuracies) - np.nanmean(accuracies)) if "accuracy" in self.gaps else None
        self.ceiling = self._ceiling(test_size, seed)
        self._check_fit()

    @property
    def predictors(self) -> list[Predictor]:
        return self.measures + self.rivals

    def column(self, name: str) -> Floats:
        return np.array([model.number(name) for model in self.models])

    def _measures(self, wanted: Sequence[str] | None) -> list[Predictor]:
        found, columns = [], measure_columns(self.models)
        for name, estimates in columns.items():
            if wanted is not None and base_name(name) not in wanted:
                continue
            values = np.full(len(self.models), np.nan)
            values[list(estimates)] = [np.nan if e.value is None else e.value for e in estimates.values()]
            seconds = [e.seconds for e in estimates.values() if e.seconds is not None]
            predictor = Predictor(name, values, seconds=float(np.median(seconds)) if seconds else None)
            if base_name(name) in LARGER_IS_BETTER:
                predictor.values = -values
                self.notes.append(f"{name} is negated, since larger is better for it")
            if not predictor.count:
                predictor.reason = next((e.reason for e in estimates.values() if e.reason), "it has no values")
            elif "accuracy" in self.gaps:
                first = self.models[ordered(self.models, name, predictor.values)[0][0]]
                lost = np.nanmax(self.column("test_accuracy")) - first.number("test_accuracy")
                predictor.regret = None if np.isnan(lost) else float(lost)
            kinds = Counter(text.partition(":")[0] for e in estimates.values() for text in e.warnings)
            self.notes += [f"{name}: {kind} on {count} of {len(estimates)} models" for kind, count in kinds.items()]
            found.append(predictor)
        for name, count in Counter(base_name(predictor.name) for predictor in found).items():
            if count > 1:
                self.notes.append(f"{name} was taken with {count} different settings, which are kept apart")
        order = list(wanted or ())
        return sorted(found, key=lambda predictor: order.index(base_name(predictor.name)) if order else 0)

    def _rival(self, name: str, labels: list[object]) -> Predictor:
        """A hyperparameter gets the sign that serves it best on the first gap, which flatters it a little."""
        values = as_numbers(labels)
        if values is None:
            return Predictor(f"{name} alone", np.full(len(labels), np.nan), name, "its values have no order")
        gap = next(iter(self.gaps.values()))
        known = ~np.isnan(values + gap)
        if known.sum() > 1 and kendall.weighted_tau(values[known], gap[known], self._weights[:1, known])[0] < 0:
            return Predictor(f"minus {name} alone", -values, name)
        return Predictor(f"{name} alone", values, name)

    def _resampled(self, predictor: Predictor, gap: str, known: np.ndarray) -> Floats:
        key = id(predictor), gap, known.tobytes()
        if key not in self._taus:
            self._taus[key] = kendall.weighted_tau(
                predictor.values[known], self.gaps[gap][known], self._weights[:, known]
            )
        return self._taus[key]

    def _score(self, predictor: Predictor, gap: str) -> Score:
        known = ~np.isnan(predictor.values) & ~np.isnan(self.gaps[gap])
        x, y, levels = predictor.values[known], self.gaps[gap][known], self.design.levels[known]
        reason = predictor.reason or (
            f"it needs {FEWEST_MODELS} models" if len(x) < FEWEST_MODELS
            else "it is the same for every model" if (x == x[0]).all()
            else "the gap is the same for every model" if (y == y[0]).all()
            else None
        )  # fmt: skip
        if reason:
            undefined = Statistic(reason=reason)
            return Score(undefined, undefined, dict.fromkeys(self.design.values, undefined), undefined, undefined)
        by = {
            name: _defined(kendall.granulated(x, y, levels, axis), f"no two models differ in {name} alone")
            for axis, name in enumerate(self.design.values)
        }
        parts = [statistic.value for statistic in by.values() if statistic.value is not None]
        absent = "no hyperparameter is known to vary: name them with --hparams"
        psi = _defined(
            float(np.mean(parts)) if parts else None,
            "no two models differ in one hyperparameter alone" if by else absent,
        )
        unconditioned = "it needs two hyperparameters, and models that agree on both yet differ in the predictor"
        cmi = kendall.conditional_information(x, y, levels)
        if predictor.hparam and len(by) > 1 and cmi is not None:
            # Given its own value, a hyperparameter says nothing; dropping those all-tied groups would hide that.
            cmi = 0.0
        return Score(
            _with_interval(self._resampled(predictor, gap, known), len(x)), psi, by, _defined(cmi, unconditioned)
        )

    def _compare(self, gap: str) -> None:
        scored = [p for p in self.measures if p.scores[gap].tau.value is not None]
        if not scored:
            return
        # A measure that only a few models have cannot lead on the strength of those few.
        most = max(predictor.count for predictor in scored)
        leader = self.leaders[gap] = max(
            (p for p in scored if 2 * p.count >= most), key=lambda p: p.scores[gap].tau.value or 0
        )
        for other in self.predictors:
            if other is not leader and other.scores[gap].tau.value is not None:
                known = ~(np.isnan(leader.values) | np.isnan(other.values) | np.isnan(self.gaps[gap]))
                other.scores[gap].behind = Statistic(reason="it shares too few models with the leader")
                if known.sum() >= FEWEST_MODELS:
                    difference = self._resampled(leader, gap, known) - self._resampled(other, gap, known)
                    other.scores[gap].behind = _with_interval(difference, int(known.sum()))

    def _ceiling(self, test_size: int | None, seed: int) -> Statistic:
        """The τ that the true gaps would score against gaps measured on test sets of this size."""
        sizes = np.array([test_size or model.test_size or np.nan for model in self.models])
        gaps, accuracies = self.gaps.get("accuracy", sizes * np.nan), self.column("test_accuracy")
        known = ~np.isnan(sizes + gaps)
        if known.sum() < FEWEST_MODELS or not 0 < gaps[known].var() < np.inf:
            return Statistic(reason="it needs the test set's size (--test-size) and accuracy gaps that differ")
        gaps, noise = gaps[known], np.sqrt(accuracies * (1 - accuracies) / sizes).clip(0)[known]
        truth = gaps * np.sqrt(max(1e-9, 1 - (noise**2).mean() / gaps.var(ddof=1)))
        generator, ones = np.random.default_rng(seed), np.ones((1, len(gaps)), dtype=np.float32)
        draws = max(3, min(200, 20_000 // len(gaps)))
        return Statistic(
            float(np.mean([kendall.weighted_tau(truth, generator.normal(truth, noise), ones) for _ in range(draws)]))
        )

    def _check_fit(self) -> None:
        fits = self.column("train_accuracy")
        if not np.isnan(fits).all() and np.nanmax(fits) - np.nanmin(fits) > UNEQUAL_FIT:
            self.notes.append(
                f"the models fit their training sets very unequally (accuracy {np.nanmin(fits):.2f} to "
                f"{np.nanmax(fits):.2f}), and a model that fits badly has a small gap. Consider --max-train-loss"
            )
        if len(sets := {str(model.other["data"]) for model in self.models if model.other.get("data")}) > 1:
            self.notes.append(
                f"the models come from {len(sets)} data sets, and τ partly tells those apart. Consider --by data"
            )


def _defined(value: float | None, reason: str) -> Statistic:
    return Statistic(value, reason=reason if value is None else None)


def _with_interval(taus: Floats, models: int) -> Statistic:
    if np.isnan(taus[0]):
        return Statistic(reason="one of the two is constant on the models that they share")
    if models < FEWEST_FOR_INTERVAL:
        return Statistic(float(taus[0]), reason=f"an interval needs {FEWEST_FOR_INTERVAL} models")
    low, high = np.nanpercentile(taus[1:], [2.5, 97.5])
    return Statistic(float(taus[0]), (float(low), float(high)))
