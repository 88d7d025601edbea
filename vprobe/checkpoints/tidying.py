"""What training leaves among a model's weights, taken out where it has only one meaning."""

import re

from vprobe.checkpoints.contents import TOP, Checkpoint, Weights
from vprobe.checkpoints.matching import bare_names
from vprobe.errors import listed

_LEFT_OUT = {
    "entries of the loss or of metrics": re.compile(r"^[^.]*(criterion|loss|metric|accuracy|_acc\b)[^.]*(\.|$)"),
    "weights of classes": re.compile(r"^(class_weights?|pos_weight)$"),
    "a profiler's counts": re.compile(r"(^|\.)total_(ops|params)$"),
    "auxiliary heads, which run in training only": re.compile(r"(^|\.)(aux[12]|AuxLogits)\."),
}


def tidied(weights: Weights) -> tuple[Weights, list[str]]:
    """The weights with pruning masks applied and bookkeeping dropped, and a line on each change."""
    remarks = []
    for kind, pattern in _LEFT_OUT.items():
        if (dropped := [name for name in weights if pattern.search(name)]) and len(dropped) < len(weights):
            weights = {name: value for name, value in weights.items() if name not in dropped}
            remarks.append(f"left out {kind}: {listed(dropped, 2)}")
    stems = [name.removesuffix("_mask") for name in weights if name.endswith("_mask")]
    if pruned := {stem for stem in stems if f"{stem}_orig" in weights}:
        masked = {f"{stem}_orig": weights[f"{stem}_orig"] * weights[f"{stem}_mask"] for stem in pruned}
        kept = {name: value for name, value in (weights | masked).items() if name.removesuffix("_mask") not in pruned}
        weights = {name.removesuffix("_orig") if name in masked else name: value for name, value in kept.items()}
        remarks.append(f"applied the pruning masks of {len(pruned)} layers")
    return weights, remarks


def which_network(checkpoint: Checkpoint) -> str | None:
    """The remedy for a file that holds several networks, if it does."""
    start = "" if checkpoint.key == TOP else f"{checkpoint.key}."
    flags = [f"--weights {start}{prefix}" for prefix in _networks_in(tidied(checkpoint.weights)[0])]
    return f"It holds several networks. Choose one with {' or '.join(flags)}." if flags else None


def _networks_in(weights: Weights) -> list[str]:
    """The prefixes of several networks that lie side by side, such as a student and its teacher; else none."""
    names = bare_names(weights)
    groups: dict[str, set[str]] = {}
    for name, key in names.items():
        first, _, rest = name.partition(".")
        if weights[key].ndim > 1:
            groups.setdefault(key[: key.index(first) + len(first)], set()).add(rest)
    twins = [prefix for prefix, layers in groups.items() if len(layers) > 1]
    covers_all = len(twins) == len(groups) and 2 <= len(twins) <= 4
    alike = covers_all and set.intersection(*groups.values())
    return twins if alike or (covers_all and any(re.search("teacher|student", prefix) for prefix in twins)) else []
