"""V-minimality and V-sufficiency of stored features, in nats (docs/method.md)."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
import torch
from torch import Tensor

from vprobe.errors import InputError, NotApplicable, UsageError, explained, unknown
from vprobe.notes import Note
from vprobe.probes.family import Family
from vprobe.probes.fitter import Fitter, standardization
from vprobe.probes.nuisances import base_expansion, class_means, class_numbers, random_nuisances, surprise
from vprobe.probes.schedule import Schedule
from vprobe.probes.stack import Stack
from vprobe.records.estimate import Estimate
from vprobe.runtime.hardware import choose_device, choose_precision, precision_name
from vprobe.runtime.randomness import generator_for

NUISANCES = {"base": base_expansion, "random": random_nuisances}
SATURATED_SHARE = 0.9
DEAD_SHARE = 0.25
NEGLIGIBLE_SHARE = 0.02
CONTROL_EXAMPLES = 5000
GROUP_BYTES = {"cpu": 2**26, "cuda": 2**31}
DEAD = "dead probe: it could not learn a label planted in these features, so a low value means nothing"
WORSE_THAN_GUESSING = "the probes did worse than guessing, by {:.2g} nats, so a low value would mean nothing: "
MEMORIZED_NOISE = "they memorized the stored draws of the encoder's noise. Raise `draws`, or take the noiseless form"
SATURATED = (
    "saturated probe: it found {:.0%} of the ceiling of {:.3f} nats, so models will read alike. "
    "Use a narrower family (--probe-width) or more data"
)


@dataclass(frozen=True)
class Probing:
    """Everything that decides a probe's fit, apart from its features and targets."""

    family: Family = Family()  # noqa: RUF009 (it is frozen)
    protocol: str = "fast"
    epochs: int | None = None
    repeats: int = 3
    nuisance: str = "base"
    per_class: bool = False
    precision: str = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        if self.nuisance not in NUISANCES:
            raise UsageError(unknown("nuisance", self.nuisance, NUISANCES))
        if self.repeats < 1:
            raise UsageError(f"repeats is {self.repeats}. Give 1 or more.")
        Schedule.of(self.protocol, 1, self.epochs)

    def dtype(self, device: torch.device) -> torch.dtype:
        """The precision of the products. The paper's protocol keeps to float32 unless told otherwise."""
        unchanged = self.protocol == "paper" and self.precision == "auto"
        return choose_precision("float32" if unchanged else self.precision, device)

    def settings(self, device: torch.device) -> dict[str, Any]:
        """What an estimate says of its probes."""
        used = {"hidden": list(self.family.hidden), "precision": precision_name(self.dtype(device))}
        return used | {name: getattr(self, name) for name in ("protocol", "epochs", "repeats", "nuisance", "per_class")}


@dataclass(frozen=True)
class Features:
    """Probes are scored on `clean`, (groups, examples, size), and fitted on the first of these that is given:
    `redraw()`, called for each epoch; `draws`, (groups, draws, examples, size); `clean`.
    """

    clean: Tensor
    draws: Tensor | None = None
    redraw: Callable[[], Tensor] | None = None

    @property
    def is_noisy(self) -> bool:
        """Whether probes are fitted on other features than they are scored on."""
        return self.draws is not None or self.redraw is not None

    def of_rows(self, rows: Tensor) -> "Features":
        """The same for some of the examples."""
        redraw, rows = self.redraw, rows.to(self.clean.device)
        draws = None if self.draws is None else self.draws[:, :, rows]
        return Features(self.clean[:, rows], draws, redraw and (lambda: redraw()[:, rows]))


def probe_losses(features: Features, targets: Tensor, outputs: int, probing: Probing, snapshots: int = 1) -> Tensor:
    """Fit a probe to each row of `targets`; each example's loss as (groups, probes, examples), on the device.

    With several `snapshots`, the loss is the mean over that many evenly spaced moments of the fit.
    """
    clean, device = features.clean, features.clean.device
    fitted = clean[:, None] if features.draws is None else features.draws
    precision, (groups, examples, size) = probing.dtype(device), clean.shape
    if probing.protocol == "fast":
        mean, factor = standardization(fitted)
        clean = (clean - mean[:, 0]).mul_(factor[:, 0])
        fitted = clean[:, None] if features.draws is None else (fitted - mean).mul_(factor)
    generator, targets = generator_for("probes", probing.seed), targets.to(device)
    stack = Stack(probing.family, size, outputs, groups, len(targets), generator, device, precision)
    schedule = Schedule.of(probing.protocol, examples, probing.epochs)
    fitter = Fitter(stack, fitted.to(precision, copy=features.redraw is not None), targets, schedule)
    moments = {schedule.epochs * part // snapshots for part in range(1, snapshots)}
    losses = []

    def before_epoch(epoch: int) -> None:
        if features.redraw is not None:
            fitter.features.copy_(features.redraw())
        if epoch in moments:
            losses.append(stack.losses(clean, targets))

    fitter.fit(generator, before_epoch)
    return torch.stack([*losses, stack.losses(clean, targets)]).mean(0)


def minimality(features: Features, labels: Tensor, probing: Probing, snapshots: int = 1) -> list[Estimate]:
    """V-minimality for each group. An example's score is its log-likelihood ratio, averaged over probes."""
    started, classes = time.perf_counter(), int(labels.max()) + 1
    if len(labels) == classes:
        raise NotApplicable("every class has one example, so there is nothing to tell apart")
    draw = NUISANCES[probing.nuisance]
    targets = torch.cat([draw(labels, generator_for("numbering", probing.seed, r)).T for r in range(probing.repeats)])
    baseline = surprise(targets, labels)
    ceiling = float(class_means(baseline, labels).mean())
    losses = torch.empty(len(features.clean), *targets.shape, dtype=torch.float64)
    for rows in [(labels == y).nonzero()[:, 0] for y in range(classes)] if probing.per_class else [None]:
        part, where = (features, slice(None)) if rows is None else (features.of_rows(rows), rows)
        losses[:, :, where] = probe_losses(part, targets[:, where], classes, probing, snapshots).cpu().double()
    estimates = [
        _judged(found, ceiling, features, group, labels, probing) for group, found in enumerate(baseline - losses)
    ]
    return [replace(estimate, seconds=(time.perf_counter() - started) / len(estimates)) for estimate in estimates]


def _judged(
    found: Tensor, ceiling: float, features: Features, group: int, labels: Tensor, probing: Probing
) -> Estimate:
    """The estimate from each probe's gain on each example, with the failures that look like results ruled out."""
    by_class, settings = class_means(found, labels), probing.settings(features.clean.device)
    details: dict[str, Any] = {"ceiling": ceiling, "precision": settings["precision"]}
    estimate = Estimate.mean_of(
        by_class.clamp_min(0).view(probing.repeats, -1).mean(1), settings=settings, details=details
    )
    value, deficit, negligible = estimate.value or 0, -float(found.mean()), NEGLIGIBLE_SHARE * ceiling
    if not found.isfinite().all():
        reason = "the probes diverged on these features: use the fast protocol, which standardizes them"
        return replace(estimate, value=None, stderr=None, reason=reason)
    if value > SATURATED_SHARE * ceiling:
        estimate = replace(estimate, notes=[Note("saturated_probe", SATURATED.format(value / ceiling, ceiling))])
    elif -deficit < negligible:
        # A probe that found more than this is plainly alive, so only low values pay for the control.
        details["control"] = share = _control(features, group, int(labels.max()) + 1, probing)
        is_dead = share is not None and not share >= DEAD_SHARE
        # A dead probe stays near guessing. One far below it has learned something false, which the floor would hide.
        if deficit > max(value, negligible * (5 if is_dead else 1)):
            cause = MEMORIZED_NOISE if features.is_noisy else "give them more epochs or a wider family"
            return replace(estimate, value=None, stderr=None, reason=WORSE_THAN_GUESSING.format(deficit) + cause)
        if is_dead:
            estimate = replace(estimate, notes=[Note("dead_probe", DEAD)])
    return replace(estimate, scores=found.mean(0).tolist())


def _control(features: Features, group: int, outputs: int, probing: Probing) -> float | None:
    """The share that the same fit finds of a planted label: whether the widest feature is above its mean."""
    rows = torch.randperm(features.clean.shape[1], generator=generator_for("control"))[:CONTROL_EXAMPLES]
    draws = None if features.draws is None else features.draws[group : group + 1]
    sample = Features(features.clean[group : group + 1], draws).of_rows(rows)
    clean = sample.clean
    mean, factor = standardization(clean[:, None])
    if not factor.any():
        return None
    column = int(torch.where(factor > 0, 1 / factor, 0).argmax())
    planted = (clean[:, :, column] > mean.flatten()[column]).long().cpu()
    entropy = float(surprise(planted, torch.zeros_like(planted[0])).mean())
    loss = float(probe_losses(sample, planted, outputs, probing).mean())
    return 1 - loss / entropy if entropy else None


def sufficiency(features: Features, labels: Tensor, probing: Probing) -> Estimate:
    """I_V[Z→Y] = H[Y] − H_V[Y|Z]."""
    entropy = float(surprise(labels[None], torch.zeros_like(labels)).mean())
    losses = probe_losses(features, labels.repeat(probing.repeats, 1), int(labels.max()) + 1, probing)
    settings = probing.settings(losses.device)
    del settings["nuisance"], settings["per_class"]
    found = (entropy - losses[0].mean(1).cpu().double()).clamp_min(0)
    return Estimate.mean_of(found, settings=settings, details={"ceiling": entropy, "precision": settings["precision"]})


class Options(TypedDict, total=False):
    """The keywords of `v_minimality` and its like. docs/method.md explains each."""

    width: int
    depth: int
    protocol: Literal["fast", "paper"]
    epochs: int | None
    nuisance: Literal["base", "random"]
    per_class: bool
    precision: Literal["auto", "float64", "float32", "bfloat16"]
    device: str | torch.device | None


def v_minimality(features: Any, labels: Any, repeats: int = 3, seed: int = 0, **options: Unpack[Options]) -> Estimate:
    """The mean over classes y and digits N of max(0, H[N|Y=y] − H_V[N|Z_y]) for features of shape (examples, size)."""
    return v_minimality_many([features], labels, repeats, seed, **options)[0]


def v_minimality_many(
    representations: Sequence[Any], labels: Any, repeats: int = 3, seed: int = 0, **options: Unpack[Options]
) -> list[Estimate]:
    """`v_minimality` for several representations of the same examples. Neighbours of one size are fitted together."""
    (probing, device), numbers = _probing(repeats, seed, options), class_numbers(labels)
    estimates: list[Estimate] = []
    group: list[Tensor] = []
    for given in representations:
        matrix = as_matrix(given, len(numbers), device)
        # A representation costs its own bytes and those of its probes' activations.
        cost = matrix.nbytes + 64 * repeats * min(len(matrix), 2048) * sum(probing.family.hidden)
        if group and (matrix.shape != group[0].shape or (len(group) + 1) * cost > GROUP_BYTES[device.type]):
            estimates += minimality(Features(torch.stack(group)), numbers, probing)
            group.clear()
        group.append(matrix)
    return estimates + (minimality(Features(torch.stack(group)), numbers, probing) if group else [])


def v_sufficiency(features: Any, labels: Any, repeats: int = 3, seed: int = 0, **options: Unpack[Options]) -> Estimate:
    """H[Y] − H_V[Y|Z], with the options of `v_minimality`. Larger is better."""
    (probing, device), numbers = _probing(repeats, seed, options), class_numbers(labels)
    estimate = sufficiency(Features(as_matrix(features, len(numbers), device)[None]), numbers, probing)
    return replace(estimate, larger_is_better=True)


def as_matrix(features: Any, examples: int, device: torch.device) -> Tensor:
    """A tensor or an array as finite float32 rows."""
    with explained("the features are not an array of numbers", "Give one row an example.", TypeError, ValueError):
        matrix = (
            features.detach() if isinstance(features, Tensor) else torch.tensor(np.ascontiguousarray(features, "f4"))
        )
    if matrix.ndim == 0 or len(matrix) != examples or not matrix.numel():
        raise InputError(f"features have shape {tuple(matrix.shape)} and there are {examples} labels. Give a row each.")
    matrix = matrix.to(device, torch.float32).reshape(examples, -1)
    if not torch.stack(matrix.aminmax()).isfinite().all():
        raise InputError("the features hold NaN or infinity. Check the model and its inputs.")
    return matrix


def _probing(repeats: int, seed: int, options: Options) -> tuple[Probing, torch.device]:
    rest: dict[str, Any] = dict(options)
    family, device = Family.of_size(rest.pop("width", 128), rest.pop("depth", 2)), rest.pop("device", None)
    return Probing(family, repeats=repeats, seed=seed, **rest), choose_device(device)
