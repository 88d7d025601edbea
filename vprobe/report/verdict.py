"""A few plain sentences, computed from the statistics."""

import numpy as np

from vprobe.errors import listed
from vprobe.stats import kendall
from vprobe.stats.analysis import FEWEST_MODELS, Analysis, Predictor
from vprobe.tables.model import GAPS

FEW_MODELS = 20


def sentences(analysis: Analysis) -> list[str]:
    """Which measure leads, whether the lead is real, and whether a hyperparameter explains it."""
    if not analysis.leaders:
        return ["No measure has a defined τ, so none leads."]
    (gap, leader), *others = analysis.leaders.items()
    said = [_lead(leader, gap), *_reality(analysis, leader, gap), *_explanation(analysis, leader, gap)]
    said += [_lead(other, other_gap) for other_gap, other in others]
    if analysis.ceiling.value is not None:
        said.append(
            f"The test set's noise holds even a perfect predictor to a τ of about {analysis.ceiling.value:.2f}."
        )
    if len(analysis.models) < FEW_MODELS:
        said.append(f"With {len(analysis.models)} models, the intervals themselves are rough.")
    return said


def _lead(leader: Predictor, gap: str) -> str:
    tau = leader.scores[gap].tau
    text = f"{leader.name} leads on the {GAPS[gap].title}, with τ = {tau.value:.2f}"
    if tau.interval is None:
        return f"{text}, on too few models for an interval."
    doubt = ", which is not clearly better than chance" if tau.interval[0] <= 0 else ""
    return f"{text} (95% interval {tau.interval[0]:.2f} to {tau.interval[1]:.2f}){doubt}."


def _reality(analysis: Analysis, leader: Predictor, gap: str) -> list[str]:
    others = [p for p in analysis.measures if p is not leader and p.scores[gap].tau.value is not None]
    close = [p.name for p in others if (p.scores[gap].behind.interval or (0, 0))[0] <= 0]
    if close:
        return [f"Its lead is not established: a paired bootstrap cannot tell it from {listed(close)}."]
    return ["Its lead over every other measure is real, by a paired bootstrap."] if others else []


def _explanation(analysis: Analysis, leader: Predictor, gap: str) -> list[str]:
    rivals = [rival for rival in analysis.rivals if rival.scores[gap].tau.value is not None]
    if not rivals:
        return ["No ordered hyperparameter is known to vary, so none can be ruled out as the cause."]
    best = max(rivals, key=lambda rival: rival.scores[gap].tau.value or 0)
    low, high = best.scores[gap].behind.interval or (0, 0)
    verdict = "clearly less than" if low > 0 else "clearly more than" if high < 0 else "not clearly different from"
    said = [
        f"The best single hyperparameter is {best.hparam}, with τ = {best.scores[gap].tau.value:.2f}: "
        f"{verdict} {leader.name}."
    ]
    fixed = {str(r.hparam): tau for r in rivals if (tau := _at_fixed(analysis, leader, gap, str(r.hparam))) is not None}
    overall = leader.scores[gap].tau.value or 0
    if fixed and overall > 0:
        name = min(fixed, key=lambda hparam: fixed[hparam])
        share = "most of it" if fixed[name] < overall / 2 else "part of it" if fixed[name] < 0.8 * overall else None
        ending = f"so {name} explains {share}" if share else "so no one hyperparameter explains it"
        said.append(f"At a fixed {name}, the τ of {leader.name} averages {fixed[name]:.2f}, {ending}.")
    return said


def _at_fixed(analysis: Analysis, predictor: Predictor, gap: str, hparam: str) -> float | None:
    levels = analysis.design.levels[:, list(analysis.design.values).index(hparam)]
    x, y, taus = predictor.values, analysis.gaps[gap], []
    for level in np.flatnonzero(np.bincount(levels) >= FEWEST_MODELS):
        chosen = (levels == level) & ~np.isnan(x) & ~np.isnan(y)
        if chosen.sum() >= FEWEST_MODELS:
            # A measure that is constant at a fixed value has nothing left to say.
            taus.append(
                np.nan_to_num(kendall.weighted_tau(x[chosen], y[chosen], np.ones((1, chosen.sum()), np.float32)))
            )
    return float(np.mean(taus)) if taus else None
