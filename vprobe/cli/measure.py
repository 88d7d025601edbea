"""The command `vprobe measure`."""

from functools import partial
from typing import Any

import click

from vprobe.cli import options
from vprobe.cli.display import Errors, print_record, started
from vprobe.records.measure_names import GROUPS


def _settings(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, dict[str, Any]]:
    settings: dict[str, dict[str, Any]] = {}
    for assignment in given:
        target, equals, text = assignment.partition("=")
        name, _, key = target.partition(".")
        if not (equals and key):
            raise click.BadParameter("give MEASURE.KEY=VALUE, such as v_minimality.width=16.")
        settings.setdefault(name, {})[key] = options.typed(text)
    return settings


@click.command()
@click.argument("checkpoints", nargs=-1, metavar="CKPT...")
@options.data
@options.quick
@options.seed
@options.model
@click.option(
    "--measures", metavar="A,B", help=f"Names, or the groups {', '.join(GROUPS)}. [default: the group default]"
)
@click.option(
    "--set", "settings", multiple=True, metavar="MEASURE.KEY=VALUE", callback=_settings, help="Change a setting."
)
@click.option(
    "--hparam", "hparams", multiple=True, metavar="KEY=VALUE", callback=options.assignments, help="Add to each record."
)
@click.option("--probe-width", type=options.POSITIVE, help="Hidden units of each probe. [default: 128]")
@click.option("--probe-depth", type=click.IntRange(min=0), help="Hidden layers of each probe. [default: 2]")
@click.option(
    "--protocol",
    type=click.Choice(["fast", "paper"]),
    help="How probes are fitted. `paper` follows the paper's text. [default: fast]",
)
@options.stand_ins
@options.init
@click.option("--worst-case", is_flag=True, help="Also fit an ordinary and a worst-case head. Needs test data.")
@click.option("--scores", is_flag=True, help="Save per-example scores, and a picture of the top examples.")
@options.computing
@options.batch_size
@options.as_json
def measure(checkpoints: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Measure checkpoints on their training data, and write a record for each.

    CKPT is a file, a folder of them, a card, a Hugging Face folder or name, or an .npz of embeddings and labels.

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
