"""The page of results, from the table of zoos."""

import pandas as pd

from reports.asking.cases import PLAIN
from vprobe.report.markup import markdown
from vprobe.text_table import Table

# The constants of the draw were chosen on these data sets alone.
DEVELOPED_ON = ["census", "credit", "flowers", "isolet", "letters", "parts", "questions", "spoken-digits", "visits"]
COMPARED = ["100 asked", "50 + 50 asked", "100 random", "200 random"]
INTRODUCTION = """# What asked labels are worth

`python -m reports.asking.run` writes this page and [a row for each zoo](zoos.csv). The zoos are those of
[the benchmark of stand-ins](../standins/results.md): ten networks or more, trained on one sample of a data set.
The test set serves as the unlabelled inputs, and its labels answer the questions. A figure is a mean over 2,000 draws
for 100 labels in one round and for random labels, and over 400 otherwise. A data set's zoos are averaged first.

*Off* is the mean absolute error of the estimates for the three networks that really are the best, in points.
*Worth* is the number of random labels that have the same mean squared error. Those are drawn without replacement,
which helps them on a small test set. *Lost* is the best network's accuracy less that of the network with the best
estimate. The constants of the draw were chosen on the data sets with a star.

The hard cases are these. In *shifted*, a fifth of each input's pixels, cells or tokens come from another example.
In *wrong guesses*, the questions are drawn by probabilities that are surest where the networks are least sure.
*A model of 99%* had no part in the draw, and keeps a random part of the best network's errors.
"""


def results(zoos: pd.DataFrame) -> str:
    """The text of results.md."""
    sets = zoos.groupby(["case", "labels", "data_set"], sort=False).mean(numeric_only=True)
    return "\n".join([INTRODUCTION, markdown(_worth(sets.loc[PLAIN])), "", markdown(_coverage(sets)), ""])


def _worth(plain: pd.DataFrame) -> Table:
    wide = plain.unstack("labels").sort_index()
    is_known = wide.index.isin(DEVELOPED_ON)
    rows = {f"{name} *" if name in DEVELOPED_ON else name: row for name, row in wide.iterrows()}
    rows |= {"Mean of those with a star": wide[is_known].mean(), "Mean of the others": wide[~is_known].mean()}
    rows["Mean of all"] = wide.mean()
    cells = [
        [
            name,
            f"{row['best', COMPARED[0]]:.0%}",
            *(f"{row['worth', labels]:.0f}" for labels in COMPARED[:2]),
            *(f"{100 * row['off', labels]:.2f}, {100 * row['lost', labels]:z.2f}" for labels in COMPARED),
        ]
        for name, row in rows.items()
    ]
    header = ["data set", "best", *(f"{labels}: worth" for labels in COMPARED[:2])]
    return Table("Asked labels against random ones", [*header, *(f"{labels}: off, lost" for labels in COMPARED)], cells)


def _coverage(sets: pd.DataFrame) -> Table:
    rows = [
        [
            case,
            labels,
            f"{part.covered.mean():.1%}",
            f"{part.covered.min():.1%}",
            f"{part.all_covered.mean():.1%}",
            f"{100 * part.width.mean():.1f}",
            f"{100 * part.bias.mean():z.2f}",
            f"{part.worth.mean():.0f}",
            f"{part.stated_worth.mean():.0f}",
        ]
        for (case, labels), part in sets.dropna().groupby(["case", "labels"], sort=False)
    ]
    header = ["case", "labels", "covered", "on the worst data set", "among all networks", "width", "bias", "worth"]
    return Table("The 90% intervals", [*header, "worth as vprobe states it"], rows)
