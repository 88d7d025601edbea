"""Whether a guessed architecture is the one that the weights were trained in. Shapes alone cannot show it."""

from collections.abc import Sequence

from torch import Tensor

from vprobe.checkpoints.batch_norm import MISMATCH, overall_mismatch
from vprobe.checkpoints.race import ROUNDS, Option, Race
from vprobe.errors import InputError

FITS = 0.9


def doubt_about(race: Race, option: Option, rivals: Sequence[Option] = ()) -> str | None:
    """Refuse a guess that the data contradicts. A warning for one that it does not confirm.

    `rivals` are its other normalizations, among which the loss cannot choose if the model predicts nothing.
    """
    candidate = race.candidates[option.candidate]
    classes, is_library = len(race.data.class_names), candidate.is_from_library
    if not candidate.guessed:
        return None
    # A library's model whose every key has its own name needs only to be well above chance.
    count, enough = (ROUNDS[0], (1 + 1 / classes) / 2) if is_library and not candidate.renamed else (ROUNDS[1], FITS)
    if average_class_accuracy(*race.predictions_and_labels(option, count)) >= enough:
        return None
    accuracy = average_class_accuracy(*race.predictions_and_labels(option, ROUNDS[-1]))

    def least_mismatch() -> float | None:
        return min(filter(None, (overall_mismatch(race, each) for each in (option, *rivals))), default=None)

    if is_near_chance(accuracy, classes):
        has_its_statistics = not candidate.renamed and (least_mismatch() or MISMATCH) < MISMATCH
        is_wrong = not has_its_statistics and not _separates_classes(race, option)
    else:
        # A library's model may have been fine-tuned with its statistics frozen, so only ours are held to them.
        is_wrong = not is_library and (least_mismatch() or 0) > MISMATCH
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
