"""Every form in which Python holds text gives one result, however it is padded."""

from functools import cache

import datasets
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence
from torch.utils.data import DataLoader, TensorDataset
from transformers import DataCollatorWithPadding

import vprobe
from tests.text import tiny

TABLE, ENCODE = tiny.reviews(), tiny.tokenizer()
TEXTS, LABELS = list(TABLE.text), tiny.numbers(TABLE)
MEASURES = [
    "entropy",
    "gap_score",
    "gi_score",
    "db_mixup",
    "normalized_margin",
    "nc1",
    "pac_bayes",
    "gradient_variance",
]
SETTINGS = {"pac_bayes": {"samples": 2}}


def padded(side="right", **options):
    return tiny.tokenizer(side)(TEXTS, return_tensors="pt", **options or {"padding": True})


def dataset():
    return datasets.Dataset.from_dict({**ENCODE(TEXTS), "label": LABELS.tolist(), "text": TEXTS, "idx": range(90)})


FORMS = {
    "a mapping": lambda: (padded(), LABELS),
    "padded to 40": lambda: (padded(padding="max_length", max_length=40), LABELS),
    "padded on the left": lambda: (padded("left"), LABELS),
    "labels inside": lambda: {**padded(), "labels": LABELS},
    "lists": lambda: (ENCODE(TEXTS), LABELS.tolist()),
    "ids and mask": lambda: TensorDataset(padded().input_ids, padded().attention_mask, LABELS),
    "ids alone": lambda: (padded().input_ids, LABELS),
    "a collator": lambda: DataLoader(
        dataset().remove_columns("text"), 7, True, collate_fn=DataCollatorWithPadding(ENCODE)
    ),
    "a Dataset": dataset,
    "a Dataset of tensors": lambda: dataset().with_format("torch"),
    "a Dataset of text": lambda: datasets.Dataset.from_pandas(TABLE),
    "named classes in another order": lambda: datasets.Dataset.from_pandas(TABLE).class_encode_column("label"),
    "sentences": lambda: (TEXTS, list(TABLE.label)),
    "a DataFrame": lambda: TABLE,
}


@cache
def values(form):
    record = vprobe.measure(tiny.trained(), FORMS[form](), measures=MEASURES, settings=SETTINGS, tokenizer=ENCODE)
    return {"loss": record.train.loss} | {name: estimate.value for name, estimate in record.measures.items()}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_values(form):
    assert values(form)["loss"] == pytest.approx(tiny.loss_one_at_a_time(tiny.trained(), ENCODE, TABLE), rel=1e-3)
    # Stand-ins are made from the words, unless the tokens come without their name.
    is_unnamed = form in ("ids and mask", "ids alone")
    expected = values("sentences") | ({"gap_score": values("ids alone")["gap_score"]} if is_unnamed else {})
    assert None not in values(form).values() and values(form) == pytest.approx(expected, rel=2e-3)


def test_pairs_as_tensors_in_either_order():
    encoded = ENCODE(TEXTS, TEXTS[::-1], padding=True, return_tensors="pt")
    expected = tiny.trained()(**encoded, labels=LABELS).loss.item()
    for names in (("token_type_ids", "attention_mask"), ("attention_mask", "token_type_ids")):
        data = TensorDataset(encoded.input_ids, *map(encoded.get, names), LABELS)
        assert vprobe.measure(tiny.trained(), data, measures=[]).train.loss == pytest.approx(expected, rel=1e-3)


def test_batches_are_grouped_by_length():
    tokens, model = [], tiny.trained()
    table = tiny.reviews(3000)
    table.loc[::100, "text"] += " the" * 40
    with model.bert.embeddings.word_embeddings.register_forward_pre_hook(lambda _, ids: tokens.append(ids[0].numel())):
        vprobe.measure(model, table, measures=[], tokenizer=ENCODE)
    assert sum(tokens) < 1.25 * sum(map(len, ENCODE(list(table.text)).input_ids))


def test_examples_without_a_label_are_left_out():
    partly = dataset().map(lambda row: {"label": -1 if row["idx"] < 10 else row["label"]})
    record = vprobe.measure(tiny.trained(), partly, dataset().map(lambda _: {"label": -1}), measures=[])
    assert (record.data.train_size, record.test) == (80, None) and "left out" in record.warnings[0]


def test_altered_sentences_keep_their_marks_and_length_and_take_words_from_their_class(own_registry):
    seen, model = [], tiny.trained()
    with model.register_forward_pre_hook(lambda _, args, named: seen.append(named), with_kwargs=True):
        vprobe.measure(model, (padded(), LABELS), measures="gap_score")
    rows = [
        ids[mask.bool()].tolist() for x in seen for ids, mask in zip(x["input_ids"], x["attention_mask"], strict=True)
    ]
    assert all(row[0] == 2 and row[-1] == 3 and not {1, 2, 3} & set(row[1:-1]) for row in rows)
    assert len(set(map(tuple, rows))) > 4 * 90


class Lstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.lstm, self.out = nn.Embedding(20, 8), nn.LSTM(8, 8, batch_first=True), nn.Linear(8, 3)

    def forward(self, ids, lengths=None):
        embedded = self.table(ids)
        packed = embedded if lengths is None else pack_padded_sequence(embedded, lengths, True, False)
        return self.out(self.lstm(packed)[1][0][0])


@pytest.mark.parametrize("with_lengths", [False, True])
def test_a_padding_collator_of_ones_own(with_lengths):
    def collate(examples):
        ids, labels = zip(*examples, strict=True)
        lengths = [torch.tensor(list(map(len, ids)))] if with_lengths else []
        return pad_sequence(ids, batch_first=True), *lengths, torch.stack(labels)

    torch.manual_seed(0)
    model, examples = Lstm(), list(zip(map(torch.tensor, ENCODE(TEXTS).input_ids), LABELS, strict=True))
    expected = nn.functional.cross_entropy(torch.cat([model(ids[None]) for ids, _ in examples]), LABELS).item()
    record = vprobe.measure(model, DataLoader(examples, 16, collate_fn=collate), measures="gap_score,sharpness")
    assert record.train.loss == pytest.approx(expected, rel=1e-5)
    assert [estimate.status for estimate in record.measures.values()] == ["measured"] * 2


def test_a_model_that_was_given_one_width_and_depends_on_it_keeps_it():
    torch.manual_seed(0)
    model, ids = Lstm(), padded().input_ids
    model.table.padding_idx, model.config = 1, {"own": "settings"}
    expected = nn.functional.cross_entropy(model(ids), LABELS).item()
    assert vprobe.measure(model, (ids, LABELS), measures=[]).train.loss == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("order", ["yi", "ym", "yl", "ly", "my"])
def test_the_label_is_found_among_a_tokens_companions(order):
    torch.manual_seed(0)
    ids, mask = padded().input_ids, padded().attention_mask
    items = {"y": LABELS, "i": torch.arange(90), "m": mask, "l": mask.sum(1)}
    model = nn.Sequential(nn.EmbeddingBag(20, 4), nn.Linear(4, 3))
    record = vprobe.measure(model, TensorDataset(ids, *map(items.get, order)), measures=[])
    assert record.train.loss == pytest.approx(nn.functional.cross_entropy(model(ids), LABELS).item(), rel=1e-5)


def test_a_third_item_that_is_only_an_index_is_ignored():
    x, model = torch.randn(90, 4), nn.Linear(4, 3)
    expected = nn.functional.cross_entropy(model(x), LABELS).item()
    for data in (
        TensorDataset(x, LABELS, torch.arange(90)),
        [{"x": a, "y": b, "idx": b * 0} for a, b in zip(x, LABELS, strict=True)],
    ):
        assert vprobe.measure(model, data, measures=[]).train.loss == pytest.approx(expected, rel=1e-5)
