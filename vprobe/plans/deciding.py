"""Settle by trials what a plan leaves open, or refuse and name the flags that will."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from vprobe.checkpoints.recognition import Candidate
from vprobe.data.examples import Data
from vprobe.data.numbering import Order, as_data_calls, outputs_of, renumbered, usual_orders
from vprobe.errors import InputError, listed
from vprobe.files import jsonable
from vprobe.inputs.preprocess import Preprocess
from vprobe.models.model import Model
from vprobe.notes import Note, collected_notes, warn
from vprobe.plans.building import build_model, without_tensors
from vprobe.plans.fit import average_class_accuracy, choose_order, is_clearly_less, is_near_chance, scaled_losses
from vprobe.plans.images import OF_TRANSPARENCY, ImageSearch
from vprobe.plans.plan import FactOrigin, Plan
from vprobe.plans.scaling import FITTED_HERE, REMEDY
from vprobe.plans.trials import FITTING_ACCURACY, MOST_MISMATCH, SAMPLE, Trial
from vprobe.runtime.hardware import plain_torch
from vprobe.runtime.randomness import seeded

LEAST_GAIN_BY_SCALING, MOST_NUMBERS_SCALED = 0.02, 2**24


@plain_torch()
def decide(plan: Plan, candidates: list[Candidate], data: Data, stated: Order, device: torch.device) -> Plan:
    """The plan with its network, its preprocessing and its order of classes chosen.

    `stated` is the order of classes that the model itself holds.
    """
    if model := without_tensors(candidates[0].model, plan, data):
        return decide_classes(_for_other_models(plan, data), model, data, stated)
    trials = [Trial(network, plan, data, device, stated) for network in candidates]
    with seeded("trials"), collected_notes() as notes:
        choose = _choose_for_images if "preprocess" in data.train.inputs.plan_facts else _choose_for_other_inputs
        trial, plan = choose(trials, plan)
        order = trial.order(plan.preprocessing, SAMPLE)
    network = trial.network
    if not plan.model:
        source: FactOrigin = "trial" if network.guessed else "file"
        plan = plan.with_found(source, architecture=network.name, model_args=jsonable(network.args) or None)
    return _with_order(replace(plan, notes=(*plan.notes, *notes)), data, order, trial.orders, stated)


def decide_classes(plan: Plan, model: Model, data: Data, stated: Order) -> Plan:
    """The plan with its order of classes chosen, for a model of which nothing else is open."""
    orders = usual_orders(data, model.classes, plan.classes or stated, insist=plan.classes is not None)
    order = orders[0]
    if len(orders) > 1 or len(order) < model.classes:
        sample = data.train.sample(SAMPLE, "trials")
        logits = model.logits(sample.inputs)
        order = choose_order(logits, {order: outputs_of(data, order)[sample.labels] for order in orders})
        _check_spare_outputs(data, logits, order)
    return _with_order(plan, data, order, orders, stated)


@plain_torch()
def refuse_missing_scaler(plan: Plan, candidate: Candidate, data: Data, device: torch.device) -> None:
    """Refuse a model that does clearly better on scaled features than on the table's own, and better than chance."""
    data = renumbered(data, plan.classes or ())
    sample, classes = data.train.sample(SAMPLE, "trials"), len(data.class_names)

    def fit(scaler: str | None) -> tuple[Tensor, float]:
        model = build_model(candidate, replace(plan, scaler=scaler), some, device, None)
        logits = model.logits(sample.inputs)
        return scaled_losses(logits[:, :classes], sample.labels), average_class_accuracy(
            logits.argmax(1), sample.labels
        )

    try:
        rows = MOST_NUMBERS_SCALED // sample.inputs.sample(1, "width").matrix().size
        some = replace(data, train=data.train.sample(max(SAMPLE, rows), "scaling"))
        (plain_losses, before), *scaled = map(fit, (None, *FITTED_HERE))
    except ValueError:
        return  # No scaler takes these cells, which may be words, empty or infinite.
    by_luck = 1 / classes + 3 * math.sqrt((1 - 1 / classes) / classes / len(sample))
    for name, (losses, after) in zip(FITTED_HERE, scaled, strict=True):
        has_gained = after > max(before + LEAST_GAIN_BY_SCALING, by_luck) and not is_near_chance(after, classes)
        if has_gained and is_clearly_less(losses, plain_losses):
            found = f"it gets {before:.0%} of the training rows right, and {after:.0%} after a {name} scaler"
            raise InputError(f"{found}, so it seems to take scaled features. {REMEDY}")


@plain_torch()
def contradicts(plan: Plan, network: Candidate, data: Data, batches: int, device: torch.device) -> bool:
    """Whether a checkpoint's BatchNorms, which saw so many `batches`, are against its run's preprocessing."""
    with seeded("trials"):
        search = ImageSearch(Trial(network, plan, data, device), plan.steps_not_from("trial"))
        return search.contradicts(plan.preprocessing, batches)


def _choose_for_images(trials: list[Trial], plan: Plan) -> tuple[Trial, Plan]:
    """The network for raw images, and the plan with its preprocessing."""
    search = ImageSearch(trials[0], plan.preprocess)
    # A size that only the file states may mean something else, if the network cannot take it.
    if plan.sources.get("preprocess.size") == "file" and not search.first_that_runs():
        search.stated = {name: value for name, value in plan.preprocess.items() if name not in ("size", "processor")}
    best = search.likeliest()
    search.trial, flags = _choose_network(trials, best)
    _check(search.trial, best, flags + search.open_flags(best))
    if search.leaves_transparency_open(best):
        warn(
            "transparency",
            "some images are transparent, and vprobe drops their alpha channel, which training may not have done. To "
            f"say what it did, give {OF_TRANSPARENCY}",
        )
    return search.trial, replace(plan, preprocess=search.stated).with_found("trial", preprocess=best.steps())


def _choose_for_other_inputs(trials: list[Trial], plan: Plan) -> tuple[Trial, Plan]:
    """The network for inputs that are used as they are, and the plan without preprocessing."""
    data, as_is = trials[0].data, Preprocess()
    plan = _without_preprocessing(plan, data)
    if all(trial.error(as_is) for trial in trials):
        raise InputError(f"{trials[0].error(as_is)}" + (f" The table was read as: {data.roles}." if data.roles else ""))
    trial, flags = _choose_network(trials, as_is)
    _check(trial, as_is, flags)
    return trial, plan


def _for_other_models(plan: Plan, data: Data) -> Plan:
    """The plan of an estimator or a function. Raw images are resized and decoded for it, and never normalized."""
    if "preprocess" not in data.train.inputs.plan_facts:
        return _without_preprocessing(plan, data)
    if "mean" in plan.steps_not_from("file"):
        raise InputError("an estimator or a function gets images as they are stored. Drop --normalize.")
    return replace(plan, preprocess=plan.steps_not_from("file"))


def _without_preprocessing(plan: Plan, data: Data) -> Plan:
    """The plan without the steps of preprocessing that its file states. Those that the user gives are refused."""
    if Preprocess(**plan.steps_not_from("file")) != Preprocess():
        raise InputError(
            f"the model takes {data.name} as it is, since only image files and arrays of images as bytes or from 0 to "
            "1 are preprocessed. Drop --normalize, --input-size and the other flags of images."
        )
    return replace(plan, preprocess={})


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
        order = trial.order(preprocess, SAMPLE)
        if len(order) < trial.outputs:
            _check_spare_outputs(trial.data, trial.logits(preprocess), order)
        _check_wiring(trial, preprocess, flags)
    if flags:
        raise InputError(
            f"vprobe cannot detect how the model was run in training.\n  Give {' and '.join(flags)}, as in training."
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
    enough = (1 + 1 / classes) / 2 if network.is_from_library and not network.renamed else FITTING_ACCURACY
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
    if network.renamed and accuracy < FITTING_ACCURACY:
        warn(
            "unconfirmed_network",
            f"vprobe took it for {network.name} from the shapes of its weights alone. If its training accuracy is "
            "lower here than yours, give --model",
        )


def _separates_classes(trial: Trial, preprocess: Preprocess) -> bool:
    """Whether each class goes to an output of its own. Then the network is right, and only the order is wrong."""
    from sklearn.metrics import adjusted_rand_score

    return bool(adjusted_rand_score(trial.sample.labels, trial.logits(preprocess, SAMPLE).argmax(1)) > 0.3)


def _with_order(plan: Plan, data: Data, order: Order, usual: list[Order], stated: Order) -> Plan:
    """The plan with this order of classes, and with a note if the model holds names that the data lacks."""
    if order == as_data_calls(stated, data):
        return plan.with_found("file", classes=order)
    are_numbers = all(name.lstrip("-").isdecimal() for name in data.class_names)
    are_placeholders = all(name.startswith("LABEL_") for name in stated)
    lacking = [name for name in order if name not in stated]
    if len(stated) == len(order) and lacking and not (plan.classes or are_numbers or are_placeholders):
        text = f"the model's classes ({listed(stated)}) lack {listed(lacking)}, so give --classes"
        plan = replace(plan, notes=(*plan.notes, Note("unknown_classes", text)))
    return plan.with_found("default" if order == usual[0] else "trial", classes=order)
