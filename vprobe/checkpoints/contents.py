"""What a checkpoint holds: its weights, found by content, and what it says about itself."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from vprobe.checkpoints.hparams import as_plain_data, flattened, hparams_in, loose_hparams, sidecar_hparams
from vprobe.checkpoints.hub import PREFIX, folders_of, hub_config, hub_files, locate, with_hub_prefix
from vprobe.checkpoints.unpickle import ALLOW, Inert, read_file
from vprobe.errors import InputError, as_input_error, listed
from vprobe.files import digest, is_hidden
from vprobe.records.identity import FileMark
from vprobe.redaction import without_secrets
from vprobe.usercode import files_behind, users_file

SUFFIXES = {".pt", ".pth", ".th", ".ckpt", ".bin", ".safetensors", ".tar", ".pkl", ".t7", ".model", ".torch"}
ESTIMATOR_SUFFIXES = (".joblib", ".skops", ".ubj", ".cbm", ".sav")
# Those of other frameworks, which only a loader of the user's opens.
OTHER_SUFFIXES = (".keras", ".tflite")
SUFFIXES |= {*ESTIMATOR_SUFFIXES, *OTHER_SUFFIXES, ".pickle", ".onnx", ".pt2"}
CARD_SUFFIX = ".vprobe.yaml"
TOP = "(top level)"
_USUAL_KEYS = ("state_dict", "model_state_dict", "model", "net", "network", "model_state", "weights", "module")
_EMA = re.compile(r"(^|[._-])ema($|[._-])", re.IGNORECASE)
# Where Lightning's WeightAveraging and mmcv's hook keep the raw weights, while the usual place has the average.
_RAW_IN_LIGHTNING, _RAW_IN_MMCV = "current_model_state", "before_averaging"
_OTHER_STATE = re.compile(r"optim(?!i[sz]ed|al)|sched|scaler|(^|\.)(opt|loops|callbacks)($|[._])", re.IGNORECASE)

Weights = dict[str, Tensor]


@dataclass
class Checkpoint:
    """The contents of a checkpoint file.

    Attributes:
        module: The network, where the file is a whole one and its code may run.
        estimator: A fitted estimator or a function, where the model is no network.
        is_built: Whether `module` came from a loader or a runtime, so that no architecture is sought.
        ignores_code: Whether --model is for other files than this one.
    """

    path: Path
    weights: Weights
    key: str = TOP
    other_keys: list[str] = field(default_factory=list)
    entries: dict[str, Any] = field(default_factory=dict)
    hparams: dict[str, Any] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)
    module: nn.Module | None = None
    files: list[FileMark] = field(default_factory=list)
    estimator: Any = None
    is_built: bool = False
    ignores_code: bool = False

    def __post_init__(self) -> None:
        self.hparams = without_secrets(self.hparams)

    @property
    def sha256(self) -> str | None:
        """The hash of the file, or of its shards' hashes."""
        hashes = [mark.sha256 for mark in self.files]
        return digest(hashes, 64) if len(hashes) > 1 else next(iter(hashes), None)

    @property
    def class_files(self) -> list[Path]:
        """The files of the user's code behind a pickled module."""
        layers = () if self.module is None else self.module.modules()
        files = {users_file(type(layer).__module__) for layer in layers}
        return [behind for file in sorted(filter(None, files)) if file.is_file() for behind in files_behind(file)]

    @property
    def folder(self) -> Path:
        """The folder that holds the weights."""
        return self.path if self.path.is_dir() else self.path.parent

    @property
    def folders(self) -> list[Path]:
        """The folders that may hold its tokenizer or its image processor, the nearest first."""
        return folders_of(self.path)

    @property
    def is_adapter(self) -> bool:
        """Whether the checkpoint is a PEFT adapter, which holds only the changes to another model."""
        return "peft_type" in self.config

    @property
    def from_zoo(self) -> bool:
        """Whether `vprobe zoo` wrote the checkpoint, which then describes its model and data in full."""
        return "vprobe_zoo" in self.entries

    @property
    def model_args(self) -> dict[str, Any]:
        """The saved arguments that the model is built with."""
        given = as_plain_data(self.entries.get("model_args"))
        return {str(key): as_plain_data(value) for key, value in given.items()} if isinstance(given, Mapping) else {}


def checkpoints_in(given: str, may_be_model: bool = False) -> list[str]:
    """List the checkpoints that a file, a Hub name or a folder holds.

    A Hugging Face folder counts as one. So does a folder without any, if it `may_be_model` for a loader.
    """
    given = with_hub_prefix(given, SUFFIXES)
    if given.startswith(PREFIX):
        return [given]
    root = locate(given)
    is_one_model = hub_files(root) and not any(map(hub_files, root.glob("checkpoint-*")))
    if not root.is_dir() or is_one_model:
        return [given]
    found = set()
    for path in root.rglob("*"):
        is_candidate = path.is_file() and not is_hidden(path, root) and path.name != "training_args.bin"
        if is_candidate and (path.suffix.lower() in SUFFIXES or _looks_saved(path)):
            found.add(str(path.parent if hub_files(path.parent) and path.suffix != ".onnx" else path))
    if not found and not may_be_model:
        remedy = (
            "Give a folder with .pt or .ckpt files. To rank records, leave out --data and the flags that describe it."
        )
        raise InputError(f"{given}: no checkpoints in this folder. {remedy}")
    return sorted(found) or [given]


def read_checkpoint(path: Path, choice: str | None = None, trust_code: bool = False) -> Checkpoint:
    """Read a checkpoint. `choice` picks its weights: "ema" (the default, if present), "raw", or a key of the file."""
    files = hub_files(path) if path.is_dir() else [path]
    if not files:
        raise InputError(
            f"{path}: this must be one model, but the folder lacks the config.json or the weights of a Hugging Face "
            "model. Name one checkpoint file in it."
        )
    with as_input_error(f"{path}: it cannot be read", "Check the path.", OSError):
        marks = list(map(FileMark.of, files))
    content = read_file(files[0], trust_code)
    for shard in files[1:]:
        content |= read_file(shard, trust_code)
    if any(mark.differs(Path()) for mark in marks):
        raise InputError(f"{path}: it changed while it was being read. Measure it again.")
    found = _sets_of_weights(path, content)
    key, chosen = _choose(path, found, choice)
    has_entries = isinstance(content, Mapping) and TOP not in found
    entries = {str(name): value for name, value in content.items()} if has_entries else {}
    if entries.get("vprobe_zoo", 1) != 1:
        raise InputError(f"{path}: it was written by a newer vprobe. Upgrade vprobe.")
    hparams = {} if "vprobe_zoo" in entries else sidecar_hparams(files[0]) | loose_hparams(entries)
    hparams |= flattened(hparams_in(entries))
    module = chosen if isinstance(chosen, nn.Module) else None
    weights = chosen if module is None else dict(module.state_dict())
    other_keys = [name for name in found if name != key]
    return Checkpoint(path, weights, key, other_keys, entries, hparams, hub_config(files[0]), module, marks)


def is_quantized(weights: Mapping[Any, Any]) -> bool:
    """Whether a state dict is a quantized model's, whose layers hold packed weights in place of tensors."""
    return any("_packed_params" in str(name) for name in weights)


def _sets_of_weights(path: Path, content: Any) -> dict[str, Any]:
    """Each set of weights in a file, by its key. Keys that sound like other state are passed over, unless all do."""
    found = dict(_weights_under(content, ()))
    usable = {key: value for key, value in found.items() if not isinstance(value, Inert)}
    if usable:
        return {key: value for key, value in usable.items() if not _OTHER_STATE.search(key)} or usable
    if found:
        raise InputError(f"{path}: a whole pickled nn.Module, which takes running code to load. {ALLOW}")
    raise InputError(f"{path}: it holds no model weights. Give a file saved from model.state_dict().")


def _weights_under(content: Any, trail: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    key = ".".join(trail) or TOP
    if isinstance(content, nn.Module) or (isinstance(content, Inert) and content.is_module):
        yield key, content
    elif isinstance(content, Mapping) and is_quantized(content):
        yield key, dict(content)
    elif isinstance(content, Mapping | list | tuple) and len(trail) < 5:
        items = dict(content) if isinstance(content, Mapping) else dict(enumerate(content[:16]))
        if "param_groups" in items:  # An optimizer's state.
            return
        tensors = {name: value for name, value in items.items() if isinstance(name, str) and isinstance(value, Tensor)}
        matrices = [name for name, value in tensors.items() if value.ndim > 1]
        has_layers = any("." in name or name == "weight" or len(tensors) == len(items) for name in matrices)
        if has_layers and not any(name.startswith(("exp_avg", "momentum_buffer", "square_avg")) for name in tensors):
            yield from _split_ema(key, tensors)
        for name, value in items.items():
            yield from _weights_under(value, (*trail, str(name)))


def _split_ema(key: str, weights: Weights) -> Iterator[tuple[str, Weights]]:
    """Separate raw from averaged weights where one dict holds both, as model.* and model_ema.*."""
    flat = {name: f"ema_{name.replace('.', '_')}" for name in weights if "." in name}
    if flat and 4 * sum(copy in weights for copy in flat.values()) >= len(flat):
        # mmcv swaps the average into the model before saving, so the flat copies are the raw weights.
        yield key, {name: weights[name] for name in flat}
        yield _RAW_IN_MMCV, {name: weights.get(copy, weights[name]) for name, copy in flat.items()}
        return
    averaged = {name for name in weights if _EMA.search(name.partition(".")[0])}
    if not 0.4 * len(weights) <= len(averaged) < len(weights):
        yield key, weights
        return
    yield key, {name: value for name, value in weights.items() if name not in averaged}
    prefix = min(averaged).partition(".")[0]
    yield prefix if key == TOP else f"{key}.{prefix}", {name: weights[name] for name in weights if name in averaged}


def _choose(path: Path, found: dict[str, Any], choice: str | None) -> tuple[str, Any]:
    if choice in found:
        return str(choice), found[str(choice)]
    named_raw = [key for key in found if key in (_RAW_IN_LIGHTNING, _RAW_IN_MMCV)]
    raw = named_raw or [key for key in found if not _EMA.search(key)]
    averaged = [key for key in found if key not in raw]
    keys = {None: averaged or raw, "ema": averaged, "raw": raw}.get(choice, [])
    if len(keys) > 1:
        keys = next(([key] for key in (TOP, *_USUAL_KEYS) if key in keys), keys)
    if len(keys) == 1:
        return keys[0], found[keys[0]]
    for key, weights in found.items():
        prefix = f"{choice}.".removeprefix(f"{key}.")
        if choice and isinstance(weights, dict) and any(name.startswith(prefix) for name in weights):
            return choice, {name: value for name, value in weights.items() if name.startswith(prefix)}
    cause = "it holds several sets of weights" if keys else f"it has no weights called {choice!r}"
    raise InputError(f"{path}: {cause}. Choose from {listed(map(json.dumps, found), 8)} with --weights.")


def _looks_saved(path: Path) -> bool:
    """Whether a file with an unusual extension starts as torch.save's files do."""
    try:
        with path.open("rb") as stream:
            start = stream.read(256)
    except OSError:
        return False
    saved = (start.startswith(b"PK") and b"/data.pkl" in start) or start.startswith(b"\x80\x02\x8a\nl\xfc\x9c")
    return saved and path.name != "resume.state"
