"""Which terms the estimate should have: each candidate's error, with each data set left out in turn."""

import pandas as pd
from sklearn.linear_model import QuantileRegressor

from reports.standins.fitting import estimable
from vprobe.assessment.accuracy import bias_of

BIAS = "the pilots' bias"


def errors_by_terms(networks: pd.DataFrame) -> pd.DataFrame:
    """The mean absolute error for each set of terms, by kind of data. The `networks` are those that get an estimate."""
    rows = estimable(networks)
    terms = pd.DataFrame(
        {
            BIAS: rows.pilots.map(bias_of),
            "a constant": 1.0,
            "the drop from training accuracy": rows.train_accuracy - rows.on_stand_ins,
            "the lead over the best pilot": rows.on_stand_ins - [max(pilots.real) for pilots in rows.pilots],
        },
        rows.index,
    )
    errors = {"none": rows.on_stand_ins - rows.test_accuracy}
    errors[BIAS] = _left_out_errors(rows, terms[[BIAS]])
    errors |= {f"that, and {name}": _left_out_errors(rows, terms[[BIAS, name]]) for name in terms.columns[1:]}
    return pd.DataFrame(errors).abs().groupby(rows.kind, sort=False).mean().T


def _left_out_errors(rows: pd.DataFrame, terms: pd.DataFrame) -> pd.Series:
    errors = rows.on_stand_ins - rows.test_accuracy
    parts = []
    for _, own in rows.groupby("data_set"):
        regression = QuantileRegressor(alpha=0, fit_intercept=False).fit(terms.drop(own.index), errors.drop(own.index))
        parts.append(errors[own.index] - regression.predict(terms.loc[own.index]))
    return pd.concat(parts)
