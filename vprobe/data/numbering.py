"""Which of a head's outputs stands for each of the data's classes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from vprobe.data.examples import Data
from vprobe.errors import InputError, UsageError, listed
from vprobe.files import parse_json, read_text

# What the data calls the class of each output in turn. Any further outputs are unused.
Order = tuple[str, ...]
UNLABELLED = "-1"
IMAGENET_CLASSES = 1000


def outputs_of(data: Data, order: Order) -> Tensor:
    """The output for each of the data's classes, or -1 where the order lacks it."""
    places = {name: place for place, name in enumerate(order)}
    return torch.tensor([places.get(name, -1) for name in data.class_names])


def renumbered(data: Data, order: Order) -> Data:
    """The data with the head's numbers as labels. Examples labelled -1 are left out, unless the order has them."""
    if lacking := set(data.class_names) - {*order, UNLABELLED}:
        raise InputError(
            f"the saved list of classes lacks {listed(sorted(lacking))}. Give all classes with --classes, or run "
            "`vprobe plan --save` again on this data."
        )
    outputs = outputs_of(data, order)
    data = data.with_splits(lambda split: replace(split, labels=outputs[split.labels]).labelled())
    return replace(data, class_names=order)


def usual_orders(data: Data, outputs: int, stated: Sequence[str], insist: bool) -> list[Order]:
    """The order that is `stated`, if it names the data's classes. Else the usual orders, the likeliest first."""
    order = as_data_calls(stated, data)
    lacking = [name for name in data.class_names if name not in (*order, UNLABELLED)]
    if not lacking and (len(order) == outputs or (insist and len(order) < outputs)):
        # A model that was fitted on encoded labels has the class -1 as its first.
        may_be_encoded = not insist and len(data.class_names) == outputs and set(data.class_names) != set(order)
        if not may_be_encoded:
            return [order]
        return [data.class_names] if outputs == 2 else [order, data.class_names]
    if insist:
        cause = f"lacks {listed(map(repr, lacking))}" if lacking else f"has {len(stated)} names, and the head {outputs}"
        raise InputError(f"--classes {cause}. List every class once, in the order of the model's outputs.")
    names = [name for name in data.class_names if name != UNLABELLED or len(data.class_names) == outputs]
    # A fine-tuned model may have kept the head that it came with.
    orders = [
        order for order in _orders(data, names) if len(order) == outputs or len(order) < IMAGENET_CLASSES == outputs
    ]
    if not orders:
        raise InputError(
            f"the head has {outputs} classes and {data.name} has {len(names)} ({listed(names, 6)}). "
            "Give the data that the model was trained on, or the head's classes with --classes."
        )
    return list(dict.fromkeys(orders))


def as_data_calls(stated: Sequence[str], data: Data) -> Order:
    """The stated names in the data's spelling, or as its numbers. Case and the kind of space are ignored."""
    numbers = {name: str(number) for number, name in enumerate(data.label_names)}
    uses_numbers = numbers and set(map(loosely, numbers)) <= set(map(loosely, stated))
    exact = numbers if uses_numbers else {name: name for name in data.class_names}
    loose = {loosely(name): own for name, own in exact.items()}
    order = tuple(exact.get(name, loose.get(loosely(name), name)) for name in stated)
    return order if len(set(order)) == len(order) else tuple(stated)


def loosely(name: str) -> str:
    """A class's name without its case, its kind of space or its leading zeros."""
    if name.isdecimal():
        return str(int(name))
    return name if name == UNLABELLED else re.sub(r"[\s_-]+", " ", name.strip().casefold())


def _orders(data: Data, names: list[str]) -> list[Order]:
    """The usual orders: as ImageFolder sorts; then by their numbers, or as timm sorts and as they first appear."""
    natural = tuple(sorted(names, key=lambda name: natural_order(name.lower())))
    if all(name.isdecimal() and len(name) < 7 for name in names):
        spelled = {int(name): name for name in names}
        by_number = tuple(spelled.get(number, str(number)) for number in range(max(spelled) + 1))
        return [tuple(names), *([by_number] if len(spelled) == len(names) else []), natural]
    appearing = (data.class_names[label] for label in dict.fromkeys(data.train.labels.tolist()))
    return [tuple(names), natural, tuple(name for name in appearing if name in names)]


def natural_order(name: str) -> str:
    """A sort key under which layer2 comes before layer10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name)


def parse_classes(text: str) -> Order:
    """The classes in A,B,C; or in a file with a name a line, a JSON list, or a JSON mapping of names and numbers."""
    is_file = "," not in text or Path(text[:255]).is_file()
    content = read_text(Path(text)).strip() if is_file else text
    if is_file and content.startswith(("[", "{")):
        names = names_in(parse_json(content, text))
    else:
        names = tuple(filter(None, map(str.strip, content.split("\n" if "\n" in content else ","))))
    if len(names) < 2 or len(set(names)) < len(names):
        raise UsageError(f"--classes {text}: give each class once, in the order of the model's outputs.")
    return names


def names_in(stored: object) -> Order:
    """Class names in order, from a list or from a mapping either way between names and numbers; else none."""
    if isinstance(stored, list | tuple):
        return tuple(map(str, stored)) if all(isinstance(name, str | int) for name in stored) else ()
    if not isinstance(stored, Mapping):
        return ()
    by_number = {str(number): name for name, number in stored.items() if isinstance(number, int)}
    by_number = by_number or {str(number): name for number, name in stored.items()}
    numbers = [str(number) for number in range(len(stored))]
    return tuple(str(by_number[number]) for number in numbers) if by_number.keys() == set(numbers) else ()
