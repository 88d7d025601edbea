"""The benchmark of stand-ins. From the repository's root: python -m reports.standins.run [all|fit]

`all` trains and measures what the folder of weights lacks, writes the tables, and then fits.
`fit` reads the tables alone, and writes vprobe/records/fitted.json, results.md and the plot.

The folder of weights also keeps each zoo's logits and tables. After changing how those are computed, delete
every file there that does not end in .pt.
"""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from reports.standins import page, tables
from reports.standins.class_fitting import with_left_out_intervals
from reports.standins.fitting import fit_all, with_left_out_estimates
from reports.standins.shift_fitting import with_left_out_margins
from vprobe.records import fitted


def main() -> None:
    """Run the step that was asked for."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", nargs="?", choices=["all", "fit"], default="all")
    parser.add_argument("--work", type=Path, default=Path("results/standins"), help="The folder of weights.")
    parser.add_argument("--shared", type=Path, default=Path("../shared"), help="The folder of shared data.")
    options = parser.parse_args()
    if options.step == "all":
        _measure_all(options.shared, options.work)
    networks, classes, shifts = tables.read_networks(), tables.read_classes(), tables.read_shifts()
    fit, judged = fit_all(networks, classes, shifts), with_left_out_estimates(networks)
    fitted.FILE.write_text(json.dumps(asdict(fit), indent=1) + "\n", encoding="utf-8")
    classes, shifts = with_left_out_intervals(classes), with_left_out_margins(shifts)
    text = page.results(judged, classes, tables.read_temperatures(), shifts, fit)
    (tables.HERE / "results.md").write_text(text, encoding="utf-8")
    page.plot(judged, tables.HERE / "estimates.png")


def _measure_all(shared: Path, work: Path) -> None:
    from reports.standins.measuring import measure
    from reports.standins.zoos import all_zoos

    zoos, measured = all_zoos(shared), []
    while zoos:
        # A zoo holds its data, so it is dropped once it is measured.
        print(f"{zoos[0].name}, of {len(zoos)} that are left", file=sys.stderr)
        measured.append(measure(zoos.pop(0), work))
    for file, parts in zip(tables.FILES, zip(*measured, strict=True), strict=True):
        pd.concat(parts).to_csv(file, index=False, float_format="%.5g")


if __name__ == "__main__":
    main()
