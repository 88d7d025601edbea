"""What --stand-ins names: one of our generators, a user's function, or a ready-made set."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from vprobe.data.frames import in_columns_of
from vprobe.data.objects import as_data
from vprobe.data.preprocess import Preprocess
from vprobe.data.reader import DataReader
from vprobe.data.split import ArraySource, Data, Split
from vprobe.data.text import Texts
from vprobe.data.transformed import Transformed
from vprobe.errors import InputError, UsageError, listed, unknown
from vprobe.measures.gap_score import NAMES
from vprobe.measures.registry import OWN_STAND_INS, Measure, Settings
from vprobe.plans.plan import Plan
from vprobe.standins.making import HELD_OUT, REAL_EXAMPLES, StandIns
from vprobe.standins.neutral import MOST_EXAMPLES
from vprobe.usercode import load_callable


def is_named(given: Any) -> bool:
    """Whether it is one of our generators."""
    return isinstance(given, str) and given in NAMES


def with_stand_ins(settings: Settings, measures: Iterable[Measure], given: Any) -> Settings:
    """The settings, with this choice for each measure that takes stand-ins."""
    if given is None:
        return settings
    if isinstance(given, str) and given not in (*NAMES, HELD_OUT) and ".py:" not in given and not Path(given).exists():
        raise UsageError(
            f"{unknown('kind of stand-ins', given, [*NAMES, HELD_OUT])} A path or FILE.py:CALLABLE works too."
        )
    takers = [measure.name for measure in measures if "stand_ins" in measure.defaults]
    if not takers:
        raise UsageError("stand-ins are given, and no measure that is being taken uses them. Add gap_score.")
    choice: Mapping[str, Any] = {"stand_ins": given if is_named(given) else OWN_STAND_INS}
    return {**settings, **{name: {**settings.get(name, {}), **choice} for name in takers}}


def own_stand_ins(given: Any, data: Data, plan: Plan, reader: DataReader) -> Any:
    """A function; or a ready-made set, with the class numbers of `data`; or None where vprobe makes them."""
    if given is None or is_named(given):
        return None
    if isinstance(given, str) and ".py:" in given:
        return load_callable(given)
    if callable(given) and not isinstance(given, Dataset | DataLoader):
        return given
    train = data.train
    if isinstance(train.source, Transformed):
        data = replace(data, train=replace(train, source=train.source.original))
    if isinstance(given, str) and given == HELD_OUT:
        ready = replace(plan.left_over(reader), name=HELD_OUT)
    elif isinstance(given, str | Path):
        ready = reader.read(str(given), columns=plan.columns if Path(given).is_file() else ())
    else:
        ready = replace(as_data(given, None, labels_are_names=bool(data.class_names)), name="the stand-ins")
    split, rows = in_form_of(data.train, _numbered(ready, data), ready.name)
    return StandIns(ready.name, split, rows, notes=(REAL_EXAMPLES,) if split.fingerprint in data.fingerprints else ())


def in_form_of(train: Split, other: Split, name: str) -> tuple[Split, Tensor]:
    """Other examples with the training set's columns or size, and their rows. Those of another kind are refused."""
    other = replace(other, source=in_columns_of(train.source, other.source))
    rows = other.rows
    if _needs_resizing(other, train):
        other = other.sample(MOST_EXAMPLES, "stand-ins")
        rows = other.rows
        channels, side, _ = train.read(torch.arange(1)).values.shape[1:]
        batches = other.prepared(Preprocess(size=side, channels=channels)).batches(256)
        images = torch.cat([(255 * batch.values).round().byte() for batch in batches])
        other = Split.of(ArraySource(images, raw_images=True), other.labels)
    found, wanted = _form(other.prepared(train.preprocess)), _form(train)
    if found != wanted:
        raise InputError(f"{name} holds {found}, and the training data {wanted}. Give inputs in its form.")
    return other, rows


def _needs_resizing(ready: Split, train: Split) -> bool:
    """Where square training images are used at their stored size, others are brought to it."""
    if not (ready.source.raw_images and train.source.raw_images) or train.preprocess.size is not None:
        return False
    height, width = train.read(torch.arange(1)).values.shape[2:]
    return height == width and _form(ready.prepared(train.preprocess)) != _form(train)


def _numbered(ready: Data, data: Data) -> Split:
    numbers = {name: number for number, name in enumerate(data.class_names)}
    if not numbers or not ready.class_names:
        numbers |= {str(number): number for number in range(int(data.train.labels.max()) + 1)}
    names = ready.class_names or tuple(map(str, range(int(ready.train.labels.max()) + 1)))
    if strangers := [name for name in names if name not in numbers]:
        raise InputError(
            f"{ready.name} has classes that the training data lacks: {listed(strangers)}. "
            f"Call them as it does: {listed(numbers)}."
        )
    return replace(ready.train, labels=torch.tensor([numbers[name] for name in names])[ready.train.labels])


def _form(split: Split) -> str:
    texts = split.wording.texts if split.wording else split.source
    if isinstance(texts, Texts):
        return "sentences" if len(texts.columns) == 1 else "pairs of sentences"
    x = split.read(torch.arange(1))
    if x.values.ndim == 2 and not x.values.is_floating_point():
        return "tokens"
    kind = "images of 0 to 255" if split.source.raw_images else "plain numbers"
    return f"{kind} of shape {tuple(x.values.shape[1:])}"
