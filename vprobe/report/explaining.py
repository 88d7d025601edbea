"""Sentences that the results of `rank` and `assess` share. They are for a reader who has never used vprobe."""

import os
from collections.abc import Sequence

from vprobe.errors import listed
from vprobe.records.assessment import CROSS_VALIDATION, STAND_INS, VALIDATION, VOTE, Asked
from vprobe.records.check import Check
from vprobe.records.record import IN_MEMORY
from vprobe.tables.model import ModelRow

UNDER_CHANGE = (
    "Without labels, vprobe cannot be sure of that interval, and a strong change can put the truth far outside it. "
    "Labels for about 100 of the inputs would give a reliable figure."
)


def about_interval(source: str | None) -> str:
    """Say what a 90% interval means. Those of stand-ins fall a little short of their level in the benchmark."""
    if source == STAND_INS:
        return "In our tests, such intervals held the true value nearly nine times in ten, but on some data less often."
    return "Such an interval holds the true value about nine times in ten."


def about_evidence(source: str, count: int | None, check: Check, asked: Asked | None) -> str:
    """Say what a result rests on. `count` is the number of inputs that were answered, where that is known."""
    if asked:
        return (
            f"Evidence: {asked}. vprobe picked these inputs for labelling, "
            "and weighted each label by the number of unlabelled inputs that it represents."
        )
    if source == VALIDATION or (check.is_of_real_examples and source != CROSS_VALIDATION):
        return f"Evidence: {count or check.examples:,} validation examples, which are real and were not trained on."
    if source == CROSS_VALIDATION:
        return (
            f"Evidence: cross-validation on {count:,} examples. A copy of the model was trained on most of the "
            "training set and tested on the rest, several times."
        )
    if source == VOTE:
        return f"Evidence: the models' agreement with each other on {count:,} unlabelled inputs. No label was used."
    if check.obstacle:
        return "Evidence: none. No labelled test examples were given, and artificial ones cannot be used here."
    number = f"{count:,} " if count else ""
    source_of_result = (
        f"Evidence: no real test data, but {number}stand-ins. These are artificial examples that take the place of a "
        "test set."
    )
    if not check.passed:
        return f"{source_of_result} They {'failed' if check.pilots else 'could not be given'} a check on this data."
    points = 100 * (check.accuracy_error or 0)
    return (
        f"{source_of_result} On small models of known accuracy, they were off by {points:.1f} "
        "points. vprobe corrects its estimates for most of their bias."
    )


def about_baseline(baseline: float) -> str:
    """Give the accuracy that any useful model must beat."""
    return f"Always guessing the largest class gets {baseline:.0%}."


def about_data(name: str, size: int | None, validation: object = None, unlabelled: object = None) -> str:
    """Name the training data, and any other data that came from a file."""
    name = "given in Python" if name == IN_MEMORY else name
    sentences = [f"Training data: {name}, {size:,} examples." if size else f"Training data: {name}."]
    for role, given in ("Validation", validation), ("Unlabelled", unlabelled):
        if isinstance(given, str | os.PathLike):
            sentences.append(f"{role} data: {given}.")
    return " ".join(sentences)


def about_models_data(models: Sequence[ModelRow], validation: object = None, unlabelled: object = None) -> str:
    """Name the data of several models. The size is given only if they all agree on it."""
    names = dict.fromkeys(str(model.other.get("data") or "unknown") for model in models)
    sizes = {model.train_size for model in models}
    return about_data(listed(names), sizes.pop() if len(sizes) == 1 else None, validation, unlabelled)
