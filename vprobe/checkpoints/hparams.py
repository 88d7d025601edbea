"""Hyperparameters, from a checkpoint or from a file beside it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from vprobe.checkpoints.unpickle import Inert
from vprobe.errors import brief
from vprobe.files import jsonable, parse_json, read_text
from vprobe.notes import warn

KEYS = ("hparams", "hyper_parameters", "hyperparameters", "args", "config", "cfg")
SIDECARS = ("hparams.yaml", "args.yaml", "config.json")
MOST_HPARAMS = 1000
_NOT_HPARAMS = ("id2label", "label2id", "label_names", "label_descriptions", "pretrained_cfg")
_RESULT = re.compile(
    r"(?<![a-z])(best|val|valid|validation|test|eval|acc|accs|accuracy|loss|losses|err|error|score|metric|prec|precision|"
    r"recall|f1|auc|auroc|top\d|map|m?iou|dice|kappa|mcc|perf|ppl|perplexity|nll|ece|correct)(?![a-z])"
)
_PLAIN_RESULT = re.compile(
    r"(best|final|val|valid|test|train)_(val_|test_)?(acc|accuracy|acc1|prec1|top1|loss|score|metric)"
)
_SETTING = re.compile(
    r"(?<![a-z])(lr|rate|decay|wd|drop\w*|momentum|alpha|beta|gamma|lambda|lam|eps|epsilon|rho|sigma|tau|smoothing|"
    r"mixup|cutmix|temp|temperature|noise|l[12]|reg\w*|weight|scale|ratio|p|prob|probability|clip|warmup|margin|factor|"
    r"coef\w*|mult\w*|strength|magnitude|frac\w*|penalty|threshold|aug\w*|jitter|slope|ema|init|std)(?![a-z])"
)
_BOOKKEEPING = re.compile(r"(?<![a-z])(version|time|timestamp|date|seconds|elapsed|hparams|rng)(?![a-z])|^_")


class _Loader(yaml.SafeLoader):
    """A YAML loader that reads Python-tagged nodes as plain data, and 1e-3 as a number."""

    def untagged(self, suffix: str, node: Any) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node, deep=True)
        return self.construct_sequence(node, deep=True) if isinstance(node, yaml.SequenceNode) else node.value or suffix


_Loader.add_multi_constructor("tag:yaml.org,2002:python/", _Loader.untagged)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def as_plain_data(value: Any) -> Any:
    """A Namespace or another stored object as plain data."""
    if isinstance(value, Inert):
        return value.plain()
    return vars(value) if type(value).__name__.endswith("Namespace") else value


def hparams_in(entries: Mapping[str, Any]) -> Mapping[Any, Any]:
    """A checkpoint's saved arguments: the first mapping under one of the usual keys."""
    values = (as_plain_data(entries.get(key)) for key in KEYS)
    return next((value for value in values if isinstance(value, Mapping) and value), {})


def loose_hparams(entries: Mapping[str, Any]) -> dict[str, Any]:
    """Numbers and strings beside the weights, such as `epoch`, less results.

    A result is known by its name; or by its many digits, unless it has the name of a setting that a search may draw.
    """
    values = {name: as_plain_data(given) if _is_scalar(given) else given for name, given in entries.items()}
    return {name: jsonable(value) for name, value in values.items() if _is_setting(name, value)}


def _is_setting(name: str, value: Any) -> bool:
    words = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", name).lower()
    sounds_like_result = _RESULT.search(words) and not words.endswith(("_size", "_split", "_weight", "_every", "_name"))
    if _BOOKKEEPING.search(words) or not isinstance(value, str | int | float):
        return False
    if isinstance(value, str):
        return not (sounds_like_result and any(map(str.isdigit, value)))
    is_rounded = isinstance(value, int) or float(f"{value:.6g}") == value
    return not sounds_like_result and (is_rounded or bool(_SETTING.search(words)))


def _is_scalar(value: Any) -> bool:
    return isinstance(value, Inert) and value.name.endswith("scalar")


def flattened(values: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested settings into dotted names. Arrays and long lists are data, and are left out."""
    flat: dict[str, Any] = {}
    for key, given in values.items():
        value = as_plain_data(given)
        if _PLAIN_RESULT.fullmatch(str(key)) and isinstance(value, float):
            continue
        if key in _NOT_HPARAMS or len(flat) > MOST_HPARAMS or sum(getattr(value, "shape", ())) > 16:
            continue
        name = f"{prefix}{key}"
        if isinstance(value, Mapping):
            flat |= flattened(value, f"{name}.") if prefix.count(".") < 3 else {}
        elif not isinstance(value, list | tuple):
            flat[name] = jsonable(value)
        elif len(value) <= 16:
            items = map(as_plain_data, value)
            flat[name] = ["..." if isinstance(item, list | tuple | Mapping) else jsonable(item) for item in items]
    return flat


def read_yaml(path: Path) -> Any:
    """Read a YAML file as plain data."""
    return yaml.load(read_text(path), _Loader)


def sidecar_hparams(checkpoint: Path) -> dict[str, Any]:
    """The hyperparameters in a file beside a checkpoint, or one folder above it as Lightning keeps them."""
    folder = checkpoint.absolute().parent
    places = (folder, folder.parent) if folder.name == "checkpoints" else (folder,)
    for file in filter(Path.is_file, (place / name for place in places for name in SIDECARS)):
        try:
            content = parse_json(read_text(file), file) if file.suffix == ".json" else read_yaml(file)
            if not isinstance(content, dict):
                raise ValueError("it is not a mapping from names to values")
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            warn("unreadable_hparams", f"{file} is unreadable ({brief(error)}), so its settings are missing. Fix it")
        else:
            return flattened(content) | _trainer_progress(folder)
    return _trainer_progress(folder)


def _trainer_progress(folder: Path) -> dict[str, Any]:
    """The epoch and the step at which transformers' Trainer saved this folder."""
    file = folder / "trainer_state.json"
    state = parse_json(read_text(file), file) if file.is_file() else {}
    return {key: state[key] for key in ("epoch", "global_step") if key in state}
