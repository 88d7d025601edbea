"""What vprobe is compared with: the accuracy on a test set, scikit-learn's cross-validation, and a hold-out."""

import time
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, cross_val_score

from reports.evidence.examples import Examples
from reports.held_out import HELD_OUT_SHARE, with_random_labels

FOLDS = 5


def on_test_set(models: dict[str, Any], train: Examples, test: Examples) -> pd.DataFrame:
    """A row for each fitted model, with its test accuracy and that figure's own standard error."""
    rows = []
    for name, model in models.items():
        correct = model.predict(test.inputs) == test.labels
        rows.append({"model": name, "test": correct.mean(), "test_stderr": _stderr(correct, test.groups)})
    return pd.DataFrame(rows).assign(train_size=len(train), test_size=len(test))


def timed_folds(models: dict[str, Any], train: Examples) -> tuple[list[float], float]:
    """Each model's `cross_val_score(cv=5)`, and the seconds that all of them took."""
    start = time.perf_counter()
    scores = _cross_validated(models, train, cv=FOLDS)
    return scores, time.perf_counter() - start


def held_out(models: dict[str, Any], train: Examples, test: Examples) -> tuple[np.ndarray, float]:
    """Each model's error on a hold-out of a tenth of the training set's size, and what choosing by it loses.

    The hold-out is drawn from the test set many times, and the models keep all of their training examples.
    """
    hits = np.array([model.predict(test.inputs) == test.labels for model in models.values()])
    return with_random_labels(hits, round(HELD_OUT_SHARE * len(train)))


def shuffled_folds(models: dict[str, Any], train: Examples, seed: int) -> list[float]:
    """Each model's score on folds that ignore the groups."""
    folds = StratifiedKFold(FOLDS, shuffle=True, random_state=seed)
    return _cross_validated(models, train, cv=folds)


def grouped_folds(models: dict[str, Any], train: Examples, seed: int) -> list[float]:
    """Each model's score on folds of whole groups. With fewer than five groups, each is a fold."""
    count = min(FOLDS, len(np.unique(train.groups)))
    folds = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
    return _cross_validated(models, train, cv=folds, groups=train.groups)


def _cross_validated(models: dict[str, Any], train: Examples, **how: Any) -> list[float]:
    return [
        cross_val_score(model, train.inputs, train.labels, error_score="raise", **how).mean()
        for model in models.values()
    ]


def _stderr(correct: np.ndarray, groups: np.ndarray | None) -> float:
    """The standard error of an accuracy, where only the groups are independent."""
    units = np.arange(len(correct)) if groups is None else groups
    residuals = pd.Series(correct - correct.mean()).groupby(units).sum()
    return float(np.sqrt(len(residuals) * residuals.var()) / len(correct))
