"""The leaderboard of the public models, from their records: python reports/leaderboard/table.py."""

from pathlib import Path

import vprobe
from vprobe.records.measure_names import DEFAULTS, readable
from vprobe.report import plots
from vprobe.report.markup import markdown
from vprobe.stats.analysis import Analysis
from vprobe.text_table import Table

HERE = Path(__file__).parent
LEADERS = 8
INTRODUCTION = """# Leaderboard

This table says how well each measure orders [28 public CIFAR-10 models](../README.md#the-public-models) by their
accuracy gap. It gives [Kendall's τ](../../docs/glossary.md) with its 95% interval. The models are of two families, so a
measure can score well by only telling those apart. The last two columns give τ within each family.

V-minimality, the gap score and V-information lost saw all 50,000 training images. The other measures saw 5,000, with
`--quick`, which also narrows the probes. We designed the stand-ins with these models in view.
`make -f reports/Makefile public public-tables` makes this page.

![The leading measures and the defaults, with their intervals](public-cifar10.png)
"""


def taus(analysis: Analysis) -> dict:
    """By measure, the best first, without those that have no value."""
    found = {measure.name: measure.scores["accuracy"].tau for measure in analysis.measures}
    known = [name for name, tau in found.items() if tau.value is not None]
    return {name: found[name] for name in sorted(known, key=lambda name: -found[name].value)}


def plot(shown: dict) -> None:
    """One row for each measure."""
    figure, [axes] = plots.panels(1, 7, 4.2)
    for row, tau in enumerate(shown.values()):
        axes.plot(tau.interval, [row, row], color=plots.BLUE)
        axes.plot(tau.value, row, "o", color=plots.BLUE)
    axes.axvline(0, color="grey", linewidth=0.8)
    axes.set_yticks(range(len(shown)), map(readable, shown))
    axes.set(xlabel="Kendall's τ with the accuracy gap", xlim=(-1, 1))
    axes.invert_yaxis()
    plots.save(figure, HERE / "public-cifar10.png")


def main() -> None:
    """Write the page and its plot."""
    result = vprobe.correlate(HERE.parent / "public-cifar10", by="family")
    pooled, shallow, deep = map(taus, (result.overall, result.groups["shallow"], result.groups["deep"]))
    rows = [
        [readable(name), "{:z.2f} [{:z.2f}, {:z.2f}]".format(tau.value, *tau.interval)]
        + [f"{family[name].value:z.2f}" if name in family else "n/a" for family in (shallow, deep)]
        for name, tau in pooled.items()
    ]
    table = Table("Every measure", ["Measure", "All 28", "11 shallow", "17 deep"], rows)
    (HERE / "public-cifar10.md").write_text(f"{INTRODUCTION}\n{markdown(table)}\n")
    plot({name: tau for place, (name, tau) in enumerate(pooled.items()) if place < LEADERS or name in DEFAULTS})


if __name__ == "__main__":
    main()
