"""The preprocessing that timm or transformers would give a checkpoint's images. Each library reads its own settings."""

import json
from statistics import mean
from typing import Any

from vprobe.checkpoints.contents import Checkpoint
from vprobe.checkpoints.hub import PROCESSOR_FILES
from vprobe.checkpoints.pretrained import library
from vprobe.errors import DAMAGE, as_input_error
from vprobe.inputs.processors import REMEDY, TIMM, processor_of, stored_form

# Pillow's numbers for the interpolations that vprobe has too.
_INTERPOLATIONS = {2: "bilinear", 3: "bicubic"}


def library_steps(checkpoint: Checkpoint) -> dict[str, Any]:
    """The fields of `Preprocess` for the checkpoint's library, or none if it has no such settings."""
    with as_input_error(
        "the image preprocessing that was saved with it cannot be run", REMEDY, *DAMAGE, AssertionError
    ):
        return _of_timm(checkpoint) or _of_transformers(checkpoint)


def _of_timm(checkpoint: Checkpoint) -> dict[str, Any]:
    """For a folder that timm saved, or a checkpoint of its training script, which leaves its defaults unset."""
    arguments = checkpoint.hparams if "crop_pct" in checkpoint.hparams else {}
    usual = checkpoint.config.get("pretrained_cfg")
    if not usual and not isinstance(arguments.get("model"), str):
        return {}
    import timm

    if not usual and not timm.is_model(arguments["model"]):
        return {}
    usual = usual or timm.models.get_pretrained_cfg(arguments["model"]).to_dict()
    settings = timm.data.resolve_data_config(arguments, usual)
    built_with = checkpoint.config.get("model_args", {}).get("in_chans")
    channels = built_with or arguments.get("in_chans") or settings["input_size"][0]
    for name in ("mean", "std"):
        # timm's loader gives a network of other channels the average.
        settings[name] = settings[name] if len(settings[name]) == channels else [mean(settings[name])] * channels
    crop = None if settings["crop_mode"] == "squash" else min(1.0, settings["crop_pct"])
    return _steps(stored_form(TIMM, settings), channels, settings["interpolation"]) | {"crop": crop}


def _of_transformers(checkpoint: Checkpoint) -> dict[str, Any]:
    folders = [folder for folder in checkpoint.folders if any((folder / name).is_file() for name in PROCESSOR_FILES)]
    if not checkpoint.config or not folders:
        return {}
    processor = library("transformers", checkpoint).AutoImageProcessor.from_pretrained(
        folders[0], trust_remote_code=False
    )
    stored = stored_form(type(processor).__name__, json.loads(processor.to_json_string()))
    channels = checkpoint.config.get("num_channels", 3)
    steps = _steps(stored, channels, _INTERPOLATIONS.get(getattr(processor, "resample", None) or 0))
    return steps | {"crop": processor_of(stored, channels).crop()}


def _steps(stored: str, channels: int, interpolation: str | None) -> dict[str, Any]:
    processor = processor_of(stored, channels)
    height, width = processor.shape
    steps = {"processor": stored, "channels": channels, "size": height if height == width else (height, width)}
    steps["mean"], steps["std"] = processor.statistics()
    if processor.puts_blue_first:
        steps["decoding"] = ("bgr",)
    return steps | ({"interpolation": interpolation} if interpolation in _INTERPOLATIONS.values() else {})
