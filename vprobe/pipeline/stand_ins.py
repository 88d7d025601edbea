"""What --stand-ins names, and the stand-ins that the models of one call share."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from vprobe.data.examples import Data, Examples
from vprobe.data.numbering import outputs_of
from vprobe.data.objects import as_data
from vprobe.data.reader import DataReader
from vprobe.errors import InputError, UsageError, listed, unknown
from vprobe.measures.registry import OWN_STAND_INS, Measure, Settings
from vprobe.plans.loading import Loaded
from vprobe.plans.plan import Plan
from vprobe.runtime.per_call import PerCall
from vprobe.standins.fitting import HELD_OUT, ReadyMade, StandInFitter
from vprobe.standins.making import REAL_EXAMPLES, RECIPES, StandIns
from vprobe.usercode import load_callable

NAMES = ("auto", *RECIPES)
MOST_KEPT = 3


class StandInShelf(PerCall):
    """The last few sets of stand-ins of one call. Models of one training set get the very same set."""

    def __init__(self) -> None:
        super().__init__()
        self._kept: dict[object, StandIns] = {}

    def get(self, loaded: Loaded, given: Any, most: int, quick: bool, seed: int, reader: DataReader) -> StandIns:
        """At most `most` stand-ins for a model's training set, of the kind that is `given` as for --stand-ins."""
        assert loaded.model is not None
        train, preparation = loaded.data.train, loaded.model.preparation
        fitter = StandInFitter(train, preparation)
        key = fitter.key, OWN_STAND_INS if is_own(given) else given, most, quick, seed
        made = self._kept.pop(key, None)
        if made is None:
            self._kept = dict(list(self._kept.items())[1 - MOST_KEPT :])
            using = stand_ins_named(given, loaded.data, loaded.plan, reader)
            fitter = StandInFitter(train.quick_sample(), preparation) if quick else fitter
            made = fitter.fit(using, most, seed)
        self._kept[key] = made
        return made


def is_own(given: Any) -> bool:
    """Whether stand-ins are the user's function or set, and not those of a recipe."""
    return given is not None and not (isinstance(given, str) and given in NAMES)


def check_stand_ins(given: Any) -> None:
    """Refuse, before any work, a name that is neither a recipe, nor a path, nor code."""
    if isinstance(given, str) and given not in (*NAMES, HELD_OUT) and ".py:" not in given and not Path(given).exists():
        known = [*NAMES, HELD_OUT]
        raise UsageError(f"{unknown('kind of stand-ins', given, known)} A path or FILE.py:CALLABLE works too.")


def with_stand_ins(settings: Settings, measures: Iterable[Measure], given: Any) -> Settings:
    """The settings, with this choice for each measure that takes stand-ins."""
    takers = [measure.name for measure in measures if "stand_ins" in measure.defaults]
    if given is None:
        for taker in takers:
            name = settings.get(taker, {}).get("stand_ins", "auto")
            if name not in NAMES:
                raise UsageError(f"{unknown('kind of stand-ins', name, NAMES)} Give your own with --stand-ins.")
        return settings
    check_stand_ins(given)
    if not takers:
        raise UsageError("stand-ins are given, and no measure that is being taken uses them. Add gap_score.")
    choice = {"stand_ins": OWN_STAND_INS if is_own(given) else given}
    return {**settings, **{name: {**settings.get(name, {}), **choice} for name in takers}}


def stand_ins_named(given: Any, data: Data, plan: Plan, reader: DataReader) -> Any:
    """A recipe's name, a function, or a ready-made set with the form and the class numbers of `data`."""
    if not is_own(given):
        return given or "auto"
    if isinstance(given, str) and ".py:" in given:
        return load_callable(given)
    if callable(given) and not isinstance(given, Dataset | DataLoader):
        return given
    is_held_out = isinstance(given, str) and given == HELD_OUT
    if is_held_out:
        ready = plan.left_over(reader)
    elif isinstance(given, str | Path):
        ready = reader.read(str(given), columns=plan.columns if Path(given).is_file() else None)
    else:
        ready = as_data(given, None, data.train.inputs.columns, has_names=bool(data.class_names))
        ready = replace(ready, name="the stand-ins")
    examples = Examples(data.train.inputs.conformed(ready.train.inputs, ready.name), _numbered(ready, data))
    return ReadyMade(examples, is_held_out, (REAL_EXAMPLES,) if examples.fingerprint in data.fingerprints else ())


def _numbered(ready: Data, data: Data) -> torch.Tensor:
    """A ready-made set's labels as the training data's class numbers."""
    if not ready.class_names:
        ready = replace(ready, class_names=tuple(map(str, range(int(ready.train.labels.max()) + 1))))
    order = data.class_names or tuple(map(str, range(int(data.train.labels.max()) + 1)))
    if strangers := [name for name in ready.class_names if name not in order]:
        raise InputError(
            f"{ready.name} has classes that the training data lacks: {listed(strangers)}. "
            f"Call them as it does: {listed(order)}."
        )
    return outputs_of(ready, order)[ready.train.labels]
