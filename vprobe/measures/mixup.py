"""The two winners of the PGDL competition and its sequel, which blend training inputs."""

import torch
from torch import Tensor
from torch.nn import functional

from vprobe.errors import NotApplicable
from vprobe.inputs.batch import Batch
from vprobe.measures.geometry import activations, davies_bouldin
from vprobe.measures.registry import register_measure
from vprobe.measures.subject import Subject
from vprobe.probes.nuisances import class_numbers
from vprobe.records.estimate import Estimate
from vprobe.runtime.randomness import generator_for

MOST_FEATURES = 2**28


@register_measure(quick={"examples": 1000})
@torch.no_grad()
def db_mixup(subject: Subject, generator: torch.Generator, *, examples: int = 5000, layer: str = "first") -> Estimate:
    """DB·(1 − A) (Natekar and Sharma 2020): the Davies-Bouldin index times the error on 50/50 same-class blends.

    DB is taken on the first layer's output, max-pooled 4×4 or averaged over tokens; with `layer="z"`, on Z.
    """
    if layer not in ("first", "z"):
        raise NotApplicable(
            f"its setting layer is {layer!r}. Set it to 'first' for the first hidden layer, or 'z' for the "
            "representation"
        )
    sample = sample_with_partners(subject, examples, generator)
    [correct] = blend_accuracies(subject, sample, partners(subject.train.labels, True, generator), [0.5])
    layers = [] if layer == "z" else subject.function().layers()
    if layers:
        sample = sample[: MOST_FEATURES // _pooled_output(subject, subject.classifier.example, layers[0]).shape[1]]
        sample = subject.by_length(sample)
        features = torch.cat([_pooled_output(subject, x, layers[0]) for _, x in subject.inputs(sample)])
    else:
        features = subject.features[sample.to(subject.device)]
    index = davies_bouldin(features, class_numbers(subject.train.labels[sample]).to(subject.device))
    details = {"davies_bouldin": index, "mixup_error": 1 - float(correct.mean())}
    return Estimate.mean_of(index * (1 - correct), details=details)


@register_measure(quick={"examples": 500})
def gi_score(subject: Subject, generator: torch.Generator, *, examples: int = 2000, points: int = 6) -> Estimate:
    """2∫(t − P(t)) dt, where P integrates the accuracy on blends with t/2 of another class's input (Schiff 2021)."""
    return _gi(subject, generator, examples, points, same_class=False)


@register_measure(quick={"examples": 500})
def gi_score_intra(subject: Subject, generator: torch.Generator, *, examples: int = 2000, points: int = 6) -> Estimate:
    """The Gi score on blends of two inputs of one class (Schiff 2021)."""
    return _gi(subject, generator, examples, points, same_class=True)


def _gi(subject: Subject, generator: torch.Generator, examples: int, points: int, same_class: bool) -> Estimate:
    # By parts, Gi = 2∫(1 − t)(1 − A(t)) dt; each point stands for the cell around it.
    middles = (torch.arange(points, dtype=torch.float64) + 0.5) / points
    others = partners(subject.train.labels, same_class, generator)
    sample = sample_with_partners(subject, examples, generator) if same_class else subject.sample(examples, generator)
    correct = blend_accuracies(subject, sample, others, (middles / 2).tolist())
    return Estimate.mean_of(2 * (1 - middles) / points @ (1 - correct))


def sample_with_partners(subject: Subject, count: int, generator: torch.Generator) -> Tensor:
    """Random examples that are not alone in their class. Blended with itself, an example would lose nothing."""
    order, labels = subject.sample(len(subject), generator), subject.train.labels
    sample = order[labels.bincount()[labels[order]] > 1][:count]
    if not len(sample):
        raise NotApplicable("every class has one example, so there is nothing to blend it with")
    return sample


def partners(labels: Tensor, same_class: bool, generator: torch.Generator) -> Tensor:
    """For each example, a random other one of its class (itself, if it is alone) or of any other class."""
    ordered, order = labels.sort(stable=True)
    start, size = torch.searchsorted(ordered, ordered), labels.bincount()[ordered]
    chance = torch.rand(len(labels), generator=generator, dtype=torch.float64)
    if same_class:
        places = start + (torch.arange(len(labels)) - start + 1 + (chance * (size - 1)).long()) % size
    else:
        places = (start + size + (chance * (len(labels) - size)).long()) % len(labels)
    return torch.empty_like(order).scatter_(0, order, order[places])


@torch.no_grad()
def blend_accuracies(subject: Subject, sample: Tensor, others: Tensor, shares: list[float]) -> Tensor:
    """Whether each blend (1 − share)·x + share·x′ gets x's label, as (shares, examples). Tokens are swapped instead."""
    generator = generator_for("token blends", subject.seed)
    parts = []
    for rows, x in subject.inputs(subject.by_length(sample)):
        other = x.aligned(subject.tensors.read(others[rows.cpu()], subject.device))
        if x.is_tokens:
            [chances] = x.token_chances(generator)
            blends = (torch.where(chances < share, other, x.values) for share in shares)
        else:
            blends = (x.real_values().lerp(other, share) for share in shares)
        predicted = [subject.classifier.logits(x.with_values(blend)).argmax(1) for blend in blends]
        parts.append(torch.stack(predicted) == subject.labels[rows])
    return torch.cat(parts, 1).double().cpu()


def _pooled_output(subject: Subject, x: Batch, layer: str) -> Tensor:
    output = activations(subject, x, layer, "output")
    by_token = x.by_token(output)
    if by_token is not None and x.present is not None:
        return (by_token * x.present[:, :, None]).sum(1) / x.present.sum(1, keepdim=True).clamp_min(1)
    return (functional.max_pool2d(output, 4, ceil_mode=True) if output.ndim == 4 else output).flatten(1)
