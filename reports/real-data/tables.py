"""How well `rank` chooses on the zoos of grids.toml, and whether its self-check knows.

From the repository's root: python reports/real-data/tables.py SHARED WORK. WORK keeps the trained models.
"""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import kendalltau
from zoos import ZOOS, Zoo

import vprobe
from vprobe.pipeline.in_memory import HeldData
from vprobe.report.markup import markdown
from vprobe.text_table import Table

LABELS, DRAWS, CLEAR_GAP = 1000, 50, 0.03


def copies(inputs: Any, labels: torch.Tensor) -> Any:
    """A bad generator: the examples themselves."""
    return inputs


def strangers(inputs: Any, labels: torch.Tensor) -> Any:
    """A bad generator: another example, of any class."""
    order = np.roll(np.arange(len(labels)), 1)
    return inputs.iloc[order].reset_index(drop=True) if hasattr(inputs, "iloc") else inputs[order]


def jumbled(inputs: Any, labels: torch.Tensor) -> Any:
    """A poor generator: every second column is that of another example, of any class."""
    other, made = strangers(inputs, labels), inputs.copy() if hasattr(inputs, "iloc") else inputs.clone()
    if hasattr(inputs, "iloc"):
        made[made.columns[::2]] = other[made.columns[::2]]
    else:
        made[..., ::2] = other[..., ::2]
    return made


@dataclass
class Measured:
    """A zoo's models, with which test examples each gets right."""

    zoo: Zoo
    runs: list[dict[str, Any]]
    models: list[Any]
    correct: np.ndarray

    @classmethod
    def of(cls, zoo: Zoo, work: Path) -> "Measured":
        """Models are trained unless they are there."""
        runs, models = map(list, zip(*zoo.models(work), strict=True))
        inputs, labels = zoo.test
        with torch.no_grad():
            parts = inputs if isinstance(inputs, tuple) else (inputs,)
            predicted = [m.predict(inputs) if hasattr(m, "predict") else m(*parts).argmax(1).numpy() for m in models]
        return cls(zoo, runs, models, np.stack(predicted) == np.asarray(labels))

    def scores(self, examples: Any = slice(None)) -> np.ndarray:
        """Each model's metric on these test examples."""
        correct, labels = self.correct[:, examples], np.asarray(self.zoo.test[1])[examples]
        if self.zoo.metric == "accuracy":
            return correct.mean(1)
        return np.mean([correct[:, labels == label].mean(1) for label in np.unique(labels)], 0)

    def estimates(self, stand_ins: Any = None) -> list[vprobe.Estimate]:
        """gap_score of each model."""
        data = HeldData(self.zoo.train)
        records = (vprobe.measure(model, data, measures="gap_score", stand_ins=stand_ins) for model in self.models)
        return [record.measures["gap_score"] for record in records]

    def on_stand_ins(self, estimates: list[vprobe.Estimate]) -> np.ndarray:
        """Each model's metric, as `rank` orders by it."""
        return np.array([estimate.details[f"stand_in_{self.zoo.metric}"] for estimate in estimates])

    def with_labels(self) -> np.ndarray:
        """The mean τ of real labels, judged on the other test examples, and the mean loss of their choice."""
        found, truth = [], self.scores()
        for seed in range(DRAWS):
            some, others = np.split(np.random.default_rng(seed).permutation(self.correct.shape[1]), [LABELS])
            chosen = truth[self.scores(some).argmax()]
            found.append([kendalltau(self.scores(some), self.scores(others))[0], truth.max() - chosen])
        return np.mean(found, 0)


def choosing(measured: Measured, out: Path) -> dict[str, Any]:
    """A zoo's row. Its models' own figures go to a CSV."""
    estimates, truth = measured.estimates(), measured.scores()
    found, (labels_tau, labels_loss) = measured.on_stand_ins(estimates), measured.with_labels()
    models = pd.DataFrame(measured.runs).assign(test_score=truth, stand_in_score=found)
    models["gap_score"] = [estimate.value for estimate in estimates]
    fits = models.gap_score + [estimate.details["stand_in_accuracy"] for estimate in estimates]
    models["gap"] = fits - measured.correct.mean(1)
    models.to_csv(out / f"{measured.zoo.name}.csv", index=False, float_format="%.5g")
    clear = models[models.gap.abs() > CLEAR_GAP]
    return {
        "zoo": measured.zoo.name,
        "models": str(len(truth)),
        "real score, %": f"{100 * truth.min():.1f} to {100 * truth.max():.1f}",
        "stand-ins": estimates[0].recipe,
        "τ": kendalltau(found, truth)[0],
        "τ of labels": labels_tau,
        "points lost": 100 * (truth.max() - truth[found.argmax()]),
        "lost by labels": 100 * labels_loss,
        "points off": 100 * np.abs(found - truth).mean(),
        "gaps of the right sign": f"{(clear.gap * clear.gap_score > 0).sum()} of {len(clear)}",
    }


def checking(measured: Measured, stand_ins: Any) -> dict[str, Any]:
    """The self-check of one generator on one zoo, beside the truth."""
    estimates = measured.estimates(stand_ins)
    check = estimates[0].checks[measured.zoo.metric]
    return {
        "data": measured.zoo.name,
        "stand-ins": getattr(stand_ins, "__name__", estimates[0].recipe),
        "τ on pilots": check.tau,
        "points off on pilots": 100 * (check.accuracy_error or 0),
        "self-check": "passed" if check.passed else "failed",
        "real τ": kendalltau(measured.on_stand_ins(estimates), measured.scores())[0],
    }


def as_table(title: str, rows: list[dict[str, Any]], notes: list[str]) -> Table:
    """Numbers get two decimals."""
    cells = [[f"{cell:z.2f}" if isinstance(cell, float) else str(cell) for cell in row.values()] for row in rows]
    return Table(title, list(rows[0]), cells, notes)


def main(shared: Path, work: Path) -> None:
    """Write results.md and a CSV for each zoo, beside this file."""
    here = Path(__file__).parent
    zoos = [Measured.of(make(shared), work) for make in ZOOS]
    rows = [choosing(measured, here) for measured in zoos]
    rows.append(dict.fromkeys(rows[0], "") | {"zoo": "mean"} | pd.DataFrame(rows).mean(numeric_only=True).to_dict())
    notes = [f"Labels are {LABELS:,} real ones, averaged over {DRAWS} draws. Signs count for gaps over 3 points."]
    tables = [as_table("Choosing on real data", rows, notes)]
    print(markdown(tables[0]), flush=True)
    rows = []
    for measured, chosen in zip(zoos, tables[0].rows, strict=False):
        rival = "swap" if chosen[3] != "swap" else "swap+teacher"
        rows += [checking(measured, using) for using in (None, rival, copies, jumbled, strangers)]
    tables.append(as_table("The self-check beside the truth", rows, []))
    (here / "results.md").write_text("\n\n".join(map(markdown, tables)) + "\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
