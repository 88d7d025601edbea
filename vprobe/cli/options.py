"""Options that several commands share."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Any], Any]
POSITIVE = click.IntRange(min=1)


def names(text: str) -> list[str]:
    """A list that was typed with commas."""
    return [name.strip() for name in text.split(",") if name.strip()]


def typed(text: str) -> Any:
    """The value that the text spells in JSON, or else the text."""
    try:
        return json.loads(text)
    except ValueError:
        return text


def _together(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _json_object(context: click.Context, parameter: click.Parameter, text: str | None) -> dict[str, Any] | None:
    if text is None:
        return None
    if not isinstance(value := typed(text), dict):
        raise click.BadParameter("""give a JSON object in single quotes, such as '{"width": 64}'.""")
    return value


def assignments(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    """KEY=VALUE pairs, with numbers as numbers."""
    pairs = [text.partition("=") for text in given]
    if not all(key.strip() and equals for key, equals, _ in pairs):
        raise click.BadParameter("give KEY=VALUE, such as lr=0.01.")
    return {key.strip(): typed(re.sub(r"^(-?)\.(?=\d+$)", r"\g<1>0.", value.strip())) for key, _, value in pairs}


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line, and nothing else.")
data_dir = click.option(
    "--data-dir", metavar="DIR", help="Where named sets are. [default: $VPROBE_DATA_DIR, or a cache]"
)
device = click.option("--device", metavar="DEVICE", help="cpu, cuda or cuda:N. [default: CUDA where there is one]")
batch_size = click.option(
    "--batch-size",
    type=click.IntRange(1, 10**6),
    metavar="N",
    help="The most examples to run at once. [default: what suits the device]",
)
init = click.option("--init", metavar="CKPT", help="The weights that training began from. [default: a zoo run's own]")
stand_ins = click.option(
    "--stand-ins",
    metavar="NAME|PATH|FILE.py:CALLABLE",
    help="What gap_score tests on: a recipe, held-out, a set or your own function. [default: chosen from the data]",
)

computing = _together(
    click.option("--out", default="results", show_default=True, type=click.Path(path_type=Path, file_okay=False)),
    data_dir,
    click.option(
        "--plugin", "plugins", multiple=True, type=click.Path(path_type=Path), help="A .py file with your own measures."
    ),
    click.option("--workers", default=1, type=POSITIVE, help="Local processes; with --ray, jobs to a GPU."),
    click.option(
        "--ray", is_flag=False, flag_value="", default=None, metavar="[ADDRESS]", help="Run on a Ray cluster."
    ),
    device,
)

model = _together(
    click.option("--arch", metavar="NAME", help="One of ours, timm's or torchvision's. [default: recognized]"),
    click.option("--model", metavar="FILE.py:CALLABLE", help="Your code that builds a network or loads an estimator."),
    click.option("--model-args", metavar="JSON", callback=_json_object, help="[default: the checkpoint's model_args]"),
    click.option("--head", metavar="MODULE", help="The module whose input is the representation. [default: found]"),
    click.option("--weights", metavar="ema|raw|KEY", help="Which weights in the file. [default: EMA if present]"),
    click.option("--trust-code", is_flag=True, help="Load a pickled module or TorchScript. This runs the file's code."),
)

training_set = _together(
    click.option(
        "--data",
        metavar="NAME|PATH",
        help="cifar10, cifar100, svhn, mnist, fashion-mnist, digits; a folder, a table, .npz or FILE.py:CALLABLE.",
    ),
    click.option("--label", metavar="COLUMN", help="A table's column of labels. [default: found]"),
    click.option("--text", metavar="COLUMN[,COLUMN]", help="A table's column of text, or two for pairs."),
    click.option("--drop", metavar="A,B", help="A table's columns to leave out, such as an ID or a date."),
    click.option("--train-size", type=POSITIVE, metavar="N", help="The model was trained on the first N examples."),
    click.option(
        "--train-indices",
        type=click.Path(path_type=Path, exists=True, dir_okay=False),
        help="The model was trained on the examples that this file lists.",
    ),
)

data = _together(
    training_set,
    click.option("--classes", metavar="A,B|FILE", help="The classes, in the order of the model's outputs."),
    click.option("--scaler", metavar="FILE.py:CALLABLE|standard|minmax|none", help="What scaled a table in training."),
    click.option("--tokenizer", metavar="NAME|DIR|FILE.py:CALLABLE", help="[default: the checkpoint's own]"),
    click.option("--max-tokens", type=click.IntRange(min=4), metavar="N", help="[default: as trained]"),
    click.option("--decode", metavar="plain|bgr,exif,clip", help="How the model's images were read. [default: found]"),
    click.option("--normalize", metavar="NAME|none|M,M,M/S,S,S", help="[default: stated, or found by trial]"),
    click.option(
        "--input-size", metavar="SIDE|HxW", help="A side crops the centre, and HxW squashes. [default: likewise]"
    ),
    click.option(
        "--crop", type=float, metavar="SHARE", help="The centre's share of the shorter side. [default: likewise]"
    ),
    click.option("--interpolation", type=click.Choice(["bilinear", "bicubic"]), help="[default: likewise]"),
)

sampling = _together(
    click.option("--quick", is_flag=True, help="Use a fixed sample of 5,000 examples."),
    click.option("--seed", default=0, show_default=True),
)

unlabelled = click.option("--unlabelled", metavar="PATH", help="New inputs, in any form that --data takes.")
one_pass = _together(data, model, stand_ins, sampling, data_dir, device, batch_size)

_FLAGS = (
    "arch", "model", "model_args", "head", "weights", "init", "trust_code", "data_dir", "label", "text", "drop",
    "scaler", "train_size", "train_indices", "classes", "tokenizer", "max_tokens", "normalize", "input_size", "crop",
    "interpolation", "decode",
)  # fmt: skip


def inputs_among(paths: Iterable[str], given: dict[str, Any]) -> list[object]:
    """Whatever a command's arguments may name as a file to read, with the files in folders of data."""
    folders = (Path(given[name]) for name in ("data", "unlabelled", "stand_ins") if given[name])
    return [*paths, *given.values(), *(file for folder in folders for file in folder.glob("*.*"))]


def popped_flags(given: dict[str, Any]) -> Any:
    """Take those of a command's options out that describe the model and its data. It returns those that are set."""
    flags = {name: given.pop(name) for name in _FLAGS if name in given}
    return {name: value for name, value in flags.items() if value is not None and value is not False}
