"""Plots and sheets of pictures, as PNG or PDF."""

import io
import warnings
from collections.abc import Mapping, Sequence
from math import ceil
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from vprobe.files import check_suffix, write_atomically
from vprobe.records.estimate import METRIC_NAMES, Estimate
from vprobe.report.sections import by_tau
from vprobe.stats.analysis import Analysis
from vprobe.stats.comparison import in_order
from vprobe.tables.model import TARGETS

BLUE, ORANGE = "#2166ac", "#d9822b"
SUFFIXES = (".png", ".pdf")
MOST_PANELS = 12


def save(figure: Figure, path: Path) -> None:
    """Write PNG or PDF, as the suffix says."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(buffer, format=check_suffix(path, SUFFIXES)[1:], dpi=130)
    write_atomically(path, buffer.getvalue())


def literal(text: object) -> str:
    """Text as a label of one short line, in which Matplotlib sees no formula between dollar signs."""
    words = " ".join(str(text).split())
    return (words if len(words) <= 48 else words[:47] + "…").replace("$", r"\$")


def panels(count: int, width: float, height: float, across: int = 4) -> tuple[Figure, list[Any]]:
    """A figure of `count` axes, each of this size in inches."""
    columns = min(count, across)
    rows = ceil(count / columns)
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for one in axes:
        one.spines[["top", "right"]].set_visible(False)
    return figure, axes


def error_bars(axes: Any, points: Mapping[Any, Estimate], label: str) -> None:
    """Draw a line through some estimates, with their standard errors."""
    heights = np.array([point.value for point in points.values()], dtype=float)
    errors = [point.stderr or 0 for point in points.values()]
    axes.errorbar(list(points), heights, errors, marker="o", capsize=3, label=label)


def save_all(analysis: Analysis, folder: Path, suffix: str) -> None:
    """Save the intervals, the scatter plots and the heat map of each target."""
    for gap in analysis.targets:
        save(intervals(analysis, gap), folder / f"intervals-{gap}.{suffix}")
        save(scatters(analysis, gap), folder / f"scatter-{gap}.{suffix}")
        if analysis.design.values:
            save(heat_map(analysis, gap), folder / f"psi-{gap}.{suffix}")


def intervals(analysis: Analysis, gap: str) -> Figure:
    """A plot of each predictor's τ with its interval."""
    shown = [predictor for predictor in by_tau(analysis, gap) if predictor.scores[gap].tau.value is not None][::-1]
    figure, [axes] = panels(1, 7, 1.4 + 0.27 * len(shown))
    for row, predictor in enumerate(shown):
        tau, colour = predictor.scores[gap].tau, ORANGE if predictor.hparam else BLUE
        axes.plot(tau.value, row, "o", color=colour)
        if tau.interval:
            axes.plot(tau.interval, [row, row], color=colour)
    axes.axvline(0, color="grey", linewidth=0.8)
    if gap == "accuracy" and analysis.ceiling.value is not None:
        axes.axvline(analysis.ceiling.value, color="black", linestyle=":", label="noise ceiling")
        figure.legend(loc="outside upper right", frameon=False)
    axes.set_yticks(range(len(shown)), [literal(predictor.name) for predictor in shown])
    axes.set_ylim(-0.7, len(shown) - 0.3)
    axes.locator_params("x", steps=[1, 2, 5, 10])
    axes.set_xlabel(f"Kendall's τ with the {TARGETS[gap].title}\n(95% interval, {len(analysis.models)} models)")
    return figure


def scatters(analysis: Analysis, gap: str) -> Figure:
    """A scatter plot of each measure against the gap, coloured by the hyperparameter that predicts it best."""
    figure, axes = panels(len(analysis.measures), 3.2, 2.8)
    hparam = next((predictor.hparam for predictor in by_tau(analysis, gap) if predictor.hparam), None)
    labels = analysis.design.values[hparam] if hparam else [None] * len(analysis.models)
    levels = in_order(labels)
    palette = colormaps["viridis"](0.85 * np.arange(len(levels)) / max(1, len(levels) - 1))
    colours = palette[[levels.index(label) for label in labels]]
    for one, measure in zip(axes, (p for p in by_tau(analysis, gap) if not p.hparam), strict=True):
        one.scatter(measure.values_for(gap), analysis.targets[gap], c=colours, s=12, alpha=0.8, linewidths=0)
        _round_ticks(one, measure.values_for(gap))
        tau = measure.scores[gap].tau.value
        one.set_title("no τ" if tau is None else f"τ = {tau:z.2f}", fontsize=10)
        one.set(xlabel=fill(literal(measure.name), 32), ylabel=TARGETS[gap].title)
    if hparam:
        for place in range(0, len(levels), ceil(len(levels) / 6)):
            axes[0].scatter([], [], color=palette[place], label=" " + literal(f"{hparam} = {levels[place]}"))
        figure.legend(loc="outside upper center", ncols=min(6, len(axes) + 1), frameon=False)
    return figure


def _round_ticks(axes: Any, values: np.ndarray) -> None:
    """Write each tick in full, since a common factor or offset would stand where the axis's name does."""
    known = values[np.isfinite(values)]
    if len(known) and 0 < 50 * known.min() < known.max():
        axes.set_xscale("log")
        axes.xaxis.get_major_locator().set_params(numticks=5)
        return
    axes.locator_params(nbins=4, steps=[1, 2, 5, 10])
    axes.xaxis.set_major_formatter("{x:z.10g}")
    axes.yaxis.set_major_formatter("{x:z.10g}")


def heat_map(analysis: Analysis, gap: str) -> Figure:
    """A heat map of Ψ for each measure and hyperparameter."""
    measures, names = [p for p in by_tau(analysis, gap) if not p.hparam], list(analysis.design.values)
    values = np.array([[part.value for part in m.scores[gap].psi_by.values()] for m in measures], dtype=float)
    figure, [axes] = panels(1, 3.5 + 0.8 * len(names), 1.6 + 0.35 * len(measures))
    figure.colorbar(axes.imshow(values, cmap="RdBu", vmin=-1, vmax=1, aspect="auto"), label="Ψ")
    for (row, column), value in np.ndenumerate(values):
        text = "n/a" if np.isnan(value) else f"{value:z.2f}"
        axes.text(column, row, text, ha="center", va="center", color="white" if abs(value) > 0.6 else "black")
    axes.set_xticks(range(len(names)), map(literal, names), rotation=30, ha="right")
    axes.set_yticks(range(len(measures)), [literal(measure.name) for measure in measures])
    axes.set(title=f"Ψ on the {TARGETS[gap].title}", xlabel="the hyperparameter that changes", ylabel="measure")
    return figure


def families(found: Mapping[tuple[int, int, float], Estimate]) -> Figure:
    """A plot of V-minimality by (depth, width, share of weights kept). With one width, the shares make the axis."""
    figure, [axes] = panels(1, 6, 4)
    _, widths, shares = map(set, zip(*found, strict=True))
    by_share = len(widths) == 1 and len(shares) > 1
    lines: dict[str, dict[float, Estimate]] = {}
    for (depth, width, kept), estimate in found.items():
        pruning = f", {kept:g} of the weights" if kept < 1 else ""
        other = f", width {width}" if by_share else pruning
        lines.setdefault(f"depth {depth}{other}", {})[kept if by_share else width] = estimate
    for label, line in lines.items():
        error_bars(axes, line, label)
    axes.axhline(next(iter(found.values())).details["ceiling"], color="black", linestyle=":", label="ceiling, H[N|Y]")
    axes.set_xlim(min(line) / 1.2, max(line) * 1.2)
    axes.set_xscale("log", base=2)
    axes.set_xticks(list(line), map("{:g}".format, line))
    axes.set_xlabel("share of the probe's weights that are kept" if by_share else "width of the probe")
    axes.set(ylabel="information found (nats)", ylim=(0, None))
    axes.legend()
    return figure


def along_runs(runs: Mapping[str, Sequence[Any]]) -> Figure:
    """A panel for each of the leading runs, with the checkpoint that `rank` would keep."""
    figure, panel_axes = panels(min(len(runs), MOST_PANELS), 4.6, 3.4, across=3)
    for axes, (name, run) in zip(panel_axes, runs.items(), strict=False):
        best, progress = min(run, key=lambda entry: entry.rank), [entry.progress for entry in run]
        if best.stand_in_accuracy is None:
            axes.plot(progress, [entry.value for entry in run], "o-", color=BLUE)
        else:
            if best.train_accuracy is not None:
                axes.plot(progress, [entry.train_accuracy for entry in run], "o-", color="grey", label="training set")
            axes.plot(progress, [entry.score for entry in run], "o-", color=BLUE, label=best.evidence or "stand-ins")
        axes.axvline(best.progress, color=ORANGE, linestyle=":", label=f"best: {best.unit} {best.progress:g}")
        axes.set(
            xlabel=best.unit,
            ylabel=literal(best.measure) if best.stand_in_accuracy is None else METRIC_NAMES[best.metric],
        )
        axes.set_title(literal(name[-48:]), fontsize=10)
        axes.locator_params("x", integer=True, nbins=6, steps=[1, 2, 5, 10])
        axes.legend(frameon=False)
    return figure


def save_images(images: Sequence[Any], titles: Sequence[str], path: Path, across: int = 8) -> None:
    """Draw what `Inputs.picture` gives for some inputs, to a .png or .pdf file."""
    figure, all_axes = panels(len(images), 1.4, 1.7, across)
    for axes, image, title in zip(all_axes, images, titles, strict=True):
        axes.imshow(image.expand(3, -1, -1).permute(1, 2, 0).numpy())
        axes.set_title("\n".join(literal(line[:22]) for line in title.split("\n")), fontsize=8)
        axes.axis("off")
    save(figure, path)
