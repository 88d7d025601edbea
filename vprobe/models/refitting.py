"""Ways to fit a model again on other examples: scikit-learn's `clone`, or a function of the user's."""

import io
import os
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn

from vprobe.data.examples import Examples
from vprobe.errors import InputError, NotApplicable, as_input_error
from vprobe.models.estimators import Estimator
from vprobe.models.model import Model
from vprobe.runtime.randomness import seeded


class Refit(NamedTuple):
    """A way to fit a model again.

    Attributes:
        job: From examples and a seed, it makes a function that does the fitting.
        model_of: It makes a model of what that function returns.
        candidates: The number of settings that a search chose this model's among.
        may_be_sent: Whether a job may run in another process.
    """

    job: Callable[[Examples, int], Callable[[], Any]]
    model_of: Callable[[Any], Model]
    candidates: int = 1
    may_be_sent: bool = False


def by_cloning(model: Estimator) -> Refit:
    """Fit copies of an estimator's settings. Of a search, only the settings that it chose are fitted."""
    from sklearn.base import clone

    chosen, candidates = _chosen_by_search(model.fitted)
    if not hasattr(chosen, "get_params"):
        raise NotApplicable("it has no get_params, so it cannot be cloned")
    _refuse_state(chosen.get_params())

    def job(examples: Examples, seed: int) -> Callable[[], Any]:
        fresh = clone(chosen)
        unseeded = [
            name for name, value in fresh.get_params().items() if name.endswith("random_state") and value is None
        ]
        fresh.set_params(**dict.fromkeys(unseeded, seed))
        for part in (fresh, *fresh.get_params().values()):
            _make_fit_for_folds(part)
        return partial(_fitted_quietly, fresh, model.cells(examples.inputs), model.labels(examples.labels))

    return Refit(job, model.with_fitted, candidates, may_be_sent=True)


def by_function(
    function: Callable[[Any, Any], Any], labels_for: Callable[[Examples], Any], model_of: Callable[[Any], Model]
) -> Refit:
    """Call the user's function with inputs and labels in the form that the user gave them in."""

    def fit(examples: Examples, seed: int) -> Any:
        with as_input_error("your refit failed", "Fix it.", Exception), seeded("refit", seed), torch.enable_grad():
            fitted = function(examples.inputs.plain(), labels_for(examples))
        if fitted is None:
            raise InputError("your refit returned None. Return the model that it has trained.")
        return fitted

    return Refit(lambda examples, seed: partial(fit, examples, seed), model_of)


def _chosen_by_search(fitted: Any) -> tuple[Any, int]:
    """An estimator with each search in it replaced by the best one that it found; and the number that were tried."""
    if hasattr(fitted, "best_estimator_"):
        chosen, candidates = _chosen_by_search(fitted.best_estimator_)
        return chosen, candidates * len(getattr(fitted, "cv_results_", {}).get("params", [None]))
    if not hasattr(fitted, "named_steps"):
        return fitted, 1
    *first, (name, last) = fitted.steps
    chosen, candidates = _chosen_by_search(last)
    return type(fitted)([*first, (name, chosen)]), candidates


def _refuse_state(settings: dict[str, Any]) -> None:
    """Refuse settings through which a copy would know the held-out fold, or could overwrite the user's checkpoints."""
    for name, value in settings.items():
        is_trained = isinstance(value, nn.Module) or hasattr(value, "get_weights")
        if is_trained or type(value).__name__ == "FrozenEstimator":
            raise NotApplicable(f"its part {name!r} is trained already, and may have seen every example")
        names_a_file = isinstance(value, str | os.PathLike) and os.path.isfile(value)
        if names_a_file or (name.endswith("callbacks") and value):
            raise NotApplicable(f"fitting it again may overwrite a file, through its setting {name!r}")


def _make_fit_for_folds(part: Any) -> None:
    """Let an encoder take a category that only the held-out fold has, and keep CatBoost from writing its logs."""
    kind = type(part).__name__
    if kind == "OneHotEncoder" and part.handle_unknown == "error":
        part.set_params(handle_unknown="ignore")
    elif kind == "OrdinalEncoder" and part.handle_unknown == "error":
        part.set_params(handle_unknown="use_encoded_value", unknown_value=-1)
    elif kind == "CatBoostClassifier":
        part.set_params(allow_writing_files=False)


def _fitted_quietly(estimator: Any, cells: Any, labels: Any) -> Any:
    with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        estimator.fit(cells, labels)
    return estimator
