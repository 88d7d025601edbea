"""vprobe families."""

from pathlib import Path
from typing import Any

import click

from vprobe.cli import options
from vprobe.cli.display import print_table, say
from vprobe.runtime.files import check_suffix
from vprobe.runtime.progress import showing, track


def _numbers(context: click.Context, parameter: click.Parameter, text: str) -> list[int]:
    parts = options.names(text)
    if not parts or not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise click.BadParameter("give positive whole numbers with commas between, such as 4,16,64.")
    return sorted(set(map(int, parts)))


@click.command()
@click.argument("checkpoint", metavar="CKPT")
@click.option("--widths", default="4,16,64,256", show_default=True, callback=_numbers)
@click.option("--depths", default="1,2", show_default=True, callback=_numbers)
@click.option("--out", default="families.png", show_default=True, type=click.Path(path_type=Path), help=".png or .pdf")
@options.data
@options.model
@options.data_dir
@options.device
def families(checkpoint: str, widths: list[int], depths: list[int], out: Path, **given: Any) -> None:
    """Plot the information that probes find against their width and depth.

    Use it to choose a family that is neither dead nor saturated.

    \b
    Example:
      vprobe families ckpt.pt --data cifar10 --quick --out families.png
    """
    options.check_exclusive(given)
    from vprobe.data.loading import forget_data
    from vprobe.measures.registry import requested
    from vprobe.pipeline.on_disk import OnDisk
    from vprobe.pipeline.request import Request
    from vprobe.report import plots

    check_suffix(out, plots.SUFFIXES)
    forget_data()
    [entry] = requested("v_minimality")
    sizes = [(depth, width) for depth in depths for width in widths]
    with showing():
        subject, found, rows = OnDisk(checkpoint, Request(**given)).subject, {}, []
        for depth, width in track(sizes, "families", len(sizes)):
            found[depth, width] = estimate = entry.compute(subject, {"depth": depth, "width": width})
            if "ceiling" not in estimate.details:
                raise click.ClickException(f"{checkpoint}: {estimate.reason}.")
            remark = estimate.reason or "".join(estimate.warnings[:1])
            rows.append([str(depth), str(width), *estimate.cells(), remark.partition(":")[0]])
    print_table(["depth", "width", "v_minimality", "error", ""], rows)
    plots.save(plots.families(found), out)
    say(f"Plot: {out}")
