"""Fit the estimate's constants, and decide from left-out figures what stand-ins give for each kind of data."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd

from reports.standins.class_fitting import class_worths
from reports.standins.shift_fitting import lead_margins, shift_margins
from reports.standins.tables import GROUPED, lost_between_architectures, lost_by, lost_within_architectures
from vprobe.assessment.accuracy import bias_of, interval, scale
from vprobe.errors import NotApplicable
from vprobe.records.fitted import Finding, Fitted

SHARES = np.arange(0, 1.51, 0.05)
COVERAGE = 0.9
RECOMMENDING = "estimate", "recommendation"
# What an answer must achieve on data sets that are left out, or it is withheld.
FEWEST_DATA_SETS = 2
MOST_LOST, MOST_LOST_ONCE = 0.015, 0.06
MOST_OFF, LEAST_COVERED, LEAST_COVERED_ONCE = 0.04, 0.85, 0.6


def fit_all(networks: pd.DataFrame, classes: pd.DataFrame, shifts: pd.DataFrame) -> Fitted:
    """The fit on every data set, with the findings that the left-out figures allow."""
    fit, judged = constants(networks), with_left_out_estimates(networks)
    worths, findings = class_worths(classes), {}
    for kind, rows in judged[judged.kind != GROUPED].groupby("kind", sort=False):
        gives = what_holds(rows)
        findings[kind] = Finding(
            gives,
            fit.on(kind).margin if gives == "estimate" else 0.0,
            gives in RECOMMENDING and not _loses_little(lost_by(rows[rows.passed])),
            *_about_votes(rows),
            class_worth=worths.get(kind, 0),
        )
    return replace(fit, findings=findings, unlabelled=shift_margins(shifts), unlabelled_leads=lead_margins(shifts))


def with_left_out_estimates(networks: pd.DataFrame) -> pd.DataFrame:
    """The table with `estimate`, `low` and `high`, from a fit that never saw the row's data set. Withheld is NaN."""
    fits = {name: constants(networks[networks.data_set != name]) for name in networks.data_set.unique()}
    found = [_estimate(row, fits[row.data_set]) for row in networks.itertuples()]
    judged = networks.join(pd.DataFrame(found, networks.index, ["estimate", "low", "high"]))
    is_covered = judged.test_accuracy.between(judged.low, judged.high).astype(float)
    return judged.assign(
        off=(judged.estimate - judged.test_accuracy).abs(), covered=is_covered.where(judged.low.notna())
    )


def constants(networks: pd.DataFrame) -> Fitted:
    """The constants with the least absolute error, and margins from the quantiles of what they leave."""
    rows = estimable(networks)
    biases, errors = rows.pilots.map(bias_of), rows.on_stand_ins - rows.test_accuracy
    share = min(SHARES, key=lambda share: (errors - share * biases).abs().mean())
    rows = rows.assign(value=(rows.on_stand_ins - share * biases).clip(0, 1))
    leads = rows.value - [max(pilots.real) for pilots in rows.pilots]
    # A lead that only one data set reaches has never been judged with that set left out.
    reach = leads.groupby(rows.data_set).max().nlargest(FEWEST_DATA_SETS).min()
    rows = rows[leads <= reach]
    ratios = (rows.value - rows.test_accuracy).abs() / list(map(scale, rows.value, rows.pilots))
    # A kind has too few data sets to earn a narrower interval than all have together, but it may need a wider one.
    margins = ratios.groupby(rows.kind, sort=False).quantile(COVERAGE).clip(lower=ratios.quantile(COVERAGE))
    findings = {kind: Finding("estimate", round(float(margin), 4)) for kind, margin in margins.items()}
    return Fitted(round(float(share), 2), round(float(reach), 4), findings)


def estimable(networks: pd.DataFrame) -> pd.DataFrame:
    """The rows that passed their self-check, of the kinds of data on which stand-ins choose well."""
    passed = networks[networks.passed]
    return passed.groupby("kind").filter(_chooses_well)


def what_holds(rows: pd.DataFrame) -> str:
    """The most that stand-ins give for one kind of data, by its left-out figures."""
    if rows.data_set.nunique() < FEWEST_DATA_SETS:
        return "nothing"
    if not _chooses_well(rows[rows.passed]):
        return "order" if _loses_little(lost_by(rows, among=("zoo", "run"))) else "nothing"
    is_covered = (
        rows.covered.mean() >= LEAST_COVERED and rows.groupby("data_set").covered.mean().min() >= LEAST_COVERED_ONCE
    )
    return "estimate" if is_covered and rows.off.mean() <= MOST_OFF else "recommendation"


def _chooses_well(rows: pd.DataFrame) -> bool:
    """Whether stand-ins choose well among all networks, or else wherever no two architectures are tied."""
    if _loses_little(lost_by(rows)):
        return True
    return _loses_little(pd.concat([lost_between_architectures(rows), lost_within_architectures(rows)]))


def _loses_little(lost: pd.Series) -> bool:
    return bool(lost.mean() <= MOST_LOST and lost.max() <= MOST_LOST_ONCE)


def lost_by_vote(rows: pd.DataFrame) -> pd.DataFrame:
    """For each number of voters, the `mean` loss over the zoos and the `worst` of any set of voters."""
    losses = [
        (int(voters), *lost)
        for text in rows.groupby("zoo").lost_by_vote.first()
        for voters, lost in json.loads(text).items()
    ]
    by_voters = pd.DataFrame(losses, columns=["voters", "mean", "worst"]).groupby("voters")
    return by_voters.agg({"mean": "mean", "worst": "max"})


def _about_votes(rows: pd.DataFrame) -> tuple[int, float]:
    """The fewest voters from which on a vote loses little, and the most that it then lost."""
    lost = lost_by_vote(rows)
    failing = lost.index[(lost["mean"] > MOST_LOST) | (lost.worst > MOST_LOST_ONCE)]
    enough = lost[lost.index > max(failing, default=0)]
    return (int(enough.index[0]), float(enough.worst.max())) if len(enough) else (0, 0.0)


def _estimate(row: tuple, fit: Fitted) -> tuple[float, float, float]:
    try:
        found = interval(row.on_stand_ins, row.pilots, row.kind, fit) if row.passed else None
    except NotApplicable:
        found = None
    return (found.value, found.low, found.high) if found else (np.nan,) * 3
