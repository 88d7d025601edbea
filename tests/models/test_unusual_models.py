"""Quantized layers, decoders without a padding token, single outputs, and tokens that a model lacks."""

import warnings

import pytest
import torch
from torch import nn
from transformers import GPT2Config, GPT2ForSequenceClassification

import vprobe
from tests.made import blobs, small_mlp
from vprobe.models.fingerprint import model_digest


def quantized(model):
    with warnings.catch_warnings(action="ignore"):
        return torch.ao.quantization.quantize_dynamic(model, {nn.Linear, nn.LSTM})


def test_a_quantized_model_gets_what_needs_no_weights():
    model, (x, y) = quantized(small_mlp()), blobs(spread=2)
    found = vprobe.measure(model, (x, y), settings={"v_minimality": {"width": 8, "epochs": 20}}).measures
    entropy = torch.distributions.Categorical(logits=model(x)).entropy().mean()
    assert found["entropy"].value == pytest.approx(entropy.item(), rel=1e-4)
    assert found["gap_score"].status == found["v_minimality"].status == "measured"
    assert all("quantized" in found[name].reason for name in ("sharpness", "path_norm", "gradient_variance"))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("saved_as", [lambda model: model, torch.jit.script], ids=["module", "script"])
@pytest.mark.parametrize("layer", [nn.Linear, nn.LSTM])
def test_the_digest_covers_packed_weights(layer, saved_as):
    model = nn.Sequential(layer(4, 4))
    first, again = (model_digest(saved_as(quantized(model))) for _ in range(2))
    next(model.parameters()).data.neg_()
    assert first == again != model_digest(saved_as(quantized(model)))


@pytest.mark.parametrize("pad_token_id", [None, 0])
def test_a_decoders_representation_is_its_last_tokens(pad_token_id):
    torch.manual_seed(0)
    config = GPT2Config(vocab_size=20, n_embd=8, n_layer=1, n_head=1, pad_token_id=pad_token_id, num_labels=2)
    model = GPT2ForSequenceClassification(config).eval()
    sentences = [torch.randint(1, 20, (3 + number % 7,)) for number in range(30)]
    tokens = nn.utils.rnn.pad_sequence(sentences, batch_first=True)
    states = torch.stack([model.transformer(each[None]).last_hidden_state[0, -1] for each in sentences]).detach()
    labels = torch.arange(30) % 2
    record = vprobe.measure(model, ({"input_ids": tokens, "attention_mask": (tokens > 0).long()}, labels), None, "nc1")
    expected = vprobe.measure(None, (states, labels), None, "nc1")
    assert record.measures["nc1"].value == pytest.approx(expected.measures["nc1"].value, rel=1e-3)


@pytest.mark.parametrize("row", [0, 7], ids=["in the first batch", "later"])
@pytest.mark.parametrize(
    "table", [lambda: nn.EmbeddingBag(9, 8), lambda: nn.Sequential(nn.Embedding(9, 2), nn.Flatten())]
)
def test_a_token_outside_the_vocabulary_is_named(table, row):
    tokens = torch.arange(160).view(40, 4) % 9
    tokens[row, 2] = 31
    with pytest.raises(vprobe.InputError, match="31 is outside the model's vocabulary of 9"):
        vprobe.measure(nn.Sequential(table(), nn.Linear(8, 2)), (tokens, torch.arange(40) % 2), measures="none")


def with_one_output(loss, steps, positive, distance):
    torch.manual_seed(0)
    y = (torch.rand(500) < positive).long()
    x = torch.randn(500, 4) + distance * y[:, None] / 2
    model = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 1))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(model(x)[:, 0], y.float()).backward()
        optimizer.step()
    return model, (x, y)


@pytest.mark.parametrize("distance", [1.5, 5])
@pytest.mark.parametrize("positive", [0.1, 0.5, 0.66, 0.85])
def test_one_output_is_a_logit_unless_squared_error_trained_it(positive, distance):
    with pytest.raises(vprobe.InputError, match=r"threshold 0\.5.*subtract 0\.5"):
        vprobe.measure(*with_one_output(nn.functional.mse_loss, 100, positive, distance), measures="none")
    for steps in (0, 2, 5, 10, 100):
        model, (x, y) = with_one_output(nn.functional.binary_cross_entropy_with_logits, steps, positive, distance)
        accuracy = ((model(x)[:, 0] > 0) == y).double().mean().item()
        assert vprobe.measure(model, (x, y), measures="none").train.accuracy == pytest.approx(accuracy)
