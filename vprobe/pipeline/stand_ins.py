"""What --stand-ins names."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader, Dataset

from vprobe.data.examples import Data
from vprobe.data.labelled import like_training, read_labelled
from vprobe.data.reader import DataReader
from vprobe.errors import UsageError, unknown
from vprobe.measures.registry import OWN_STAND_INS, Measure, Settings
from vprobe.plans.plan import Plan
from vprobe.standins.fitting import HELD_OUT, ReadyMade
from vprobe.standins.making import REAL_EXAMPLES, RECIPES
from vprobe.usercode import load_callable

NAMES = ("auto", *RECIPES)
SUGGESTED = [name for name in NAMES if "," not in name]


def is_own(given: Any) -> bool:
    """Whether stand-ins are the user's function or set, and not those of a recipe."""
    return given is not None and not (isinstance(given, str) and given in NAMES)


def check_stand_ins(given: Any) -> None:
    """Refuse, before any work, a name that is neither a recipe, nor a path, nor code."""
    if isinstance(given, str) and given not in (*NAMES, HELD_OUT) and ".py:" not in given and not Path(given).exists():
        known = [*SUGGESTED, HELD_OUT]
        raise UsageError(f"{unknown('kind of stand-ins', given, known)} A path or FILE.py:CALLABLE works too.")


def with_stand_ins(settings: Settings, measures: Iterable[Measure], given: Any) -> Settings:
    """The settings, with this choice for each measure that takes stand-ins."""
    takers = [measure.name for measure in measures if "stand_ins" in measure.defaults]
    if given is None:
        for taker in takers:
            name = settings.get(taker, {}).get("stand_ins", "auto")
            if name not in NAMES:
                raise UsageError(
                    f"{unknown('kind of stand-ins', name, SUGGESTED)} For your own function, give --stand-ins "
                    "FILE.py:CALLABLE."
                )
        return settings
    check_stand_ins(given)
    if not takers:
        raise UsageError(
            "stand-ins are given, and no measure that is being taken uses them. Add gap_score to --measures."
        )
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
    else:
        ready = read_labelled(given, "stand-in", data, plan.data_dir, reader.groups)
    examples = like_training(ready, ready.train, data)
    return ReadyMade(examples, is_held_out, (REAL_EXAMPLES,) if examples.fingerprint in data.fingerprints else ())
