"""A model's weak classes and its disputed examples, in the form in which people read them."""

import base64
import io
from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from vprobe.assessment.answering import Answering
from vprobe.assessment.label_doubt import Doubts
from vprobe.data.images import EncodedImages
from vprobe.data.showing import as_line, is_picture
from vprobe.data.split import Split
from vprobe.records.assessment import ClassResult, DisputedExample
from vprobe.standins.neutral import neutral_form

MOST_CONFUSIONS, LEAST_CONFUSION = 3, 0.02
MOST_DISPUTED, LARGEST_PICTURE = 24, 128


def class_results(
    answering: Answering, labels: Tensor, names: Sequence[str], accuracy: float | None
) -> list[ClassResult]:
    """The weakest first. Each class's errors on stand-ins are scaled alike, so that they add up to the `accuracy`."""
    counts = answering.confusions()
    (actual, predicted), amounts = counts.indices(), counts.values()
    errors = 1 - answering.tally.metrics()["accuracy"]
    scale = (1 - accuracy) / errors if accuracy is not None and errors > 0 else 1.0
    sizes = labels.bincount(minlength=len(names))
    results = []
    for label in sizes.nonzero()[:, 0].tolist():
        own = amounts[actual == label]
        taken_for = dict(zip(predicted[actual == label].tolist(), (own / own.sum()).tolist(), strict=True))
        missed = 1 - taken_for.pop(label, 0.0)
        own_scale = min(scale, 1 / max(missed, 1e-9))
        usual = sorted(taken_for, key=taken_for.__getitem__, reverse=True)[:MOST_CONFUSIONS]
        confusions = {names[other]: own_scale * taken_for[other] for other in usual}
        confusions = {name: share for name, share in confusions.items() if share >= LEAST_CONFUSION}
        recall = 1 - own_scale * missed if own.sum() > 0.5 else None
        results.append(ClassResult(names[label], int(sizes[label]), recall, confusions))
    return sorted(results, key=lambda result: 2 if result.recall is None else result.recall)


def disputed_examples(answering: Answering, doubts: Doubts, names: Sequence[str]) -> list[DisputedExample]:
    """The most disputed of those for which another class is preferred."""
    train = neutral_form(answering.subject.train).prepared(answering.maker.sample.preprocess)
    order = doubts.losses.argsort(descending=True, stable=True)
    positions = order[doubts.preferred[order] != train.labels[order]][:MOST_DISPUTED]
    return [
        DisputedExample(
            int(train.rows[position]),
            names[int(train.labels[position])],
            names[int(doubts.preferred[position])],
            float(doubts.losses[position]),
            *_content_and_picture(train, position),
        )
        for position in positions[:, None]
    ]


def _content_and_picture(train: Split, position: Tensor) -> tuple[str, str | None]:
    if not is_picture(train):
        return as_line(train, position), None
    name = train.source.name(int(train.rows[position])) if isinstance(train.source, EncodedImages) else ""
    return name, _as_png(train.read(position).values.float(), train.source.raw_images)


def _as_png(image: Tensor, is_raw: bool) -> str:
    """In base 64. Each channel of a normalized image is stretched to its range."""
    if not is_raw:
        low, high = image.amin((2, 3), keepdim=True), image.amax((2, 3), keepdim=True)
        image = (image - low) / (high - low).clamp_min(1e-9)
    if max(image.shape[2:]) > LARGEST_PICTURE:
        factor = LARGEST_PICTURE / max(image.shape[2:])
        image = functional.interpolate(image, scale_factor=factor, mode="bilinear", antialias=True)
    pixels = (255 * image[0].expand(3, -1, -1)).round().clamp(0, 255).to(torch.uint8).permute(1, 2, 0)
    file = io.BytesIO()
    Image.fromarray(pixels.numpy()).save(file, "png")
    return base64.b64encode(file.getvalue()).decode()
