"""Which of a head's outputs stands for each of the data's classes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from vprobe.data.split import Data
from vprobe.errors import InputError, UsageError, listed
from vprobe.files import parse_json, read_text

UNLABELLED = "-1"


@dataclass(frozen=True)
class Numbering:
    """`outputs[i]` is the output for the data's class i, or -1 where its examples are left out."""

    outputs: tuple[int, ...]
    remark: str | None = None
    doubt: str | None = None

    def applied(self, data: Data, count: int) -> Data:
        """The data with the numbers of a head that has `count` outputs."""
        table, names = torch.tensor(self.outputs), dict(zip(self.outputs, data.class_names, strict=True))
        data = data.with_splits(lambda split: replace(split, labels=table[split.labels]).labelled())
        return replace(data, class_names=tuple(names.get(number, str(number)) for number in range(count)))


def numberings(data: Data, outputs: int, stated: Sequence[str] = (), insist: bool = False) -> list[Numbering]:
    """The order that is `stated`, if it names the data's classes. Else the usual orders, the likeliest first."""
    names = data.class_names
    places = _places_in(stated, names)
    by_number = _places_in(stated, data.label_names)
    if by_number and min(by_number.values()) >= 0 and len(stated) == outputs:
        numbered = dict(enumerate(by_number.values()))
        places = {name: numbered.get(int(name), -1) if name.isdecimal() else place for name, place in places.items()}
    lacking = [name for name, place in places.items() if place < 0]
    if len(stated) == outputs and not lacking:
        remark = None if list(places.values()) == sorted(places.values()) else "classes are in the stated order"
        return [Numbering(tuple(places.get(name, -1) for name in names), remark)]
    if insist:
        cause = f"lacks {listed(map(repr, lacking))}" if lacking else f"has {len(stated)} names, and the head {outputs}"
        raise InputError(f"--classes {cause}. List every class once, in the order of the model's outputs.")
    is_unlabelled = UNLABELLED in names and len(names) > outputs
    known = [name for name in names if not (is_unlabelled and name == UNLABELLED)]
    doubt, are_numbers = None, all(name.lstrip("-").isdecimal() for name in names)
    says_nothing = are_numbers or all(name.startswith("LABEL_") for name in stated)
    if len(stated) == outputs and not says_nothing:
        doubt = f"the model's classes ({listed(stated)}) lack {listed(lacking)}, so give --classes"
    found: dict[tuple[int, ...], Numbering] = {}
    for order, remark in _orders(data, known, outputs):
        table = tuple(order.get(name, -1) for name in names)
        left_out = "examples with the label -1 are left out" if is_unlabelled else None
        found.setdefault(table, Numbering(table, "; ".join(filter(None, (remark, left_out))) or None, doubt))
    if not found:
        raise InputError(
            f"the head has {outputs} classes and {data.name} has {len(known)} ({listed(known, 6)}). "
            "Give the data that the model was trained on, or the head's classes with --classes."
        )
    return list(found.values())


def parse_classes(text: str) -> tuple[str, ...]:
    """A,B,C; or a file with a name a line, a JSON list, or a JSON object from names to numbers or back."""
    if "," in text and not Path(text[:255]).is_file():
        names = tuple(name.strip() for name in text.split(","))
    elif (content := read_text(Path(text)).strip()).startswith(("[", "{")):
        names = names_in(parse_json(content, text))
    else:
        lines = [line.strip() for line in content.split("\n") if line.strip()]
        names = tuple(name.strip() for name in lines[0].split(",")) if len(lines) == 1 else tuple(lines)
    if len(names) < 2 or len(set(names)) < len(names):
        raise UsageError(f"--classes {text}: give each class once, in the order of the model's outputs.")
    return names


def names_in(stored: object) -> tuple[str, ...]:
    """Class names in order, from a list or from a mapping either way between names and numbers; else none."""
    if isinstance(stored, list | tuple):
        return tuple(map(str, stored)) if all(isinstance(name, str | int) for name in stored) else ()
    pairs = list(stored.items()) if isinstance(stored, Mapping) else []
    by_number = {str(number): name for name, number in pairs if isinstance(number, int)} or {
        str(k): v for k, v in pairs
    }
    numbers = list(map(str, range(len(pairs))))
    return tuple(str(by_number[number]) for number in numbers) if by_number.keys() == set(numbers) else ()


def _places_in(stated: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    """Case and the kind of space are ignored, unless that would confuse two classes. -1 for a stranger."""

    def loosely(name: str) -> str:
        return re.sub(r"[\s_-]+", " ", name.casefold())

    exact = {name: place for place, name in enumerate(stated)}
    loose = {loosely(name): place for name, place in exact.items()}
    loose = loose if len(loose) == len(exact) else {}
    return {
        name: exact.get(name, loose.get(loosely(name), -1)) for name in names if name != UNLABELLED or name in exact
    }


def _orders(data: Data, names: list[str], outputs: int) -> list[tuple[dict[str, int], str | None]]:
    def natural(name: str) -> list[object]:
        return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())]

    seen = [data.class_names[label] for label in dict.fromkeys(data.train.labels.tolist())]
    orders = {
        None: names,
        "classes are in natural order, ignoring case, as timm numbers them": sorted(names, key=natural),
        "classes are in the order in which they first appear": [name for name in seen if name in names],
    }
    if all(name.isdecimal() for name in names):
        orders.popitem()  # Numbers have an order of their own.
    found = [({n: i for i, n in enumerate(order)}, remark) for remark, order in orders.items() if len(order) == outputs]
    own = {name: int(name) for name in names if name.isdecimal() and len(name) < 10}
    if len(set(own.values())) == len(names) and max(own.values()) + 1 == outputs:
        found.insert(1, (own, "classes are numbered by their numeric names, not in sorted order"))
    return found
