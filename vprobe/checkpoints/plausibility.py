"""Whether a guessed architecture is the one that the weights were trained in. Shapes alone cannot show it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from vprobe.checkpoints.race import ROUNDS, Option, Race
from vprobe.errors import InputError
from vprobe.models.folding import BATCH_NORMS
from vprobe.models.outputs import hooked

FITS = 0.9
# On 28 public CIFAR-10 networks the mismatch was at most 0.26, and 0.45 or more in each wrong architecture.
MISMATCH = 0.35


def agreeing_with_batch_norm(race: Race, options: list[Option]) -> list[Option]:
    """Where some option gives BatchNorm the inputs that it was trained on, leave out those that are far from it."""
    mismatches = {option: _batch_norm_mismatch(race, option) or 0 for option in options if len(options) > 1}
    least = min(mismatches.values(), default=MISMATCH)
    return [option for option in options if least >= MISMATCH or mismatches[option] <= 2 * least + 0.1]


def doubt_about(race: Race, option: Option, rivals: Sequence[Option] = ()) -> str | None:
    """Refuse a guess that the data contradicts. A warning for one that it does not confirm.

    `rivals` are its other normalizations, among which the loss cannot choose if the model predicts nothing.
    """
    candidate = race.candidates[option.candidate]
    if not candidate.guessed or average_class_accuracy(*race.predictions_and_labels(option, ROUNDS[1])) >= FITS:
        return None
    accuracy = average_class_accuracy(*race.predictions_and_labels(option, ROUNDS[-1]))
    mismatch = min(filter(None, (_batch_norm_mismatch(race, each) for each in (option, *rivals))), default=None)
    if is_near_chance(accuracy, len(race.data.class_names)):
        is_confirmed = not candidate.renamed and mismatch is not None and mismatch < MISMATCH
        is_wrong = not is_confirmed and not _separates_classes(race, option)
    else:
        # A library's model may have been fine-tuned with its statistics frozen, so only ours are held to them.
        is_wrong = "/" not in candidate.name and mismatch is not None and mismatch > MISMATCH
    found = f"its shapes are those of {candidate.name}, which gets {accuracy:.0%} of the training examples right"
    if is_wrong:
        raise InputError(
            f"{found}, so it is probably another network.\n"
            f"  Name the code that builds it: --model FILE.py:CALLABLE\n"
            f"  If it is {candidate.name}, check --data, or insist with --arch {candidate.name}."
        )
    return f"{found}. If it got more in training, give --model" if candidate.renamed and accuracy < FITS else None


def average_class_accuracy(predicted: Tensor, labels: Tensor) -> float:
    """Each class counts alike, so that always naming the commonest one counts as chance."""
    return float((labels.bincount((predicted == labels).double()) / labels.bincount()).nanmean())


def is_near_chance(accuracy: float, classes: int) -> bool:
    """Whether it is hardly better than guessing."""
    return accuracy < 1 / classes + min(0.1, 2 / classes)


def _separates_classes(race: Race, option: Option) -> bool:
    """Then the network is right, and the classes are in another order."""
    from sklearn.metrics import adjusted_rand_score

    return bool(adjusted_rand_score(*race.predictions_and_labels(option, ROUNDS[-1])) > 0.3)


@torch.no_grad()
def _batch_norm_mismatch(race: Race, option: Option) -> float | None:
    """How far BatchNorms' inputs are from the statistics that training left in them, in their own deviations."""
    classifier, distances = race.classifiers[option.candidate], []

    def before(name: str, module: nn.Module, inputs: tuple[Any, ...]) -> None:
        if isinstance(module, BATCH_NORMS) and module.running_mean is not None and module.running_var is not None:
            units = inputs[0].transpose(0, 1).flatten(1)
            deviation = (module.running_var + module.eps).sqrt()
            shift = (units.mean(1) - module.running_mean) / deviation
            stretch = ((units.var(1) + module.eps).sqrt() / deviation).log()
            distances.append((shift.square() + stretch.square()).mean().sqrt())

    count = min(ROUNDS[1], max(16, classifier.batch_size))
    with hooked(classifier.model, before):
        classifier.logits(
            race.data.train.prepared(option.preprocess).read(race.order[:count], race.device), classifier.model
        )
    return float(torch.stack(distances).mean().nan_to_num(1e9)) if distances else None
