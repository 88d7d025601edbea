"""What a config says of a head, an adapter's head, and failures of the Hub."""

import copy
from types import SimpleNamespace

import peft
import pytest
import transformers
from huggingface_hub import errors

from tests.made import json_lines
from tests.text import tiny


@pytest.mark.parametrize(("kind", "cause"), [("regression", "squared"), ("multi_label_classification", "multi-label")])
def test_a_head_that_gives_no_logits_of_one_class_is_refused(cli, kind, cause):
    model = copy.deepcopy(tiny.trained())
    model.config.problem_type = kind
    model.save_pretrained("model")
    tiny.tokenizer().save_pretrained("model")
    tiny.reviews().to_csv("reviews.csv", index=False)
    assert cause in cli("measure", "model", "--data", "reviews.csv", status=1).stderr


def test_an_adapter_on_a_head_of_two_layers(cli):
    sizes = {"vocab_size": 20, "dim": 16, "n_layers": 1, "n_heads": 2, "hidden_dim": 16, "pad_token_id": 1}
    transformers.DistilBertModel(transformers.DistilBertConfig(**sizes)).save_pretrained("base")
    base = transformers.AutoModelForSequenceClassification.from_pretrained("base", num_labels=3)
    peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_CLS", target_modules=["q_lin"])).save_pretrained("lora")
    tiny.tokenizer().save_pretrained("lora")
    tiny.reviews().to_csv("reviews.csv", index=False)
    [record] = json_lines(cli("measure", "lora", "--data", "reviews.csv", "--measures", "none", "--json"))
    assert record["data"]["classes"] == 3


def answered(status):
    error = OSError("refused")
    error.response = SimpleNamespace(status_code=status)
    return error


@pytest.mark.parametrize(
    ("failure", "cause"),
    [(ConnectionError(), "no connection"), (answered(429), "rate limit"), (errors.OfflineModeIsEnabled(), "OFFLINE")],
)
def test_a_failure_of_the_hub_has_its_own_cause(cli, monkeypatch, failure, cause):
    def download(*_, **__):
        raise errors.LocalEntryNotFoundError("not in the cache") from failure

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert cause in cli("inspect", "hf-hub:owner/name", status=1).stderr
