"""Choose what neither the user nor the file states: normalization, input size, decoding, a stem, the class order."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import torch

from vprobe.checkpoints.image_search import ImageSearch, Precedent
from vprobe.checkpoints.plausibility import doubt_about
from vprobe.checkpoints.race import ROUNDS, Option, Race
from vprobe.checkpoints.recognition import Candidate
from vprobe.checkpoints.stated import Given, Stated
from vprobe.data.preprocess import NORMALIZATIONS, Preprocess
from vprobe.data.split import Data, Source
from vprobe.errors import InputError
from vprobe.runtime.randomness import seeded

# A command reads its data once, so a source stands for the command.
_precedents: WeakKeyDictionary[Source, dict[str, Precedent | None]] = WeakKeyDictionary()


@dataclass
class Chosen:
    """A model, its data as it takes them, a line on each choice, and one on each that the data left open."""

    candidate: Candidate
    data: Data
    remarks: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


def choose(stated: Stated, given: Given, candidates: list[Candidate], data: Data, device: torch.device) -> Chosen:
    """The rest is searched for, one kind of choice at a time."""
    race = Race(candidates, data, device, given.classes or stated.classes, insist=bool(given.classes))
    with seeded("settling"):
        if data.train.source.raw_images:
            search = ImageSearch(race, stated, given)
            best, remarks, doubts = _after_precedent(search), search.remarks, search.doubts
        elif given.size or given.decoding or given.statistics not in (None, NORMALIZATIONS["none"]):
            raise InputError(
                f"{data.name} holds no raw images, so it is used as it is. Drop --normalize, --input-size and --decode."
            )
        else:
            best, remarks = race.best([Option(index, Preprocess()) for index in range(len(candidates))]), []
            doubts = list(filter(None, [doubt_about(race, best)]))
        numbering = race.numbering(best, ROUNDS[-1])
    candidate, doubts = candidates[best.candidate], [*doubts, *filter(None, [numbering.doubt])]
    if len(candidates) > 1:
        remarks.insert(0, f"{candidate}: the best fit of {len(candidates)} that take the weights")
    numbered = numbering.applied(data, race.runners[best.candidate].classes).prepared(best.preprocess)
    return Chosen(candidate, numbered, [*candidate.remarks, *remarks, *filter(None, [numbering.remark])], doubts)


def _after_precedent(search: ImageSearch) -> Option:
    """Start from the last choice for a checkpoint of this kind, and search only if that does not hold."""
    earlier = _precedents.setdefault(search.data.train.source, {})
    kind = repr((search.stated, search.given, [(each.name, each.args, each.model) for each in search.race.candidates]))
    if (precedent := earlier.get(kind)) and search.follows(precedent):
        return precedent.choice
    best, earlier[kind] = search.run()
    if precedent and precedent.choice.preprocess != best.preprocess:
        search.doubts.append(
            f"its preprocessing differs from an earlier checkpoint's, which was {precedent.choice.preprocess}. "
            "If they were trained alike, one guess is wrong: give --normalize and --input-size"
        )
    return best
