"""A module, an estimator or a function becomes a `Model`, with all that its plan says of its inputs."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

from vprobe.checkpoints.recognition import Candidate
from vprobe.data.examples import Data
from vprobe.errors import InputError
from vprobe.inputs.base import NotNumbers, Preparation, Tidying
from vprobe.models.effective import effective_copy, transformers_config
from vprobe.models.estimators import Estimator
from vprobe.models.feeding import arranged_for, takes_empty_cells
from vprobe.models.fitted import features_of, is_estimator
from vprobe.models.model import Model
from vprobe.models.plain_function import Function
from vprobe.models.tokenizing import Tokenizing
from vprobe.models.torch_model import TorchModel
from vprobe.plans.plan import Plan
from vprobe.plans.scaling import is_users_scaler, scaling_of, scalings_for


def build_model(
    candidate: Candidate, plan: Plan, data: Data, device: torch.device, batch_size: int | None, tokenizer: Any = None
) -> Model:
    """The model of a decided plan. A `tokenizer` object goes before the one that the plan names."""
    if model := without_tensors(candidate.model, plan, data):
        return model
    preparation = preparation_for(candidate.model, plan, data, tokenizer)
    return TorchModel(candidate.model, preparation, data.train, device, plan.head, candidate.fixed_weights, batch_size)


def without_tensors(given: Any, plan: Plan, data: Data) -> Model | None:
    """An estimator, a function, or a module that takes a DataFrame, as a model. It is None for any other network."""
    if not isinstance(given, nn.Module):
        if plan.head is not None:
            raise InputError(
                f"a {type(given).__name__} has no head {plan.head!r}, since it is not a network. Leave out --head."
            )
        preprocess = replace(plan.preprocessing, channels=data.train.inputs.channels())
        if is_estimator(given):
            scalings = scalings_for(features_of(given), plan.scaler, data)
            ways = (Estimator(given, data, scale, preprocess) for scale in scalings)
            return min(ways, key=lambda estimator: estimator.sample_loss)
        if not callable(given):
            raise InputError(f"the model is a {type(given).__name__}. Give a module, a fitted estimator or a function.")
        return Function(given, data.train, scale=scaling_of(plan.scaler, data), preprocess=preprocess)
    try:
        if data.train.inputs.columns:
            preparation_for(given, plan, data).applied_to(data.train.inputs)
    except NotNumbers:
        with suppress(InputError):
            return Function(effective_copy(given).cpu(), data.train, type(given).__name__)
        raise
    return None


def preparation_for(module: nn.Module, plan: Plan, data: Data, tokenizer: Any = None) -> Preparation:
    """How a network turns the data into its tensors."""
    _check_problem_type(transformers_config(module))
    given = (each for each in (tokenizer, plan.tokenizer, getattr(module, "tokenizer", None)) if each is not None)
    return Preparation(
        preprocess=plan.preprocessing,
        tokenize=next((Tokenizing(each, module, plan.max_tokens) for each in given), None),
        arrange=partial(arranged_for, module),
        scale=scaling_of(plan.scaler, data),
        columns=data.train.inputs.columns,
        tidying=Tidying.NONE if is_users_scaler(plan.scaler) else Tidying.WORDS,
        takes_empty_cells=partial(takes_empty_cells, module),
    )


def _check_problem_type(config: Any) -> None:
    kind = getattr(config, "problem_type", None)
    if kind == "regression":
        raise InputError(
            "its config says that it was trained for regression, by squared error, so its outputs are not logits. "
            "Give a module that returns logits, such as 10 * (output - 0.5) for a threshold of 0.5."
        )
    if kind == "multi_label_classification" and config.num_labels > 1:
        raise InputError(
            "its config says that it is a multi-label model, which is not supported. Give a model that predicts one "
            "label for each example."
        )
