"""What the benchmark rules out is withheld, and what takes its place."""

import json
import zlib
from dataclasses import asdict

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import vprobe
from reports.standins import fitting, tables
from tests.made import blobs, fitted
from tests.released.test_stand_ins import LABELS, bag_of_words, sentences, tokenize
from tests.standins.test_real_data import pool_of
from vprobe.callbacks.watching import Watcher
from vprobe.inputs.base import CPU
from vprobe.notes import Caution
from vprobe.records import fitted as shipped
from vprobe.records.check import Check
from vprobe.report.cautions import about_order
from vprobe.standins import encoder
from vprobe.standins.checking import SelfCheck
from vprobe.standins.judging import Truth, best_recipe
from vprobe.standins.scoring import Tally
from vprobe.stats.ranking import Score, ScoreRow
from vprobe.tables.model import ModelRow


def test_the_shipped_constants_are_the_fit_of_the_committed_tables():
    assert asdict(fitting.fit_all(tables.read_networks(), tables.read_classes(), tables.read_shifts())) == json.loads(
        shipped.FILE.read_text()
    )


def test_a_left_out_estimate_does_not_depend_on_its_own_data_sets_truth():
    networks = tables.read_networks()
    changed = networks.assign(test_accuracy=networks.test_accuracy - 0.2 * (networks.data_set == "census"))
    before, after = (fitting.with_left_out_estimates(each).set_index("data_set") for each in (networks, changed))
    assert before.high["census"].tolist() == after.high["census"].tolist()
    assert before.high["mnist"].tolist() != after.high["mnist"].tolist()


def reader(errors, seed):
    """A model of sentences that start with their class. It errs on a fixed share of them."""

    def answer(texts):
        draws = np.array([zlib.crc32(f"{seed} {text}".encode()) % 1000 for text in texts])
        classes = np.array([int(text.split()[0] == "yes") for text in texts])
        return 0.1 + 0.8 * np.eye(2)[classes ^ (draws < 1000 * errors)]

    return answer


def statements(count, seed):
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    return [" ".join([["no", "yes"][label], *map(str, random.integers(999, size=5))]) for label in labels], labels


def test_models_of_text_get_no_order_no_estimate_and_no_recommendation():
    ranking = vprobe.rank({"b": reader(0.0, 0), "a": reader(0.2, 1)}, train=statements(200, 0))
    assert [(e.checkpoint, e.accuracy, e.recommended, e.behind, e.tied_with) for e in ranking] == [
        ("a", None, False, None, [2]),
        ("b", None, False, None, [1]),
    ]
    assert "no stand-in is known to work for text" in ranking.verdict()
    assert "--validation" in str(ranking) and "--unlabelled" in str(ranking) and "The best first" not in str(ranking)


@pytest.mark.parametrize("extra", [0, -1])
def test_enough_models_of_text_are_chosen_by_their_vote(extra):
    count = shipped.fitted().on("text").fewest_voters + extra
    models = {f"model {place}": reader(0.02 if place == 3 else 0.2, place) for place in range(count)}
    ranking = vprobe.rank(models, train=statements(200, 0), unlabelled=statements(600, 1)[0])
    first = ranking[0]
    assert (first.checkpoint, first.evidence, first.recommended) == ("model 3", "vote", not extra)
    assert (first.accuracy, first.unlabelled_accuracy, first.stand_in_accuracy) == (None, None, None)
    assert ("a vote needs" in ranking.verdict()) == bool(extra)


def test_one_space_in_text_without_spaces_changes_nothing():
    random = np.random.default_rng(0)
    texts = ["".join(map(chr, 0x4E00 + random.integers(50, size=20))) for _ in range(60)]
    spaced = [f"{text[:10]} {text[10:]}" for text in texts]
    made = vprobe.stand_ins((spaced, np.arange(60) % 2), "mix").made.examples.inputs.plain()
    clauses = {clause for text in spaced for clause in text.split()}
    assert np.mean([text.split()[0] in clauses for text in made]) < 0.1


def waves(is_aligned):
    """Series whose class is their frequency."""
    generator, labels = torch.Generator().manual_seed(0), torch.arange(180) % 3
    phases = torch.rand(180, 1, generator=generator) * (0 if is_aligned else 2 * torch.pi)
    clean = ((3 + labels[:, None]) * torch.linspace(0, 2 * torch.pi, 64) + phases).sin()
    return clean + 1.2 * torch.randn(180, 64, generator=generator), labels


@pytest.mark.parametrize("as_frame", [False, True])
def test_series_that_are_not_aligned_are_withheld(as_frame):
    def check_of(x, y):
        return vprobe.stand_ins((pd.DataFrame(x.numpy()).add_prefix("t") if as_frame else x, y)).check

    assert check_of(*waves(False)).obstacle == "no stand-in is known to work for series that are not aligned"
    assert check_of(*waves(True)).kind == "tables"


def test_a_callback_logs_only_what_can_order_the_epochs_of_a_run():
    train = waves(False)
    model = fitted(nn.Linear(64, 3), *train)
    with pytest.warns(Caution) as warnings:
        assert "stand_in_accuracy" not in Watcher(train).take(model, None, {"epoch": 1}, 1, CPU)
    assert any("not logged" in str(warning.message) for warning in warnings)
    assert "stand_in_accuracy" in Watcher(train, stand_ins="swap").take(model, None, {"epoch": 1}, 1, CPU)
    with pytest.warns(Caution, match="on text"):
        logged = Watcher((sentences(), LABELS), tokenizer=tokenize).take(bag_of_words(), None, {"epoch": 1}, 1, CPU)
    assert ("stand_in_accuracy" in logged) == (shipped.fitted().on("text").gives == "order")


def stripes(count=160):
    """Photographs whose class is the width of stripes that vanish at 16 pixels."""
    generator, labels = torch.Generator().manual_seed(0), torch.arange(count) % 2
    rows = (torch.arange(64) // (1 + labels[:, None]) % 2)[:, None, :, None]
    return 0.5 * rows + 0.5 * torch.rand(count, 3, 64, 64, generator=generator), labels


def test_pilots_on_the_encoder_see_what_small_pixels_cannot():
    made = vprobe.stand_ins(stripes(), "halves").made
    assert max(made.pilots.real[:10]) < 0.65 and min(made.pilots.real[10:]) > 0.9


def test_without_the_encoder_photographs_get_no_estimate_and_that_is_not_kept(monkeypatch, tmp_path):
    def offline(*_):
        raise ConnectionError("no network")

    monkeypatch.setenv("VPROBE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    encoder.encoder.cache_clear()
    check = vprobe.stand_ins(stripes()).check
    assert not check.passed and f"hf download timm/{encoder.NAME}" in check.obstacle
    assert not list(tmp_path.rglob("self-checks*"))


def test_tied_architectures_get_no_recommendation_on_photographs():
    def doubts(kind, parameters, lead):
        models = [ModelRow(name, other={"parameters": count}) for name, count in zip("ab", parameters, strict=True)]
        scores = [Score(0.9, 0.001, 1000, error=0.03), Score(0.9 - lead, 0.001, 1000, error=0.03)]
        rows = [ScoreRow(*pair, check=Check(True, pilots=5, kind=kind)) for pair in zip(models, scores, strict=True)]
        return [note.code for note in about_order(rows)]

    assert doubts("photographs", (5, 7), 0.01) == ["tied_architectures"]
    assert not doubts("photographs", (5, 5), 0.01) + doubts("photographs", (5, 7), 0.1) + doubts("tables", (5, 7), 0.01)


def test_errors_that_cancel_are_mixed_unless_the_parts_distort():
    real = torch.linspace(0.5, 0.9, 12)
    labels = torch.arange(1000) % 2
    truth = Truth([Tally.of(labels.where(torch.arange(1000) < 1000 * share, 1 - labels), labels, 2) for share in real])

    def scores(bias, distortion):
        return torch.stack([real + bias] * 3 + [real + distortion, real], 1)

    recipes = ["easy", "hard", "easy,hard"]
    assert best_recipe(recipes, {"easy": scores(0.05, 0), "hard": scores(-0.05, -0.06)}, truth) == "easy,hard"
    assert best_recipe(recipes, {"easy": scores(0.05, 0), "hard": scores(-0.05, -0.2)}, truth) == "easy"


def test_a_search_among_recipes_is_judged_on_folds_that_did_not_choose(monkeypatch):
    """Each recipe is far off in all folds, but one is off in opposite ways, so that its mean is right by luck."""
    checking = SelfCheck(pool_of(blobs(300, spread=0.2)), 0)
    offsets = {"lucky": torch.tensor([-0.8, 0.2, 0.2, 0.2, 0.2]), "steady": torch.full((5,), -0.04)}
    monkeypatch.setattr(checking, "_scores", lambda name: (1 + offsets[name])[:, None, None].expand(5, 14, 5))
    assert checking.why_impossible() is None
    verdict = checking.verdict(lambda _, name: name, list(offsets))
    assert verdict.recipe == "lucky" and verdict.tried["lucky"].accuracy_error < 0.01
    assert not verdict.checks["accuracy"].passed


def test_a_table_whose_label_is_its_total_is_no_series():
    x = torch.rand(300, 20, generator=torch.Generator().manual_seed(0))
    assert pool_of((x, (x.sum(1) > 10).long())).kind == "tables"


def test_ramps_that_rise_or_fall_at_any_time_are_series():
    generator, labels = torch.Generator().manual_seed(0), torch.arange(200) % 2
    ramps = torch.stack([torch.linspace(0, 3, 16), torch.linspace(3, 0, 16)])[labels]
    places = torch.randint(80, (200, 1), generator=generator) + torch.arange(16)
    x = (0.3 * torch.randn(200, 96, generator=generator)).scatter_add(1, places, ramps)
    assert pool_of((x, labels)).kind == "series that are not aligned"


def test_the_epochs_of_one_run_cannot_carry_a_vote():
    models = {f"run/epoch-{place}": reader(0.3, 0) for place in range(7)}
    models |= {name: reader(0.1, seed) for seed, name in enumerate("abc", 1)}
    ranking = vprobe.rank(models, train=statements(200, 0), unlabelled=statements(600, 1)[0])
    assert not ranking[0].recommended and "from one run" in ranking.verdict()
