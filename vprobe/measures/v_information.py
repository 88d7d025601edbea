"""V-minimality in its variants, and V-sufficiency (Dubois et al. 2020)."""

from dataclasses import replace
from functools import partial
from typing import cast

import torch
from torch import Tensor

from vprobe.measures.registry import register_measure, register_variant
from vprobe.measures.subject import Subject
from vprobe.probes.family import Family
from vprobe.probes.information import Features, Probing, minimality, sufficiency
from vprobe.probes.nuisances import class_numbers
from vprobe.records.estimate import Estimate
from vprobe.runtime.randomness import seeded

# On a tenth of CIFAR-10, the usual family memorizes every nuisance.
QUICK = {"width": 32}
DRAWS = 4
ROUNDING = 1e-6


@register_measure(quick=QUICK, version=2)
def v_minimality(
    subject: Subject,
    *,
    width: int = 128,
    depth: int = 2,
    own_head: bool = False,
    protocol: str = "fast",
    epochs: int | None = None,
    repeats: int = 3,
    draws: int = DRAWS,
    nuisance: str = "base",
    per_class: bool = False,
    precision: str = "auto",
) -> Estimate:
    """I_V[Z→Dec(X,Y)] in nats: how well probes tell the training examples of one class apart.

    An encoder with dropout is run `draws` times with that noise on, to fit the probes. Probes would memorize so few
    draws of a Gaussian encoder, which is therefore run anew for each of their epochs.
    """
    family = Family.like(subject.classifier.head) if own_head else Family.of_size(width, depth)
    probing = Probing(family, protocol, epochs, repeats, nuisance, per_class, precision, subject.seed)
    return minimality_under(subject, probing, draws, own_head)


def minimality_under(subject: Subject, probing: Probing, draws: int = DRAWS, own_head: bool = False) -> Estimate:
    """V-minimality of a subject's features, with the probes that `probing` describes."""
    clean = subject.features[None]
    if probing.protocol == "paper" and draws and subject.has_model and _training_mode_matters(subject):
        features = Features(clean, redraw=partial(_in_training_mode, subject, subject.model().train()))
    elif draws and subject.has_model and subject.classifier.is_gaussian:
        features = Features(clean, cast(Tensor, subject.draws(1))[None], partial(subject.new_draws, 1))
    else:
        noisy = subject.draws(draws)
        features = Features(clean, None if noisy is None else noisy[None])
    # For an encoder without noise, the noiseless form is the very same fit.
    key = probing, draws if features.is_noisy else 0
    if key not in subject.shared:
        [subject.shared[key]] = minimality(features, class_numbers(subject.labels), probing)
    estimate = _as_used(subject.shared[key], own_head)
    details = {"hidden": list(probing.family.hidden), "noisy": features.is_noisy}
    return replace(estimate, details=estimate.details | details)


register_variant("v_minimality_minus", "v_minimality", width=2)
register_variant("v_minimality_plus", "v_minimality", width=2048)
register_variant("v_minimality_noiseless", "v_minimality", draws=0)


@register_measure
def v_description_length(subject: Subject, *, width: int = 16, depth: int = 2, repeats: int = 3) -> Estimate:
    """V-minimality averaged over ten moments of the probes' fit: the nats saved along the learning curve.

    Two representations that can both be memorized still differ in how soon.
    """
    probing = Probing(Family.of_size(width, depth), repeats=repeats, seed=subject.seed)
    [estimate] = minimality(Features(subject.features[None]), class_numbers(subject.labels), probing, snapshots=10)
    return _as_used(estimate, own_head=False)


@register_measure(larger_is_better=True)
def v_sufficiency(
    subject: Subject, *, width: int = 128, depth: int = 2, own_head: bool = False, repeats: int = 3
) -> Estimate:
    """V-sufficiency: how much probes find about the class, I_V[Z→Y] = H[Y] − H_V[Y|Z], in nats."""
    family = Family.like(subject.classifier.head) if own_head else Family.of_size(width, depth)
    probing = Probing(family, repeats=repeats, seed=subject.seed)
    return _as_used(sufficiency(Features(subject.features[None]), class_numbers(subject.labels), probing), own_head)


def _as_used(estimate: Estimate, own_head: bool) -> Estimate:
    """Keep the settings that the machine or the model decided. The registry adds those that were asked for."""
    hidden = estimate.settings["hidden"]
    family = {"width": max(hidden, default=0), "depth": len(hidden), "hidden": hidden} if own_head else {}
    decided = {key: value for key, value in estimate.settings.items() if key in ("precision", "outputs")}
    return replace(estimate, settings=family | decided)


def _training_mode_matters(subject: Subject) -> bool:
    """Whether training mode changes the features. If it does not, the encoder need not be run again each epoch."""
    with seeded("training mode"):
        change = _in_training_mode(subject, subject.model().train()) - subject.features
    return bool(change.norm() > ROUNDING * subject.features.norm())


@torch.no_grad()
def _in_training_mode(subject: Subject, model: torch.nn.Module) -> Tensor:
    """Features as the paper's probes saw them: shuffled batches of 256, with dropout and batch statistics."""
    features = torch.empty_like(subject.features)
    for rows in torch.randperm(len(subject)).tensor_split(list(range(256, len(subject) - 1, 256))):
        for positions, x in subject.inputs(rows, len(rows)):
            features[positions] = subject.classifier.features(x, model)
    return features[None]
