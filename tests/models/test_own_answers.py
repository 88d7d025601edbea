"""An estimator's answers are those of its `predict`, and its losses those of its own scores."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.multiclass import OutputCodeClassifier
from sklearn.svm import SVC, LinearSVC

import vprobe
from tests.made import accuracy_in_memory


@pytest.mark.parametrize(
    "model",
    [
        GridSearchCV(FixedThresholdClassifier(LogisticRegression()), {"threshold": [0.1, 0.5]}, scoring="recall"),
        SVC(probability=True, class_weight={0: 1, 1: 10}, random_state=0),
        LinearSVC(),
        OutputCodeClassifier(RidgeClassifier(), code_size=3, random_state=0),
    ],
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_answers_are_those_of_predict(model):
    x, y = make_classification(200, 6, weights=[0.8], class_sep=0.7, flip_y=0.1, random_state=0)
    record = vprobe.measure(model.fit(x, y), (x, y), measures=[])
    assert record.train.accuracy == (model.predict(x) == y).mean()
    assert ("no_probabilities" in [note.code for note in record.notes]) != hasattr(model, "predict_proba")


def test_a_model_that_predicts_its_outputs_numbers_is_read_so_in_every_batch():
    class Numbering:
        classes_ = (1, 2, 3)

        def predict_proba(self, x):
            return np.eye(3)[x[:, 0].astype(int)]

        def predict(self, x):
            return self.predict_proba(x).argmax(1)

    outputs = np.sort(np.arange(6000) % 3)
    assert accuracy_in_memory(Numbering(), np.stack([outputs, outputs], 1).astype(float), outputs + 1) == 1


def test_a_threshold_changes_the_accuracy_and_not_the_loss():
    x, y = make_classification(100, 6, flip_y=0.3, random_state=0)
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.9).fit(x, y)
    fit = vprobe.measure(model, (x, y), measures=[]).train
    assert (fit.accuracy, fit.loss) == pytest.approx((model.score(x, y), log_loss(y, model.predict_proba(x))), 1e-5)


def test_a_head_and_a_list_of_rows_are_refused():
    x, y = make_classification(40, 5, random_state=0)
    model = LogisticRegression().fit(x, y)
    with pytest.raises(vprobe.InputError, match="has no head 'fc'"):
        vprobe.measure(model, (x, y), head="fc")
    with pytest.raises(vprobe.InputError, match="as an array or a DataFrame"):
        vprobe.measure(model, (x.tolist(), pd.Series(y)))
