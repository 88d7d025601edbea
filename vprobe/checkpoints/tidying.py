"""What training leaves among a model's weights, taken out where it has only one meaning."""

import re
import shlex
from collections.abc import Callable

from vprobe.checkpoints.contents import TOP, Checkpoint, Weights
from vprobe.errors import listed

_LEFT_OUT = {
    "entries of the loss or of metrics": re.compile(r"^[^.]*(criterion|loss|metric|accuracy|_acc\b)[^.]*(\.|$)"),
    "weights of classes": re.compile(r"^(class_weights?|pos_weight)$"),
    "a profiler's counts": re.compile(r"(^|\.)total_(ops|params)$"),
    "auxiliary heads, which run in training only": re.compile(r"(^|\.)(aux[12]|AuxLogits)\."),
}


def without_bookkeeping(weights: Weights) -> tuple[Weights, list[str]]:
    """The weights with pruning masks applied and bookkeeping dropped, and a line on each change."""
    remarks = []
    for kind, pattern in _LEFT_OUT.items():
        dropped = [name for name in weights if pattern.search(name)]
        if 0 < len(dropped) < len(weights):
            weights = {name: value for name, value in weights.items() if name not in dropped}
            remarks.append(f"left out {kind}: {listed(dropped, 2)}")
    stems = [name.removesuffix("_mask") for name in weights if name.endswith("_mask")]
    if pruned := {stem for stem in stems if f"{stem}_orig" in weights}:
        masked = {f"{stem}_orig": weights[f"{stem}_orig"] * weights[f"{stem}_mask"] for stem in pruned}
        kept = {name: value for name, value in (weights | masked).items() if name.removesuffix("_mask") not in pruned}
        weights = {name.removesuffix("_orig") if name in masked else name: value for name, value in kept.items()}
        remarks.append(f"applied the pruning masks of {len(pruned)} layers")
    return weights, remarks


def which_part(checkpoint: Checkpoint, fits: Callable[[Weights], bool]) -> str | None:
    """The remedy for a file in which a network that `fits` lies under a prefix, beside a copy or other parts."""
    weights, start = checkpoint.weights, "" if checkpoint.key == TOP else f"{checkpoint.key}."
    prefixes = dict.fromkeys(".".join(name.split(".")[:depth]) for depth in (1, 2, 3) for name in weights)
    found: list[str] = []
    for prefix in prefixes:
        part = {name: value for name, value in weights.items() if name.startswith(f"{prefix}.")}
        is_new = not any(prefix.startswith(f"{outer}.") for outer in found)
        if is_new and 1 < len(part) < len(weights) and fits(part):
            found.append(prefix)
    flags = " or ".join(f"--weights {shlex.quote(start + prefix)}" for prefix in found)
    return f"Only a part of it is such a network. Choose that with {flags}." if found else None
