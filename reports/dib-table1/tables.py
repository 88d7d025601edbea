"""Table 1 and its two plots, from the records in `runs`: python reports/dib-table1/tables.py."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from vprobe import Record
from vprobe.report import plots
from vprobe.report.markup import markdown
from vprobe.text_table import Table

HERE = Path(__file__).parent
SEEDS, FITS = 3, 0.99
HEADS = {"ordinary": "ordinary head", "worst_case": "worst case, γ = 0.02", "equation_20": "worst case, γ = 0.1"}
FAMILIES = {2: "V⁻-DIB", 32: "V-DIB", 256: "V⁺-DIB"}
ORDER = ["None", "Gaussian", "Dropout", "Weight decay", "VIB", *FAMILIES.values(), "V-DIB, SGD and a second draw"]


def method_of(run: dict) -> str:
    """One of ORDER."""
    if run["regularizer"] == "dib":
        return FAMILIES[run["dib_width"]] + (", SGD and a second draw" if run["dib_redraw"] else "")
    if run["regularizer"] == "vib":
        return "VIB"
    plain = {"stochastic": "Gaussian", "dropout": "Dropout", "weight_decay": "Weight decay"}
    return next((name for key, name in plain.items() if run[key]), "None")


def moments() -> Iterator[dict]:
    """A row for each run, head and moment of its search."""
    for record in map(Record.load, HERE.glob("runs/*/record.json")):
        method, beta, minimality = method_of(record.hparams), record.hparams["beta"], record.measures["v_minimality"]
        run = {"method": method, "beta": beta, "name": f"{method}, β = {beta:g}" if beta else method}
        run |= {"seed": record.hparams["seed"], "minimality": None if minimality.notes else minimality.value}
        for head, fit in record.heads.items():
            for place, (train, test) in enumerate(fit.search, 1):
                step = place * fit.settings["steps"] // len(fit.search)
                yield run | {"head": head, "step": step, "test": test.loss, "fit": train.accuracy}


def cells(rows: pd.DataFrame) -> list[str]:
    """For one method: each head's test loss, then the encoder's V-minimality."""
    found = []
    for head in HEADS:
        own = rows[rows["head"] == head]
        mark = "" if own.fit.min() >= FITS else f" † {own.fit.mean():.1%}"
        found.append(f"{own.test.mean():.2f} ± {own.test.sem():.2f}{mark}")
    return [*found, "n/a" if rows.minimality.isna().any() else f"{rows.minimality.mean():.2f}"]


def table(last: pd.DataFrame) -> Table:
    """The methods that have all seeds."""
    rows = [[name, *cells(own)] for name, own in last.groupby("name", sort=False)]
    notes = [
        f"Means of {SEEDS} seeds, with standard errors, in nats. Guessing has a loss of 2.30.",
        f"† A head fits under {FITS:.0%} of the training set, so it is not one that the theorem speaks of. "
        "The mean share follows.",
        "V-minimality is n/a where a probe was dead or saturated.",
    ]
    return Table("Test log loss", ["Regularizer", *HEADS.values(), "V-minimality"], rows, notes)


def plot_over_beta(last: pd.DataFrame) -> None:
    """Figure 15, for the first seed. The dotted line is the Gaussian encoder without a regularizer."""
    figure, panels = plots.panels(3, 3.6, 3.4)
    worst = last[(last["head"] == "worst_case") & (last.seed == 0)]
    titles = {"test": "Worst-case test loss, γ = 0.02", "fit": "Its training accuracy", "minimality": "V-minimality"}
    for axes, (column, title) in zip(panels, titles.items(), strict=True):
        for method, own in worst[worst.beta > 0].groupby("method", sort=False):
            axes.plot(own.beta, own[column], "o-", label=method)
        axes.axhline(worst[worst.method == "Gaussian"][column].item(), color="grey", linestyle=":", label="β = 0")
        axes.set(xscale="log", xlabel="β", title=title)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    plots.save(figure, HERE / "beta.png")


def plot_searches(rows: pd.DataFrame) -> None:
    """Means over the seeds."""
    figure, panels = plots.panels(3, 3.6, 4)
    for axes, (head, title) in zip(panels, HEADS.items(), strict=True):
        for name, own in rows[rows["head"] == head].groupby("name", sort=False):
            axes.plot(own.groupby("step").test.mean(), label=name, linestyle="-" if "DIB" in name else "--")
        axes.set(yscale="log", ylim=(1.5, 200), xlabel="steps of the search", ylabel="test loss", title=title)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    plots.save(figure, HERE / "search.png")


def main() -> None:
    """Write table.md, beta.png and search.png."""
    rows = pd.DataFrame(moments()).astype({"method": pd.CategoricalDtype(ORDER)}).sort_values(["method", "beta"])
    is_last, has_all_seeds = rows.step == rows.step.max(), rows.groupby("name").seed.transform("nunique") == SEEDS
    (HERE / "table.md").write_text(markdown(table(rows[is_last & has_all_seeds])) + "\n")
    plot_over_beta(rows[is_last])
    plot_searches(rows[has_all_seeds])


if __name__ == "__main__":
    main()
