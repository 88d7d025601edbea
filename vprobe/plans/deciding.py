"""Settle by trials what a plan leaves open, or refuse and name the flags that will."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from vprobe.checkpoints.recognition import Candidate
from vprobe.data.examples import Data
from vprobe.data.numbering import Order, as_data_calls, usual_orders
from vprobe.errors import InputError, listed
from vprobe.files import jsonable
from vprobe.inputs.preprocess import Preprocess
from vprobe.models.model import Model
from vprobe.notes import Note, collected_notes, warn
from vprobe.plans.building import without_tensors
from vprobe.plans.fit import choose_order, is_clearly_less, is_near_chance
from vprobe.plans.images import ImageSearch
from vprobe.plans.plan import Plan, Source
from vprobe.plans.scaling import FITTED_HERE, REMEDY
from vprobe.plans.trials import FITS, MOST_MISMATCH, SAMPLE, Trial
from vprobe.runtime.hardware import plain_torch
from vprobe.runtime.randomness import seeded

LEAST_GAIN_BY_SCALING = 0.02
# The chosen network's trial, the steps of its preprocessing, and the names of the stated steps that do not apply.
Choice = tuple[Trial, dict[str, Any], tuple[str, ...]]


@dataclass(frozen=True)
class Decision:
    """The facts that trials gave a run, by their source, and the `unused` steps of preprocessing that it drops."""

    facts: list[tuple[Source, dict[str, Any]]] = field(default_factory=list)
    unused: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()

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


@plain_torch()
def decide(plan: Plan, candidates: list[Candidate], data: Data, stated: Order, device: torch.device) -> Decision:
    """Choose the network, its preprocessing and its order of classes.

    `stated` is the order of classes that the model itself holds.
    """
    if not data.class_names:
        return Decision()
    if model := without_tensors(candidates[0].model, plan, data):
        return replace(decide_classes(plan, model, data, stated), unused=_unused_steps(plan, data))
    trials = [Trial(network, plan, data, device, stated) for network in candidates]
    with seeded("trials"), collected_notes() as notes:
        choose = _choose_for_images if "preprocess" in data.train.inputs.settings else _choose_for_other_inputs
        trial, steps, unused = choose(trials, plan)
        order = trial.order(Preprocess(**steps), SAMPLE)
        classes_source = _source_of_order(data, order, trial.orders, stated)
    network = trial.network
    named = {} if plan.model else {"architecture": network.name, "model_args": jsonable(network.args) or None}
    facts: list[tuple[Source, dict[str, Any]]] = [
        ("trial" if network.guessed else "file", named),
        ("trial", {"preprocess": steps}),
        (classes_source, {"classes": order}),
    ]
    return Decision(facts, unused, tuple(notes))


def decide_classes(plan: Plan, model: Model, data: Data, stated: Order) -> Decision:
    """Choose the order of classes for a model of which nothing else is open."""
    orders = usual_orders(data, model.classes, plan.classes or stated, insist=plan.classes is not None)
    order = orders[0]
    if len(orders) > 1 or len(order) < model.classes:
        sample = data.train.sample(SAMPLE, "trials")
        logits = model.logits(sample.inputs)
        order = choose_order(logits, [data.class_names[label] for label in sample.labels.tolist()], orders)
        _check_spare_outputs(data, logits, order)
    with collected_notes() as notes:
        source = _source_of_order(data, order, orders, stated)
    return Decision([(source, {"classes": order})], notes=tuple(notes))


@plain_torch()
def refuse_missing_scaler(plan: Plan, network: Candidate, data: Data, device: torch.device) -> None:
    """Refuse a network that does clearly better on scaled features than on the table's own, and better than chance."""
    as_is, classes = Preprocess(), len(data.class_names)
    plain = Trial(network, plan, data, device)
    if without_tensors(network.model, plan, data) or plain.error(as_is):
        return
    for name in FITTED_HERE:
        scaled = Trial(network, replace(plan, scaler=name), data, device)
        if not scaled.error(as_is) and is_clearly_less(scaled.losses(as_is, SAMPLE), plain.losses(as_is, SAMPLE)):
            before, after = (trial.accuracy(as_is, SAMPLE) for trial in (plain, scaled))
            by_luck = 1 / classes + 3 * math.sqrt((1 - 1 / classes) / classes / len(plain.sample))
            if after > max(before + LEAST_GAIN_BY_SCALING, by_luck) and not is_near_chance(after, classes):
                found = f"it gets {before:.0%} of the training rows right, and {after:.0%} after a {name} scaler"
                raise InputError(f"{found}, so it seems to take scaled features. {REMEDY}")


@plain_torch()
def contradicts(plan: Plan, network: Candidate, data: Data, batches: int, device: torch.device) -> bool:
    """Whether a checkpoint's BatchNorms, which saw so many `batches`, are against its run's preprocessing."""
    stated = {name: value for name, value in plan.preprocess.items() if plan.sources[f"preprocess.{name}"] != "trial"}
    trial = Trial(network, plan, data, device)
    with seeded("trials"):
        return ImageSearch(trial, stated).contradicts(plan.preprocessing, batches)


def _choose_for_images(trials: list[Trial], plan: Plan) -> Choice:
    """The network and the preprocessing for raw images."""
    search = ImageSearch(trials[0], plan.preprocess)
    # A size that only the file states may mean something else, if the network cannot take it.
    unused = ("size",) if plan.sources.get("preprocess.size") == "file" and not search.first_that_runs() else ()
    search.stated = {name: value for name, value in plan.preprocess.items() if name not in unused}
    best = search.likeliest()
    search.trial, flags = _choose_network(trials, best)
    flags += search.open_flags(best)
    _check(search.trial, best, flags)
    return search.trial, asdict(best), unused


def _choose_for_other_inputs(trials: list[Trial], plan: Plan) -> Choice:
    """Choose the network for inputs that are no raw images, which are used as they are."""
    data = trials[0].data
    unused = _unused_steps(plan, data)
    if all(trial.error(Preprocess()) for trial in trials):
        raise InputError(
            f"{trials[0].error(Preprocess())}" + (f" The table was read as: {data.roles}." if data.roles else "")
        )
    trial, flags = _choose_network(trials, Preprocess())
    _check(trial, Preprocess(), flags)
    return trial, {}, unused


def _unused_steps(plan: Plan, data: Data) -> tuple[str, ...]:
    """The steps of preprocessing that a file states, where none is done. Those that the user gives are refused."""
    given = {name: value for name, value in plan.preprocess.items() if plan.sources[f"preprocess.{name}"] != "file"}
    if Preprocess(**given) != Preprocess():
        raise InputError(
            f"the model takes {data.name} as it is, and not as raw images. "
            "Drop --normalize, --input-size and the other flags of images."
        )
    return tuple(plan.preprocess)


def _choose_network(trials: list[Trial], preprocess: Preprocess) -> tuple[Trial, list[str]]:
    """The first network, unless its BatchNorms or its loss rule it out; and a flag if several others are left."""
    left = [trial for trial in trials if not trial.error(preprocess)]
    if len(left) == 1:
        return left[0], []
    least = min(trial.mismatch(preprocess) for trial in left)
    left = [trial for trial in left if least > MOST_MISMATCH or trial.mismatch(preprocess) <= 2 * least + 0.04]
    best = min(left, key=lambda trial: float(trial.losses(preprocess).mean()))
    left = [trial for trial in left if not is_clearly_less(best.losses(preprocess), trial.losses(preprocess))]
    are_alike = all(torch.allclose(trial.logits(preprocess), best.logits(preprocess), 1e-4, 1e-4) for trial in left)
    if left[0] is trials[0] or are_alike:
        return left[0], []
    return left[0], [f"--arch or --model-args (it may be {' or '.join(str(trial.network) for trial in left)})"]


def _check(trial: Trial, preprocess: Preprocess, flags: list[str]) -> None:
    """Refuse where `flags` are open, or the network is wrong. Under an unknown normalization, any network seems so."""
    if "--normalize" not in flags or trial.first_mismatch(preprocess) < MOST_MISMATCH:
        _check_spare_outputs(trial.data, trial.logits(preprocess), trial.order(preprocess, SAMPLE))
        _check_wiring(trial, preprocess, flags)
    if flags:
        raise InputError(
            f"the training data does not show how the model was run.\n  Give {' and '.join(flags)}, as in training."
        )


def _check_spare_outputs(data: Data, logits: Tensor, order: Order) -> None:
    """Refuse a head with more outputs than there are classes, unless training has taught it to leave the rest alone."""
    if (logits.argmax(1) >= len(order)).float().mean() > 0.1:
        raise InputError(
            f"the head has {logits.shape[1]} classes and {data.name} has {len(order)} ({listed(order, 6)}), "
            "and the model predicts the others too. Give the data that it was trained on, or all its --classes."
        )


def _check_wiring(trial: Trial, preprocess: Preprocess, flags: list[str]) -> None:
    """Refuse a guessed architecture that the data contradicts, and warn of one that it does not confirm."""
    network, classes = trial.network, len(trial.data.class_names)
    # A library's model whose every key has its own name needs only to be well above chance.
    enough = (1 + 1 / classes) / 2 if network.is_from_library and not network.renamed else FITS
    if not network.guessed or trial.accuracy(preprocess) >= enough:
        return
    accuracy, mismatch = trial.accuracy(preprocess, SAMPLE), trial.mismatch(preprocess)
    if is_near_chance(accuracy, classes):
        has_its_statistics = not network.renamed and mismatch < MOST_MISMATCH
        is_wrong = not has_its_statistics and not _separates_classes(trial, preprocess)
    else:
        # A library's model may have been fine-tuned with its statistics frozen, so only ours are held to them.
        is_wrong = not network.is_from_library and MOST_MISMATCH < mismatch < math.inf
    if is_wrong:
        insisting = " and ".join(dict.fromkeys([f"--arch {network.name}", *flags]))
        raise InputError(
            f"its shapes are those of {network.name}, which gets {accuracy:.0%} of the training examples right, "
            "so it is probably another network.\n"
            "  Name the code that builds it: --model FILE.py:CALLABLE\n"
            f"  If it is {network.name}, check --data, or insist with {insisting}."
        )
    if network.renamed and accuracy < FITS:
        warn(
            "unconfirmed_network",
            f"only its shapes show it to be {network.name}. If it got more right in training, give --model",
        )


def _separates_classes(trial: Trial, preprocess: Preprocess) -> bool:
    """Whether each class goes to an output of its own. Then the network is right, and only the order is wrong."""
    from sklearn.metrics import adjusted_rand_score

    return bool(adjusted_rand_score(trial.labels(SAMPLE), trial.logits(preprocess, SAMPLE).argmax(1)) > 0.3)


def _source_of_order(data: Data, order: Order, usual: list[Order], stated: Order) -> Source:
    """Where the order of classes came from. It warns of names that the model holds and the data lacks."""
    if order == as_data_calls(stated, data):
        return "file"
    are_numbers = all(name.lstrip("-").isdecimal() for name in data.class_names)
    are_placeholders = all(name.startswith("LABEL_") for name in stated)
    if len(stated) == len(order) and not are_numbers and not are_placeholders and set(order) - set(stated):
        lacking = listed(name for name in order if name not in stated)
        warn("unknown_classes", f"the model's classes ({listed(stated)}) lack {lacking}, so give --classes")
    return "default" if order == usual[0] else "trial"
