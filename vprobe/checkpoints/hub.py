"""Hugging Face's folders: a model's or an adapter's, local or on the Hub."""

import re
from pathlib import Path
from typing import Any

from vprobe.errors import InputError, as_input_error, hub_failures_explained
from vprobe.files import parse_json, read_text

PREFIX = "hf-hub:"
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_WEIGHTS = {
    "adapter_config.json": ("adapter_model.safetensors", "adapter_model.bin"),
    "config.json": ("model.safetensors", "model-*-of-*.safetensors", "pytorch_model.bin", "pytorch_model-*-of-*.bin"),
}


def hub_files(folder: Path) -> list[Path]:
    """The weights of a Hugging Face folder; none for any other folder."""
    patterns = (pattern for config in _WEIGHTS if (folder / config).is_file() for pattern in _WEIGHTS[config])
    matches = (sorted(folder.glob(pattern)) for pattern in patterns)
    return next(filter(None, matches), [])


def hub_config(weights: Path) -> dict[str, Any]:
    """The configuration of the Hugging Face folder that holds these weights, with that of any adapter."""
    return _config_in(weights.parent) if weights in hub_files(weights.parent) else {}


def config_beside(path: Path) -> dict[str, Any]:
    """The configuration of transformers or of timm that belongs to an exported model, or to a folder."""
    configs = map(_config_in, folders_of(path))
    return next((config for config in configs if {"model_type", "pretrained_cfg"} & config.keys()), {})


def folders_of(path: Path) -> list[Path]:
    """Where a model's tokenizer or processor may lie: in its folder, or above that of a Trainer's step or of ONNX."""
    folder = path if path.is_dir() else path.parent
    return [folder, folder.parent] if folder.name.startswith("checkpoint") or folder.name == "onnx" else [folder]


def _config_in(folder: Path) -> dict[str, Any]:
    files = [folder / name for name in ("config.json", "adapter_config.json")]
    parts = [parse_json(read_text(file), file) for file in files if file.is_file()]
    return {key: value for part in parts if isinstance(part, dict) for key, value in part.items()}


def with_hub_prefix(given: str, file_suffixes: set[str]) -> str:
    """Put hf-hub: before a name of the form OWNER/NAME, unless it could be a local path."""
    path = Path(given)
    is_name = re.fullmatch(r"\w[\w.-]*/\w[\w.@-]*", given) and path.suffix.lower() not in file_suffixes
    return PREFIX + given if is_name and not path.parent.exists() else given


def locate(given: str) -> Path:
    """A local path, fetched first if it is hf-hub:NAME[@REVISION]."""
    if not given.startswith(PREFIX):
        if not Path(given).exists():
            raise InputError(f"{given}: no such file or folder. Check the path.")
        return Path(given)
    from huggingface_hub import snapshot_download

    name, _, revision = given.removeprefix(PREFIX).partition("@")
    for weights in ("*model*.safetensors", "*_model*.bin"):
        wanted = ["*.json", "*.txt", "*.model", "*.codes", "*.spm", weights]
        what = f"{given}: no such path, and it cannot be fetched"
        with as_input_error(what, "Check the name.", OSError, ValueError), hub_failures_explained(what):
            folder = snapshot_download(name, revision=revision or None, allow_patterns=wanted, ignore_patterns="*/*")
        if hub_files(Path(folder)):
            break
    return Path(folder)
