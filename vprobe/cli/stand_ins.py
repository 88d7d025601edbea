"""The command `vprobe stand-ins`."""

from pathlib import Path
from typing import Any

import click

from vprobe.cli import options
from vprobe.cli.display import say, show, started
from vprobe.files import check_suffix


@options.command("stand-ins")
@options.training_set
@options.stand_ins
@options.data_dir
@options.seed
@click.option("--out", type=options.PATH, help="The .png or .pdf file to draw images in. [default: stand-ins.png]")
def stand_ins(out: Path | None, **given: Any) -> None:
    """Show the stand-ins for a training set, and how well they work.

    Stand-ins are artificial test examples, made by altering and blending training examples. `rank` and `assess` test
    a network on them when it has no validation set, and `measure` uses them for gap_score.

    \b
    Examples:
      vprobe stand-ins --data cifar10
      vprobe stand-ins --data reviews.csv --stand-ins paraphrase.py:rewrite
    """
    if not given["data"]:
        raise click.UsageError("give the training data, such as: vprobe stand-ins --data cifar10")
    picture = out or Path("stand-ins.png")
    check_suffix(picture, (".png", ".pdf"))
    with started("cpu"):
        from vprobe.pipeline import preview

        found = preview.stand_ins(given["data"], given["stand_ins"], given["seed"], flags=options.popped_flags(given))
    if found.has_images or out:
        found.save(picture)
    for table in found.tables():
        show(table)
    if found.has_images:
        say(f"Picture: {picture}")
