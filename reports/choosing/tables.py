"""How well `vprobe rank` chose, from the records that the Makefile leaves: python tables.py RECORDS OUT."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from vprobe.report.markup import markdown
from vprobe.stats import intervals, kendall
from vprobe.stats.ranking import expected_accuracy
from vprobe.tables.model import ModelRow, numbers_of
from vprobe.tables.sources import load_models
from vprobe.text_table import Table

NEW_ZOOS = ("recipes", "fine-tuning", "tabular", "text")
LABELS, DRAWS = 1000, 50
WAYS = ("rank", "training accuracy", f"{LABELS:,} real labels")


def per_model(models: list[ModelRow]) -> pd.DataFrame:
    """What each way of choosing sees of each model."""
    rows = []
    for model in models:
        [estimate] = model.measures["gap_score"]
        name = model.keys.get("run") or Path(model.name).name
        numbers: dict[str, object] = {"gap_score": estimate.value, "gap_score_stderr": estimate.stderr}
        numbers["gap_score_stand_ins"], numbers["gap_score_accuracy_drop"] = estimate.recipe, True
        rows.append({"name": name, **model.fits, **numbers})
    hparams = pd.DataFrame([model.hparams for model in models]).astype(str)
    return pd.DataFrame(rows).join(hparams.loc[:, hparams.nunique() > 1].add_prefix("hparams."))


def preferences(models: list[ModelRow]) -> list[np.ndarray]:
    """For each way but the last, a number for each model. The largest is chosen."""
    on_stand_ins = np.array([expected_accuracy(model, *model.measures["gap_score"]) for model in models])
    return [on_stand_ins, numbers_of(models, "train_accuracy")]


def with_labels(models: list[ModelRow]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Accuracies on some test examples, and on all the others."""
    correct = np.stack([model.test_answers.by_example() for model in models if model.test_answers])
    for seed in range(DRAWS):
        some, others = np.split(np.random.default_rng(seed).permutation(correct.shape[1]), [LABELS])
        yield correct[:, some].mean(1), correct[:, others].mean(1)


def accuracies(models: list[ModelRow]) -> np.ndarray:
    """On the whole test set."""
    return numbers_of(models, "test_accuracy")


def taus(models: list[ModelRow]) -> list[float]:
    """Of each way, with test accuracy."""
    of_labels = np.mean([kendall.tau(*parts) for parts in with_labels(models)])
    return [*(kendall.tau(way, accuracies(models)) for way in preferences(models)), float(of_labels)]


def losses(models: list[ModelRow]) -> list[float]:
    """The points of test accuracy that each way's choice loses. Among equals it chooses at random."""
    truth = accuracies(models)
    chosen = [truth[way == way.max()].mean() for way in preferences(models)]
    chosen.append(np.mean([truth[some == some.max()].mean() for some, _ in with_labels(models)]))
    return [100 * (truth.max() - accuracy) for accuracy in chosen]


def resampled(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """τ on the models, and on each resample of them."""
    return kendall.weighted_tau(x, y, intervals.resampling_weights(np.arange(len(x)), 0))


def with_interval(values: np.ndarray) -> str:
    """From what `resampled` gave."""
    return "{:z.2f} [{:z.2f}, {:z.2f}]".format(values[0], *np.nanpercentile(values[1:], [2.5, 97.5]))


def new_zoos(zoos: dict[str, list[ModelRow]]) -> Iterator[Table]:
    """The order of all models, and the one that is kept."""
    rows, lost = [], []
    for name in NEW_ZOOS:
        models, truth = zoos[name], accuracies(zoos[name])
        own = with_interval(resampled(preferences(models)[0], truth))
        about = (
            str(len(models)),
            f"{100 * truth.min():.1f} to {100 * truth.max():.1f}",
            per_model(models).gap_score_stand_ins[0],
        )
        rows.append([name, *about, own, *(f"{tau:z.2f}" for tau in taus(models)[1:])])
        lost.append([name, *(f"{points:.1f}" for points in (*losses(models), 100 * (truth.max() - truth.mean())))])
    rows.append(["mean", "", "", "", *(f"{tau:z.2f}" for tau in np.mean([taus(zoos[name]) for name in NEW_ZOOS], 0))])
    yield Table("τ with test accuracy", ["zoo", "models", "test accuracy, %", "stand-ins", *WAYS], rows)
    yield Table("Points of test accuracy that the first choice loses", ["zoo", *WAYS, "a random choice"], lost)


def earlier_zoos(zoos: dict[str, list[ModelRow]]) -> Table:
    """gap_score against the accuracy gap."""
    parts = {name: [m for m in zoos[name] if m.number("train_loss") < 0.03] for name in ("vgg-zoo", "nin-zoo")}
    parts["public models, quick"] = [model for model in zoos["public"] if "akamaster" not in model.name]
    parts["the shallow ones, quick"] = [model for model in zoos["public"] if model.hparams["family"] == "shallow"]
    parts["the shallow ones, in full"] = zoos["shallow"]
    parts["report-mlp"], rows = [model for model in zoos["report-mlp"] if model.converged is not False], []
    for name, models in parts.items():
        table, gaps = per_model(models), numbers_of(models, "accuracy_gap")
        tau = with_interval(resampled(table.gap_score.to_numpy(), gaps))
        rows.append([name, str(len(models)), table.gap_score_stand_ins[0], tau])
    return Table("τ with the accuracy gap", ["zoo", "models", "stand-ins", "gap_score"], rows)


def noisy_runs(models: list[ModelRow]) -> Table:
    """A row for each data set and share of wrong labels, with the mean over its runs."""
    rows = []
    for run in {model.keys["run"] for model in models}:
        epochs = [model for model in models if model.keys["run"] == run]
        rows.append([epochs[0].hparams["data"], epochs[0].hparams["label_noise"], *losses(epochs)])
    runs = pd.DataFrame(rows, columns=["data", "noise", *WAYS])
    means = runs.groupby(["data", "noise"]).mean().iterrows()
    cells = [[data, f"{noise:.0%}", *(f"{points:.1f}" for points in row)] for (data, noise), row in means]
    cells.append(["mean", "", *(f"{runs[way].mean():.1f}" for way in WAYS)])
    return Table("Points lost against the best saved epoch", ["data", "labels randomized", *WAYS], cells)


def main(records: Path, out: Path) -> None:
    """Write results.md, and a CSV of each zoo's models that `vprobe correlate` reads."""
    zoos: dict[str, list[ModelRow]] = {folder.name: load_models(folder) for folder in sorted(records.iterdir())}
    (out / "models").mkdir(exist_ok=True)
    for name, models in zoos.items():
        per_model(models).to_csv(out / f"models/{name}.csv", index=False, float_format="%.6g")
    tables = [*new_zoos(zoos), noisy_runs(zoos["noise"]), earlier_zoos(zoos)]
    (out / "results.md").write_text("\n\n".join(map(markdown, tables)) + "\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
