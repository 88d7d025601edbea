"""The architectures that a checkpoint's keys and shapes allow. A file's name is never consulted."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from torch import nn

from vprobe.checkpoints import catalogue
from vprobe.checkpoints.contents import Checkpoint, Weights, is_quantized
from vprobe.checkpoints.matching import Mismatch, bare_names, load_weights, pairing
from vprobe.checkpoints.own_code import build_own
from vprobe.checkpoints.pretrained import is_pretrained, load_pretrained
from vprobe.checkpoints.stated import stated_architectures, stated_dropout, stated_preprocess, stated_timm_args
from vprobe.checkpoints.tidying import which_part, without_bookkeeping
from vprobe.data.numbering import natural_order
from vprobe.errors import InputError, UsageError, brief
from vprobe.models import cifar
from vprobe.models.architectures import CIFAR_RESNETS, OWN, PAPER_NETWORKS, qualified
from vprobe.models.sealed import Sealed
from vprobe.runtime.randomness import seeded

MOST_CANDIDATES = 8
_WITH_AUXILIARY_HEADS = {
    "inception3a.branch1.conv.weight": "torchvision/googlenet",
    "Mixed_5b.branch1x1.conv.weight": "torchvision/inception_v3",
}
Guess = tuple[str, dict[str, Any]]


@dataclass
class Candidate:
    """A model with the weights loaded. `remarks` say what was assumed on the way.

    It is `guessed` if neither the user nor the file named it, and `renamed` if only its shapes were matched.
    A known architecture has `fixed_weights`: unlike some users' code, it changes none as it runs.
    """

    name: str
    model: nn.Module
    args: dict[str, Any] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    guessed: bool = False
    renamed: bool = False
    fixed_weights: bool = False

    def __str__(self) -> str:
        variant = {key: value for key, value in self.args.items() if key.startswith(("stem_", "transform_"))}
        return f"{self.name} {variant}" if variant else self.name

    @property
    def is_from_library(self) -> bool:
        """Whether the architecture is a library's, such as timm's, and neither vprobe's nor the user's."""
        return "/" in self.name and ".py:" not in self.name

    def usual_sizes(self) -> list[int]:
        """The input size at which its library trains this architecture, as a list that is empty for other models."""
        if self.name.startswith("torchvision/"):
            from torchvision.models import get_model_weights

            weights = getattr(get_model_weights(self.name.removeprefix("torchvision/")), "DEFAULT", None)
            return list(weights.transforms().crop_size[-1:]) if weights else []
        return list(getattr(self.model, "pretrained_cfg", {}).get("input_size", ())[-1:])


def candidates(
    checkpoint: Checkpoint, arch: str | None = None, model: str | None = None, model_args: dict[str, Any] | None = None
) -> list[Candidate]:
    """The models that take every weight of a checkpoint. Among several, only data can tell which is right."""
    if checkpoint.module is not None and checkpoint.is_built:
        is_sealed = isinstance(checkpoint.module, Sealed)
        return [Candidate(str(checkpoint.module.name) if is_sealed else "", checkpoint.module)]
    with seeded("building"):
        if model is not None:
            return [Candidate(model, *build_own(checkpoint, model, model_args))]
        if model_args and arch is None and (checkpoint.module is not None or is_pretrained(checkpoint)):
            raise InputError("it describes its own model, so --model-args would do nothing. Leave that out.")
        pickled = getattr(checkpoint.module, "original_name", type(checkpoint.module).__name__)
        if checkpoint.module is not None and arch in (None, pickled):
            return [Candidate(pickled, checkpoint.module)]
        if is_quantized(checkpoint.weights):
            raise InputError(f"{checkpoint.path}: a quantized model. Give --model code that builds it quantized.")
        if is_pretrained(checkpoint) and (arch is None or arch.startswith("transformers/")):
            built = load_pretrained(checkpoint)
            remarks = ["the adapter is merged into its base model"] if checkpoint.is_adapter else []
            return [Candidate(f"transformers/{type(built).__name__}", built, remarks=remarks)]
        weights, remarks = without_bookkeeping(checkpoint.weights)
        found = _recognized(replace(checkpoint, weights=weights), arch, model_args or {})
        return [replace(candidate, remarks=remarks + candidate.remarks) for candidate in found]


def _recognized(checkpoint: Checkpoint, arch: str | None, given: dict[str, Any]) -> list[Candidate]:
    misses: dict[str, Mismatch] = {}
    for guesses, is_named in _rounds(checkpoint, arch, given):
        for renamed in (False, True):
            fitting = (_fitting(checkpoint.weights, name, args | given, renamed, misses) for name, args in guesses)
            if found := list(islice(filter(None, fitting), MOST_CANDIDATES)):
                return [replace(candidate, guessed=not is_named) for candidate in found]
    raise InputError(_nothing_fits(checkpoint, arch, misses))


def _fitting(
    weights: Weights, name: str, args: dict[str, Any], renamed: bool, misses: dict[str, Mismatch]
) -> Candidate | None:
    """The architecture with the weights loaded, or None and an entry in `misses`."""
    # Any MLP has the shapes of ours, but not its activations.
    renamed = renamed and name not in PAPER_NETWORKS
    try:
        pairing(weights, catalogue.skeleton(name, **args), renamed)
    except (Mismatch, *catalogue.UNBUILDABLE) as error:
        unbuildable = Mismatch(f"it cannot be built with {args} ({brief(error)})", 10**6)
        miss = error if isinstance(error, Mismatch) else unbuildable
        misses[name] = min(miss, misses.get(name, miss), key=lambda mismatch: mismatch.count)
        return None
    remarks = ["the layers have other names, and were matched by their shapes and order"] if renamed else []
    model = load_weights(weights, catalogue.blank(name, **args), renamed, share=True)
    return Candidate(name, model, args, remarks, renamed=renamed, fixed_weights=True)


def _rounds(checkpoint: Checkpoint, arch: str | None, given: dict[str, Any]) -> Iterator[tuple[list[Guess], bool]]:
    """Guesses, the best founded first, and whether someone named them. A round that fits ends the search."""
    if arch is not None and "classes" in given:
        yield [(arch, given)], True
    weights = {name: checkpoint.weights[key] for name, key in bare_names(checkpoint.weights).items()}
    own = list(_own_guesses(weights, stated_dropout(checkpoint)))
    in_catalogue = list(catalogue.lookup(weights))
    classes, channels = in_catalogue[0][1:] if in_catalogue else _classes_and_channels(weights)

    def named(name: str) -> list[Guess]:
        plain: list[Guess] = [(name, {"classes": classes, "shape": (channels, 32, 32)})]
        if name in OWN:
            return [guess for guess in own if guess[0] == name] or plain
        return [guess for full in qualified(name) for guess in _library_guesses(full, classes, channels, checkpoint)]

    if arch is not None:
        # A ResNet-18 with a 3×3 stem goes by the same name as the usual one.
        yield named(arch) + [guess for guess in own if guess[0] == f"cifar_{arch.removesuffix('_bn')}"], True
        return
    for hint in stated_architectures(checkpoint):
        with suppress(UsageError):
            yield named(hint), True
    rows = sorted(in_catalogue, key=lambda row: len(row[0]))
    rows += [(name, classes, channels) for key, name in _WITH_AUXILIARY_HEADS.items() if key in weights]
    yield own + [guess for row in rows for guess in _library_guesses(*row, checkpoint)], False
    nearest = catalogue.nearest(weights)
    yield [guess for name in nearest for guess in _library_guesses(name, classes, channels, checkpoint)], False


def _classes_and_channels(weights: Weights) -> tuple[int, int]:
    matrices = {name: value.shape for name, value in weights.items() if value.ndim > 1 and name.endswith("weight")}
    heads = [name for name in matrices if name.startswith(("fc.", "linear.", "head.", "heads.", "classifier."))]
    kernels = [shape[1] for shape in matrices.values() if len(shape) == 4 and 1 <= shape[1] <= 4]
    last = max(heads, key=lambda name: (len(name), name)) if heads else next(reversed(matrices), None)
    classes = 10 if last is None else matrices[last][0]
    channels = 3 if 3 in kernels or not kernels else kernels[0]
    return classes, channels


def _own_guesses(weights: Weights, dropout: float) -> Iterator[Guess]:
    ordered = sorted(weights, key=natural_order)
    kernels = [weights[name].shape for name in ordered if weights[name].ndim == 4]
    linear = {name: weights[name].shape for name in ordered if weights[name].ndim == 2}
    if not linear:
        return
    spatial = sum(shape[2] == 3 for shape in kernels)
    head = [shape for name, shape in linear.items() if name.startswith("head.")]
    if head and any(name.startswith("encoder.") for name in weights):
        args = {"classes": head[-1][0], "z_dim": head[0][1], "head_width": head[0][0], "head_depth": len(head) - 1}
        noise = {"stochastic": "noise" in weights, "z_norm": "norm.running_mean" in weights, "dropout": dropout}
        width, inputs, *_ = kernels[0] if kernels else next(iter(linear.values()))
        depth = spatial if kernels else len(linear) - len(head) - 1
        yield "nin" if kernels else "mlp", {**args, **noise, "shape": (inputs,), "width": width, "depth": depth}
    stem = min(kernels, key=lambda shape: (shape[1] not in (1, 3), shape[1]), default=None)
    if stem is None or stem[2] != 3:
        return
    *hidden, last = linear.values()
    common = {"classes": last[0], "shape": (stem[1], 32, 32), "width": stem[0]}
    resnets = [name for name in CIFAR_RESNETS if abs(int(name.removeprefix("resnet")) - spatial - 1) <= 1]
    for name in resnets if len(linear) == 1 else ():
        yield name, common | {"projection": len(kernels) > spatial}
    for name, blocks in cifar.WIDE_RESNETS.items():
        if abs(spatial - 1 - sum(blocks) * (1 if name.endswith("50") else 2)) <= 1 and len(kernels) > spatial:
            for stride, pool in ((1, False), (1, True), (2, False), (2, True)):
                yield name, common | {"stem_stride": stride, "stem_pool": pool}
    for depth, stages in cifar.VGG_STAGES.items():
        if sum(stages) == spatial == len(kernels):
            batch_norm = any(name.endswith("running_mean") for name in weights)
            bias = any(weights[n].ndim == 4 and n.removesuffix("weight") + "bias" in weights for n in weights)
            layers = {"batch_norm": batch_norm, "conv_bias": bias, "hidden": tuple(shape[0] for shape in hidden)}
            yield f"cifar_vgg{depth}", common | layers


def _library_guesses(name: str, classes: int, channels: int, checkpoint: Checkpoint) -> list[Guess]:
    """The likely arguments of a library's model. A transformer's input size follows from its position embedding."""
    args: dict[str, Any] = {"classes": classes, "shape": (channels,)}
    if name in _WITH_AUXILIARY_HEADS.values():
        # Pretrained copies rescale their input, and fresh ones do not.
        return [(name, args | {"aux_logits": False, "transform_input": rescales}) for rescales in (False, True)]
    if name.startswith("torchvision/"):
        return [(name, args)]
    args |= stated_timm_args(checkpoint)
    shapes = {name: checkpoint.weights[key].shape for name, key in bare_names(checkpoint.weights).items()}
    if len(shapes.get("pos_embed", ())) == 3 and "patch_embed.proj.weight" in shapes:
        patch = shapes["patch_embed.proj.weight"][-1]
        return [(name, args | {"img_size": math.isqrt(shapes["pos_embed"][1]) * patch})]
    size = stated_preprocess(checkpoint).get("size")
    return [(name, args | {"shape": (channels, size, size)} if isinstance(size, int) else args)]


def _is_known(checkpoint: Checkpoint, arch: str | None) -> bool:
    """Whether some architecture fits, other than by the last resort of trying the nearest ones."""
    rounds = islice(_rounds(checkpoint, arch, {}), 1 + len(stated_architectures(checkpoint)))
    guesses = (guess for guesses, _ in rounds for guess in guesses)
    return any(_fitting(checkpoint.weights, name, args, True, {}) for name, args in guesses)


def _nothing_fits(checkpoint: Checkpoint, arch: str | None, misses: dict[str, Mismatch]) -> str:
    """The message for weights that fit no architecture. It names those that nearly all of the weights match."""
    remedy = which_part(checkpoint, lambda part: _is_known(replace(checkpoint, weights=part), arch))
    if remedy:
        return f"{checkpoint.path}: no single architecture fits all of its weights. {remedy}"
    if sum("lora_" in name for name in checkpoint.weights) >= len(checkpoint.weights) / 2:
        return f"{checkpoint.path}: an adapter without its adapter_config.json. Give the folder that PEFT saved."
    closest = sorted(misses, key=lambda name: misses[name].count)
    near = [name for name in closest if arch or misses[name].count <= max(2, len(checkpoint.weights) // 10)][:3]
    cause = f"the weights do not fit {arch}" if arch else "no known architecture fits"
    nearest = f" Nearest: {', '.join(near)}." if near and not arch else ""
    against = f"  Against {near[0]}: {misses[near[0]]}.\n" if near else ""
    remedy = "Name the code that builds the model with --model FILE.py:CALLABLE."
    if checkpoint.model_args:
        remedy += " It is built from the checkpoint's model_args."
    else:
        remedy += """ Give its arguments as --model-args '{"num_classes": 10}'."""
    return f"{checkpoint.path}: {cause}.{nearest}\n{against}  {remedy}"
