"""Examples and classes as people know them."""

import torch
from torch import Tensor

from vprobe.data.frames import Frame
from vprobe.data.split import Data, Split
from vprobe.data.text import Texts
from vprobe.errors import listed

NUMBERS_IN_A_LINE, LONGEST_LINE = 12, 200


def is_picture(split: Split) -> bool:
    """Whether its inputs can be drawn."""
    if isinstance(split.source, Texts):
        return False
    values = split.read(torch.arange(1)).values
    return values.ndim == 4 and values.shape[1] in (1, 3)


def as_line(split: Split, position: Tensor) -> str:
    """One example's sentence, or the start of its row."""
    if isinstance(split.source, Frame):
        cells = split.source.frame(split.rows[position]).astype(object).iloc[0].items()
        parts = (f"{name}={cell:.6g}" if isinstance(cell, float) else f"{name}={cell}" for name, cell in cells)
        return listed(parts, NUMBERS_IN_A_LINE)
    if isinstance(split.source, Texts):
        return " | ".join(*split.source.of_rows(split.rows[position]))[:LONGEST_LINE]
    return listed((f"{number:.6g}" for number in split.read(position).values.flatten().tolist()), NUMBERS_IN_A_LINE)


def names_of_outputs(data: Data, outputs: int) -> list[str]:
    """What the user calls each of the model's outputs. A class that has no name goes by its number."""
    names = [*data.class_names, *map(str, range(len(data.class_names), outputs))]
    spelled = {str(number): name for number, name in enumerate(data.label_names)}
    return [spelled.get(name, name) for name in names]
