"""What a fitted estimator or scaler says of the data that it was fitted on."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor, nn

from vprobe.errors import InputError, listed
from vprobe.inputs.base import loose_name

DEEPEST = 8


def is_estimator(model: Any) -> bool:
    """Whether a model has scikit-learn's methods, and is no torch module."""
    return not isinstance(model, nn.Module) and (hasattr(model, "predict") or hasattr(model, "predict_proba"))


def classes_of(fitted: Any) -> tuple[str, ...]:
    """The names of an estimator's outputs, if it knows them."""
    if hasattr(fitted, "model_head"):  # SetFit's head numbers the classes, or has their names itself.
        names = getattr(fitted, "labels", None) or ()
        own = getattr(fitted.model_head, "classes_", range(len(names)))
        return tuple(class_name(names[each] if names and not isinstance(each, str) else each) for each in own)
    return tuple(map(class_name, getattr(fitted, "classes_", ())))


def class_name(label: Any) -> str:
    """A label as text. The float 2.0 is the class "2", as it is in a file."""
    is_whole = isinstance(label, float | np.floating) and label % 1 == 0
    return str(int(label)) if is_whole else str(label)


def first_steps(fitted: Any) -> Iterator[Any]:
    """An estimator, and those inside it that get its inputs unchanged, as a search's best one does."""
    yield fitted
    steps = [step for _, step in fitted.steps[:1]] if hasattr(fitted, "named_steps") else []
    calibrated = [each.estimator for each in getattr(fitted, "calibrated_classifiers_", ())[:1]]
    wrapped = [getattr(fitted, name) for name in ("best_estimator_", "estimator_") if hasattr(fitted, name)]
    for inner in (*steps, *calibrated, *wrapped)[:1]:
        yield from first_steps(inner)


def last_step(fitted: Any, inputs: Any) -> tuple[Any, Any]:
    """The step of scikit-learn's own pipeline that answers, with the inputs as they reach it. Or else all as it is."""
    is_pipeline = (type(fitted).__module__, type(fitted).__name__) == ("sklearn.pipeline", "Pipeline")
    for _, step in fitted.steps[:-1] if is_pipeline else ():
        inputs = inputs if step in (None, "passthrough") else step.transform(inputs)
    return fitted.steps[-1][1] if is_pipeline else fitted, inputs


def takes_sentences(fitted: Any) -> bool:
    """Whether an estimator begins with one of scikit-learn's vectorizers of text."""
    return any(hasattr(step, "analyzer") for step in first_steps(fitted))


def features_of(fitted: Any) -> tuple[str, ...]:
    """The columns that an estimator was fitted on, if it knows them. Some make up names for an array's."""
    for step in () if isinstance(fitted, nn.Module) else first_steps(fitted):
        known = getattr(step, "feature_names_in_", getattr(step, "feature_names_", None))
        names = () if known is None else tuple(map(str, known))
        if any(name not in (str(place), f"Column_{place}") for place, name in enumerate(names)):
            return names
    return ()


def dropped_by(fitted: Any) -> set[str]:
    """The columns that an estimator is given, and that its first step, a ColumnTransformer, drops."""
    parts = [part for step in first_steps(fitted) for part in getattr(step, "transformers_", ())]
    dropped = [column for _, how, columns in parts if how == "drop" for column in np.atleast_1d(columns).tolist()]
    names = dict(enumerate(features_of(fitted)))
    return {names.get(column, str(column)) for column in dropped}


def categories_of(fitted: Any, depth: int = DEEPEST) -> Iterator[tuple[str | None, set[Any]]]:
    """The categories that each encoder inside an estimator knows of a column, with that column's name if it has one."""
    if isinstance(fitted, list | tuple):
        parts = list(fitted)
    else:
        parts = list(vars(fitted).values()) if hasattr(fitted, "get_params") and hasattr(fitted, "__dict__") else []
        categories = getattr(fitted, "categories_", []) if parts else []
        yield from zip(features_of(fitted) or [None] * len(categories), map(set, categories), strict=False)
    for part in parts if depth else ():
        yield from categories_of(part, depth - 1)


def forms_for(fitted: Any, inputs: Any) -> list[Callable[[Any], Any]]:
    """The forms in which an estimator may take such inputs, as functions of them, the likeliest first."""
    if features := features_of(fitted):
        return [partial(_with_columns, features)]
    as_float32 = partial(np.asarray, dtype=np.float32)
    has_names = any(isinstance(name, str) for name in getattr(inputs, "columns", ()))
    if isinstance(inputs, Tensor) or (has_names and hasattr(fitted, "n_features_in_")):
        return [np.asarray, as_float32]
    return [lambda inputs: inputs, _as_series if isinstance(inputs, list) else np.asarray, as_float32]


def _as_series(sentences: list[str]) -> Any:
    import pandas as pd

    return pd.Series(sentences)


def _with_columns(features: tuple[str, ...], inputs: Any) -> Any:
    """A DataFrame of these columns. Those without names are taken in order, and a sparse matrix stays as it is."""
    import pandas as pd

    if hasattr(inputs, "toarray") or list(getattr(inputs, "columns", ())) == list(features):
        return inputs
    frame = inputs if hasattr(inputs, "columns") else pd.DataFrame(np.asarray(inputs))
    are_numbered = list(map(str, frame)) == list(map(str, range(len(features))))
    if are_numbered and (frame is not inputs or not set(features) <= set(map(str, frame))):
        return frame.set_axis(features, axis=1)
    own = {loose_name(name): name for name in frame} | {str(name): name for name in frame}
    if lacking := [name for name in features if name not in own and loose_name(name) not in own]:
        raise InputError(f"the data lacks the model's columns {listed(lacking)}. Give the table that it was fitted on.")
    return frame[[own.get(name, own.get(loose_name(name))) for name in features]].set_axis(features, axis=1)
