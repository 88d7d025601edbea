"""The benchmark's page and its plot."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

import vprobe
from reports.standins.fitting import RECOMMENDING, lost_by_vote
from reports.standins.tables import HERE, lost_by, lost_within_architectures, without_tied_architectures
from reports.standins.terms import errors_by_terms
from vprobe.records.fitted import Fitted
from vprobe.report import markup, plots
from vprobe.text_table import Table

MEASURES = "v_minimality", "entropy", "path_norm", "gradient_variance", "sharpness", "gap_score"
PUBLIC = "cifar10-public-50000"
FINDINGS = {False: "seem like the training set", True: "differ"}
GIVES = {
    "estimate": "an estimate and a recommendation",
    "recommendation": "a recommendation, but no estimate",
    "order": "only an order among the epochs of one training run",
    "nothing": "no answer",
}


def results(
    judged: pd.DataFrame, classes: pd.DataFrame, temperatures: pd.DataFrame, shifts: pd.DataFrame, fit: Fitted
) -> str:
    """The text of results.md, from the committed tables with their left-out estimates."""
    by_finding = shifts.assign(inputs=shifts.differs.map(FINDINGS))
    is_guarded = judged.kind.map(lambda kind: fit.on(kind).favours_architectures)
    is_clear = ~is_guarded | judged.index.isin(without_tied_architectures(judged[is_guarded]).index)
    is_trusted = judged.kind.map(lambda kind: fit.on(kind).gives in RECOMMENDING)
    judged = judged.assign(is_recommended=judged.passed & is_trusted & is_clear)
    shown = judged.assign(kind=judged.kind.where(judged.zoo != PUBLIC, "small images, public"))
    shown = shown.sort_values("kind", key=lambda kinds: kinds.factorize()[0], kind="stable")
    taus = _taus(shown)
    tables = {
        "by_kind": _table(shown, ["kind"], _figures),
        "by_data_set": _table(shown, ["kind", "data_set"], _figures),
        "classes_by_kind": _table(classes, ["kind", "rate"], _of_classes),
        "classes_by_data_set": _table(classes, ["kind", "data_set"], _of_classes),
        "confidence_by_kind": _table(temperatures, ["kind"], _of_confidence),
        "confidence_by_data_set": _table(temperatures, ["kind", "data_set"], _of_confidence),
        "shifts_by_kind": _table(shifts, ["kind", "evidence"], _of_shifts),
        "shifts_by_change": _table(shifts, ["change"], _of_shifts),
        "shifts_by_data_set": _table(shifts, ["data_set"], _of_shifts),
        "shifts_by_finding": _table(by_finding, ["inputs", "evidence"], _of_shifts),
        "worst_shifts": _table(_least_covered(shifts), ["data_set", "change"], _of_misses),
        "terms": _markdown(errors_by_terms(judged[judged.estimate.notna()]).map(_points), "terms"),
        "ideas": _ideas(judged),
        "votes": _markdown(lost_by_vote(judged).map(_points).T, "voters"),
        "runs": _table(judged[judged.run != judged.network], ["kind"], _within_runs),
        "taus_by_kind": _markdown(taus.groupby("kind", sort=False).mean().map(_tau), "kind"),
        "taus_by_data_set": _markdown(
            taus.groupby(["kind", "data_set"], sort=False).mean().map(_tau), "kind", "data set"
        ),
    }
    counts = {"networks": len(judged), "zoos": judged.zoo.nunique()}
    within = lost_within_architectures(judged[is_guarded])
    counts |= {"within": _points(within.mean()), "worst_within": _points(within.max())}
    gives = "\n".join(f"- On {kind}, stand-ins give {GIVES[finding.gives]}." for kind, finding in fit.findings.items())
    return (HERE / "page.txt").read_text(encoding="utf-8").format(fit=fit, gives=gives, **tables, **counts)


def plot(judged: pd.DataFrame, path: Path) -> None:
    """Each estimate with its interval against the truth, and the bare score on stand-ins where it is withheld."""
    kinds = judged.groupby("kind", sort=False)
    figure, panels = plots.panels(len(kinds), 3.2, 3.2, across=3)
    for axes, (kind, rows) in zip(panels, kinds, strict=True):
        given, withheld = rows[rows.estimate.notna()], rows[rows.estimate.isna()]
        axes.plot([0, 1], [0, 1], color="0.6", linewidth=0.8)
        axes.vlines(given.test_accuracy, given.low, given.high, alpha=0.3, linewidth=1)
        axes.plot(given.test_accuracy, given.estimate, ".", label="estimate, with its interval")
        axes.plot(withheld.test_accuracy, withheld.on_stand_ins, "x", markersize=4, label="withheld: stand-in score")
        axes.set(title=kind, xlabel="test accuracy", xlim=(0.1, 1.02), ylim=(0.1, 1.02))
    panels[0].legend(fontsize="small", loc="upper left")
    plots.save(figure, path)


def _figures(rows: pd.DataFrame) -> dict[str, str]:
    lost, zoos = lost_by(rows[rows.is_recommended]), rows.groupby("zoo").first(numeric_only=True)
    return {
        "with an estimate": f"{rows.estimate.count()} of {len(rows)}",
        "covered": f"{rows.covered.mean():.0%}" if rows.estimate.count() else "",
        "width": _points((rows.high - rows.low).mean()),
        "error": _points(rows.off.mean()),
        "choices": f"{len(lost)} of {len(zoos)}",
        "lost, and at worst": f"{_points(lost.mean())}, {_points(lost.max())}" if len(lost) else "",
        "uncorrected: error, lost": _pair((rows.on_stand_ins - rows.test_accuracy).abs(), lost_by(rows)),
        "five folds: error, lost": _of_folds(rows),
        "10% held out: error, lost": _pair(zoos.hold_out_off, zoos.hold_out_lost),
        "1,000 labels: error, lost": _pair(zoos.real_labels_off, zoos.real_labels_lost),
    }


def _of_folds(rows: pd.DataFrame) -> str:
    if rows.cross_validated.isna().any():
        return ""
    return _pair((rows.cross_validated - rows.test_accuracy).abs(), lost_by(rows, "cross_validated"))


def _of_classes(rows: pd.DataFrame) -> dict[str, str]:
    """Means over the data sets, so that one with many classes does not count for more."""
    figures = {
        "covered": rows.truth.between(rows.low, rows.high),
        "width": rows.high - rows.low,
        "error": (rows.value - rows.truth).abs(),
    }
    means = pd.DataFrame(figures).groupby(rows.data_set).mean().mean()
    return {
        "intervals": f"{len(rows):,}",
        "covered": f"{means.covered:.0%}",
        "width": _points(means.width),
        "error": _points(means.error),
    }


def _of_confidence(rows: pd.DataFrame) -> dict[str, str]:
    off = rows[["as_trained", "uncorrected", "calibrated"]].sub(rows.truth, axis=0).abs()
    return {
        "as trained": _points(off.as_trained.mean()),
        "plain temperature": _points(off.uncorrected.mean()),
        "calibrated": _points(off.calibrated.mean()),
        "networks that got over 2 points worse": f"{(off.calibrated > off.as_trained + 0.02).sum()} of {len(rows)}",
    }


def _of_shifts(rows: pd.DataFrame) -> dict[str, str]:
    def errors_of(score: str) -> str:
        lost = lost_by(rows.assign(test_accuracy=rows.truth), score, ("zoo", "change", "evidence"))
        return _pair((rows[score] - rows.truth).abs(), lost)

    return {
        "estimates": f"{len(rows):,}",
        "found to differ": f"{rows.differs.mean():.0%}",
        "covered": f"{rows.truth.between(rows.low, rows.high).mean():.0%}",
        "width": _points((rows.high - rows.low).mean()),
        "error, lost": errors_of("estimate"),
        "worst error": _points((rows.estimate - rows.truth).abs().max()),
        "without the inputs: error, lost": errors_of("accuracy"),
    }


def _least_covered(shifts: pd.DataFrame) -> pd.DataFrame:
    """The rows of the pairs of a data set and a change in which fewer than half of the intervals held."""
    held = shifts.truth.between(shifts.low, shifts.high)
    return shifts[held.groupby([shifts.data_set, shifts.change]).transform("mean") < 0.5]


def _of_misses(rows: pd.DataFrame) -> dict[str, str]:
    return {
        "intervals that held": f"{rows.truth.between(rows.low, rows.high).sum()} of {len(rows)}",
        "most that an estimate was too high": _points((rows.estimate - rows.truth).max()),
    }


def _within_runs(rows: pd.DataFrame) -> dict[str, str]:
    rows = rows.assign(epoch=rows.network.str.rpartition("-")[2].astype(int))
    losses = {"stand-ins": "on_stand_ins", "the last epoch": "epoch"}
    found = {name: lost_by(rows, score, ("zoo", "run")) for name, score in losses.items()}
    return {
        f"{name}: lost, and at worst": f"{_points(lost.mean())}, {_points(lost.max())}" for name, lost in found.items()
    }


def _ideas(judged: pd.DataFrame) -> str:
    """How far off each other kind of stand-in is, and what it loses, on each data set that it was tried on."""
    from_ideas = judged.columns[judged.columns.get_loc("sharpness") + 1 : judged.columns.get_loc("data_set")]
    parts = []
    for _, rows in judged.groupby(judged[from_ideas].notna().apply(tuple, axis=1), sort=False):
        if ideas := [idea for idea in from_ideas if rows[idea].notna().all()]:
            parts.append(_table(rows, ["data_set"], lambda own, ideas=ideas: _of_ideas(own, ideas)))
    return "\n\n".join(parts)


def _of_ideas(rows: pd.DataFrame, ideas: list[str]) -> dict[str, str]:
    columns = {"vprobe's own": "on_stand_ins"} | {idea: idea for idea in ideas}
    return {
        name: _pair((rows[score] - rows.test_accuracy).abs(), lost_by(rows, score)) for name, score in columns.items()
    }


def _taus(judged: pd.DataFrame) -> pd.DataFrame:
    """`correlate`'s τ with the accuracy gap, for each zoo."""
    judged = judged.assign(gap_score=judged.train_accuracy - judged.on_stand_ins)
    found = {}
    for key, rows in judged.groupby(["kind", "data_set", "zoo"], sort=False):
        measures = [name for name in MEASURES if rows[name].count() > 2]
        table = vprobe.correlate(rows[["train_accuracy", "test_accuracy", *measures]], measures=measures).table
        found[key] = table.tau_accuracy.reindex(MEASURES)
    return pd.DataFrame(found).T.rename_axis(["kind", "data_set", "zoo"]).astype(float)


def _table(rows: pd.DataFrame, by: list[str], cells: Callable[[pd.DataFrame], dict[str, str]]) -> str:
    found = {key: cells(part) for key, part in rows.groupby(by, sort=False)}
    return _markdown(pd.DataFrame(found).T, *(name.replace("_", " ") for name in by))


def _markdown(frame: pd.DataFrame, *index_names: str) -> str:
    rows = [[*map(str, key if isinstance(key, tuple) else [key]), *cells] for key, *cells in frame.itertuples()]
    return markup.markdown(Table("", [*index_names, *map(str, frame.columns)], rows)).removeprefix("## ").strip()


def _pair(off: pd.Series, lost: pd.Series) -> str:
    return f"{_points(off.mean())}, {_points(lost.mean())}"


def _points(share: float) -> str:
    return "" if pd.isna(share) else f"{100 * share:z.1f}"


def _tau(value: float) -> str:
    return "" if pd.isna(value) else f"{value:z.2f}"
