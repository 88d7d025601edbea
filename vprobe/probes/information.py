"""V-minimality and V-sufficiency of features, in nats (docs/reference/method.md)."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor

from vprobe.errors import NotApplicable, UsageError, check_known
from vprobe.notes import Note
from vprobe.probes.family import Family
from vprobe.probes.fitter import Fitter, standardization
from vprobe.probes.nuisances import base_expansion, class_means, random_nuisances, surprise
from vprobe.probes.schedule import Schedule
from vprobe.probes.stack import Stack
from vprobe.records.estimate import Estimate
from vprobe.runtime.hardware import choose_precision, precision_name
from vprobe.runtime.randomness import generator_for

Protocol = Literal["fast", "paper"]
Nuisance = Literal["base", "random"]
Precision = Literal["auto", "float64", "float32", "bfloat16"]

NUISANCES = {"base": base_expansion, "random": random_nuisances}
SATURATED_SHARE = 0.9
DEAD_SHARE = 0.25
NEGLIGIBLE_SHARE = 0.02
CONTROL_EXAMPLES = 5000
# With more classes than this, a probe has outputs only for the digits that occur.
MANY_CLASSES = 1000
DEAD = (
    "dead probe: it could not even learn a test label that was computed from these features, so a low value means "
    "nothing. Use wider probes (--probe-width)"
)
WORSE_THAN_GUESSING = "the probes did worse than guessing, by {:.2g} nats, so a low value would mean nothing: "
TOO_WEAK = "give them more epochs or more width, as in --set v_minimality.epochs=48"
MEMORIZED_NOISE = (
    "they memorized the few stored draws of the encoder's dropout noise. Raise `draws`, as in --set "
    "v_minimality.draws=16, or use v_minimality_noiseless"
)
SATURATED = (
    "saturated probe: it found {:.0%} of the largest possible value, {:.3f} nats, so all models will get about the "
    "same value. Use narrower probes, such as --probe-width 8, or more data"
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
        check_known("nuisance", self.nuisance, among=NUISANCES)
        if self.repeats < 1:
            raise UsageError(f"repeats is {self.repeats}. Give 1 or more.")
        Schedule.of(self.protocol, 1, self.epochs)

    def dtype(self, device: torch.device) -> torch.dtype:
        """The type in which probes multiply matrices. The paper's protocol keeps to float32 unless told otherwise."""
        unchanged = self.protocol == "paper" and self.precision == "auto"
        return choose_precision("float32" if unchanged else self.precision, device)

    def settings(self, device: torch.device) -> dict[str, Any]:
        """The probes' settings, as an estimate stores them."""
        used = {"hidden": list(self.family.hidden), "precision": precision_name(self.dtype(device))}
        return used | {name: getattr(self, name) for name in ("protocol", "epochs", "repeats", "nuisance", "per_class")}


@dataclass(frozen=True)
class Features:
    """The features that probes are fitted on and scored on.

    Probes are scored on `clean`, (groups, examples, size). They are fitted on the first of these that is given:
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
        """The features of some of the examples."""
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
    redraw = features.redraw
    if probing.protocol == "fast":
        mean, factor = standardization(fitted)
        clean = (clean - mean[:, 0]).mul_(factor[:, 0])
        fitted = clean[:, None] if features.draws is None else (fitted - mean).mul_(factor)
    generator, targets = generator_for("probes", probing.seed), targets.to(device)
    stack = Stack(probing.family, size, outputs, groups, len(targets), generator, device, precision)
    schedule = Schedule.of(probing.protocol, examples, probing.epochs)
    fitter = Fitter(stack, fitted.to(precision, copy=redraw is not None), targets, schedule)
    moments = {schedule.epochs * part // snapshots for part in range(1, snapshots)}
    losses = []

    def before_epoch(epoch: int) -> None:
        if redraw is not None:
            fitter.features.copy_((redraw() - mean[:, 0]) * factor[:, 0] if probing.protocol == "fast" else redraw())
        if epoch in moments:
            losses.append(stack.losses(clean, targets))

    fitter.fit(generator, before_epoch)
    return torch.stack([*losses, stack.losses(clean, targets)]).mean(0)


def minimality(features: Features, labels: Tensor, probing: Probing, snapshots: int = 1) -> list[Estimate]:
    """V-minimality for each group. An example's score is its log-likelihood ratio, averaged over probes."""
    started = time.perf_counter()
    classes = int(labels.max()) + 1
    if len(labels) == classes:
        raise NotApplicable("every class has one example, so there is nothing to tell apart")
    draw = NUISANCES[probing.nuisance]
    targets = torch.cat([draw(labels, generator_for("numbering", probing.seed, r)).T for r in range(probing.repeats)])
    outputs = classes if classes <= MANY_CLASSES else int(targets.max()) + 1
    baseline = surprise(targets, labels)
    ceiling = float(class_means(baseline, labels).mean())
    losses = torch.empty(len(features.clean), *targets.shape, dtype=torch.float64)
    if probing.per_class:
        for label in range(classes):
            rows = (labels == label).nonzero()[:, 0]
            own = probe_losses(features.of_rows(rows), targets[:, rows], outputs, probing, snapshots)
            losses[:, :, rows] = own.cpu().double()
    else:
        losses.copy_(probe_losses(features, targets, outputs, probing, snapshots).cpu())
    estimates = [
        _judged(found, ceiling, features, group, labels, outputs, probing)
        for group, found in enumerate(baseline - losses)
    ]
    return [replace(estimate, seconds=(time.perf_counter() - started) / len(estimates)) for estimate in estimates]


def _judged(
    found: Tensor, ceiling: float, features: Features, group: int, labels: Tensor, outputs: int, probing: Probing
) -> Estimate:
    """The estimate from each probe's gain on each example, with the failures that look like results ruled out."""
    by_class = class_means(found, labels)
    settings = probing.settings(features.clean.device)
    if outputs < by_class.shape[1]:
        settings["outputs"] = outputs
    details: dict[str, Any] = {"ceiling": ceiling, "precision": settings["precision"]}
    if probing.protocol == "paper":
        details["follows"] = "the paper's text, where the authors' code differs"
    estimate = Estimate.mean_of(
        by_class.clamp_min(0).view(probing.repeats, -1).mean(1), settings=settings, details=details
    )
    value = estimate.value or 0
    deficit = -float(found.mean())
    negligible = NEGLIGIBLE_SHARE * ceiling
    if not found.isfinite().all():
        reason = "the probes diverged on these features: use the fast protocol, which standardizes them"
        return replace(estimate, value=None, stderr=None, reason=reason)
    if value > SATURATED_SHARE * ceiling:
        estimate = replace(estimate, notes=[Note("saturated_probe", SATURATED.format(value / ceiling, ceiling))])
    elif -deficit < negligible:
        # A probe that found more than this is plainly alive, so only low values pay for the control.
        share = _control(features, group, outputs, probing)
        estimate = replace(estimate, details=details | {"control": share})
        is_dead = share is not None and not share >= DEAD_SHARE
        # A dead probe stays near guessing. One far below it has learned something false, which the floor would hide.
        # Fresh noise cannot be memorized, but probes that are fitted with it are a little off without it.
        is_redrawn = features.redraw is not None
        if deficit > max(value, negligible * (5 if is_dead or is_redrawn else 1)):
            cause = MEMORIZED_NOISE if features.is_noisy and not is_redrawn else TOO_WEAK
            return replace(estimate, value=None, stderr=None, reason=WORSE_THAN_GUESSING.format(deficit) + cause)
        if is_dead:
            estimate = replace(estimate, notes=[Note("dead_probe", DEAD)])
    return replace(estimate, scores=found.mean(0).tolist())


def _control(features: Features, group: int, outputs: int, probing: Probing) -> float | None:
    """Test that probes can learn: the share that they find of a planted label, the widest feature above its mean."""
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
    """V-sufficiency, which is how much probes find about the class: I_V[Z→Y] = H[Y] − H_V[Y|Z]."""
    entropy = float(surprise(labels[None], torch.zeros_like(labels)).mean())
    losses = probe_losses(features, labels.repeat(probing.repeats, 1), int(labels.max()) + 1, probing)
    settings = probing.settings(losses.device)
    del settings["nuisance"], settings["per_class"]
    found = (entropy - losses[0].mean(1).cpu().double()).clamp_min(0)
    return Estimate.mean_of(found, settings=settings, details={"ceiling": entropy, "precision": settings["precision"]})
