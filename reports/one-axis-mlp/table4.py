"""The paper's Table 4, from the two CSV files that the Makefile leaves in a folder: python table4.py FOLDER."""

import math
import re
import sys
from pathlib import Path

import pandas as pd

from vprobe.report.markup import markdown
from vprobe.stats.kendall import tau
from vprobe.text_table import Table

AXES = {"weight_decay": "weight decay", "z_dim": "|Z|", "beta": "VIB's β", "lr": "learning rate", "dropout": "dropout"}
MEASURES = {
    "v_minimality [protocol=paper]": "V-minimality",
    "sharpness": "sharpness",
}
# Dubois et al. 2020, Table 4, in the order of AXES.
PRINTED = {
    "log-likelihood gap": {
        "V-minimality": (0.67, 0.50, 0.45, 0.62, 0.09),
        "sharpness": (0.05, -0.27, -0.16, 0.09, -0.36),
    },
    "accuracy gap": {"V-minimality": (0.63, 0.52, 0.49, 0.56, 0.06), "sharpness": (-0.03, -0.09, -0.03, 0.29, -0.19)},
}
# The number of one of a class's 5,000 images has three digits of ten values and one of five.
CEILING = (3 * math.log(10) + math.log(5)) / 4


def read(path: Path) -> pd.DataFrame:
    """A table of models, with their gaps."""
    models = pd.read_csv(path).rename(columns=lambda name: name.removeprefix("hparams.")).rename(columns=MEASURES)
    if models[list(MEASURES.values())].isna().any(axis=None):
        sys.exit(f"{path}: some model lacks a value, so the rows of τ would be over different models. Measure it.")
    models["log-likelihood gap"] = models.test_loss - models.train_loss
    models["accuracy gap"] = (models.train_accuracy - models.test_accuracy).round(12)
    return models


def by_axis(models: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The models in which every other setting has its usual value. VIB's axis has no model without VIB."""
    is_usual = models[list(AXES)] == models[list(AXES)].mode().iloc[0]
    axes = {axis: models[is_usual.drop(columns=axis).all(axis=1)] for axis in AXES}
    return axes | {"beta": axes["beta"].query("beta > 0")}


def by_chance(count: int) -> float:
    """1.96 standard deviations of τ between two unrelated orders of so many models."""
    return 1.96 * math.sqrt(2 * (2 * count + 5) / (9 * count * (count - 1)))


def correlations(models: pd.DataFrame, gap: str) -> Table:
    """τ along each axis and over all models, above the printed figures."""
    groups, rows = [*by_axis(models).values(), models], []
    for name in MEASURES.values():
        rows.append([name, *(f"{tau(group[name].to_numpy(), group[gap].to_numpy()):z.2f}" for group in groups)])
    rows.append(["models", *(str(len(group)) for group in groups)])
    rows.append(["the 95% range of chance", *(f"±{by_chance(len(group)):.2f}" for group in groups)])
    for name, printed in PRINTED[gap].items():
        rows.append([f"{name}, as printed in the paper", *(f"{value:.2f}" for value in printed), ""])
    note = (
        "The range of chance treats the models as independent. Two seeds of one setting are not, so it is too narrow."
    )
    return Table(f"τ with the {gap}", ["", *AXES.values(), "all"], rows, [note])


def levels(models: pd.DataFrame) -> Table:
    """What the correlations rest on."""
    columns, rows = [*PRINTED, *MEASURES.values()], []
    for axis, group in by_axis(models).items():
        for level, seeds in group.groupby(axis):
            means = [f"{seeds[column].mean():#.3g}".removesuffix(".") for column in columns]
            rows.append([f"{AXES[axis]} {level:g}", str(len(seeds)), *means])
    most = models["V-minimality"].max()
    note = f"V-minimality is in nats. It is at most {most / CEILING:.0%} of its largest possible value, {CEILING:.3f}."
    shared = "The same two runs with the usual settings appear under every setting except VIB's β."
    return Table("Means over seeds", ["", "seeds", *columns], rows, [note, shared])


def growth(model: pd.Series) -> Table:
    """One model's V-minimality against the probes' epochs."""
    rows = []
    for column, value in model.filter(regex=r"^v_minimality \[.*\]$").items():
        settings = dict(re.findall(r"(\w+)=(\w+)", column))
        rows.append([settings["protocol"], settings["epochs"], f"{value:.3f}", f"{value / CEILING:.0%}"])
    rows.sort(key=lambda row: (row[0], int(row[1])))
    return Table(
        "V-minimality by the probes' epochs, on one model", ["protocol", "epochs", "nats", "of the ceiling"], rows
    )


def main(folder: Path) -> None:
    """Write table4.md."""
    models = read(folder / "models.csv")
    tables = [*(correlations(models, gap) for gap in PRINTED), levels(models)]
    tables.append(growth(pd.read_csv(folder / "epochs.csv").iloc[0]))
    (folder / "table4.md").write_text("\n\n".join(map(markdown, tables)) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
