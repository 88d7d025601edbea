"""Train and measure each zoo, and join the results into the tables that are committed. Finished steps are kept."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

from reports.standins.answering import answers_of
from reports.standins.by_class import rates_by_class
from reports.standins.folds import cross_validated
from reports.standins.ideas import scores_of_ideas
from reports.standins.rivals import rival_measures
from reports.standins.shifting import estimates_under_changes
from reports.standins.temperatures import confidences
from reports.standins.zoos import Zoo
from vprobe.files import write_atomically
from vprobe.standins.fitting import VERSION


def measure(zoo: Zoo, work: Path) -> tuple[pd.DataFrame, ...]:
    """The zoo's rows of each of the tables in `tables.FILES`."""
    folder = work / zoo.name
    about_file = folder / f"zoo-{VERSION}.csv"

    def answers() -> pd.DataFrame:
        rows, about = answers_of(zoo, work)
        write_atomically(about_file, pd.DataFrame([about]).to_csv(index=False))
        return rows

    networks = _kept(folder / f"answers-{VERSION}.csv", answers)
    for name, step in ("folds", cross_validated), ("rivals", rival_measures), ("ideas", scores_of_ideas):
        networks = networks.merge(_kept(folder / f"{name}.csv", partial(step, zoo, work)), "left", "network")
    classes = _kept(folder / f"classes-{VERSION}.csv", partial(rates_by_class, zoo, work))
    shifts = _kept(folder / f"shifts-{VERSION}.csv", partial(estimates_under_changes, zoo, work))
    temperatures = _kept(folder / f"temperatures-{VERSION}.csv", partial(confidences, zoo, work))
    for rows in networks, classes, shifts, temperatures:
        rows.insert(0, "zoo", zoo.name)
    names = pd.DataFrame([{"zoo": zoo.name, "data_set": zoo.data_set}])
    return networks, names.join(pd.read_csv(about_file)), classes, shifts, temperatures


def _kept(file: Path, compute: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    if not file.exists():
        write_atomically(file, compute().to_csv(index=False))
    return pd.read_csv(file)
