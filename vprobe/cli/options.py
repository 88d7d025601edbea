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
_FOUND = "[default: read from the checkpoint, or detected]"


class _Flag(click.Option):
    """An option that describes the model or its data. The Python calls take these in their argument `flags`."""


_flag = partial(click.option, cls=_Flag)


class _Command(click.Command):
    """A command whose help lists the many options about the model and its data apart from its own."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (line := option.get_help_record(ctx)):
                is_flag = isinstance(option, _Flag)
                title = "How the model was built and trained (give all that apply, since vprobe can detect only some)"
                sections.setdefault(title if is_flag else "Options", []).append(line)
        for title, lines in sections.items():
            with formatter.section(title):
                formatter.write_dl(lines)


command = partial(click.command, cls=_Command)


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


as_json = click.option("--json", "as_json", is_flag=True, help="Print only JSON, with one object on each line.")
data_dir = _flag(
    "--data-dir",
    metavar="DIR",
    help="The folder of named data sets such as cifar10. [default: $VPROBE_DATA_DIR, or your cache folder]",
)
device = click.option(
    "--device", metavar="DEVICE", help="Where to compute: cpu, cuda or cuda:N. [default: a GPU if there is one]"
)
batch_size = click.option(
    "--batch-size",
    type=click.IntRange(1, 10**6),
    metavar="N",
    help="The largest number of examples to run at once. [default: what suits the device]",
)
init = _flag(
    "--init",
    metavar="CKPT",
    help="A checkpoint with the weights that training began from. Only some of the dz_ measures need it.",
)
stand_ins = click.option(
    "--stand-ins",
    metavar="NAME|PATH|FILE.py:CALLABLE",
    help="How to make stand-ins, which are artificial test examples: a generator that `vprobe stand-ins` lists, your "
    "own function, or a ready data set. `held-out` uses the real examples that --train-size or --train-indices leaves "
    "over. [default: chosen from the data]",
)

computing = _together(
    click.option("--out", default="results", show_default=True, type=FOLDER, help="The folder to write results to."),
    data_dir,
    click.option("--plugin", "plugins", multiple=True, type=PATH, help="A .py file that defines your own measures."),
    click.option(
        "--workers",
        default=1,
        type=POSITIVE,
        metavar="N",
        help="The number of processes to work in. With --ray, the number of jobs that share each GPU. [default: 1]",
    ),
    click.option(
        "--ray",
        is_flag=False,
        flag_value="",
        default=None,
        metavar="[ADDRESS]",
        help="Spread the work over a Ray cluster. Without an address, join a running one or start a local one.",
    ),
    device,
)

model = _together(
    _flag(
        "--arch",
        metavar="NAME",
        help="The network's name, such as resnet20, timm/resnet18 or torchvision/resnet50. "
        "[default: recognized from the weights]",
    ),
    _flag(
        "--model",
        metavar="FILE.py:CALLABLE",
        help="Your class or function that builds the network, such as nets.py:Net. For any other kind of model, a "
        "function that takes an argument `path` and returns the loaded model.",
    ),
    _flag(
        "--model-args",
        metavar="JSON",
        callback=_json_object,
        help="""Arguments for --model or --arch, such as '{"width": 64}'. [default: the checkpoint's model_args]""",
    ),
    _flag(
        "--head",
        metavar="MODULE",
        help="The submodule that turns the representation into logits, such as fc or classifier. [default: detected]",
    ),
    _flag(
        "--weights",
        metavar="ema|raw|KEY",
        help="Which weights to use if the file holds several sets. [default: the moving average (EMA), if present]",
    ),
    _flag(
        "--trust-code",
        is_flag=True,
        help="Allow code that comes with a checkpoint to run: a pickled module, TorchScript, a .pt2 file, or a Python "
        "file that the checkpoint or its .vprobe.yaml file names.",
    ),
)

training_set = _together(
    click.option(
        "--data",
        metavar="NAME|PATH",
        help="The data that the model was trained on: a folder of images, a table, an .npz file, FILE.py:CALLABLE, "
        "or one of cifar10, cifar100, svhn, mnist, fashion-mnist and digits.",
    ),
    _flag("--label", metavar="COLUMN", help="The table's column that holds the labels. [default: detected]"),
    _flag("--text", metavar="COLUMN[,COLUMN]", help="The table's column of text, or two columns for sentence pairs."),
    _flag("--drop", metavar="A,B", help="Columns of the table that the model does not take, such as an ID or a date."),
    _flag("--train-size", type=POSITIVE, metavar="N", help="The model was trained on only the first N examples."),
    _flag(
        "--train-indices",
        type=_EXISTING_FILE,
        help="The model was trained on only the examples whose positions this file lists, counting from 0.",
    ),
)

data = _together(
    training_set,
    _flag(
        "--classes",
        metavar="A,B|FILE",
        help="The class names in the order of the model's outputs, or a file with one on each line. [default: sorted]",
    ),
    _flag(
        "--scaler",
        metavar="FILE.py:CALLABLE|standard|minmax|none",
        help="How the table's features were scaled in training: a function that returns your fitted scaler, or "
        "scikit-learn's StandardScaler or MinMaxScaler fitted on --data.",
    ),
    _flag(
        "--tokenizer",
        metavar="NAME|DIR|FILE.py:CALLABLE",
        help="The tokenizer: a Hugging Face name or folder, or your function from a sentence to token ids. "
        "[default: the one saved with the checkpoint]",
    ),
    _flag(
        "--max-tokens",
        type=click.IntRange(min=4),
        metavar="N",
        help="Truncate texts to N tokens. [default: the tokenizer's or the model's limit]",
    ),
    _flag(
        "--decode",
        metavar="plain|bgr,exif,clip,white,black",
        help="How training read image files: with blue first (bgr), rotated by the EXIF tag (exif), with 16-bit pixels "
        "cut at 255 (clip), or with transparent parts on white or black. [default: plain, which is none of these]",
    ),
    _flag(
        "--normalize",
        metavar="NAME|none|M,M,M/S,S,S",
        help="How training normalized images from 0 to 1: the channels' means and standard deviations, or a name such "
        f"as imagenet, cifar10, half (0.5/0.5) or bytes (0 to 255). {_FOUND}",
    ),
    _flag(
        "--input-size",
        metavar="SIDE|HxW",
        help="The size of the model's images. 224 resizes the shorter side and crops the centre, and 224x224 resizes "
        f"the whole image. {_FOUND}",
    ),
    _flag(
        "--crop",
        type=float,
        metavar="SHARE",
        help="The centre crop's share of the shorter side: 0.875 for Resize(256) and CenterCrop(224). "
        "[default: read from the checkpoint, or 1]",
    ),
    _flag(
        "--interpolation",
        type=click.Choice(["bilinear", "bicubic", "linear", "nearest"]),
        help="How training resized images. `linear` is bilinear without antialiasing, as in TensorFlow and OpenCV. "
        "[default: read from the checkpoint, or bilinear]",
    ),
)

quick = click.option(
    "--quick",
    is_flag=True,
    help=(
        "Save time by sampling 5,000 training examples, or for `ask`, 5,000 unlabelled inputs. A validation set is "
        "used whole. Measures also take smaller probes and fewer steps, so their values differ."
    ),
)
seed = click.option("--seed", default=0, show_default=True, help="The seed of every random draw.")
unlabelled = click.option(
    "--unlabelled", metavar="PATH", help="New inputs without labels, in any form that --data takes."
)
examples = click.option(
    "--examples",
    type=click.Choice(["none", "stand-ins", "training"]),
    default="stand-ins",
    help=(
        "What --out and --json may show of the data: no example; a few stand-ins, with images blurred and rare "
        "values hidden; or also sharp images, and for `assess` the training examples whose labels look wrong. "
        "[default: stand-ins]"
    ),
)
evidence = _together(
    click.option(
        "--validation",
        metavar="PATH",
        help="Labelled examples that no model was trained on, in any form that --data takes. Or the file that "
        "`vprobe ask` wrote, with your labels filled in.",
    ),
    click.option(
        "--groups",
        metavar="COLUMN|FILE|none",
        help="A column, or a file with a line for each training example, that says which examples belong together, "
        "such as a patient's ID. The results are then for new groups. [default: detected]",
    ),
    click.option(
        "--evidence",
        type=click.Choice(get_args(Source)),
        help="What to test the models on. Cross-validation needs a scikit-learn estimator. "
        "[default: the first of these three that is possible]",
    ),
    click.option(
        "--time-limit",
        default=TIME_LIMIT,
        type=click.FloatRange(0, min_open=True),
        metavar="SECONDS",
        help=f"About how long cross-validation may take for each model. [default: {TIME_LIMIT:g}]",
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
