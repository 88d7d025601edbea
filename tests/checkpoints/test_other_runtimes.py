"""ONNX, torch.export, Keras and users' loaders. Each gives the answers that its own runtime gives."""

import os
from pathlib import Path

import joblib
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from onnxruntime import quantization
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import nn

import vprobe
from tests.made import blobs, fitted, json_lines, pictures, save_folders, small_mlp, small_resnet
from tests.text import tiny
from vprobe.data.reader import DataReader
from vprobe.plans.loading import PlanFiles

PIXELS, LABELS = pictures()
NORMALIZED = PIXELS / 127.5 - 1
X, Y = blobs(180, spread=2.0)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("images.npz", x=PIXELS.permute(0, 2, 3, 1), y=LABELS)
    np.savez("rows.npz", x=X, y=Y)


class Wrapped(nn.Module):
    def __init__(self, inner, before=lambda x: x, after=lambda x: x):
        super().__init__()
        self.inner, self.before, self.after = inner, before, after

    def forward(self, x):
        return self.after(self.inner(self.before(x)))


def export(model, example, file="model.onnx", any_batch=True):
    axes = {"x": {0: "batch"}} if any_batch else None
    torch.onnx.export(model.eval(), (example,), file, input_names=["x"], dynamic_axes=axes, dynamo=False)
    return file


def probabilities(file, data, **flags):
    [plan] = vprobe.resolve(file, data, flags, device="cpu")
    loaded = PlanFiles(plan, DataReader()).load(torch.device("cpu"))
    return loaded.model.logits(loaded.data.train.inputs).softmax(1)


def assert_same(found, logits, tolerance=1e-4):
    torch.testing.assert_close(found, logits.detach().softmax(1), atol=tolerance, rtol=0)


EXPORTS = {
    "any batch": lambda net: (export(net, NORMALIZED[:2]), "half"),
    "batches of 7": lambda net: (export(net, NORMALIZED[:7], any_batch=False), "half"),
    "batches of 1": lambda net: (export(net, NORMALIZED[:1], any_batch=False), "half"),
    "softmax": lambda net: (export(Wrapped(net, after=lambda x: x.softmax(1)), NORMALIZED[:2]), "half"),
    "bytes, channels last": lambda net: (
        export(Wrapped(net, lambda x: x.permute(0, 3, 1, 2) / 127.5 - 1), PIXELS[:2].permute(0, 2, 3, 1)),
        "bytes",
    ),
}


@pytest.mark.parametrize("kind", EXPORTS)
def test_a_network_and_its_onnx_export_give_the_same_answers(kind):
    file, normalization = EXPORTS[kind](small_resnet())
    assert_same(probabilities(file, "images.npz", normalize=normalization), small_resnet()(NORMALIZED))


def test_the_size_is_read_from_the_graph_and_the_normalization_is_asked_for():
    export(small_resnet(), NORMALIZED[:2])
    save_folders(Path("large"), side=20)
    with pytest.raises(vprobe.InputError, match=r"Give --normalize, as"):
        vprobe.resolve("model.onnx", "large")
    assert vprobe.resolve("model.onnx", "large", {"normalize": "half", "crop": 1})[0].preprocessing.size == 8


def test_a_checkpoint_its_export_and_its_quantized_copy_share_one_ranking(cli):
    Path("models").mkdir()
    Path("nets.py").write_text("from tests.made import small_mlp as net")
    torch.save(small_mlp().state_dict(), "models/net.pt")
    quantization.quantize_dynamic(export(small_mlp(), X[:2], "models/net.onnx"), "models/small.onnx")
    x, y = blobs(400, spread=3.0, seed=1)
    np.savez("new.npz", x=x, y=y)
    flags = "--model", "nets.py:net", "--data", "rows.npz", "--json"
    found = {row["checkpoint"]: row["accuracy"] for row in json_lines(cli("rank", "models", *flags))}
    assert found["models/net.pt"] == found["models/net.onnx"] is not None
    validated = json_lines(cli("rank", "models", *flags, "--validation", "new.npz"))
    [theirs] = onnxruntime.InferenceSession("models/small.onnx").run(None, {"x": x.numpy()})
    [small] = [row["accuracy"]["value"] for row in validated if "small" in row["checkpoint"]]
    assert small == pytest.approx((theirs.argmax(1) == y.numpy()).mean(), abs=0.01)


def test_quantized_probabilities_are_not_taken_for_logits():
    class Reader(quantization.CalibrationDataReader):
        batches = iter([{"x": X.numpy()}])

        def get_next(self):
            return next(self.batches, None)

    export(Wrapped(small_mlp(), after=lambda x: x.softmax(1)), X[:2])
    quantization.quantize_static("model.onnx", "small.onnx", Reader())
    [theirs] = onnxruntime.InferenceSession("small.onnx").run(None, {"x": X.numpy()})
    assert abs(theirs.sum(1) - 1).max() > 1e-3
    torch.testing.assert_close(probabilities("small.onnx", "rows.npz"), torch.tensor(theirs), atol=0.01, rtol=0)


@pytest.mark.parametrize("last", [nn.Identity(), nn.Sigmoid()])
def test_one_output_is_a_logit_or_a_probability(last):
    two = fitted(nn.Linear(6, 2), X, Y.clamp_max(1))
    np.savez("two.npz", x=X, y=Y.clamp_max(1))
    export(Wrapped(two, after=lambda x: last(x[:, 1:] - x[:, :1])), X[:2])
    assert_same(probabilities("model.onnx", "two.npz"), two(X))


def test_weights_beside_the_graph_are_read_hashed_and_missed():
    net = fitted(nn.Sequential(nn.Linear(6, 300), nn.ReLU(), nn.Linear(300, 3)), X, Y)
    torch.onnx.export(net, (X[:4],), "model.onnx", dynamo=True, external_data=True)
    assert_same(probabilities("model.onnx", "rows.npz"), net(X))
    before, weights = vprobe.inspect("model.onnx")["sha256"], Path("model.onnx.data")
    weights.write_bytes(b"\0" * 4 + weights.read_bytes()[4:])
    assert vprobe.inspect("model.onnx")["sha256"] != before
    weights.unlink()
    with pytest.raises(vprobe.InputError, match=r"model.onnx.data, which is not beside it"):
        vprobe.inspect("model.onnx")


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "empty"), (b"version https://git-lfs", "LFS"), (b"\x08\x09:\xff", "whole")]
)
def test_a_damaged_onnx_file_is_named(cli, content, cause):
    Path("model.onnx").write_bytes(content)
    message = cli("assess", "model.onnx", "--data", "rows.npz", status=1).stderr
    assert cause in message and message.count("model.onnx") == 1


def test_several_outputs_are_refused_unless_one_is_named_as_the_scores():
    both = Wrapped(small_mlp(), after=lambda x: (x.flip(1), x))
    torch.export.save(torch.export.export(both.eval(), (X[:4],)), "model.pt2")
    torch.onnx.export(both, (X[:4],), "model.onnx", output_names=["aux_logits", "output"], dynamo=False)
    for file in "model.pt2", "model.onnx":
        with pytest.raises(vprobe.InputError, match="it has 2 outputs"):
            probabilities(file, "rows.npz", trust_code=True)
    torch.onnx.export(both, (X[:4],), "model.onnx", output_names=["aux_logits", "logits"], dynamo=False)
    assert_same(probabilities("model.onnx", "rows.npz"), small_mlp()(X))


def test_code_that_builds_a_network_is_never_taken_for_the_loader_of_a_graph():
    Path("nets.py").write_text("from torch import nn\nnet = lambda bias: nn.Linear(6, 3, bool(bias))")
    export(small_mlp(), X[:2])
    with pytest.raises(vprobe.InputError, match="--model-args"):
        probabilities("model.onnx", "rows.npz", model="nets.py:net")
    assert_same(probabilities("model.onnx", "rows.npz", model="nets.py:net", model_args={"bias": 1}), small_mlp()(X))


@pytest.mark.parametrize("flag", ["weights", "head"])
def test_flags_for_the_inside_of_a_graph_are_refused(flag):
    with pytest.raises(vprobe.InputError, match=f"--{flag} would do nothing"):
        vprobe.resolve(export(small_mlp(), X[:2]), "rows.npz", {flag: "ema"})


def test_measures_that_need_the_inside_say_so():
    [record] = vprobe.measure_files(export(small_mlp(), X[:2]), "rows.npz")
    has_value = {name for name, found in record.measures.items() if found.value is not None}
    assert has_value == {"entropy", "gap_score"} and record.checkpoint.architecture == "ONNX"
    assert all("sees only the outputs" in record.measures[name].reason for name in record.measures.keys() - has_value)


@pytest.mark.parametrize("axes", [{0: "batch", 1: "tokens"}, {0: "batch"}])
def test_a_transformer_in_onnx_finds_its_tokenizer_and_its_classes(axes):
    model, table, names = tiny.trained(), tiny.reviews(), ["input_ids", "attention_mask", "token_type_ids"]
    example = tiny.tokenizer()(list(table.text[:3]), padding="max_length", max_length=24, return_tensors="pt")
    Path("model/onnx").mkdir(parents=True)
    arguments = tuple(example[name] for name in names)
    shapes = [dict.fromkeys(axes, torch.export.Dim.AUTO)] * 3
    torch.onnx.export(model, arguments, "model/onnx/model.onnx", input_names=names, dynamic_shapes=shapes)
    model.config.save_pretrained("model")
    tiny.tokenizer().save_pretrained("model")
    table.to_csv("reviews.csv", index=False)
    [record] = vprobe.measure_files("model", "reviews.csv", measures="entropy")
    assert record.train.loss == pytest.approx(tiny.loss_one_at_a_time(model, tiny.tokenizer(), table), abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"raw_scores": True, "zipmap": False}])
def test_a_converted_pipeline_gets_its_columns_and_keeps_its_labels(options):
    last = LogisticRegression()
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "colour": np.where(X[:, 2] > 0, "red", "green")})
    labels = np.array(["x", "y", "z"])[Y]
    encoder = make_column_transformer((OneHotEncoder(), ["colour"]), remainder="passthrough")
    pipeline = make_pipeline(encoder, last).fit(table, labels)
    types = [(name, (StringTensorType if name == "colour" else FloatTensorType)([None, 1])) for name in table]
    Path("model.onnx").write_bytes(
        convert_sklearn(pipeline, initial_types=types, options={id(last): options}).SerializeToString()
    )
    table.assign(label=labels)[["colour", "label", "b", "a"]].to_csv("rows.csv", index=False)
    [record] = vprobe.measure_files("model.onnx", "rows.csv", measures="entropy")
    assert record.train.accuracy == pytest.approx(pipeline.score(table, labels)) and record.train.accuracy < 0.95
    assert options or record.train.loss == pytest.approx(log_loss(labels, pipeline.predict_proba(table)), abs=1e-4)


@pytest.mark.parametrize("batch", [None, torch.export.Dim("batch"), torch.export.Dim("batch", max=16)])
def test_a_program_of_torch_export_runs_only_when_trusted(batch):
    shapes = None if batch is None else ({0: batch},)
    torch.export.save(torch.export.export(small_resnet(), (NORMALIZED[:4],), dynamic_shapes=shapes), "model.pt2")
    with pytest.raises(vprobe.InputError, match="--trust-code"):
        vprobe.resolve("model.pt2", "images.npz")
    Path("load.py").write_text("import torch\nload = lambda path: torch.export.load(path).module()")
    for flags in {"trust_code": True}, {"model": "load.py:load"}:
        assert_same(probabilities("model.pt2", "images.npz", normalize="half", **flags), small_resnet()(NORMALIZED))


def test_a_program_that_was_exported_in_training_mode_is_refused():
    torch.export.save(torch.export.export(small_mlp().train(), (X[:4],)), "model.pt2")
    with pytest.raises(vprobe.InputError, match=r"training mode.*model.eval\(\)"):
        vprobe.resolve("model.pt2", "rows.npz", {"trust_code": True})


def test_a_keras_file_goes_to_the_users_loader(monkeypatch, tmp_path):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    import keras

    layers = keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(4, 3), keras.layers.GlobalAveragePooling2D()
    model = keras.Sequential([keras.Input((8, 8, 3)), *layers, keras.layers.Dense(3, "softmax")])
    model.save("model.keras")
    with pytest.raises(vprobe.InputError, match=r"--model FILE.py:CALLABLE"):
        vprobe.resolve("model.keras", "images.npz")
    Path("load.py").write_text("import keras\ndef load(path):\n    return keras.saving.load_model(path)")
    found = probabilities("model.keras", "images.npz", model="load.py:load", normalize="bytes", decode="plain")
    assert_same(found, torch.tensor(model.predict(PIXELS.permute(0, 2, 3, 1).float().numpy(), verbose=0)).log())
    save_folders(Path("large"), side=21)
    flags = {"model": "load.py:load", "normalize": "bytes", "input_size": "8x8", "decode": "plain"}
    with pytest.raises(vprobe.InputError, match="Give --interpolation linear"):
        vprobe.resolve("model.keras", "large", flags)
    files = sorted(Path("large/train").glob("*/*"))
    ways = {
        "linear": lambda file: keras.ops.image.resize(np.asarray(keras.utils.load_img(file), "float32"), (8, 8)).cpu(),
        "nearest": lambda file: keras.utils.load_img(file, target_size=(8, 8)),
    }
    for name, read in ways.items():
        theirs = model.predict(np.array([np.asarray(read(file)) for file in files], "float32"), verbose=0)
        own, usual = (probabilities("model.keras", "large", interpolation=way, **flags) for way in (name, "bilinear"))
        assert 5 * abs(own.numpy() - theirs).max() < abs(usual.numpy() - theirs).max()


def test_setfits_names_for_its_outputs_are_used():
    head = LogisticRegression().fit(X, Y)

    class LikeSetFit:
        model_head, labels = head, ("1", "0", "2")
        predict_proba = head.predict_proba

        def predict(self, rows):
            return [self.labels[output] for output in head.predict(rows)]

    labels = np.array([1, 0, 2])[Y]
    assert vprobe.measure(LikeSetFit(), (X.numpy(), labels), measures="entropy").train.accuracy == head.score(X, Y)


def test_a_converted_estimator_with_one_margin_for_two_classes():
    ridge = RidgeClassifier().fit(X, Y.clamp_max(1))
    graph = convert_sklearn(ridge, initial_types=[("x", FloatTensorType([None, 6]))])
    Path("model.onnx").write_bytes(graph.SerializeToString())
    np.savez("two.npz", x=X, y=Y.clamp_max(1))
    assert probabilities("model.onnx", "two.npz").argmax(1).tolist() == ridge.predict(X).tolist()


LOADERS = {
    "a module": "def load(path):\n    return torch.load(f'{path}/weights.own', weights_only=False)",
    "a function": "def load(where):\n    net = torch.load(f'{where}/weights.own', weights_only=False)\n"
    "    return lambda rows: net(torch.as_tensor(rows)).detach().numpy()",
}


@pytest.mark.parametrize("kind", LOADERS)
def test_any_folder_goes_to_the_users_loader_and_all_its_files_count(kind):
    Path("model").mkdir()
    Path("model/weights.own").write_bytes(b"")
    torch.save(small_mlp(), "model/weights.own", _use_new_zipfile_serialization=False, pickle_protocol=4)
    Path("load.py").write_text(f"import torch\n{LOADERS[kind]}")
    assert_same(probabilities("model", "rows.npz", model="load.py:load"), small_mlp()(X))
    before = vprobe.resolve("model", "rows.npz", {"model": "load.py:load"})[0].sha256
    Path("model/settings.txt").write_text("other")
    assert vprobe.resolve("model", "rows.npz", {"model": "load.py:load"})[0].sha256 != before


def test_a_loader_takes_a_folder_of_transformers_or_leaves_it_to_vprobe():
    from sklearn.feature_extraction.text import CountVectorizer

    table = tiny.reviews()
    table.to_csv("reviews.csv", index=False)
    for folder in "bert", "with-a-head":
        tiny.trained().save_pretrained(folder)
        tiny.tokenizer().save_pretrained(folder)
    words = make_pipeline(CountVectorizer(), LogisticRegression()).fit(table.text, table.label)
    joblib.dump(words, "with-a-head/head.pkl")
    Path("load.py").write_text(
        "import joblib, os\ndef load(path):\n"
        "    return joblib.load(f'{path}/head.pkl') if os.path.exists(f'{path}/head.pkl') else None"
    )
    records = vprobe.measure_files(
        ["bert", "with-a-head"], "reviews.csv", {"model": "load.py:load"}, measures="entropy"
    )
    assert [each.checkpoint.architecture for each in records] == [
        "transformers/BertForSequenceClassification",
        "Pipeline",
    ]


def test_a_builder_whose_saved_argument_is_named_like_a_path_still_gets_the_weights():
    Path("nets.py").write_text("from torch import nn\ndef net(data_dir):\n    return nn.Linear(6, 3)")
    net = fitted(nn.Linear(6, 3), X, Y)
    torch.save({"state_dict": net.state_dict(), "hyper_parameters": {"data_dir": os.curdir}}, "model.pt")
    assert_same(probabilities("model.pt", "rows.npz", model="nets.py:net"), net(X))


def test_a_function_gets_photographs_at_the_size_that_is_given():
    save_folders(Path("large"), side=20)
    Path("model.own").write_text("anything")
    Path("load.py").write_text(
        "def load(path):\n    def colours(images):\n        assert images.shape[1:] == (6, 9, 3)\n"
        "        return images.mean((1, 2)) / 10\n    return colours"
    )
    assert len(probabilities("model.own", "large", model="load.py:load", input_size="6x9")) == 60
    with pytest.raises(vprobe.InputError, match="Drop --normalize"):
        probabilities("model.own", "large", model="load.py:load", input_size="6x9", normalize="half")
