"""Programs of torch.export and models of Keras, as networks of which only the answers are seen."""

import warnings
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map, tree_unflatten

from vprobe.checkpoints.unpickle import COPY_AGAIN, refuse_failed_download
from vprobe.errors import InputError, as_input_error
from vprobe.models.batching import LARGEST_BATCH
from vprobe.models.sealed import KERAS, Port, Sealed


def read_exported(path: Path, trust_code: bool) -> Sealed:
    """The program in a .pt2 file."""
    refuse_failed_download(path)
    if not trust_code:
        raise InputError(f"{path}: a program of torch.export, which may run code. If you trust it, add --trust-code.")
    remedy = f"{COPY_AGAIN} If it is whole, export it with this version of torch."
    failure = as_input_error(f"{path}: torch.export cannot load it", remedy, Exception)
    with failure, warnings.catch_warnings(action="ignore"):
        program = torch.export.load(path)
    return _of_program(program.module())


def sealed_if_exported(model: Any) -> Any:
    """What a user's loader returned, as a sealed network if it is a program of torch.export or a model of Keras."""
    if any(kind.__module__.startswith(("keras.", "tf_keras.")) for kind in type(model).__mro__):
        return _of_keras(model)
    module = model.module() if isinstance(model, torch.export.ExportedProgram) else model
    is_program = isinstance(module, torch.fx.GraphModule) and hasattr(module, "range_constraints")
    return _of_program(module) if is_program else model


def _of_program(module: Any) -> Sealed:
    if any(map(_is_in_training_mode, module.graph.nodes)):
        raise InputError(
            "it was exported in training mode, so its answers vary. Call model.eval(), and export it again."
        )
    examples = {node.name: node.meta["val"] for node in module.graph.nodes if node.op == "placeholder"}
    ports = [Port(name, _shape_of(example, module), example.dtype) for name, example in examples.items()]

    def run(tensors: list[torch.Tensor]) -> Any:
        on_devices = [tensor.to(example.device) for tensor, example in zip(tensors, examples.values(), strict=True)]
        by_position, by_name = tree_unflatten(on_devices, module._in_spec)
        return module(*by_position, **by_name)

    return Sealed("torch.export", run, ports, sum(weight.numel() for weight in module.parameters()))


def _is_in_training_mode(node: Any) -> bool:
    """Whether a node is a BatchNorm that takes its batch's statistics, or a dropout that drops anything."""
    names = [argument.name for argument in getattr(getattr(node.target, "_schema", None), "arguments", ())]
    arguments = dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
    is_training = arguments.get("training") is True or arguments.get("train") is True
    return is_training and arguments.get("p", arguments.get("dropout")) != 0


def _shape_of(example: torch.Tensor, module: Any) -> tuple[int | None, ...]:
    """An input's shape. Where the batch may vary only up to a limit, that limit is its size."""
    batch: Any = example.shape[0]
    if not isinstance(batch, int):
        limit = module.range_constraints[batch.node.expr].upper
        batch = int(limit) if limit < LARGEST_BATCH else None
    return batch, *(length if isinstance(length, int) else None for length in example.shape[1:])


def _of_keras(model: Any) -> Sealed:
    remedy = "Have the loader return a function from inputs to logits or probabilities."
    with as_input_error("this Keras model states no inputs of numbers", remedy, AttributeError, TypeError):
        types = [getattr(torch, getattr(each.dtype, "name", each.dtype)) for each in model.inputs]
        ports = [Port(each.name, tuple(each.shape), dtype) for each, dtype in zip(model.inputs, types, strict=True)]

    def run(tensors: list[torch.Tensor]) -> Any:
        arrays = [tensor.cpu().numpy() for tensor in tensors]
        return tree_map(torch.as_tensor, model.predict_on_batch(arrays if len(arrays) > 1 else arrays[0]))

    return Sealed(KERAS, run, ports, model.count_params())
