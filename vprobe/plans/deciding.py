"""Settle by trials what a plan leaves open, or refuse and name the flag that will."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch

from vprobe.checkpoints.recognition import Candidate
from vprobe.data.numbering import Order, as_data_calls
from vprobe.data.preprocess import Preprocess
from vprobe.data.split import Data
from vprobe.errors import InputError, listed
from vprobe.files import jsonable
from vprobe.notes import Note, collected_notes, warn
from vprobe.plans.card import checked_facts
from vprobe.plans.contest import contest, is_near_chance
from vprobe.plans.images import ImageSearch
from vprobe.plans.plan import Plan, Source
from vprobe.plans.trials import ROUNDS, Option, Trials
from vprobe.plans.wiring import check_wiring
from vprobe.runtime.hardware import full_float32
from vprobe.runtime.randomness import seeded


@dataclass(frozen=True)
class Decision:
    """Facts by their source, for every checkpoint of a group. `unused` steps of preprocessing do not apply to it."""

    facts: list[tuple[Source, dict[str, Any]]] = field(default_factory=list)
    unused: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()

    def __post_init__(self) -> None:
        """JSON gives tuples back as lists."""
        for _, facts in self.facts:
            typed = checked_facts(dict(facts))
            facts |= {name: typed[name] for name in ("classes", "preprocess") if name in facts}

    def applied_to(self, plan: Plan) -> Plan:
        """A member's plan, with nothing left open."""
        steps = {name: value for name, value in plan.preprocess.items() if name not in self.unused}
        plan = replace(plan, preprocess=steps, notes=(*plan.notes, *self.notes))
        for source, facts in self.facts:
            # A name that a flag gave is spelled out, and keeps its source.
            spelled_out = {
                name: facts[name] for name in ("architecture", "classes") if name in facts.keys() & plan.facts()
            }
            plan = replace(plan, **spelled_out).completed(source, facts)
        return plan


def decide(plan: Plan, candidates: list[Candidate], data: Data, stated: Order, device: torch.device) -> Decision:
    """`data` is in the candidates' form, and `stated` is the order of classes that the model itself holds."""
    if not data.class_names:
        return Decision()
    trials = Trials(candidates, data, device, plan.classes or stated, insist=plan.classes is not None)
    with seeded("trials"), full_float32(), collected_notes() as notes:
        search = _search_images if data.train.source.raw_images else _search_networks
        (best, *rivals), unused = search(trials, plan)
        order = trials.class_order(best, ROUNDS[2])
        _check_spare_outputs(trials, best, order)
        check_wiring(trials, best)
        if rivals:
            raise InputError(_undecided(trials, best, rivals))
        classes_source = _source_of_order(trials, order, stated)
    network = candidates[best.network]
    named = {} if plan.model else {"architecture": network.name, "model_args": jsonable(network.args) or None}
    steps = asdict(best.preprocess) if data.train.source.raw_images else {}
    facts: list[tuple[Source, dict[str, Any]]] = [
        ("trial" if network.guessed else "file", named),
        ("trial", {"preprocess": steps}),
        (classes_source, {"classes": order}),
    ]
    return Decision(facts, unused, tuple(notes))


def contradicts(plan: Plan, network: Candidate, data: Data, device: torch.device) -> bool:
    """Whether a checkpoint's own evidence is against the normalization that trials gave its run."""
    trials = Trials([network], data, device, plan.classes or (), insist=True)
    known = {name: value for name, value in plan.preprocess.items() if name not in ("mean", "std")}
    with seeded("trials"), full_float32():
        return ImageSearch(trials, known).contradicts(Option(0, plan.preprocessing))


def _search_images(trials: Trials, plan: Plan) -> tuple[list[Option], tuple[str, ...]]:
    """A size that only the file states is dropped if the network cannot take it, as it may mean something else."""
    may_drop_size = plan.sources.get("preprocess.size") == "file"
    for unused in ((), ("size",)) if may_drop_size else ((),):
        search = ImageSearch(trials, {name: value for name, value in plan.preprocess.items() if name not in unused})
        start = next(filter(trials.can_run, search.starts()), None)
        if start is not None:
            return search.run(start), unused
    raise InputError(f"{next(iter(trials.errors.values()))} Give the size of training with --input-size.")


def _search_networks(trials: Trials, plan: Plan) -> tuple[list[Option], tuple[str, ...]]:
    """Any other inputs are used as they are."""
    given = {name: value for name, value in plan.preprocess.items() if plan.sources[f"preprocess.{name}"] != "file"}
    if Preprocess(**given) != Preprocess():
        raise InputError(
            f"{trials.data.name} holds no raw images, so it is used as it is. "
            "Drop --normalize, --input-size and the other flags of images."
        )
    first, *others = (Option(place, Preprocess()) for place in range(len(trials.candidates)))
    standing = contest(trials, [first], others, ROUNDS[2])
    if not standing:
        reading = trials.data.train.source.reading
        raise InputError(f"{trials.errors[first]}" + (f" The table was read as: {reading}." if reading else ""))
    return standing, tuple(plan.preprocess)


def _check_spare_outputs(trials: Trials, best: Option, order: Order) -> None:
    """A head may have more outputs than there are classes, if training has taught it to leave the rest alone."""
    if len(order) < trials.outputs and (trials.logits(best, ROUNDS[1]).argmax(1) >= len(order)).float().mean() > 0.1:
        raise InputError(
            f"the head has {trials.outputs} classes and {trials.data.name} has {len(order)} ({listed(order, 6)}), "
            "and the model predicts the others too. Give the data that it was trained on, or all its --classes."
        )


def _source_of_order(trials: Trials, order: Order, stated: Order) -> Source:
    """Names that the model holds and the data lacks get a note, unless either side has only numbers."""
    data = trials.data
    if order == as_data_calls(stated, data):
        return "file"
    are_numbers = all(name.lstrip("-").isdecimal() for name in data.class_names)
    are_placeholders = all(name.startswith("LABEL_") for name in stated)
    if len(stated) == len(order) and not are_numbers and not are_placeholders and set(order) - set(stated):
        lacking = listed(name for name in order if name not in stated)
        warn("unknown_classes", f"the model's classes ({listed(stated)}) lack {lacking}, so give --classes")
    return "default" if order == trials.orders[0] else "trial"


def _flag_between(best: Option, rival: Option) -> str:
    """The flag that tells the two apart."""
    own, other = best.preprocess, rival.preprocess
    differences = {
        "--arch": best.network != rival.network,
        "--decode": own.decoding != other.decoding,
        "--input-size": own.size != other.size,
        "either --input-size HEIGHTxWIDTH to squash the images or --crop 1 to cut them": own.squashes != other.squashes,
        "--crop": own.crop != other.crop,
        "--interpolation": own.interpolation != other.interpolation,
    }
    return next((flag for flag, differs in differences.items() if differs), "--normalize")


def _undecided(trials: Trials, best: Option, rivals: list[Option]) -> str:
    rival = rivals[0]
    flags = dict.fromkeys(_flag_between(best, other) for other in rivals)
    same_network = rival.network == best.network
    one, other = (option.preprocess if same_network else trials.candidates[option.network] for option in (best, rival))
    accuracy = trials.accuracy(best, ROUNDS[1])
    message = (
        f"the training data does not show how the model was run: it may be {one}, or {other}, or neither.\n"
        f"  Give {' and '.join(flags)}, as in training."
    )
    if is_near_chance(accuracy, len(trials.data.class_names)):
        return f"{message} The model is near chance ({accuracy:.0%}), so check --data and --classes too."
    return f"{message} Or give a later checkpoint of its run with it." if accuracy < 0.9 else message
