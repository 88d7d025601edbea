"""A plain model from any wrapper, and the examples and sentences behind any loader."""

import pytest
import torch
import transformers
from accelerate.data_loader import prepare_data_loader
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, SubsetRandomSampler, TensorDataset

import vprobe
from tests.made import as_tensor, blobs, small_mlp
from tests.text import tiny
from vprobe.callbacks.transformers import _text_columns
from vprobe.data.objects import as_data
from vprobe.data.sentences import with_sentences
from vprobe.models.tokenizing import Tokenizing


class Holder(nn.Module):
    def __init__(self, how):
        super().__init__()
        self.net = torch.compile(small_mlp(), backend="eager") if how == "a compiled part" else small_mlp()
        if how == "a compiled method":
            self.forward = torch.compile(self.forward, backend="eager")
        if how == "autocast":
            self.forward = torch.autocast("cpu", torch.bfloat16)(self.forward)
        self.run = (lambda x: self.net(x)) if how == "a closure" else self.net.forward

    def forward(self, x):
        return self.run(x) if not hasattr(self.net, "_orig_mod") else self.net(x)


@pytest.mark.parametrize("how", ["a compiled part", "a compiled method", "autocast", "a closure"])
def test_the_copy_never_calls_the_live_model(how):
    live, x = Holder(how).train(), blobs()[0]
    plain, expected = vprobe.plain_model(nn.DataParallel(live)), small_mlp()(x)
    for weight in live.parameters():
        weight.data.zero_()
    assert torch.equal(plain(x), expected) and live.training


class OnlyEven:
    def __init__(self, sampler):
        self.sampler = sampler

    def __iter__(self):
        return (index for index in self.sampler if index % 2 == 0)


def test_what_a_users_sampler_leaves_out_is_no_training_data():
    dataset = TensorDataset(torch.arange(30.0)[:, None], torch.arange(30) % 3)
    loader = DataLoader(dataset, 4, sampler=OnlyEven(DistributedSampler(dataset, 3, 1)))
    train = as_data(loader, None).train
    assert as_tensor(train, torch.arange(len(train))).flatten().tolist() == list(range(0, 30, 2))


def test_a_loader_gives_the_examples_of_all_processes():
    dataset = TensorDataset(torch.arange(30.0)[:, None], torch.arange(30) % 2)
    subset = DataLoader(dataset, 4, sampler=SubsetRandomSampler(range(10, 30)), drop_last=True)
    sharded = prepare_data_loader(subset, num_processes=3, process_index=1)
    dealt = DataLoader(dataset, 4, sampler=DistributedSampler(dataset, 3, 1))
    for loader, first in ((sharded, 10), (dealt, 0)):
        train = as_data(loader, None).train
        assert as_tensor(train, torch.arange(len(train))).flatten().tolist() == list(range(first, 30))


def test_sentences_are_taken_as_written_where_the_set_has_them_and_the_tokenizer_is_left_alone():
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "my", "card", "?", "lost", "##s"]
    tokenizer = transformers.BertTokenizer(vocab={word: place for place, word in enumerate(words)})
    written = ["My card?", "Lost CARDS, my", "my card lost my card lost"]
    rows = [{"id": "a", "text": text} for text in written]
    data = as_data((dict(tokenizer(written, truncation=True, max_length=7)), [0, 1, 0]), None)
    tokenize = Tokenizing(tokenizer, nn.Identity())
    found = [with_sentences(data, tokenize, columns).train.inputs.sentences for columns in (_text_columns(rows), ())]
    assert found[0].lists == [written]
    assert found[1].lists[0][1:] == ["lost cards [UNK] my", "my card lost my card"]
    assert tokenizer.backend_tokenizer.truncation["max_length"] == 7
    assert with_sentences(data, Tokenizing(tiny.tokenizer(), nn.Identity())).notes[0].code == "stand_ins_of_tokens"
