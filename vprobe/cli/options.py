"""Options that several commands share."""

import json
import re
import shlex
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, get_args

import click

from vprobe.records.assessment import TIME_LIMIT, Source

Decorator = Callable[[Any], Any]
POSITIVE = click.IntRange(min=1)
PATH = click.Path(path_type=Path)
FOLDER = click.Path(path_type=Path, file_okay=False)
_EXISTING_FILE = click.Path(path_type=Path, exists=True, dir_okay=False)
_PASSED_ON = "data", "unlabelled", "groups", "seed", "device", "batch_size"
_FOUND = "[default: as the checkpoint states, or found by trial]"


class _Flag(click.Option):
    """An option that describes the model or its data. The Python calls take these in their argument `flags`."""


_flag = partial(click.option, cls=_Flag)


def names(text: str) -> list[str]:
    """Split a list of names that was typed with commas."""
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
    """Parse an option's KEY=VALUE pairs, with numbers as numbers."""
    pairs = [text.partition("=") for text in given]
    if not all(key.strip() and equals for key, equals, _ in pairs):
        raise click.BadParameter("give KEY=VALUE, such as lr=0.01.")
    return {key.strip(): typed(re.sub(r"^(-?)\.(?=\d+$)", r"\g<1>0.", value.strip())) for key, _, value in pairs}


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line, and nothing else.")
data_dir = _flag("--data-dir", metavar="DIR", help="Where named data sets are. [default: $VPROBE_DATA_DIR, or a cache]")
device = click.option("--device", metavar="DEVICE", help="cpu, cuda or cuda:N. [default: CUDA where there is one]")
batch_size = click.option(
    "--batch-size",
    type=click.IntRange(1, 10**6),
    metavar="N",
    help="The most examples to run at once. [default: what suits the device]",
)
init = _flag("--init", metavar="CKPT", help="The weights that training began from. [default: a zoo run's own]")
stand_ins = click.option(
    "--stand-ins",
    metavar="NAME|PATH|FILE.py:CALLABLE",
    help="What to test on: a generator's name, held-out, a data set or your function. [default: chosen from the data]",
)

computing = _together(
    click.option("--out", default="results", show_default=True, type=FOLDER, help="The folder to write to."),
    data_dir,
    click.option("--plugin", "plugins", multiple=True, type=PATH, help="A .py file with your own measures."),
    click.option("--workers", default=1, type=POSITIVE, help="Local processes; with --ray, jobs to a GPU."),
    click.option("--ray", is_flag=False, flag_value="", default=None, metavar="[ADDRESS]", help="Use a Ray cluster."),
    device,
)

model = _together(
    _flag("--arch", metavar="NAME", help="A network of vprobe, timm or torchvision. [default: recognized]"),
    _flag("--model", metavar="FILE.py:CALLABLE", help="Your code that builds a network, or loads any model."),
    _flag("--model-args", metavar="JSON", callback=_json_object, help="The network's arguments. [default: as saved]"),
    _flag("--head", metavar="MODULE", help="The module whose input is the representation. [default: found]"),
    _flag("--weights", metavar="ema|raw|KEY", help="Which weights in the file to use. [default: EMA if present]"),
    _flag("--trust-code", is_flag=True, help="Load a pickled module, TorchScript or .pt2. This runs the file's code."),
)

training_set = _together(
    click.option(
        "--data",
        metavar="NAME|PATH",
        help="cifar10, cifar100, svhn, mnist, fashion-mnist, digits; a folder, a table, .npz or FILE.py:CALLABLE.",
    ),
    _flag("--label", metavar="COLUMN", help="A table's column of labels. [default: found]"),
    _flag("--text", metavar="COLUMN[,COLUMN]", help="A table's column of text, or two for pairs."),
    _flag("--drop", metavar="A,B", help="A table's columns to leave out, such as an ID or a date."),
    _flag("--train-size", type=POSITIVE, metavar="N", help="The model was trained on the first N examples."),
    _flag("--train-indices", type=_EXISTING_FILE, help="The model was trained on the examples that this file lists."),
)

data = _together(
    training_set,
    _flag("--classes", metavar="A,B|FILE", help="The classes, in the order of the model's outputs."),
    _flag("--scaler", metavar="FILE.py:CALLABLE|standard|minmax|none", help="What scaled a table in training."),
    _flag("--tokenizer", metavar="NAME|DIR|FILE.py:CALLABLE", help="The tokenizer. [default: the checkpoint's own]"),
    _flag("--max-tokens", type=click.IntRange(min=4), metavar="N", help="Where texts are cut. [default: as trained]"),
    _flag(
        "--decode",
        metavar="plain|bgr,exif,clip,white,black",
        help="How image files were read. [default: stated, or plain]",
    ),
    _flag("--normalize", metavar="NAME|none|M,M,M/S,S,S", help=f"The images' means and deviations. {_FOUND}"),
    _flag("--input-size", metavar="SIDE|HxW", help=f"SIDE resizes and crops the centre; HxW squashes. {_FOUND}"),
    _flag("--crop", type=float, metavar="SHARE", help=f"The centre crop's share of the shorter side. {_FOUND}"),
    _flag(
        "--interpolation",
        type=click.Choice(["bilinear", "bicubic", "linear", "nearest"]),
        help=f"How images were resized. {_FOUND}",
    ),
)

quick = click.option("--quick", is_flag=True, help="Use a fixed sample of 5,000 examples.")
seed = click.option("--seed", default=0, show_default=True, help="The seed of every random draw.")
unlabelled = click.option("--unlabelled", metavar="PATH", help="New inputs, in any form that --data takes.")
evidence = _together(
    click.option(
        "--validation", metavar="PATH", help="Labelled new examples, as for --data, or a filled file of `ask`."
    ),
    click.option(
        "--groups",
        metavar="COLUMN|FILE|none",
        help="What ties examples together, such as a patient. Results are then for new groups. [default: looked for]",
    ),
    click.option(
        "--evidence", type=click.Choice(get_args(Source)), help="What to judge by. [default: the first that can be had]"
    ),
    click.option(
        "--time-limit",
        default=TIME_LIMIT,
        type=click.FloatRange(0, min_open=True),
        metavar="SECONDS",
        help=f"How long cross-validation may take for a model. [default: {TIME_LIMIT:g}]",
    ),
)
one_pass = _together(data, model, stand_ins, quick, seed, data_dir, device, batch_size)
asking = _together(data, model, quick, seed, data_dir, device, batch_size)


def inputs_among(paths: Iterable[str], given: dict[str, Any]) -> list[object]:
    """Every argument that may name a file to read, and the files in the folders of data."""
    folders = (Path(given[name]) for name in ("data", "unlabelled", "validation", "stand_ins") if given.get(name))
    return [*paths, *given.values(), *(file for folder in folders for file in folder.glob("*.*"))]


def command_line(*arguments: object) -> str:
    """Another command as a shell takes it, with the running one's flags for the models and the data."""
    context, words = click.get_current_context(), ["vprobe", *map(str, arguments)]
    for option in context.command.params:
        if (isinstance(option, _Flag) or option.name in _PASSED_ON) and (value := context.params[str(option.name)]):
            text = json.dumps(value) if isinstance(value, dict) else str(value)
            words += [option.opts[0]] if value is True else [option.opts[0], text]
    return shlex.join(words)


def popped_flags(given: dict[str, Any]) -> Any:
    """Take the options that describe the model and its data out of the running command's, and return those set."""
    declared = click.get_current_context().command.params
    flags = {option.name: given.pop(str(option.name)) for option in declared if isinstance(option, _Flag)}
    return {name: value for name, value in flags.items() if value is not None and value is not False}
