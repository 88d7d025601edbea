"""From sentences to tokens, without a model."""

import datasets
import torch

from tests.text import tiny
from vprobe.checkpoints.contents import Checkpoint
from vprobe.checkpoints.pretrained import tokenizer_source
from vprobe.data.objects import as_data
from vprobe.inputs import fields
from vprobe.models.tokenizing import Tokenizing, tokenizer_files, trained_length


def test_texts_are_cut_where_they_were_in_training(tmp_path):
    tokenizer = tiny.tokenizer()
    tokenizer.save_pretrained(tmp_path)
    assert trained_length(tmp_path) is None
    tokenizer(["the film"], truncation=True, max_length=6)
    tokenizer.save_pretrained(tmp_path)
    assert trained_length(tmp_path) == 6
    for given, longest in ((None, 6), (9, 9)):
        tokens = Tokenizing(str(tmp_path), torch.nn.Identity(), given)([list(tiny.reviews().text)])
        assert tokens.lengths.max() == longest and "--max-tokens" in tokens.notes[0].text


def test_a_tokenizers_other_files_count(tmp_path):
    for name in ("tokenizer.model", "bpe.codes", "model.safetensors"):
        (tmp_path / name).touch()
    assert [file.name for file in tokenizer_files(tmp_path)] == ["tokenizer.model", "bpe.codes"]


def test_columns_of_a_dataset_are_read_as_lists_are():
    table = datasets.Dataset.from_pandas(tiny.reviews())
    from_lists = as_data((list(table["text"]), list(table["label"])), None)
    assert as_data((table["text"], table["label"]), None).fingerprint == from_lists.fingerprint


def test_other_texts_are_not_padded_to_a_very_long_one(monkeypatch):
    def split():
        tokenize = Tokenizing(lambda text: [len(word) for word in text.split()], torch.nn.Identity())
        return tokenize([["a b"] * 99 + ["a " * 500]])

    whole = split().fingerprint
    sizes = []
    new_full = torch.Tensor.new_full
    monkeypatch.setattr(fields, "PLACES_AT_A_TIME", 1000)
    monkeypatch.setattr(torch.Tensor, "new_full", lambda *args: sizes.append(args[1]) or new_full(*args))
    train = split()
    assert train.fingerprint == whole and train.with_mask().lengths.tolist() == [2] * 99 + [500]
    assert train.read(torch.arange(2)).values.shape == (2, 2)
    assert max(rows * width for rows, width in sizes) == 1000


def test_a_config_cannot_name_code_as_its_tokenizer(tmp_path):
    for config in ({"_name_or_path": "words.py:split"}, {"peft_type": "LORA", "base_model_name_or_path": "a.py:b"}):
        assert tokenizer_source(Checkpoint(tmp_path, {}, config=config)) is None
    assert tokenizer_source(Checkpoint(tmp_path, {}, config={"_name_or_path": "owner/name"})) == "owner/name"
