"""What a checkpoint, or a file beside it, says of its model and that model's inputs."""

from collections.abc import Mapping
from typing import Any

from vprobe.checkpoints.contents import Checkpoint
from vprobe.checkpoints.hparams import as_plain_data, hparams_in
from vprobe.data.numbering import Order, names_in
from vprobe.inputs.preprocess import Size, Statistics
from vprobe.models.sealed import Sealed

_CLASS_KEYS = (
    "class_to_idx",
    "idx_to_class",
    "id2label",
    "label2id",
    "classes",
    "class_names",
    "label_names",
    "CLASSES",
)


def stated_architectures(checkpoint: Checkpoint) -> list[str]:
    """The names in a checkpoint that may be its architecture's."""
    names = checkpoint.config.get("architecture"), checkpoint.entries.get("arch"), checkpoint.hparams.get("model")
    return [name for name in names if isinstance(name, str)]


def stated_dropout(checkpoint: Checkpoint) -> float:
    """The saved dropout rate, which vprobe's own networks are built with."""
    return _first(checkpoint.hparams, float, "dropout") or 0.0


def stated_timm_args(checkpoint: Checkpoint) -> dict[str, Any]:
    """The saved arguments that timm's training script passes to its model."""
    hparams, config = checkpoint.hparams, checkpoint.config
    named = {
        "dropout": _first(hparams, float, "drop"),
        "drop_path_rate": _first(hparams, float, "drop_path"),
        "global_pool": _first(config | hparams, str, "gp", "global_pool"),
    }
    prefix = "model_kwargs."
    others = {key.removeprefix(prefix): value for key, value in hparams.items() if key.startswith(prefix)}
    arguments = (
        {name: value for name, value in named.items() if value} | others | (_first(config, dict, "model_args") or {})
    )
    # The weights' shapes give the first two, and the weights themselves need no download.
    return {name: value for name, value in arguments.items() if name not in ("num_classes", "in_chans", "pretrained")}


def stated_preprocess(checkpoint: Checkpoint) -> dict[str, Any]:
    """The fields of `Preprocess` that a checkpoint states in plain numbers, or that its graph fixes."""
    settings = checkpoint.config | checkpoint.config.get("pretrained_cfg", {})
    settings |= {key: checkpoint.entries[key] for key in ("mean", "std", "input_size") if key in checkpoint.entries}
    settings |= {key: value for key, value in checkpoint.hparams.items() if value is not None}
    steps = _size_and_framing(settings)
    if statistics := _statistics_in(settings):
        steps["mean"], steps["std"] = statistics
    return steps | (checkpoint.module.image_steps() if isinstance(checkpoint.module, Sealed) else {})


def stated_classes(checkpoint: Checkpoint) -> Order:
    """The class names that a checkpoint gives its outputs, if any."""
    entries = checkpoint.entries
    return classes_in(entries, hparams_in(entries), entries.get("meta"), checkpoint.hparams, checkpoint.config)


def classes_in(*places: Any) -> tuple[str, ...]:
    """The first order of classes that any of these mappings holds."""
    mappings = [place for place in map(as_plain_data, places) if isinstance(place, Mapping)]
    orders = (names_in(as_plain_data(place.get(key))) for place in mappings for key in _CLASS_KEYS)
    return next((order for order in orders if len(order) > 1), ())


def _statistics_in(settings: Mapping[str, Any]) -> Statistics | None:
    """The normalization's mean and deviation in these settings."""
    mean, std = (tuple(_first(settings, list | tuple, name, f"image_{name}") or ()) for name in ("mean", "std"))
    are_numbers = all(type(value) in (int, float) for value in mean + std)
    if not are_numbers or len(mean) != len(std) or len(std) not in (1, 3) or not min(std) > 0:
        return None
    # Figures above 1 are for pixels from 0 to 255.
    scale = 255 if max(mean) > 1 else 1
    return tuple(value / scale for value in mean), tuple(value / scale for value in std)


def _size_and_framing(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The size, crop and interpolation in these settings, under the names that training scripts give them."""
    resized, cropped = (
        _size(settings.get("val_resize_size")),
        _size(settings.get("crop_size", settings.get("val_crop_size"))),
    )
    named = _size(_first(settings, int | list | tuple, "img_size", "image_size", "input_size"))
    size = (cropped if resized else None) or named
    steps: dict[str, Any] = {"size": size} if size else {}
    if isinstance(cropped, int) and isinstance(resized, int):
        steps["crop"] = min(1.0, cropped / resized)
    elif share := _first(settings, float, "crop_pct"):
        steps["crop"] = min(1.0, share)
    if settings.get("interpolation") in ("bilinear", "bicubic"):
        steps["interpolation"] = settings["interpolation"]
    return steps


def _size(stated: Any) -> Size:
    """The image size that a side or a shape states."""
    sides = list(stated[-2:]) if isinstance(stated, list | tuple) else [stated]
    if not sides or not all(isinstance(side, int) and 4 <= side <= 2048 for side in sides):
        return None
    return sides[0] if sides[0] == sides[-1] else (sides[0], sides[1])


def _first(settings: Mapping[str, Any], kind: Any, *names: str) -> Any:
    return next((settings[name] for name in names if isinstance(settings.get(name), kind) and settings[name]), None)
