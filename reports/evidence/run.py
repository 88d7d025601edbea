"""Compare `rank` and `assess` with cross-validation, and write a CSV for each part and results.md.

From the repository's root: python -m reports.evidence.run [estimators] [groups] [ungrouped]
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import pandas as pd
from sklearn.datasets import load_wine

from reports.evidence import development_sets, parts, real_sets, summary
from reports.evidence.examples import DataSet, of_table

PARTS = {"estimators": parts.estimators, "groups": parts.groups, "ungrouped": parts.ungrouped}


def main() -> None:
    """Run the parts that were asked for, and print the tables."""
    options = _options()
    is_reported = not (options.development or options.sets)
    out = Path(__file__).parent if is_reported else Path(tempfile.mkdtemp(prefix="evidence-"))
    _warm_up()
    for part in options.parts or PARTS:
        splits = 1 if part == "ungrouped" else options.splits
        found = [_measured(part, data, seed) for data in _sets(part, options) for seed in range(splits)]
        if found:
            pd.concat(found).to_csv(out / f"{part}.csv", index=False, float_format="%.4f")
    tables = summary.results(out)
    (out / "results.md").write_text(tables, encoding="utf-8")
    print(tables)
    print(f"Written to {out}", file=sys.stderr)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Any of {', '.join(PARTS)}. By default, all.")
    parser.add_argument("--development", action="store_true", help="Use other data, and write to a temporary folder.")
    parser.add_argument("--sets", nargs="+", metavar="NAME", help="Use only these, and write to a temporary folder.")
    parser.add_argument("--splits", type=int, default=5, help="The number of seeded splits of each set.")
    parser.add_argument("--shared", type=Path, default=Path("../shared"), help="The folder of shared data.")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {', '.join(sorted(unknown))}. Choose from {', '.join(PARTS)}.")
    return options


def _sets(part: str, options: argparse.Namespace) -> Iterable[DataSet]:
    source = development_sets if options.development else real_sets
    readers = {"estimators": source.texts_and_tables, "groups": source.grouped, "ungrouped": source.ungrouped}
    return (data for data in readers[part](options.shared) if not options.sets or data.name in options.sets)


def _warm_up() -> None:
    """Run once on a tiny table and a few sentences, so that no timing includes an import."""
    wine = load_wine(as_frame=True).frame.rename(columns={"target": "label"})
    sentences = wine.assign(text=[f"wine {row} is of kind{label}" for row, label in enumerate(wine.label)])
    for table in wine, sentences:
        _rows("estimators", DataSet("warm-up", of_table(table), 100), 0)


def _measured(part: str, data: DataSet, seed: int) -> pd.DataFrame:
    """A part's rows for one split of a set, under its name and number. Progress goes to standard error."""
    start = time.perf_counter()
    rows = _rows(part, data, seed)
    rows.insert(0, "data", data.name)
    rows.insert(1, "split", seed)
    print(f"{part}: {data.name}, split {seed}: {time.perf_counter() - start:.0f} s", file=sys.stderr)
    return rows


def _rows(part: str, data: DataSet, seed: int) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as work:
        return PARTS[part](data, seed, Path(work))


if __name__ == "__main__":
    main()
