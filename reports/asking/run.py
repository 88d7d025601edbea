"""The benchmark of `ask`. From the repository's root: python -m reports.asking.run

It uses the networks of the benchmark of stand-ins, and trains those that the folder of weights lacks.
It writes zoos.csv and results.md.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from reports.asking import page
from reports.asking.cases import PLAIN, cases_of
from reports.asking.draws import figures_of_asked, figures_of_random
from reports.standins.zoos import all_zoos

HERE = Path(__file__).parent


def main() -> None:
    """Measure every zoo, and write the table and the page."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--work", type=Path, default=Path("results/standins"), help="The folder of weights.")
    parser.add_argument("--shared", type=Path, default=Path("../shared"), help="The folder of shared data.")
    parser.add_argument("--workers", type=int, default=2, help="The number of processes.")
    options = parser.parse_args()
    places = range(len(all_zoos(options.shared)))
    with ProcessPoolExecutor(options.workers) as pool:
        table = pd.concat(pool.map(partial(_rows_of, options.shared, options.work), places))
    table.to_csv(HERE / "zoos.csv", index=False, float_format="%.4g")
    (HERE / "results.md").write_text(page.results(pd.read_csv(HERE / "zoos.csv")), encoding="utf-8")


def _rows_of(shared: Path, work: Path, place: int) -> pd.DataFrame:
    torch.set_num_threads(1)
    threadpool_limits(1)
    zoo, rows = all_zoos(shared)[place], []
    for case, probabilities, hits in cases_of(zoo, work):
        about = {"zoo": zoo.name, "data_set": zoo.data_set, "case": case, "best": hits.mean(1).max()}
        # One test set has fewer than 300 examples.
        rounds = [(count,) for count in (30, 100, 300) if count < hits.shape[1]] + [(50, 50)] * (case == PLAIN)
        for counts in rounds:
            labels = f"{' + '.join(map(str, counts))} asked"
            rows.append(about | {"labels": labels} | figures_of_asked(probabilities, hits, counts))
        rows += [about | {"labels": f"{count} random"} | figures_of_random(hits, count) for count in (100, 200)]
    return pd.DataFrame(rows)


if __name__ == "__main__":
    main()
