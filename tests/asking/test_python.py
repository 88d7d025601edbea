"""`vprobe.ask` on models and data in memory."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, recall_score
from sklearn.pipeline import make_pipeline
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import vprobe
from tests.made import blobs, fitted
from tests.text import tiny

TRAIN, (X, Y) = blobs(300, 8, 4, spread=2.5), blobs(4000, 8, 4, spread=3.5, seed=1)
MODELS = {f"after {steps}": fitted(nn.Linear(8, 4), *TRAIN, steps) for steps in (8, 60, 200)}
BEST = MODELS["after 60"]


def test_under_shift_the_intervals_hold_the_truth_and_rank_agrees_with_assess():
    found = []
    for seed in range(10):
        questions = vprobe.ask(MODELS, X, count=30, train=TRAIN, seed=seed)
        answered = questions.answered(Y[questions.rows])
        for entry in vprobe.rank(MODELS, train=TRAIN, validation=answered):
            truth = (MODELS[entry.checkpoint](X).argmax(1) == Y).float().mean()
            found.append(entry.accuracy.low < truth < entry.accuracy.high)
    result = vprobe.assess(MODELS[entry.checkpoint], TRAIN, X, validation=answered)
    assert np.mean(found) > 0.8 and result.accuracy == entry.accuracy and result.asked.inputs == 4000
    assert result.unlabelled_accuracy.value == result.accuracy.value


def test_recalls_other_metrics_and_the_temperature_are_those_of_all_inputs():
    kept = (Y > 0) | (torch.arange(4000) < 1000)
    x, y = X[kept], Y[kept]
    questions = vprobe.ask(BEST, x, 1000, TRAIN)
    answered, probabilities = questions.answered(y[questions.rows]), BEST(x).detach().softmax(1)
    result, predicted = vprobe.assess(BEST, TRAIN, validation=answered), probabilities.argmax(1)
    recalls = [each.recall for each in sorted(result.classes, key=lambda each: each.name)]
    sizes, rows = [question.size for question in questions.by_line.values()], questions.rows
    assert recalls == pytest.approx(recall_score(y[rows], predicted[rows], average=None, sample_weight=sizes), abs=0.01)
    excess = probabilities.amax(1).mean() - (predicted == y).float().mean()
    assert result.overconfidence == pytest.approx(float(excess), abs=0.025)
    [entry] = vprobe.rank(BEST, train=TRAIN, validation=answered, metric="balanced_accuracy")
    assert entry.score == pytest.approx(balanced_accuracy_score(y, predicted), abs=0.025)
    # A plain mean of the asked labels is far off, since the questions are hard ones.
    assert (predicted == y)[questions.rows].float().mean() < result.accuracy.value - 0.05


def test_the_same_inputs_are_asked_in_any_form_and_order():
    rows, order = vprobe.ask(MODELS, X, 20, TRAIN).rows, torch.randperm(4000)
    loader = DataLoader(TensorDataset(X, Y), 64, shuffle=True)
    assert vprobe.ask(dict(reversed(MODELS.items())), loader, 20, TRAIN).rows.tolist() == rows.tolist()
    assert order[vprobe.ask(MODELS, X[order].numpy(), 20, TRAIN).rows].tolist() == rows.tolist()
    assert set(vprobe.ask(MODELS, X, 20, TRAIN, seed=1).rows) != set(rows)


def test_rounds_go_on_until_every_input_has_its_label():
    first = vprobe.ask(MODELS, X[:50], 30, TRAIN)
    second = vprobe.ask(MODELS, count=30, train=TRAIN, validation=first.answered(Y[first.rows].tolist()))
    assert sorted([*first.rows, *second.rows]) == list(range(50))
    answered = second.answered(Y[second.rows].float().numpy())
    truth = (BEST(X[:50]).argmax(1) == Y[:50]).float().mean()
    assert vprobe.assess(BEST, TRAIN, validation=answered).accuracy.value == pytest.approx(truth)
    with pytest.raises(vprobe.InputError, match="every unlabelled input has been asked"):
        vprobe.ask(MODELS, train=TRAIN, validation=answered)
    with pytest.raises(vprobe.InputError, match="a list of 20 labels"):
        second.answered(Y[:19])


def test_labels_in_any_form_and_none_that_may_be_out_of_order():
    train, new = pd.DataFrame(TRAIN[0].numpy()), pd.DataFrame(X[:200].numpy(), index=range(900, 500, -2))
    training, truth = (train, TRAIN[1].numpy() > 1), pd.Series(Y[:200].numpy() > 1, new.index)
    model = LogisticRegression().fit(*training)
    questions = vprobe.ask(model, new, 10, training)
    labels = truth.iloc[questions.rows]
    forms = labels, labels.to_frame(), labels.astype("Int64"), labels.to_numpy(float)[:, None], list(labels.astype(str))
    assert len({vprobe.assess(model, training, validation=questions.answered(each)).accuracy for each in forms}) == 1
    assert "9 have a label" in repr(questions.answered(labels.astype("Int64").shift()))
    for wrong in (labels.sort_index(), dict(enumerate(labels))):
        with pytest.raises(vprobe.InputError, match="rows"):
            questions.answered(wrong)


def test_as_many_more_labels_as_it_says_mostly_decide_a_tie():
    is_blind = lambda inputs: (inputs[:, :1] * 1000).frac().abs() < 0.1  # noqa: E731
    models = {"sees": BEST, "guesses": lambda inputs: BEST(inputs).roll(1, 1).where(is_blind(inputs), BEST(inputs))}
    before, after = [], []
    for seed in range(6):
        first = vprobe.ask(models, X, 30, TRAIN, seed)
        first = first.answered(Y[first.rows])
        best = vprobe.rank(models, train=TRAIN, validation=first)[0]
        before.append(bool(best.tied_with))
        assert (best.more_labels or 0) < 2500
        second = vprobe.ask(models, X, best.more_labels or 1, TRAIN, seed, validation=first)
        best = vprobe.rank(models, train=TRAIN, validation=second.answered(Y[second.rows]))[0]
        after.append(best.checkpoint == "sees" and not best.tied_with)
    assert sum(before) >= 5 and sum(after) >= 4


def test_sentences_that_differ_only_in_their_punctuation_are_told_apart():
    def smiles(texts):
        return np.array([[0.1, 0.9] if text.endswith(")") else [0.9, 0.1] for text in texts])

    train, new = ([f"{word} {at // 2} :{'()'[at % 2]}" for at in range(200)] for word in ("old", "new"))
    questions = vprobe.ask(smiles, new, 40, (train, [0, 1] * 100))
    result = vprobe.assess(smiles, (train, [0, 1] * 100), validation=questions.answered(questions.rows % 2))
    assert result.accuracy.value == 1


def test_sentences_are_saved_whole_and_come_back_as_a_dataframe(tmp_path):
    train, new = tiny.reviews(), tiny.reviews(60, seed=1)
    new["text"] = [f'=“{at}”, "and"\n{text * 30}' for at, text in enumerate(new.text)]
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(train.text, train.label)
    training, texts = (train.text.tolist(), train.label), new.text.tolist()
    questions = vprobe.ask(model, texts, 25, training)
    assert questions.save(tmp_path / "q.csv") is None
    table = pd.read_csv(tmp_path / "q.csv")
    assert table.iloc[:, 2].tolist() == [f"'{texts[row]}" for row in questions.rows]
    labels = [None, *new.label[questions.rows[1:]]]
    from_table = vprobe.assess(model, training, texts, validation=table.assign(label=labels))
    assert from_table.accuracy == vprobe.assess(model, training, validation=questions.answered(labels)).accuracy
    assert from_table.asked.labels == 24
    new.to_csv(tmp_path / "new.csv", index=False)
    from_file = vprobe.assess(model, training, tmp_path / "new.csv", validation=questions.answered(labels))
    assert from_file.accuracy == from_table.accuracy
