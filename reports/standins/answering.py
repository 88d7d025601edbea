"""Every number that the estimate uses, beside the truth and what a user could do otherwise."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor
from transformers import AutoTokenizer

from reports.held_out import HELD_OUT_SHARE, with_random_labels
from reports.standins import grids
from reports.standins.networks import MINILM
from reports.standins.sets import MOST_TOKENS, Examples
from reports.standins.zoos import Zoo
from vprobe.assessment.accuracy import estimated_accuracy
from vprobe.assessment.evidence import Evidence
from vprobe.assessment.gathering import evidence_on
from vprobe.errors import NotApplicable
from vprobe.pipeline.in_memory import HeldData
from vprobe.pipeline.options import RunOptions
from vprobe.pipeline.voting import agreements
from vprobe.records.assessment import Interval
from vprobe.standins.fitting import StandInFitter
from vprobe.standins.making import StandIns, make
from vprobe.standins.pool import Pool

# Pretrained and deep networks answer fewer stand-ins than `assess` takes, which adds a little to their errors.
ESTIMATING_WHEN_SLOW = 1200
REAL_LABELS = 1000
FEWEST_VOTERS = 3


class Answered(NamedTuple):
    """One network's answers on its zoo's stand-ins, and on the test set."""

    name: str
    stand_ins: StandIns
    evidence: Evidence
    test_logits: Tensor

    def accuracy(self) -> Interval | None:
        """The estimate that vprobe gives with its present constants, if any."""
        with suppress(NotApplicable):
            return estimated_accuracy(self.stand_ins, self.evidence.tally.hits)
        return None


@lru_cache(1)
def answered_by_each(zoo: Zoo, work: Path) -> list[Answered]:
    """Run each network of a zoo on the stand-ins that the self-check chooses."""
    train, test = zoo.splits
    options = RunOptions(groups=None if train.groups is None else train.groups.numpy())
    held, stand_ins, answered = held_data(train), None, []
    for name, network in zoo.networks(work):
        loaded = held.load(network, options)
        stand_ins = stand_ins or _stand_ins(options.grouping_for(loaded).pool)
        count = min(stand_ins.enough, ESTIMATING_WHEN_SLOW) if zoo.is_slow else stand_ins.enough
        evidence = evidence_on(loaded.model, stand_ins, count)
        test_logits = zoo.logits(name, network, test.inputs, "test", work)
        answered.append(Answered(name, stand_ins, evidence, test_logits))
    return answered


def answers_of(zoo: Zoo, work: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    """A row for each network, and the zoo's own numbers."""
    train, test = zoo.splits
    answered = answered_by_each(zoo, work)
    rows = [
        {"network": each.name, "run": zoo.run_of(each.name), "on_stand_ins": each.evidence.accuracy}
        for each in answered
    ]
    logits = torch.stack([each.test_logits for each in answered])
    hits = (logits.argmax(2) == test.labels).double()
    about = {
        **_about_check(answered[0].stand_ins),
        **_with_real_labels("hold_out", hits, round(HELD_OUT_SHARE * len(train))),
        **_with_real_labels("real_labels", hits, REAL_LABELS),
        "lost_by_vote": _lost_by_vote(logits.softmax(2), hits.mean(1)) if zoo.grid == grids.TEXT else "{}",
    }
    return pd.DataFrame(rows).assign(test_accuracy=hits.mean(1)), about


def held_data(train: Examples) -> HeldData:
    """The training examples as a user would give them to vprobe."""
    if train.sentences is None:
        return HeldData((train.inputs, train.labels))
    tokenizer = AutoTokenizer.from_pretrained(MINILM)
    return HeldData(
        (train.sentences, train.labels),
        tokenizer=lambda text: tokenizer(text, truncation=True, max_length=MOST_TOKENS)["input_ids"],
    )


def _stand_ins(pool: Pool) -> StandIns:
    """The stand-ins that the pilots choose, even for a kind of data for which vprobe withholds them."""
    verdict = StandInFitter(pool, 0).verdict(pool.recipes())
    made = make(pool, verdict.recipe or pool.recipes()[0], pool.enough_stand_ins, 0)
    return replace(made, checks=verdict.checks, pilots=verdict.pilots)


def _about_check(stand_ins: StandIns) -> dict[str, Any]:
    check, pilots = stand_ins.checks["accuracy"], stand_ins.pilots
    return {
        "kind": stand_ins.pool.kind,
        "recipe": stand_ins.name,
        "passed": check.passed,
        "obstacle": check.obstacle,
        "examples": check.examples,
        "pilots_tau": check.tau,
        "pilots_off": check.accuracy_error,
        "pilots_real": json.dumps([round(value, 4) for value in pilots.real] if pilots else []),
        "pilots_on_stand_ins": json.dumps([round(value, 4) for value in pilots.on_stand_ins] if pilots else []),
    }


def _with_real_labels(name: str, hits: Tensor, count: int) -> dict[str, float]:
    errors, lost = with_random_labels(hits.numpy(), count)
    return {f"{name}_off": float(errors.mean()), f"{name}_lost": lost}


def _lost_by_vote(probabilities: Tensor, truth: Tensor) -> str:
    """For each number of voters, the mean and the largest loss over all sets of so many networks."""
    losses = {}
    for count in range(FEWEST_VOTERS, len(truth) + 1):
        sets = torch.tensor(list(combinations(range(len(truth)), count)))
        chosen = torch.stack([voters[agreements(probabilities[voters]).mean(1).argmax()] for voters in sets])
        lost = truth[sets].amax(1) - truth[chosen]
        losses[count] = [round(float(lost.mean()), 4), round(float(lost.max()), 4)]
    return json.dumps(losses)
