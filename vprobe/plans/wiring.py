"""Whether a guessed architecture is the one that the weights were trained in. Shapes alone cannot show it."""

import math

from vprobe.errors import InputError
from vprobe.notes import warn
from vprobe.plans.contest import FITS, MOST_MISMATCH, is_near_chance
from vprobe.plans.trials import ROUNDS, Option, Trials


def check_wiring(trials: Trials, option: Option) -> None:
    """Refuse a guess that the data contradicts, and note one that it does not confirm."""
    network, classes = trials.candidates[option.network], len(trials.data.class_names)
    # A library's model whose every key has its own name needs only to be well above chance.
    enough = (1 + 1 / classes) / 2 if network.is_from_library and not network.renamed else FITS
    if not network.guessed or trials.accuracy(option, ROUNDS[1]) >= enough:
        return
    accuracy, mismatch = trials.accuracy(option, ROUNDS[2]), trials.overall_mismatch(option, ROUNDS[1])
    if is_near_chance(accuracy, classes):
        has_its_statistics = not network.renamed and mismatch < MOST_MISMATCH
        is_wrong = not has_its_statistics and not _separates_classes(trials, option)
    else:
        # A library's model may have been fine-tuned with its statistics frozen, so only ours are held to them.
        is_wrong = not network.is_from_library and MOST_MISMATCH < mismatch < math.inf
    if is_wrong:
        raise InputError(
            f"its shapes are those of {network.name}, which gets {accuracy:.0%} of the training examples right, "
            "so it is probably another network.\n"
            "  Name the code that builds it: --model FILE.py:CALLABLE\n"
            f"  If it is {network.name}, check --data, or insist with --arch {network.name}."
        )
    if network.renamed and accuracy < FITS:
        warn(
            "unconfirmed_network",
            f"only its shapes show it to be {network.name}. If it got more right in training, give --model",
        )


def _separates_classes(trials: Trials, option: Option) -> bool:
    """Then the network is right, and the classes are in another order."""
    from sklearn.metrics import adjusted_rand_score

    return bool(adjusted_rand_score(*trials.predictions_and_labels(option, ROUNDS[2])) > 0.3)
