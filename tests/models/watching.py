"""Ways to see what an estimator is given, and how it scores from a file."""

from pathlib import Path

import joblib
import numpy as np

import vprobe

LOADER = "import joblib\ndef load(path): return joblib.load(path)"


def accuracy_from(file, model):
    Path("load.py").write_text(LOADER)
    joblib.dump(model, "model.joblib")
    [record] = vprobe.measure_files("model.joblib", file, {"model": "load.py:load"}, measures=[])
    return record.train.accuracy


class Recording:
    """It keeps every table that it is given."""

    seen = []  # noqa: RUF012 (a copy from a file must add to the same list)
    classes_ = np.array([0, 1])

    def __init__(self, table):
        self.feature_names_in_ = np.array(table.columns, object)

    def predict_proba(self, table):
        self.seen.append(table)
        return np.full((len(table), 2), 0.5)
