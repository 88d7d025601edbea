"""results.md and accuracy.png, from the CSVs beside this file: python tables.py."""

from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from vprobe.report.markup import markdown
from vprobe.text_table import Table

HERE = Path(__file__).parent
KINDS = {
    "images": ["recipes"],
    "tables": ["tabular", "repeated", "census-networks", "census-trees"],
    "text": ["text", "words"],
    "public CIFAR-10 models": ["public"],
    "images, used in development": ["vgg-zoo", "nin-zoo"],
}


def points_off(rows: pd.DataFrame, column: str) -> float:
    """The mean absolute error."""
    return 100 * (rows[column] - rows.truth).abs().mean()


def errors(rows: pd.DataFrame) -> dict[str, Any]:
    """Of the estimate and of its two rivals."""
    names = {"vprobe": "value", "1,000 labels": "with_labels", "raw confidence": "confidence"}
    return {f"{name}: points off": points_off(rows, column) for name, column in names.items()}


def accuracy(rows: pd.DataFrame) -> dict[str, Any]:
    """With how often the intervals hold."""
    return errors(rows) | {
        "covered": int(rows.truth.between(rows.low, rows.high).sum()),
        "withheld": int(rows.value.isna().sum()),
        "models": len(rows),
        "mean width": 100 * (rows.high - rows.low).mean(),
    }


def calibration(rows: pd.DataFrame) -> dict[str, Any]:
    """Mean calibration errors, in points."""
    names = {"as trained": "ece_raw", "vprobe's temperature": "ece_assess", "1,000 labels' temperature": "ece_labels"}
    return {name: 100 * rows[column].mean() for name, column in names.items()}


def race(rows: pd.DataFrame) -> dict[str, Any]:
    """Against the choice that all stand-ins make, and against the truly best model."""
    [winner] = rows[rows.wins.astype(bool)].itertuples()
    return {
        "% of the work": 100 * rows.share_seen.mean(),
        "points behind the unraced winner": 100 * (rows.on_stand_ins.max() - winner.on_stand_ins),
        "points of test accuracy lost": 100 * (rows.truth.max() - winner.truth),
    }


def shift(rows: pd.DataFrame) -> dict[str, Any]:
    """Of one zoo under one change."""
    return errors(rows) | {
        "τ": f"{rows.value.corr(rows.truth, 'kendall'):z.2f}",
        "% said to differ": round(100 * rows.differs.astype(float).mean()),
    }


def doubt(rows: pd.DataFrame) -> dict[str, Any]:
    """The chance that a wrong label is doubted more than a right one."""
    return {"AUC": f"{rows.auc.mean():.2f}"}


def table(title: str, rows: pd.DataFrame, by: list[str], summary: Any) -> Table:
    """A row for each group."""
    found = [dict(zip(by, key, strict=True)) | summary(group) for key, group in rows.groupby(by, sort=False)]
    cells = [[f"{cell:z.1f}" if isinstance(cell, float) else str(cell) for cell in row.values()] for row in found]
    return Table(title, list(found[0]), cells)


def plot(rows: pd.DataFrame) -> Figure:
    """Each model's estimate and interval, against the truth."""
    figure = Figure((9, 3.3), layout="constrained")
    panels = {"Images": ["images", "public CIFAR-10 models"], "Tables": ["tables"], "Text": ["text"]}
    for axes, (title, kinds) in zip(figure.subplots(1, 3, sharey=True), panels.items(), strict=True):
        own = rows[rows.kind.isin(kinds)]
        truth, value, low, high = (100 * own[column] for column in ("truth", "value", "low", "high"))
        axes.axline((50, 50), slope=1, color="grey", linewidth=0.8)
        axes.errorbar(truth, value, (value - low, high - value), fmt="o", markersize=3, ecolor="#1f77b440")
        axes.set(title=title, xlabel="Test accuracy, %", xlim=(30, 100), ylim=(30, 100))
    figure.axes[0].set_ylabel("Estimate from training data, %")
    return figure


def main() -> None:
    """Write both files."""
    rows = pd.concat(
        pd.read_csv(HERE / f"models/{zoo}.csv").assign(kind=kind, zoo=zoo)
        for kind, zoos in KINDS.items()
        for zoo in zoos
    )
    plain, shifted = rows[rows["shift"] == "test set"], rows[rows["shift"] != "test set"]
    tables = [
        table("Accuracy, by kind of data", plain, ["kind"], accuracy),
        table("Accuracy, by zoo", plain, ["zoo"], accuracy),
        table("Calibration error, in points", plain, ["zoo"], calibration),
        table("The race", plain, ["zoo"], race),
        table("Under shift", shifted, ["zoo", "shift"], shift),
        table("Finding 15% of wrong labels", pd.read_csv(HERE / "labels.csv"), ["data"], doubt),
    ]
    (HERE / "results.md").write_text("\n\n".join(map(markdown, tables)) + "\n")
    plot(plain).savefig(HERE / "accuracy.png", dpi=110)


if __name__ == "__main__":
    main()
