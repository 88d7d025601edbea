"""The command `vprobe families`."""

from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import click

from vprobe.cli import options
from vprobe.cli.display import print_table, say, started
from vprobe.files import check_suffix


def _numbers(context: click.Context, parameter: click.Parameter, text: str) -> list[int]:
    parts = options.names(text)
    if not parts or not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise click.BadParameter("give positive whole numbers with commas between, such as 4,16,64.")
    return sorted(set(map(int, parts)))


def _shares(context: click.Context, parameter: click.Parameter, text: str) -> list[float]:
    with suppress(ValueError, ZeroDivisionError):
        shares = sorted({float(Fraction(part)) for part in options.names(text)})
        if shares and shares[0] > 0 and shares[-1] <= 1:
            return shares
    raise click.BadParameter("give shares above 0 and at most 1, such as 1/16,0.25,1.")


@options.command()
@click.argument("checkpoint", metavar="CKPT")
@click.option(
    "--widths", default="4,16,64,256", show_default=True, callback=_numbers, help="The probes' widths to try."
)
@click.option(
    "--depths", default="1,2", show_default=True, callback=_numbers, help="The numbers of hidden layers to try."
)
@click.option(
    "--kept",
    default="1",
    callback=_shares,
    help="Also prune the probes, and keep these shares of their weights. [default: 1]",
)
@click.option(
    "--out", default="families.png", show_default=True, type=options.PATH, help="The plot's .png or .pdf file."
)
@options.data
@options.quick
@options.seed
@options.model
@options.data_dir
@options.device
def families(checkpoint: str, out: Path, **given: Any) -> None:
    """Plot V-minimality against the size of its probes.

    Probes that are too small find nothing, and probes that are too large memorize every example. Choose a width and
    a depth between those extremes, and give them to `measure` as --probe-width and --probe-depth.

    Here --quick only samples 5,000 examples, and leaves the probes as you name them. A size that you choose with
    --quick suits `measure --quick`.

    \b
    Examples:
      vprobe families ckpt.pt --data cifar10 --quick --out families.png
      vprobe families ckpt.pt --data cifar10 --quick --widths 256 --kept 1/64,1/16,1/4,1
    """
    from vprobe.report import plots

    check_suffix(out, plots.SUFFIXES)
    with started(given["device"]):
        from vprobe.pipeline import families as library

        found = library.families(checkpoint, flags=options.popped_flags(given), **given)
    rows = []
    for (depth, width, share), estimate in found.items():
        remark = estimate.reason or ", ".join(note.code.replace("_", " ") for note in estimate.notes)
        rows.append([str(depth), str(width), f"{share:g}", *estimate.cells(), remark])
    print_table(["depth", "width", "kept", "v_minimality", "standard error", ""], rows)
    plots.save(plots.families(found), out)
    say(f"Plot: {out}")
