"""vprobe families."""

from contextlib import suppress
from fractions import Fraction
from itertools import product
from pathlib import Path
from typing import Any

import click

from vprobe.cli import options
from vprobe.cli.display import print_table, say
from vprobe.cli.start import started
from vprobe.errors import NotApplicable, explained
from vprobe.files import check_suffix
from vprobe.records.estimate import Estimate
from vprobe.runtime.progress import track

# Depth, width, and the share of the weights that are kept.
Size = tuple[int, int, float]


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


@click.command()
@click.argument("checkpoint", metavar="CKPT")
@click.option("--widths", default="4,16,64,256", show_default=True, callback=_numbers)
@click.option("--depths", default="1,2", show_default=True, callback=_numbers)
@click.option("--kept", default="1", callback=_shares, help="Shares of the weights that pruned probes keep.")
@click.option("--out", default="families.png", show_default=True, type=click.Path(path_type=Path), help=".png or .pdf")
@options.data
@options.model
@options.data_dir
@options.device
def families(checkpoint: str, widths: list[int], depths: list[int], kept: list[float], out: Path, **given: Any) -> None:
    """Plot the information that probes find against their width, depth and pruning.

    Use it to choose a family that is neither dead nor saturated.

    \b
    Examples:
      vprobe families ckpt.pt --data cifar10 --quick --out families.png
      vprobe families ckpt.pt --data cifar10 --quick --widths 256 --kept 1/64,1/16,1/4,1
    """
    options.check_exclusive(given)
    from vprobe.report import plots

    check_suffix(out, plots.SUFFIXES)
    with started():
        found = _estimates(checkpoint, given, list(product(depths, widths, kept)))
    rows = []
    for (depth, width, share), estimate in found.items():
        remark = estimate.reason or "".join(estimate.warnings[:1])
        rows.append([str(depth), str(width), f"{share:g}", *estimate.cells(), remark.partition(":")[0]])
    print_table(["depth", "width", "kept", "v_minimality", "error", ""], rows)
    plots.save(plots.families(found), out)
    say(f"Plot: {out}")


def _estimates(checkpoint: str, given: dict[str, Any], sizes: list[Size]) -> dict[Size, Estimate]:
    from vprobe.data.reader import forget_data
    from vprobe.measures.v_information import minimality_under
    from vprobe.pipeline.on_disk import OnDisk
    from vprobe.pipeline.request import Request
    from vprobe.probes.family import Family
    from vprobe.probes.information import Probing
    from vprobe.runtime.hardware import full_float32

    forget_data()
    found = {}
    with full_float32():
        subject = OnDisk(checkpoint, Request(**given)).subject
        for depth, width, share in track(sizes, "families", len(sizes)):
            probing = Probing(Family((width,) * depth, kept=share), seed=subject.seed)
            with explained(f"{checkpoint}: no probe can be fitted", "Check the data and the head.", NotApplicable):
                found[depth, width, share] = minimality_under(subject, probing)
    return found
