"""What can be said of a checkpoint without data."""

from contextlib import suppress
from itertools import chain
from typing import Any

import torch
from torch import nn

from vprobe.checkpoints.recognition import Candidate, candidates
from vprobe.errors import InputError, UsageError, naming
from vprobe.files import jsonable
from vprobe.inputs.batch import Batch
from vprobe.models.classifier import Classifier
from vprobe.models.runner import WrongInput, check_finite
from vprobe.plans.stating import Flags, PathLike, plan_of_flags, stated_plan
from vprobe.redaction import without_secrets
from vprobe.runtime.hardware import plain_torch, precision_name


@plain_torch()
def inspect(path: PathLike, flags: Flags | None = None) -> dict[str, Any]:
    """Find what a checkpoint holds, its architecture and its head. It needs no data.

    Args:
        path: A checkpoint, its card, or a name on the Hugging Face Hub.
        flags: The command line's flags that describe its model, as for `resolve`.

    Returns:
        The facts that `vprobe inspect` prints, in JSON's types.
    """
    source = str(path)
    plan, checkpoint = stated_plan(source, plan_of_flags(None, flags))
    if checkpoint.estimator is not None:
        name = type(checkpoint.estimator).__name__
        about = {"architecture": name, "classes": checkpoint.entries["classes"], "hparams": plan.hparams}
        return dict(jsonable({"file": source, "sha256": checkpoint.sha256, "features": plan.features} | about))
    tensors = [value for value in checkpoint.weights.values() if isinstance(value, torch.Tensor)]
    facts: dict[str, Any] = {
        "file": source,
        "sha256": checkpoint.sha256,
        "entries": list(checkpoint.entries),
        "weights": checkpoint.key,
        "other_weights": checkpoint.other_keys,
        "tensors": len(tensors),
        "numbers": sum(value.numel() for value in tensors),
        "precision": sorted({precision_name(value.dtype) for value in tensors if value.is_floating_point()}),
        "hparams": plan.hparams,
        "model_args": without_secrets(plan.model_args or checkpoint.model_args),
        "trained_on": checkpoint.entries.get("data") if checkpoint.from_zoo else plan.data and {"name": plan.data},
        "warnings": [note.text for note in plan.notes],
    }
    with naming(source):
        check_finite(checkpoint.weights)
    try:
        first, *others = candidates(checkpoint, plan.architecture, plan.model, plan.model_args)
    except InputError as error:
        if plan.architecture or plan.model or isinstance(error, UsageError):
            raise
        return dict(jsonable(facts | {"architecture": "not recognized", "advice": str(error)}))
    facts |= {"architecture": first.name, "also_fits": sorted({other.name for other in others} - {first.name})}
    return dict(jsonable(facts | _head_of(first, plan.head)))


def _head_of(candidate: Candidate, head: str | None) -> dict[str, Any]:
    """The head, found by running the model on noise of the first shape that it takes."""
    weights = (weight for name, weight in candidate.model.named_parameters() if name.endswith("weight"))
    layer = next((weight for weight in weights if weight.ndim > 1), torch.empty(1, 3))
    stored = tuple(candidate.args.get("shape", ()))
    sizes = [candidate.args.get("img_size", 32), 28, 224, 64, 299, 384]
    shapes: list[tuple[int, ...]] = [stored] if len(stored) == 3 else []
    if layer.ndim == 2:
        shapes.append((layer.shape[1],))
    shapes += [(layer.shape[1] if layer.ndim == 4 else 3, size, size) for size in sizes]
    noise = (torch.randn(3, *shape, generator=torch.Generator().manual_seed(0)) for shape in shapes)
    takes_tokens = any(isinstance(module, nn.Embedding | nn.EmbeddingBag) for module in candidate.model.modules())
    ones = torch.ones(3, 8, dtype=torch.long)
    tokens = [Batch({"input": ones * torch.tensor([[2], [3], [4]])}, 1, ones.bool())] if takes_tokens else []
    for x in chain(tokens, map(Batch.of, noise)):
        with suppress(WrongInput), torch.no_grad():
            classifier = Classifier(candidate.model, x, head)
            z, _ = classifier.encode(x, classifier.model)
            return {
                "classes": classifier.classes,
                "head": classifier.head_name or "not found: name it with --head",
                "representation_size": None if z is None else z.shape[1],
            }
    return {"head": "unknown without data: the model takes none of the usual input shapes"}
