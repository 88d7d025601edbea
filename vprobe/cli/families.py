"""vprobe families."""

from pathlib import Path
from typing import Any

import click

from vprobe.cli import options
from vprobe.cli.display import number, print_table, say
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
    from vprobe.batch import Opened, Request
    from vprobe.measures.registry import requested
    from vprobe.report import plots

    plots.check_suffix(out)
    [entry] = requested("v_minimality")
    sizes = [(depth, width) for depth in depths for width in widths]
    with showing():
        subject = Opened(checkpoint, Request(**given)).prepared[0]
        found = {
            s: entry.compute(subject, {"depth": s[0], "width": s[1]}) for s in track(sizes, "families", len(sizes))
        }
    for estimate in found.values():
        if estimate.value is None:
            raise click.ClickException(f"{checkpoint}: {estimate.reason}.")
    rows = [
        [*map(str, size), *number(e), *([w.partition(":")[0] for w in e.warnings] or [""])[:1]]
        for size, e in found.items()
    ]
    print_table(["depth", "width", "v_minimality", "error", ""], rows)
    plots.save(plots.families(found), out)
    say(f"Plot: {out}")
