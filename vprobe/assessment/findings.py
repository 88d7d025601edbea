"""The examples that a result shows: disputed training examples, and a few stand-ins."""

import base64
import io
import math
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from PIL import Image
from torch import Tensor

from vprobe.assessment.label_doubt import Disputes
from vprobe.data.examples import Examples
from vprobe.inputs.base import CELLS_IN_A_LINE, Inputs
from vprobe.records.assessment import DisputedExample, ShownStandIn
from vprobe.standins.making import StandIns

MOST_DISPUTED = 24
LARGEST_PICTURE = 128
# A dispute has the first of these strengths whose limit its label's probability is under.
STRENGTHS = {"strong": 0.01, "moderate": 0.1, "weak": math.inf}
SHOWN_STAND_INS = 6
# The shown stand-ins are chosen among so many.
CANDIDATES = 48
# A cell that fewer training rows have than this is hidden.
COMMON = 10
HIDDEN = "hidden"
# A stand-in holds parts of training images, so by default a page shows it at half its size, and at most this large.
LARGEST_COARSE_PICTURE = 16


def disputed_examples(train: Examples, disputes: Disputes, names: Sequence[str]) -> list[DisputedExample]:
    """The most disputed of the examples for which another class is preferred."""
    order = disputes.losses.argsort(descending=True, stable=True)
    positions = order[disputes.preferred[order] != train.labels[order]][:MOST_DISPUTED]
    examples = []
    for position in positions.tolist():
        doubt = float(disputes.losses[position])
        probability = math.exp(-doubt / disputes.judges)
        examples.append(
            DisputedExample(
                row=int(train.rows[position]),
                label=names[int(train.labels[position])],
                preferred=names[int(disputes.preferred[position])],
                doubt=doubt,
                label_probability=probability,
                strength=next(name for name, limit in STRENGTHS.items() if probability < limit),
                content=train.inputs.line(position),
                picture=encoded(train.inputs.picture(position), LARGEST_PICTURE, "png"),
            )
        )
    return examples


def shown_stand_ins(stand_ins: StandIns, names: Sequence[str]) -> list[ShownStandIn]:
    """A few of the stand-ins, if they passed their self-check. The user's own may be real, and are never shown."""
    if not isinstance(stand_ins.generator, str) or not stand_ins.checks["accuracy"].passed:
        return []
    candidates = stand_ins.examples.take(stand_ins.spread_order()[:CANDIDATES])
    inputs = candidates.inputs
    labels = [names[label] for label in candidates.labels.tolist()]
    if inputs.picture(0) is None:
        rows = islice(_rows_to_show(inputs, stand_ins.pool.sample.inputs), SHOWN_STAND_INS)
        return [ShownStandIn(labels[position], cells) for position, cells in rows]
    return [_image_to_show(label, inputs.picture(position)) for position, label in enumerate(labels[:SHOWN_STAND_INS])]


def _image_to_show(label: str, picture: Tensor | None) -> ShownStandIn:
    assert picture is not None
    coarse_side = min(LARGEST_COARSE_PICTURE, max(1, max(picture.shape[1:]) // 2))
    return ShownStandIn(label, {}, encoded(picture, LARGEST_PICTURE, "png"), encoded(picture, coarse_side, "png"))


def _rows_to_show(made: Inputs, real: Inputs) -> Iterator[tuple[int, dict[str, str]]]:
    """The first cells of each stand-in, without any that could point to a training example.

    Stand-ins copy categories from real rows, and a rare one may be a name. A rare combination may identify a row too.
    """
    columns = islice(zip(made.named_columns(), real.named_columns(), strict=False), CELLS_IN_A_LINE)
    # For each column, each stand-in and each real row, whether the two have the same cell.
    are_equal = np.array([np.isclose(own[:, None], known, 1e-6, 0, True) for (_, own), (_, known) in columns])
    for position in range(len(made) if len(are_equal) else 0):
        counts = are_equal[:, position].sum(1)
        is_rare = (counts > 0) & (counts < COMMON)
        lookalikes = are_equal[~is_rare, position].all(0).sum()
        if not is_rare.all() and not 0 < lookalikes < COMMON:
            cells = zip(made.first_cells(position), is_rare, strict=True)
            yield position, {name: HIDDEN if is_hidden else text for (name, text), is_hidden in cells}


def encoded(picture: Tensor | None, longest_side: int, file_format: str) -> str | None:
    """A picture as a file in base 64."""
    if picture is None:
        return None
    pixels = (255 * picture.expand(3, -1, -1)).round().clamp(0, 255).byte().permute(1, 2, 0)
    image, file = Image.fromarray(pixels.numpy()), io.BytesIO()
    image.thumbnail((longest_side, longest_side))
    image.save(file, file_format, quality=90, subsampling=0)
    return base64.b64encode(file.getvalue()).decode()
