"""The command `vprobe measure`."""

from functools import partial
from typing import Any

import click

from vprobe.cli import options
from vprobe.cli.display import Errors, print_record, started
from vprobe.records.measure_names import DEFAULTS, GROUPS


def _settings(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, dict[str, Any]]:
    settings: dict[str, dict[str, Any]] = {}
    for assignment in given:
        target, equals, text = assignment.partition("=")
        name, _, key = target.partition(".")
        if not (equals and key):
            raise click.BadParameter("give MEASURE.KEY=VALUE, such as v_minimality.width=16.")
        settings.setdefault(name, {})[key] = options.typed(text)
    return settings


@options.command()
@click.argument("checkpoints", nargs=-1, metavar="CKPT...")
@options.data
@options.quick
@options.seed
@options.model
@click.option(
    "--measures",
    metavar="A,B",
    help=f"The measures to take, by name or by group: {', '.join(GROUPS)}. [default: {', '.join(DEFAULTS)}]",
)
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="MEASURE.KEY=VALUE",
    callback=_settings,
    help="Change a setting of a measure, such as v_minimality.repeats=5.",
)
@click.option(
    "--hparam",
    "hparams",
    multiple=True,
    metavar="KEY=VALUE",
    callback=options.assignments,
    help="Store a hyperparameter in each record, for `correlate` to use.",
)
@click.option(
    "--probe-width",
    type=options.POSITIVE,
    help="The units in each hidden layer of V-minimality's probes. [default: 128]",
)
@click.option(
    "--probe-depth", type=click.IntRange(min=0), help="The number of hidden layers of those probes. [default: 2]"
)
@click.option(
    "--protocol",
    type=click.Choice(["fast", "paper"]),
    help="How the probes are trained. `paper` follows Dubois et al. 2020, and is slower. [default: fast]",
)
@options.stand_ins
@options.init
@click.option(
    "--worst-case",
    is_flag=True,
    help="Also train two new heads on the frozen representation: an ordinary one, and one that fits the training set "
    "while it does as badly as it can on the test set. This needs a test split.",
)
@click.option(
    "--scores",
    is_flag=True,
    help="Also save each training example's part in V-minimality, and a picture of the highest.",
)
@options.computing
@options.batch_size
@options.as_json
def measure(checkpoints: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Compute V-minimality and other generalization measures.

    Each measure is taken on the checkpoint's training data, and a larger value predicts a larger gap between training
    and test accuracy (only for v_sufficiency, a smaller one). The values go into a record, which is one JSON file for
    each checkpoint.

    CKPT is a checkpoint, a folder of them, a Hugging Face folder or name, a .vprobe.yaml file that `vprobe plan --save`
    wrote, or an .npz file with stored embeddings as x and their labels as y.

    \b
    Examples:
      vprobe measure ckpt.pt --data cifar10
      vprobe measure runs/ --data images/ --model nets.py:Net --quick
      vprobe measure ckpt.pt --data cifar10 --measures all --set v_minimality.repeats=5
      vprobe measure bert-run/ --data reviews.csv
      vprobe measure embeddings.npz
    """
    if not checkpoints and not given["data"]:
        raise click.UsageError("give a checkpoint, such as: vprobe measure ckpt.pt --data cifar10")
    errors = Errors()
    probes = {"width": given.pop("probe_width"), "depth": given.pop("probe_depth"), "protocol": given.pop("protocol")}
    with started(given["device"], given["ray"]):
        from vprobe.pipeline.from_files import measure_files

        flags, on_record = options.popped_flags(given), partial(print_record, as_json=as_json)
        records = measure_files(
            checkpoints, flags=flags, probes=probes, on_record=on_record, on_error=errors.report, **given
        )
    errors.exit(has_results=bool(records))
