"""One model's scores for a ranking: all at once on real examples, or round by round on stand-ins."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from vprobe.assessment.accuracy import estimated_accuracy
from vprobe.assessment.classes import class_results
from vprobe.assessment.evidence import Evidence
from vprobe.assessment.findings import shown_stand_ins
from vprobe.assessment.gathering import evidence_from
from vprobe.assessment.intervals import interval_of, luck_of, overlap_of, shortfall_of
from vprobe.errors import NotApplicable
from vprobe.files import digest, jsonable
from vprobe.notes import why_measured_wrongly
from vprobe.pipeline.evidence import real_evidence
from vprobe.pipeline.opening import AnswerCache, ModelRef
from vprobe.pipeline.options import RunOptions
from vprobe.pipeline.signs import answered_sample
from vprobe.plans.loading import Loaded
from vprobe.records.assessment import CROSS_VALIDATION, ClassResult
from vprobe.records.estimate import METRICS, Answers
from vprobe.standins.making import StandIns
from vprobe.standins.scoring import Tally
from vprobe.stats.racing import Contestant
from vprobe.stats.ranking import Score
from vprobe.tables.model import ModelRow

FIRST_ROUND = 250
# So many training examples show whether models come from different folds.
FOLD_SAMPLE = 2000
# A lead of so many examples may be luck, even where no example goes the other way.
LUCKY_EXAMPLES = 4

_CONTESTANTS: AnswerCache[Contestant] = AnswerCache("races", Contestant)


def enter(ref: ModelRef, metric: str, options: RunOptions) -> Contestant:
    """Take a model's answers from the cache if they still hold, and else answer the first round."""
    loaded = ref.load_for_answering()
    contestant = _CONTESTANTS.get(ref, loaded, options)
    if contestant is None:
        about = ModelRow.of(replace(loaded.record, identity=loaded.identity), ref.name, "")
        about.other["parameters"] = loaded.model and loaded.model.parameters
        evidence, about.notes = real_evidence(ref, loaded, options)
        contestant = on_real_examples(about, evidence) if evidence else _starting(about, options.stand_ins_for(loaded))
        if evidence is None:
            _answer(loaded, contestant, contestant.next_count(metric), options)
        else:
            contestant.classes = _class_results(evidence, loaded, evidence.accuracy)
        contestant.reason = why_measured_wrongly(about.notes, contestant.evidence == CROSS_VALIDATION)
        contestant.accuracy = None if contestant.reason else contestant.accuracy
        _store(contestant, ref, loaded, options)
    contestant.model.name = contestant.model.keys["checkpoint"] = ref.name
    contestant.model.hparams = jsonable(ref.hparams)
    contestant.model.other["data"] = loaded.data.name
    return contestant


def answer_stand_ins(ref: ModelRef, contestant: Contestant, count: int, options: RunOptions) -> None:
    """Add a model's scores on the first `count` stand-ins."""
    loaded = ref.load_for_answering()
    _answer(loaded, contestant, count, options)
    _store(contestant, ref, loaded, options)


def estimate_from_stand_ins(ref: ModelRef, contestant: Contestant, options: RunOptions) -> None:
    """Add the estimate that `assess` would give, or the reason why there is none."""
    loaded = ref.load_for_answering()
    assert loaded.model is not None
    stand_ins = options.stand_ins_for(loaded)
    if contestant.checks["accuracy"].passed:
        _answer(loaded, contestant, stand_ins.enough, options)
    predictions = torch.tensor(contestant.predictions[: stand_ins.enough])
    # Nothing here needs the model's confidence, so its predictions serve as its logits.
    evidence = evidence_from(functional.one_hot(predictions, loaded.model.classes).float(), stand_ins)
    try:
        contestant.accuracy = estimated_accuracy(stand_ins, evidence.tally.hits)
    except NotApplicable as reason:
        contestant.reason = str(reason)
    else:
        contestant.classes = _class_results(evidence, loaded, contestant.accuracy.value)
    contestant.stand_ins = shown_stand_ins(stand_ins, loaded.data.names_of_outputs(loaded.model.classes))
    _store(contestant, ref, loaded, options)


def _class_results(evidence: Evidence, loaded: Loaded, accuracy: float) -> list[ClassResult]:
    names = loaded.data.names_of_outputs(evidence.logits.shape[1])
    return class_results(evidence, loaded.data.train.labels, names, accuracy)


def answer_training_sample(ref: ModelRef, contestant: Contestant, options: RunOptions) -> None:
    """Note which of a fixed sample of training examples a model gets right."""
    loaded = ref.load_for_answering()
    predictions, labels = answered_sample(loaded, FOLD_SAMPLE // 4)
    # A model that makes hardly an error on a part would make too few on all of the sample to show a fold.
    if (predictions != labels).sum() > 1:
        predictions, labels = answered_sample(loaded, FOLD_SAMPLE)
    contestant.model.train_answers = Answers.of(predictions == labels, f"a sample of {contestant.model.training_set}")
    _store(contestant, ref, loaded, options)


def _store(contestant: Contestant, ref: ModelRef, loaded: Loaded, options: RunOptions) -> None:
    check = contestant.checks["accuracy"]
    # An obstacle that is not the kind of data may pass, as a failed download does.
    if check.kind or not check.obstacle:
        _CONTESTANTS.put(replace(contestant, seen=0), ref, loaded, options)


def on_real_examples(about: ModelRow, evidence: Evidence) -> Contestant:
    """A contestant whose one round is all of its answers on real examples."""
    count, key = len(evidence), digest([evidence.labels.tolist(), evidence.groups.tolist()])
    scores = _scores(evidence.tally, key, overlap_of(evidence))
    error = max(shortfall_of(evidence), luck_of(evidence), LUCKY_EXAMPLES / count)
    if weighed := evidence.weighed:
        error = weighed.asked.skipped + LUCKY_EXAMPLES / max(1, weighed.asked.worth)
        # Scaled so, the differences have the standard error of the estimate.
        scores["accuracy"] = Score.of(weighed.accuracy.value, count * weighed.differences, key)
    return Contestant(
        about,
        key,
        [count],
        [share * (1 - evidence.unknown_share) for share in _shares(evidence.labels)],
        dict.fromkeys(METRICS, evidence.check),
        evidence.source,
        error=error,
        accuracy=interval_of(evidence),
        scores={count: scores},
        asked=weighed.asked if weighed else None,
    )


def _starting(about: ModelRow, stand_ins: StandIns) -> Contestant:
    counts = counts_of(stand_ins)[: 1 if stand_ins.checks["accuracy"].obstacle else None]
    shares = _shares(stand_ins.examples.labels)
    return Contestant(about, stand_ins.key, counts, shares, stand_ins.checks, enough=stand_ins.enough)


def _shares(labels: Tensor) -> list[float]:
    return (labels.unique(return_counts=True)[1].double() / len(labels)).tolist()


def _answer(loaded: Loaded, contestant: Contestant, count: int, options: RunOptions) -> None:
    assert loaded.model is not None
    stand_ins = options.stand_ins_for(loaded)
    if len(new := stand_ins.spread_order()[len(contestant.predictions) : count]):
        contestant.predictions += loaded.model.predictions(stand_ins.examples.inputs.take(new)).tolist()
    for end in contestant.counts:
        if end <= count and end not in contestant.scores:
            predictions = torch.tensor(contestant.predictions[:end])
            contestant.scores[end] = scores_of(predictions, stand_ins, loaded.model.classes)


def scores_of(predictions: Tensor, stand_ins: StandIns, classes: int) -> dict[str, Score]:
    """The score in each metric, from the predictions for the first stand-ins in their spread order."""
    some = stand_ins.spread_order()[: len(predictions)]
    tally = Tally.of(predictions, stand_ins.labels[some], classes, stand_ins.groups[some])
    return _scores(tally, f"{len(predictions)} of {stand_ins.key}")


def _scores(tally: Tally, inputs: str, widening: float = 1.0) -> dict[str, Score]:
    jackknife = tally.pseudo_values()
    return {
        name: Score.of(round(value, 12), widening * jackknife[name], inputs) for name, value in tally.metrics().items()
    }


def counts_of(stand_ins: StandIns) -> list[int]:
    """The number of stand-ins seen by the end of each round. Beyond one from each source, rounds take whole copies."""
    sources = len(stand_ins.source_rows)
    doubling = (FIRST_ROUND * 2**power for power in range(16))
    whole_copies = {sources * min(copies, stand_ins.copies) for copies in (1, 2, stand_ins.copies)}
    return [*(count for count in doubling if 1.3 * count < sources), *sorted(whole_copies)]
