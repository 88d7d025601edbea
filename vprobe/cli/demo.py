"""vprobe demo."""

from pathlib import Path

import click

from vprobe.cli.display import say


@click.command()
@click.option("--out", default="demo-results", show_default=True, type=click.Path(path_type=Path, file_okay=False))
def demo(out: Path) -> None:
    """Train, measure and compare 24 small classifiers on scikit-learn's digits. Needs no download.

    \b
    Example:
      vprobe demo
    """
    from vprobe.cli import main

    for arguments in (
        ["zoo", "train", "--grid", "demo", "--out", str(out)],
        ["correlate", str(out), "--out", str(out / "table2.md"), "--out", str(out / "report.html")],
    ):
        say(f"$ vprobe {' '.join(arguments)}")
        try:
            main(arguments, standalone_mode=False)
        except SystemExit as stop:
            if stop.code:
                raise
