"""A ranking in sentences: which model to keep, what that rests on, and how to get a better answer."""

from vprobe.errors import listed
from vprobe.records.assessment import STAND_INS, VOTE
from vprobe.records.estimate import METRIC_NAMES
from vprobe.report import explaining
from vprobe.report.ranked import Ranked, RankedModels


def choice(ranking: RankedModels) -> str:
    """Name the model to keep, or say why none is named."""
    if cause := ranking.why_none_is_recommended():
        return f"No model is recommended, since {cause}."
    best = ranking[0]
    settings = f" ({best.name})" if best.name != best.checkpoint else ""
    return f"Recommended: {best.checkpoint}{settings}."


def about_choice(ranking: RankedModels, explains_interval: bool = False) -> str:
    """Say how good the recommended model is, and which others may be as good. It is empty if there is no such model."""
    if ranking.why_none_is_recommended():
        return ""
    return f"{_how_good(ranking[0], explains_interval)} {_about_rivals(ranking)}".strip()


def about_evidence(ranking: RankedModels) -> list[str]:
    """A paragraph for each source of evidence in the ranking."""
    if ranking.check is None:
        return [f"Evidence: the stored values of {ranking[0].measure}, which use no test data."]
    return [
        explaining.about_evidence(entry.evidence or STAND_INS, entry.stand_ins_seen, entry.self_check, entry.asked)
        for entry in _first_of_each_source(ranking)
        if entry.self_check
    ]


def closing(ranking: RankedModels) -> list[str]:
    """Say how far to trust the order, and how to get a better one."""
    best = ranking[0]
    checks = {entry.evidence: entry.self_check for entry in _first_of_each_source(ranking)}
    lines = [str(checks[source]) for source in (VOTE, STAND_INS) if checks.get(source)]
    if ranking.check is None:
        lines.append("Ties allow only for the measure's own noise. Its error as a predictor of accuracy is larger.")
    if best.baseline is not None:
        lines.append(explaining.about_baseline(best.baseline))
    is_by_accuracy = not (best.is_by_unlabelled or best.asked) and best.behind is not None and VOTE not in checks
    if ranking.metrics == ("accuracy", "balanced_accuracy") and is_by_accuracy:
        lines.append("The classes differ in size. To count each alike, give --metric balanced_accuracy.")
    if ranking.left_over:
        lines.append(
            f"{ranking.left_over:,} real examples were not trained on, so they are a validation set. "
            "To use them, give --stand-ins held-out."
        )
    return lines


def _first_of_each_source(ranking: RankedModels) -> list[Ranked]:
    """For each source of evidence, the best model that was judged on it, which has also answered the most."""
    firsts: dict[str | None, Ranked] = {}
    for entry in ranking:
        firsts.setdefault(entry.evidence, entry)
    return list(firsts.values())


def _how_good(best: Ranked, explains_interval: bool) -> str:
    if best.unlabelled_interval and not best.asked:
        return f"Its accuracy on the unlabelled data is about {best.unlabelled_interval}. {explaining.UNDER_CHANGE}"
    if best.is_by_unlabelled:
        return f"It scores best on the unlabelled data. Its accuracy has no estimate, since {best.reason}."
    if best.evidence == VOTE:
        return "It agrees best with the other models, and has no estimate of accuracy."
    metric = METRIC_NAMES[best.metric]
    if best.accuracy is None and best.reason:
        return f"It has the best {metric} on the evidence. Its test accuracy has no estimate, since {best.reason}."
    if best.accuracy is None:
        return f"It has the best {metric} on the evidence. `vprobe assess` estimates its test accuracy."
    order = "" if best.metric == "accuracy" else f"The order is by {metric}. "
    what = f"accuracy on the {best.asked.inputs:,} unlabelled inputs" if best.asked else "test accuracy"
    meaning = f" {explaining.about_interval(best.evidence)}" if explains_interval else ""
    return f"{order}Its {what} is about {best.accuracy}.{meaning}"


def _about_rivals(ranking: RankedModels) -> str:
    best = ranking[0]
    if not best.tied_with:
        rest = (
            "the rest, apart from those that seem to be run wrongly" if ranking[-1].is_measured_wrongly else "the rest"
        )
        if len(ranking) == 1:
            return ""
        if best.is_by_unlabelled and best.unlabelled_interval:
            return f"The model is ahead of {rest} by more than such estimates usually err."
        if best.is_by_unlabelled:
            return f"The model is far ahead of {rest}, but vprobe cannot tell how reliable that lead is."
        return f"The model is clearly ahead of {rest}."
    tied = listed((ranking[rank - 1].name for rank in best.tied_with), 3)
    helped = f", so {ranking.tie_broken_by} helped to choose" if ranking.tie_broken_by else ""
    sentences = [f"The model is tied with {tied}{helped}."]
    if best.more_labels:
        sentences.append(
            f"About {best.more_labels:,} more labels should decide. If the models are still tied then, they are about "
            "equally good."
        )
    if best.asked and best.asked.skipped:
        sentences.append("Label the skipped questions first.")
    return " ".join(sentences)
