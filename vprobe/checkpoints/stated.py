"""What a checkpoint, or a file beside it, says of its model. Nothing else there may shape it or its inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from vprobe.checkpoints.hparams import hparams_in, unwrapped
from vprobe.data.numbering import names_in
from vprobe.data.preprocess import NORMALIZATIONS, Preprocess, Statistics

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
_INTERPOLATIONS = {"bilinear": "bilinear", "bicubic": "bicubic", 2: "bilinear", 3: "bicubic"}


@dataclass(frozen=True)
class Given:
    """What the user said, which goes before what the file states."""

    statistics: Statistics | None = None
    size: int | None = None
    decoding: tuple[str, ...] | None = None
    classes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Stated:
    """`dropout` is for our own networks, and `timm_args` for timm's. `preprocess` is a zoo run's, which is exact.

    `framing` holds the crop and the interpolation, where they are known.
    """

    architectures: tuple[str, ...] = ()
    dropout: float = 0.0
    timm_args: dict[str, Any] = field(default_factory=dict)
    classes: tuple[str, ...] = ()
    size: int | None = None
    statistics: Statistics | None = None
    framing: dict[str, Any] = field(default_factory=dict)
    decoding: tuple[str, ...] | None = None
    preprocess: Preprocess | None = None

    @classmethod
    def read(cls, entries: Mapping[str, Any], hparams: Mapping[str, Any], config: Mapping[str, Any]) -> "Stated":
        """From the checkpoint's top-level entries, its hyperparameters, and a Hugging Face folder's configuration."""
        if "vprobe_zoo" in entries:
            return cls(preprocess=Preprocess(**entries["preprocess"]))
        beside = {key: entries[key] for key in ("mean", "std", "input_size") if key in entries}
        told = {
            **config,
            **config.get("pretrained_cfg", {}),
            **beside,
            **{k: v for k, v in hparams.items() if v is not None},
        }
        names = config.get("architecture"), entries.get("arch"), hparams.get("model")
        size, framing = _size_and_framing(told)
        flipped = told.get("do_flip_channel_order")
        return cls(
            architectures=tuple(name for name in names if isinstance(name, str)),
            dropout=_first(hparams, float, "dropout") or 0.0,
            timm_args=_timm_args(hparams, config),
            classes=classes_in(entries, hparams_in(entries), entries.get("meta"), hparams, config),
            size=size,
            statistics=statistics_in(told),
            framing=framing,
            decoding=None if flipped is None else ("bgr",) * bool(flipped),
        )


def classes_in(*places: Any) -> tuple[str, ...]:
    """The first order of classes that any of these mappings holds."""
    mappings = [place for place in map(unwrapped, places) if isinstance(place, Mapping)]
    orders = (names_in(unwrapped(place.get(key))) for place in mappings for key in _CLASS_KEYS)
    return next((order for order in orders if len(order) > 1), ())


def statistics_in(told: Mapping[str, Any]) -> Statistics | None:
    """The mean and deviation, under timm's or transformers' names."""
    if told.get("do_normalize") is False or ("do_flip_channel_order" in told and "image_mean" not in told):
        return NORMALIZATIONS["bytes" if told.get("do_rescale") is False else "none"]
    mean, std = (tuple(_first(told, list | tuple, name, f"image_{name}") or ()) for name in ("mean", "std"))
    valid = (
        len(mean) == len(std) in (1, 3) and all(type(value) in (int, float) for value in mean + std) and min(std) > 0
    )
    # Figures above 1 are for pixels from 0 to 255.
    scale = 255 if valid and max(mean) > 1 else 1
    return (tuple(value / scale for value in mean), tuple(value / scale for value in std)) if valid else None


def _size_and_framing(told: Mapping[str, Any]) -> tuple[int | None, dict[str, Any]]:
    """Under the names of timm, of torchvision's reference scripts, and of transformers' image processors."""
    is_processor = "image_processor_type" in told or "feature_extractor_type" in told or "do_resize" in told
    resize = told.get("size") if is_processor else told.get("val_resize_size")
    cropped = _side(None if told.get("do_center_crop") is False else told.get("crop_size", told.get("val_crop_size")))
    named = _side(_first(told, int | list | tuple, "img_size", "image_size", "input_size"))
    size = (cropped if resize else None) or (_side(resize) if is_processor else None) or named
    framing: dict[str, Any] = {}
    if cropped and (side := _side(resize)):
        framing["crop"] = min(1.0, cropped / side)
    elif share := _first(told, float, "crop_pct"):
        framing["crop"] = min(1.0, share)
    elif isinstance(resize, dict) and "height" in resize:
        framing["crop"] = None
    if (interpolation := _first(told, str | int, "interpolation", "resample")) in _INTERPOLATIONS:
        framing["interpolation"] = _INTERPOLATIONS[interpolation]
    return size, framing


def _side(size: Any) -> int | None:
    if isinstance(size, Mapping):
        size = size.get("shortest_edge") or size.get("height")
    size = size[-1] if isinstance(size, list | tuple) and size else size
    return size if isinstance(size, int) and 4 <= size <= 2048 else None


def _timm_args(hparams: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    named = {
        "dropout": _first(hparams, float, "drop"),
        "drop_path_rate": _first(hparams, float, "drop_path"),
        "global_pool": _first({**config, **hparams}, str, "gp", "global_pool"),
    }
    prefix = "model_kwargs."
    others = {key.removeprefix(prefix): value for key, value in hparams.items() if key.startswith(prefix)}
    return {name: value for name, value in named.items() if value} | others | (_first(config, dict, "model_args") or {})


def _first(told: Mapping[str, Any], kind: Any, *names: str) -> Any:
    return next((told[name] for name in names if isinstance(told.get(name), kind) and told[name]), None)
