"""The verdict of `correlate`: a few plain sentences, computed from the statistics."""

import numpy as np

from vprobe.errors import listed
from vprobe.stats import kendall
from vprobe.stats.analysis import Analysis, Predictor, with_tau
from vprobe.stats.intervals import FEWEST_MODELS
from vprobe.tables.model import TARGETS

FEW_MODELS = 20


def sentences(analysis: Analysis) -> list[str]:
    """Say which measure leads, whether the lead is real, what it is worth, and if a hyperparameter explains it."""
    target = analysis.target
    leader = analysis.leaders.get(target)
    if leader is None:
        return ["No measure has a defined τ, so none leads."]
    said = [_lead(leader, target), *_whether_lead_is_real(analysis, leader, target), *_worth(leader, target)]
    said += [*_explanation(analysis, leader, target), *_against_reference(analysis)]
    said += [_lead(other, name) for name, other in analysis.leaders.items() if name != target]
    if analysis.ceiling.value is not None and target == "accuracy":
        proviso = "" if analysis.ceiling_is_from_answers else ", if the models err independently"
        said.append(
            "Because the test set is finite, even a perfect measure would reach a τ of only about "
            f"{analysis.ceiling.value:z.2f}{proviso}."
        )
    if len(analysis.models) < FEW_MODELS:
        said.append(f"With {len(analysis.models)} models, the intervals themselves are rough.")
    return said


def _lead(leader: Predictor, target: str) -> str:
    tau = leader.scores[target].tau
    text = f"{leader.name} leads on the {TARGETS[target].title}, with τ = {tau.value:z.2f}"
    if tau.interval is None:
        return f"{text}, on too few models for an interval."
    doubt = ", which is not clearly better than chance" if tau.interval[0] <= 0 else ""
    return f"{text} (95% interval {tau.interval[0]:z.2f} to {tau.interval[1]:z.2f}){doubt}."


def _worth(leader: Predictor, target: str) -> list[str]:
    worth = leader.scores[target].labels_worth
    if worth.value is None:
        return []
    bounds = list(dict.fromkeys(map(worth.words, worth.interval or ())))
    doubt = f" (roughly {' to '.join(bounds)})" if len(bounds) > 1 else ""
    return [f"It orders these models as well as {worth.words(worth.value)} held-out labels would{doubt}."]


def _against_reference(analysis: Analysis) -> list[str]:
    if analysis.reference is None:
        return []
    ahead = {measure.name: measure.scores[analysis.target].ahead for measure in analysis.measures}
    clear = {name: difference.value or 0 for name, difference in ahead.items() if difference.excludes_zero}
    better = [name for name, value in clear.items() if value > 0]
    worse = [name for name, value in clear.items() if value < 0]
    return [
        f"Clearly better than {analysis.reference.name}: {listed(better) or 'none'}. "
        f"Clearly worse: {listed(worse) or 'none'}."
    ]


def _whether_lead_is_real(analysis: Analysis, leader: Predictor, target: str) -> list[str]:
    """Compare the leader with the other measures, unless all are compared with a reference."""
    if analysis.reference or leader.scores[target].tau.interval is None:
        return []
    others = [measure for measure in with_tau(analysis.measures, target) if measure is not leader]
    close = [p.name for p in others if (p.scores[target].behind.interval or (0, 0))[0] <= 0]
    if close:
        return [f"Its lead is not established: a paired bootstrap cannot tell it from {listed(close)}."]
    return ["Its lead over every other measure is real, by a paired bootstrap of each pair alone."] if others else []


def _explanation(analysis: Analysis, leader: Predictor, target: str) -> list[str]:
    rivals = with_tau(analysis.rivals, target)
    if not rivals:
        return ["No ordered hyperparameter is known to vary, so none can be ruled out as the cause."]
    best = max(rivals, key=lambda rival: rival.scores[target].tau.value or 0)
    low, high = best.scores[target].behind.interval or (0, 0)
    verdict = "clearly less than" if low > 0 else "clearly more than" if high < 0 else "not clearly different from"
    said = [
        f"The best single hyperparameter is {best.hparam}, with τ = {best.scores[target].tau.value:z.2f}: "
        f"{verdict} {leader.name}."
    ]
    taus = {rival.hparam: _tau_at_fixed(analysis, leader, target, str(rival.hparam)) for rival in rivals}
    fixed = {name: tau for name, tau in taus.items() if tau is not None}
    overall = leader.scores[target].tau.value or 0
    if fixed and overall > 0:
        name = min(fixed, key=lambda hparam: fixed[hparam])
        share = "most of it" if fixed[name] < overall / 2 else "part of it" if fixed[name] < 0.8 * overall else None
        ending = f"so {name} explains {share}" if share else "so no one hyperparameter explains it"
        said.append(f"At a fixed {name}, the τ of {leader.name} averages {fixed[name]:z.2f}, {ending}.")
    return said


def _tau_at_fixed(analysis: Analysis, predictor: Predictor, target: str, hparam: str) -> float | None:
    levels = analysis.design.levels[:, list(analysis.design.values).index(hparam)]
    x, y, taus = predictor.values_for(target), analysis.targets[target], []
    for level in np.flatnonzero(np.bincount(levels) >= FEWEST_MODELS):
        chosen = (levels == level) & kendall.known(x, y)
        if chosen.sum() >= FEWEST_MODELS:
            # A measure that is constant at a fixed value has nothing left to say.
            taus.append(np.nan_to_num(kendall.tau(x[chosen], y[chosen])))
    return float(np.mean(taus)) if taus else None
