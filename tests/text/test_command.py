"""Text classifiers from the command line, against transformers itself on one sentence at a time."""

import copy
import json
import os
from pathlib import Path

import datasets
import pandas as pd
import pytest
import torch
import transformers

from tests.made import json_lines
from tests.text import tiny

QUIET = "--measures", "none", "--json"


def save(model, folder="model"):
    model.save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)


@pytest.fixture(autouse=True)
def reviews(cli):
    Path("reviews").mkdir()
    tiny.reviews().to_csv("reviews/train.csv", index=False)
    tiny.reviews(30, seed=1).to_csv("reviews/test.csv", index=False)


@pytest.mark.parametrize("kind", ["bert", "roberta", "gpt2"])
def test_every_measure_with_a_meaning_has_a_value(cli, kind):
    save(model := tiny.trained(kind))
    [record] = json_lines(
        cli("measure", "model", "--data", "reviews", "--measures", "all", "--probe-width", 4, "--json")
    )
    expected = tiny.loss_one_at_a_time(model, tiny.tokenizer(), tiny.reviews(30, seed=1))
    assert record["test"]["loss"] == pytest.approx(expected, rel=1e-3) and record["warnings"] == []
    reasons = {name: found["reason"] for name, found in record["measures"].items() if found["value"] is None}
    lacking = {name for name, reason in reasons.items() if "--init" not in reason and "path_norm" not in name}
    assert lacking == ({"normalized_margin", "kv_margin"} if kind == "gpt2" else set()) | {"kv_margin_early"}, reasons
    assert json_lines(cli("inspect", "model", "--json"))[0]["representation_size"] == 16


def test_pairs_numbers_for_labels_and_long_texts(cli):
    save(model := tiny.trained())
    table = tiny.reviews().assign(second=tiny.reviews(seed=2).text)
    expected = tiny.loss_one_at_a_time(model, tiny.tokenizer(), table, ["text", "second"])
    table.assign(label=tiny.numbers(table)).to_json("pairs.jsonl", orient="records", lines=True)
    table.rename(columns={"text": "premise", "second": "hypothesis"}).to_parquet("pairs.parquet")
    for data in (("pairs.jsonl", "--text", "text,second"), ("pairs.parquet",)):
        [record] = json_lines(cli("measure", "model", "--data", *data, *QUIET))
        assert record["train"]["loss"] == pytest.approx(expected, rel=1e-3)
    table.assign(text=table.text + " the" * 100).to_csv("long.csv")
    assert "90 training texts reach 66 tokens" in cli("measure", "model", "--data", "long.csv", *QUIET).stderr


def test_label_names_in_another_case_or_unknown_to_the_model(cli):
    save(model := copy.deepcopy(tiny.trained()))
    expected, table = tiny.loss_one_at_a_time(model, tiny.tokenizer(), tiny.reviews()), tiny.reviews()
    table.assign(label=table.label.str.upper()).to_csv("upper.csv")
    table.assign(label=table.label.map({"good": "b", "bad": "c", "mixed": "a"}))[::-1].to_csv("other.csv")
    datasets.Dataset.from_pandas(table).class_encode_column("label").to_parquet("named.parquet")
    for data in (("upper.csv",), ("named.parquet",), ("other.csv", "--classes", "b,c,a")):
        assert json_lines(cli("measure", "model", "--data", *data, *QUIET))[0]["train"]["loss"] == pytest.approx(
            expected, rel=1e-3
        )
    assert "give --classes" in cli("measure", "model", "--data", "other.csv", *QUIET).stderr


def test_a_trainers_checkpoints_use_the_runs_tokenizer_and_none_is_made_up(cli):
    for step in (5, 10):
        tiny.trained().save_pretrained(f"run/checkpoint-{step}")
        Path(f"run/checkpoint-{step}/trainer_state.json").write_text(
            json.dumps({"global_step": step, "best_metric": 1})
        )
    assert "--tokenizer" in cli("measure", "run/checkpoint-5", "--data", "reviews", *QUIET, status=1).stderr
    tiny.tokenizer().save_pretrained("run")
    records = json_lines(cli("measure", "run", "--data", "reviews", *QUIET))
    assert [record["hparams"]["global_step"] for record in records] == [10, 5]


def test_an_adapter_is_merged_into_its_base(cli):
    from peft import LoraConfig, get_peft_model

    save(tiny.trained(), "base")
    base = transformers.AutoModelForSequenceClassification.from_pretrained("base")
    adapted = get_peft_model(base, LoraConfig(task_type="SEQ_CLS", r=2, init_lora_weights=False)).eval()
    adapted.classifier.modules_to_save.default.weight.data *= 0.5
    adapted.save_pretrained("adapter")
    names = "--measures", "weightwatcher_alpha,gradient_variance", "--json"
    [found] = json_lines(cli("measure", "adapter", "--data", "reviews", *names))
    assert found["train"]["loss"] == pytest.approx(
        tiny.loss_one_at_a_time(adapted, tiny.tokenizer(), tiny.reviews()), rel=1e-3
    )
    save(adapted.merge_and_unload())
    [merged] = json_lines(cli("measure", "model", "--data", "reviews", *names))
    for name, estimate in merged["measures"].items():
        assert estimate["value"] and found["measures"][name]["value"] == pytest.approx(estimate["value"], rel=1e-3)
    Path("base/model.safetensors").unlink()
    message = cli("measure", "adapter", "--data", "reviews", status=1).stderr
    assert "a PEFT adapter, whose base model" in message and "merge" in message


def test_a_model_without_a_head_is_refused(cli):
    save(tiny.trained().bert)
    assert "a BertModel, which classifies neither" in cli("measure", "model", "--data", "reviews", status=1).stderr


OWN = """import torch
from torch import nn
def encode(text): return [1 + sum(map(ord, word)) % 40 for word in text.split()]
class Lstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.lstm, self.out = nn.Embedding(41, 8), nn.LSTM(8, 8, batch_first=True), nn.Linear(8, 3)
    def forward(self, ids): return self.out(self.lstm(self.table(ids))[0][:, -1])
def Bag(): return nn.Sequential(nn.EmbeddingBag(41, 8, padding_idx=0), nn.Linear(8, 3))
"""


@pytest.mark.parametrize("name", ["Lstm", "Bag"])
def test_a_users_own_model_sees_no_padding_that_would_change_it(cli, name):
    Path("own.py").write_text(OWN)
    exec(OWN, own := {})
    torch.manual_seed(0)
    torch.save((model := own[name]()).state_dict(), "own.pt")
    table, line = tiny.reviews(), ("measure", "own.pt", "--model", f"own.py:{name}", "--data", "reviews")
    logits = torch.cat([model(torch.tensor([own["encode"](text)])) for text in table.text])
    assert "train.csv, row 2: column 'text' holds words" in cli(*line, status=1).stderr
    [record] = json_lines(
        cli(*line, "--tokenizer", "own.py:encode", "--classes", "good,bad,mixed", "--probe-width", 4, "--json")
    )
    assert record["train"]["loss"] == pytest.approx(
        torch.nn.functional.cross_entropy(logits, tiny.numbers(table)).item(), rel=1e-4
    )
    assert [name for name, found in record["measures"].items() if found["value"] is None] == ["path_norm"]


def test_a_public_model_by_its_name_on_the_hub(cli, require):
    require(os.environ.get("CI") == "true", "a download, which only CI=true allows")
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    texts = ["A delight.", "Dull, and far too long for what it has to say.", "Not bad at all", "I left early", "So-so"]
    table = pd.DataFrame({"sentence": texts, "label": ["positive", "negative", "positive", "negative", "positive"]})
    table.to_csv("sst.tsv", sep="\t", index=False)
    [record] = json_lines(cli("measure", name, "--data", "sst.tsv", *QUIET))
    model, encode = (
        transformers.AutoModelForSequenceClassification.from_pretrained(name),
        transformers.AutoTokenizer.from_pretrained(name),
    )
    expected = tiny.loss_one_at_a_time(model, encode, table, ["sentence"], torch.tensor([1, 0, 1, 0, 1]))
    assert record["train"]["loss"] == pytest.approx(expected, rel=1e-4)
