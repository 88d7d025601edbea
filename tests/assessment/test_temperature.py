"""The calibration that `assess` advises, applied as its text says."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.multiclass import OutputCodeClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import vprobe
from tests.made import blobs
from vprobe.assessment.evidence import Evidence
from vprobe.records.check import Check

TRAIN, (X_NEW, Y_NEW) = blobs(400, 8, 4, spread=2.2), blobs(1000, 8, 4, spread=2.2, seed=1)


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (DecisionTreeClassifier(random_state=0), 4),
        (LinearSVC(), 4),
        (LinearSVC(), 2),
        (OutputCodeClassifier(LinearSVC(), random_state=0), 4),
    ],
)
def test_the_advised_formula_calibrates_an_estimator(model, classes):
    train = TRAIN[0], TRAIN[1] % classes
    result = vprobe.assess(model.fit(*train), train)
    logits = eval(result.logits_formula, {"np": np, "model": model, "x": X_NEW})
    assert result.logits_formula in " ".join(str(result).split())
    confidence = softmax(logits / result.temperature, 1).max(1).mean()
    assert confidence == pytest.approx(model.score(X_NEW, Y_NEW % classes), abs=0.05)


def test_the_advised_offset_calibrates_a_network_with_one_logit():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(6000, 4, generator=generator)
    true_logits = 1.5 * x[:, :1] - 3
    y = torch.bernoulli(true_logits.sigmoid(), generator=generator)[:, 0].long()
    # Training with a weight of 9 on the small class adds log 9 to the logit.
    model = torch.nn.Linear(4, 1)
    model.load_state_dict({"weight": torch.tensor([[1.5, 0, 0, 0]]), "bias": torch.tensor([np.log(9) - 3])})
    result = vprobe.assess(model, (x[:1000], y[:1000]), validation=(x[1000:], y[1000:]))
    [offset] = re.findall(r"only one logit, its offset is (\S+)\.", " ".join(str(result).split()))
    z = model(x).detach()
    as_printed = (z / result.temperature + float(offset)).sigmoid()
    two_logits = torch.cat([torch.zeros_like(z), z], 1)
    as_in_the_guide = (two_logits / result.temperature + torch.tensor(list(result.offsets.values()))).softmax(1)
    assert (as_printed - true_logits.sigmoid()).abs().mean() < 0.01
    assert torch.allclose(as_in_the_guide[:, 1:], as_printed, atol=0.005)


def test_the_temperature_allows_for_what_the_evidence_hides():
    logits = 3 * torch.randn(4000, 4)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    evidence = Evidence("stand-ins", logits, labels, torch.arange(4000), Check(True, examples=4000))
    temperature, _ = replace(evidence, hidden_overconfidence=0.1).calibration()
    assert evidence.calibration() == (1, None)
    assert (logits / temperature).softmax(1).amax(1).mean() == pytest.approx(evidence.accuracy - 0.1, abs=0.002)


def test_harsh_evidence_never_makes_a_model_certain():
    logits = 30 * torch.randn(4000, 4)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    evidence = Evidence(
        "stand-ins", logits, labels, torch.arange(4000), Check(True, examples=4000), hidden_overconfidence=-0.1
    )
    doubt = 1 - (logits / evidence.fitted_temperature).softmax(1).amax(1).mean()
    assert doubt == pytest.approx((1 - evidence.accuracy) / 2, abs=0.001)


def test_flattering_evidence_never_makes_a_model_guess():
    logits = 0.5 * torch.randn(4000, 2)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    evidence = Evidence("stand-ins", logits, labels, torch.arange(4000), Check(True), hidden_overconfidence=0.2)
    lead = (logits / evidence.fitted_temperature).softmax(1).amax(1).mean() - 0.5
    assert lead == pytest.approx((evidence.accuracy - 0.5) / 2, abs=0.001)
