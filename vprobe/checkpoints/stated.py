"""What a checkpoint, or a file beside it, says of its model. Nothing else there may shape it or its inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from vprobe.data.preprocess import Preprocess, Statistics


@dataclass(frozen=True)
class Stated:
    """`dropout` is for our own networks, and `timm_args` for timm's. `preprocess` is a zoo run's, which is exact."""

    architectures: tuple[str, ...] = ()
    dropout: float = 0.0
    timm_args: dict[str, Any] = field(default_factory=dict)
    size: int | None = None
    statistics: Statistics | None = None
    crop: float | None = None
    preprocess: Preprocess | None = None

    @classmethod
    def read(cls, entries: Mapping[str, Any], hparams: Mapping[str, Any], config: Mapping[str, Any]) -> "Stated":
        """From the checkpoint's top-level entries, its hyperparameters, and a Hugging Face folder's configuration."""
        if "vprobe_zoo" in entries:
            return cls(preprocess=Preprocess(**entries["preprocess"]))
        told = {**config, **config.get("pretrained_cfg", {}), **hparams}
        names = config.get("architecture"), entries.get("arch"), hparams.get("model")
        rates = {"dropout": _first(hparams, float, "drop"), "drop_path_rate": _first(hparams, float, "drop_path")}
        size = _first(told, int | list, "img_size", "image_size", "input_size")
        size, crop = size[-1] if isinstance(size, list) else size, _first(told, float, "crop_pct") or 0
        return cls(
            architectures=tuple(name for name in names if isinstance(name, str)),
            dropout=_first(hparams, float, "dropout") or 0.0,
            timm_args={name: rate for name, rate in rates.items() if rate} | (_first(config, dict, "model_args") or {}),
            size=size if isinstance(size, int) and 4 <= size <= 1024 else None,
            statistics=statistics_in(told),
            crop=crop if 0.5 < crop < 1 else None,
        )


def statistics_in(told: Mapping[str, Any]) -> Statistics | None:
    """The mean and deviation, under timm's or transformers' names."""
    mean, std = (tuple(_first(told, list | tuple, name, f"image_{name}") or ()) for name in ("mean", "std"))
    valid = len(mean) in (1, 3) and len(std) in (1, 3) and all(type(value) is float for value in mean + std)
    return (mean, std) if valid else None


def _first(told: Mapping[str, Any], kind: Any, *names: str) -> Any:
    return next((told[name] for name in names if isinstance(told.get(name), kind) and told[name]), None)
