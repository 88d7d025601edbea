"""Names for models that have no file of their own, or whose folder is a hash."""

from collections import Counter
from collections.abc import Sequence

from vprobe.errors import listed
from vprobe.tables.model import ModelRow

MOST_SETTINGS = 6


def by_settings(models: Sequence[ModelRow]) -> list[str]:
    """A name for each model, from the settings that differ, or else its architecture. Namesakes are numbered."""
    keys = dict.fromkeys(key for model in models for key in model.hparams)
    differing = [key for key in keys if len({repr(model.label(key)) for model in models}) > 1]
    names = [_described(model, differing) for model in models]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} no. {place}" for place, name in enumerate(names, 1)]


def _described(model: ModelRow, keys: list[str]) -> str:
    settings = (f"{key}={model.label(key)}" for key in keys if key in model.hparams)
    return listed(settings, MOST_SETTINGS) or str(model.other.get("architecture") or "model")
