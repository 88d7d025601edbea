"""The command `vprobe plan`."""

import json
from pathlib import Path
from typing import Any

import click

from vprobe.cli import options
from vprobe.cli.display import Errors, say, started
from vprobe.errors import blaming
from vprobe.files import jsonable


@options.command()
@click.argument("checkpoints", nargs=-1, required=True, metavar="CKPT...")
@options.data
@options.model
@options.init
@click.option(
    "--save",
    is_flag=True,
    help="Save the settings as CKPT.vprobe.yaml, beside each checkpoint. Every command then finds them there.",
)
@click.option(
    "--out", metavar="FILE.vprobe.yaml", type=options.PATH, help="Save one checkpoint's settings under this name."
)
@options.data_dir
@options.device
@options.as_json
def plan(checkpoints: tuple[str, ...], save: bool, out: Path | None, as_json: bool, **given: Any) -> None:
    """Show how vprobe would run each checkpoint.

    It prints the network, the preprocessing and the order of classes, and where each of these settings came from.
    Nothing is measured.

    \b
    Examples:
      vprobe plan run/ --data images/
      vprobe plan ckpt.pt --data cifar10 --save    # then edit ckpt.pt.vprobe.yaml, and: vprobe measure ckpt.pt
    """
    errors, flags = Errors(), options.popped_flags(given)
    with started(given["device"]):
        from vprobe.plans.card import masked
        from vprobe.plans.resolving import resolve

        plans = resolve(checkpoints, flags=flags, **given, on_error=errors.report)
    if out is not None and len(plans) > 1:
        raise click.UsageError(f"--out takes one plan, and there are {len(plans)}. Use --save.")
    for each in plans:
        card = None
        with blaming(str(out or each.name), errors.report):
            card = each.save(out) if save or out else None
        if as_json:
            content = masked(each.facts()) | {"sources": each.sources, "notes": list(map(vars, each.notes))}
            click.echo(json.dumps(jsonable(content)))
        else:
            say(f"{each}\nCard: {card}\n" if card else f"{each}\n")
    errors.exit(has_results=bool(plans))
