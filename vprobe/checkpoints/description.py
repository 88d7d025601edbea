"""What can be said of a checkpoint without data."""

from contextlib import suppress
from itertools import chain
from typing import Any

import torch

from vprobe.checkpoints.catalogue import check_architecture
from vprobe.checkpoints.contents import SUFFIXES, read_checkpoint
from vprobe.checkpoints.hub import locate, with_hub_prefix
from vprobe.checkpoints.recognition import Candidate, candidates
from vprobe.data.batch import Batch
from vprobe.errors import InputError, UsageError, naming
from vprobe.files import jsonable
from vprobe.models.classifier import Classifier
from vprobe.models.runner import WrongInput, check_finite
from vprobe.runtime.hardware import precision_name


def describe(
    source: str,
    arch: str | None = None,
    model: str | None = None,
    model_args: dict[str, Any] | None = None,
    head: str | None = None,
    weights: str | None = None,
    trust_code: bool = False,
) -> dict[str, Any]:
    """The facts that `vprobe inspect` prints."""
    if arch is not None:
        check_architecture(arch)
    checkpoint = read_checkpoint(locate(with_hub_prefix(source, SUFFIXES)), weights, trust_code)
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
        "hparams": checkpoint.hparams,
        "model_args": checkpoint.model_args,
        "trained_on": checkpoint.entries.get("data") if checkpoint.from_zoo else None,
        "warnings": [note.text for note in checkpoint.notes],
    }
    with naming(source):
        check_finite(checkpoint.weights)
    try:
        first, *others = candidates(checkpoint, arch, model, model_args)
    except InputError as error:
        if arch or model or isinstance(error, UsageError):
            raise
        return dict(jsonable(facts | {"architecture": "not recognized", "advice": str(error)}))
    facts |= {"architecture": first.name, "also_fits": sorted({other.name for other in others} - {first.name})}
    return dict(jsonable(facts | _split(first, head)))


def _split(candidate: Candidate, head: str | None) -> dict[str, Any]:
    """The head, found by running the model on noise of the first shape that it takes."""
    layer = next(
        (weight for name, weight in candidate.model.named_parameters() if name.endswith("weight") and weight.ndim > 1),
        torch.empty(1, 3),
    )
    stored = tuple(candidate.args.get("shape", ()))
    sizes = [candidate.args.get("img_size", 32), 28, 224, 64, 299, 384]
    shapes = [stored] * (len(stored) == 3) + [(layer.shape[1],)] * (layer.ndim == 2)
    shapes += [(layer.shape[1] if layer.ndim == 4 else 3, size, size) for size in sizes]
    noise = (torch.randn(3, *shape, generator=torch.Generator().manual_seed(0)) for shape in shapes)
    takes_tokens = any(
        isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag) for module in candidate.model.modules()
    )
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
