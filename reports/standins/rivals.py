"""V-minimality and the paper's four baselines, for each network of a zoo."""

from pathlib import Path

import pandas as pd

import vprobe
from reports.standins.zoos import Zoo

MEASURES = "v_minimality", "entropy", "path_norm", "gradient_variance", "sharpness"
# Less effort than --quick takes, so that all networks are measured within an hour of one core.
SETTINGS = {"sharpness": {"searches": 1, "batch_size": 32, "examples": 256}, "gradient_variance": {"examples": 32}}
SAMPLE = 2000


def rival_measures(zoo: Zoo, work: Path) -> pd.DataFrame:
    """A row for each network, with its training loss and accuracy. A measure that does not apply is empty."""
    train = zoo.splits[0].inputs, zoo.splits[0].labels
    rows = []
    for name, network in zoo.networks(work):
        record = vprobe.measure(network, train, measures=MEASURES, quick=True, settings=SETTINGS, sample=SAMPLE)
        values = {measure: record.measures[measure].value for measure in MEASURES}
        rows.append(
            {"network": name, "train_loss": record.train.loss, "train_accuracy": record.train.accuracy, **values}
        )
    return pd.DataFrame(rows)
