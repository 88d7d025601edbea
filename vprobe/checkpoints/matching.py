"""Pair a checkpoint's tensors with a model's: all of them, or none."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import takewhile

from torch import Tensor, nn

from vprobe.data.numbering import natural_order
from vprobe.errors import listed

_WRAPPERS = ("module", "_orig_mod")
_COUNTERS = ("num_batches_tracked", "n_averaged")
_SYNONYMS = {"downsample": "shortcut", "linear": "fc", "classifier": "fc", "head": "fc"}


class Mismatch(Exception):
    """Weights do not fit a model. The message says which keys or shapes differ, and `count` is their number."""

    def __init__(self, message: str, count: int) -> None:
        super().__init__(message)
        self.count = count


def bare_names(keys: Iterable[str]) -> dict[str, str]:
    """Each key by its name without wrappers and without the prefix that all share. Counters are left out."""
    kept = [key for key in keys if not key.endswith(_COUNTERS)]
    parts = [[part for part in key.split(".") if part not in _WRAPPERS] for key in kept]
    levels = zip(*(path[:-1] for path in parts), strict=False)
    shared = sum(1 for _ in takewhile(lambda level: len(set(level)) == 1, levels))
    names = {".".join(path[shared:]): key for path, key in zip(parts, kept, strict=True)}
    return names if len(names) == len(kept) else {key: key for key in kept}


def pairing(weights: Mapping[str, Tensor], model: nn.Module, renamed: bool = False) -> dict[str, str]:
    """The checkpoint's key for each of the model's. With `renamed`, layers may have other names in the same order."""
    state = model.state_dict()
    wanted = {name: value for name, value in state.items() if isinstance(value, Tensor) or "_packed_params" in name}
    ours, theirs = bare_names(wanted), bare_names(weights)
    if ours.keys() != theirs.keys():
        # One stray key would otherwise hide the prefix that the others share.
        prefixes = {key[: -len(name)] for name in list(ours)[:1] for key in theirs if key.endswith(f".{name}")}
        options = [theirs, *({name.removeprefix(prefix): key for name, key in theirs.items()} for prefix in prefixes)]
        theirs = max((option for option in options if len(option) == len(theirs)), key=lambda o: len(o.keys() & ours))
    if renamed and ours.keys() != theirs.keys() and len(ours) == len(theirs):
        for order in (lambda names: sorted(names, key=_synonym), list, lambda names: sorted(names, key=natural_order)):
            pairs = {ours[a]: theirs[b] for a, b in zip(order(ours), order(theirs), strict=True)}
            if all(_shape(wanted[a]) == _shape(weights[b]) and _leaf(a) == _leaf(b) for a, b in pairs.items()):
                return pairs
    missing, extra = [name for name in ours if name not in theirs], [name for name in theirs if name not in ours]
    shapes = [
        f"{name} is {_shape(weights[theirs[name]])} in the file and {_shape(wanted[key])} in the model"
        for name, key in ours.items()
        if name in theirs and _shape(weights[theirs[name]]) != _shape(wanted[key])
    ]
    problems = {"missing keys": missing, "extra keys": extra, "other shapes": shapes}
    count = sum(map(len, problems.values()))
    if count:
        raise Mismatch("; ".join(f"{kind}: {listed(items, 3)}" for kind, items in problems.items() if items), count)
    return {key: theirs[name] for name, key in ours.items()}


def fits(weights: Mapping[str, Tensor], model: nn.Module) -> bool:
    """Whether the weights have the names and shapes that the model needs."""
    with suppress(Mismatch):
        return bool(pairing(weights, model))
    return False


def load_weights(
    weights: Mapping[str, Tensor], model: nn.Module, renamed: bool = False, share: bool = False
) -> nn.Module:
    """The model with every weight replaced, in float32 and evaluation mode. With `share`, they are not copied."""
    found = {ours: weights[theirs] for ours, theirs in pairing(weights, model, renamed).items()}
    if share:
        for name, weight in model.named_parameters(remove_duplicate=False):
            weight.data = found.pop(name).detach().to(weight.dtype).contiguous()
    # The model's own state carries the versions of its layers, which quantized ones need.
    state = model.float().state_dict()
    state.update(found)
    model.load_state_dict(state)
    return model.eval()


def _shape(value: object) -> tuple[int, ...]:
    """A tensor's shape, or that of the weight in a quantized layer's pair of weight and bias."""
    return tuple(getattr(value[0] if isinstance(value, tuple) else value, "shape", ()))


def _leaf(key: str) -> str:
    return key.rpartition(".")[2]


def _synonym(name: str) -> list[str]:
    return [_SYNONYMS.get(part, part) for part in name.split(".")]
