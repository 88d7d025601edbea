"""The committed tables, from which every figure and the fit are replayed without a network."""

import json
from itertools import combinations
from pathlib import Path

import pandas as pd

from vprobe.records.check import Pilots

HERE = Path(__file__).parent
FILES = tuple(HERE / f"{name}.csv" for name in ("networks", "zoos", "classes", "shifts", "temperatures"))
NETWORKS, ZOOS, CLASSES, SHIFTS, TEMPERATURES = FILES
GROUPED = "grouped rows"


def read_networks() -> pd.DataFrame:
    """A row for each network, with its zoo's numbers. Zoos that their groups rule out are of a kind of their own."""
    zoos = pd.read_csv(ZOOS)
    lists = zip(zoos.pilots_real, zoos.pilots_on_stand_ins, zoos.examples, strict=True)
    zoos["pilots"] = [Pilots(json.loads(real), json.loads(found), count) for real, found, count in lists]
    zoos["kind"] = zoos.kind.where(zoos.obstacle.isna(), GROUPED)
    networks = pd.read_csv(NETWORKS).merge(zoos, on="zoo")
    # The grids for photographs and text end each run's name with its architecture. No other kind needs them.
    return networks.assign(architecture=networks.run.str.rpartition("-")[2])


def read_classes() -> pd.DataFrame:
    """A row for each recall and each precision of the networks that get an estimate, with its data set and kind."""
    return _with_data_sets(CLASSES)


def read_shifts() -> pd.DataFrame:
    """A row for each estimate on unlabelled inputs, with its data set and kind."""
    return _with_data_sets(SHIFTS)


def read_temperatures() -> pd.DataFrame:
    """A row for each network that gets an estimate, with its confidences, its data set and its kind."""
    return _with_data_sets(TEMPERATURES)


def _with_data_sets(file: Path) -> pd.DataFrame:
    return pd.read_csv(file).merge(pd.read_csv(ZOOS)[["zoo", "data_set", "kind"]], on="zoo")


def without_tied_architectures(networks: pd.DataFrame) -> pd.DataFrame:
    """The zoos whose first network leads every other architecture by more than the pilots' error."""

    def has_clear_lead(zoo: pd.DataFrame) -> bool:
        best_first = zoo.groupby("architecture").on_stand_ins.max().nlargest(2)
        return best_first.iloc[0] - best_first.iloc[1] > zoo.pilots_off.iloc[0]

    return networks.groupby("zoo").filter(has_clear_lead)


def lost_between_architectures(networks: pd.DataFrame) -> pd.Series:
    """What is lost in each pair of a zoo's architectures in which one has a clear lead."""
    pairs = [
        zoo[zoo.architecture.isin(pair)].assign(zoo=f"{name}: {pair}")
        for name, zoo in networks.groupby("zoo")
        for pair in combinations(zoo.architecture.unique(), 2)
    ]
    return lost_by(without_tied_architectures(pd.concat(pairs)))


def lost_within_architectures(networks: pd.DataFrame) -> pd.Series:
    """What is lost by choosing among the networks of one architecture."""
    return lost_by(networks, among=("zoo", "architecture"))


def lost_by(networks: pd.DataFrame, score: str = "on_stand_ins", among: tuple[str, ...] = ("zoo",)) -> pd.Series:
    """For each zoo, or each of its runs, the best test accuracy less that of the networks with the best score."""
    groups = networks.groupby(list(among), sort=False)
    chosen = networks[networks[score] == groups[score].transform("max")]
    lost = groups.test_accuracy.max() - chosen.groupby(list(among)).test_accuracy.mean()
    return lost[groups.size() > 1]
