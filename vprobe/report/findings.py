"""The tables and galleries about one model: its classes, its disputed labels, and the stand-ins that it answered."""

from collections.abc import Sequence
from pathlib import PurePath

from vprobe.errors import listed
from vprobe.records.assessment import ClassResult, DisputedExample, Interval, ShownStandIn
from vprobe.report.summary import Gallery, Picture
from vprobe.text_table import Table

MOST_DISPUTED_SHOWN = 6
RATES = (
    "Recall is the share of a class's examples that the model finds. "
    "Precision is the share of its predictions of that class that are right."
)
DISPUTES = (
    "These examples look more like another class, so check them. Their labels may still be right, above all where "
    "classes overlap. The percentage is the probability that vprobe's check gives to the label, so a lower one means "
    "a stronger doubt. Examples count from 0."
)
STAND_INS = "vprobe made these by altering and blending training examples, so they may resemble those."
CELLS = "Only the first columns are shown. A value that few training examples have is hidden."


def classes_table(title: str, classes: Sequence[ClassResult], most_rows: int | None = None) -> Table:
    """Each class's recall and precision, and what it is mistaken for."""
    rows = [
        [
            result.name,
            _rate(result.recall, result.recall_interval),
            _rate(result.precision, result.precision_interval),
            listed(f"{name} ({share:.0%})" for name, share in result.confusions.items()),
            f"{result.examples:,}",
        ]
        for result in classes[:most_rows]
    ]
    if any(result.recall_interval for result in classes):
        notes = [RATES, "The ranges are 90% intervals."]
    else:
        notes = [RATES, "These figures are not estimates. Use them only to see which classes are the weakest."]
    if len(rows) < len(classes):
        notes.append(f"{len(classes) - len(rows)} more classes are on the page that --out FILE.html writes.")
    return Table(title, ["class", "recall", "precision", "mistaken for", "training examples"], rows, notes)


def disputed_part(disputed: Sequence[DisputedExample], with_contents: bool, with_pictures: bool) -> Table | Gallery:
    """The most disputed labels. The examples themselves are shown only `with_contents`."""
    title, shown = "Training labels that may be wrong", disputed[:MOST_DISPUTED_SHOWN]
    if with_contents and with_pictures and shown[0].picture:
        return Gallery(title, list(map(_picture_of, shown)), [DISPUTES])
    header = ["example", "labelled", "looks like", "doubt"]
    table = Table(title, header, [[str(e.row), e.label, e.preferred, _strength(e)] for e in shown], [DISPUTES])
    if with_contents and any(example.content for example in shown):
        header.append("input")
        for row, example in zip(table.rows, shown, strict=True):
            row.append(example.content)
    return table


def stand_ins_part(stand_ins: Sequence[ShownStandIn]) -> Table | Gallery:
    """A few of the stand-ins, each with its class."""
    title = "Some of the stand-ins"
    if pictures := [Picture(each.picture, [each.label]) for each in stand_ins if each.picture]:
        return Gallery(title, pictures, [STAND_INS])
    rows = [[each.label, *each.cells.values()] for each in stand_ins]
    return Table(title, ["class", *stand_ins[0].cells], rows, [STAND_INS, CELLS])


def _rate(value: float | None, interval: tuple[float, float] | None) -> str:
    if value is None:
        return "n/a"
    return "{} ({})".format(*Interval(value, *interval).cells()) if interval else f"{value:.0%}"


def _strength(example: DisputedExample) -> str:
    probability = example.label_probability
    return f"{example.strength} ({'under 0.1%' if probability < 0.001 else format(probability, '.1%')})"


def _picture_of(example: DisputedExample) -> Picture:
    name = PurePath(example.content).name or f"example {example.row}"
    caption = [f"labelled {example.label}", f"looks like {example.preferred}", f"doubt: {_strength(example)}", name]
    return Picture(example.picture or "", caption)
