"""Every example in the manual runs as it is written."""

import math
import os
import re
import runpy
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
import yaml
from onnxruntime import quantization

import vprobe
from tests import made, manual
from tests.manual import BLOCK, ROOT, arguments_in, assert_shows, blocks_of, examples_of
from tests.text import tiny
from vprobe.plans.card import checked_facts

PAGES = [*ROOT.glob("*.md"), ROOT / "reports/README.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.fixture
def follow(cli, monkeypatch):
    """Does what a page says, in an empty folder. It gives the names that its Python set, and each command's output."""
    monkeypatch.syspath_prepend(Path.cwd())
    yield partial(manual.follow, cli=cli)
    sys.modules.pop("nets", None)


@pytest.fixture(scope="module")
def cifar10(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cifar10")
    subprocess.run([sys.executable, shared / "cifar10/unpack", folder], check=True)
    return folder


@pytest.mark.slow
def test_the_readmes_commands_at_full_size(cli, shared, cifar10, monkeypatch):
    """They take GPU-days, so one is run on a sample and one as a dry run. The third also ends the small grid."""
    monkeypatch.setenv("VPROBE_DATA_DIR", str(cifar10))
    full, small, *_ = map(arguments_in, blocks_of("README.md", "sh"))
    measure, train, correlate = full
    shutil.copy(shared / "checkpoints/resnet20-12fca82f.th", "ckpt.pt")
    assert_shows(blocks_of("README.md", "text")[0], cli(*measure, "--quick").stdout)
    assert "729 runs, 729 to do" in cli(*train, "--dry-run").stdout
    assert correlate == small[-1]


def test_the_tutorial_and_the_pages_that_go_on_from_it(follow):
    names, (ranked, *_) = follow("docs/tutorial.md")
    assert re.search(r"Recommended: checkpoints/epoch-(30|100)\.pt", ranked)
    assert names["result"].accuracy.low < names["truth"] < names["result"].accuracy.high
    for page in ("choosing", "assessing", "asking"):
        assert all(follow(f"docs/guides/{page}.md")[1])
    for page in ("checkpoints", "plans", "method", "stand-ins"):
        assert all(follow(f"docs/reference/{page}.md")[1])
    assert Path("epochs.png").exists()
    names, _ = follow("docs/guides/in-the-loop.md")
    assert names["trainer"].current_epoch < 50 and names["saving"].best_model_score > 0.9
    table, tokenizer = tiny.reviews(), tiny.tokenizer()
    rows = [{**tokenizer(text), "label": tiny.CLASSES.index(label)} for text, label in table.itertuples(index=False)]
    runpy.run_path("training.py")["train"](vprobe.plain_model(tiny.trained()), tokenizer, rows)
    assert "eval_stand_in_accuracy" in next(Path("run").glob("*/trainer_state.json")).read_text()


def test_the_dib_example_fits_and_hides_more_than_without_dib():
    [code] = blocks_of("docs/guides/dib.md", "python")
    found = []
    for variant in (code, code.replace("beta=10.0", "beta=0.0")):
        torch.manual_seed(0)
        exec(variant, names := {})
        z = names["encoder"](names["x"])
        assert (names["head"](z).argmax(1) == names["y"]).float().mean() > 0.9
        found.append(vprobe.v_minimality(z, names["y"], width=16, depth=1))
    assert found[0].value < found[1].value - 3 * math.hypot(found[0].stderr, found[1].stderr)


@pytest.mark.slow
def test_from_a_plugin_to_a_table_for_a_paper(cli, shared, cifar10, own_registry, monkeypatch):
    monkeypatch.setenv("VPROBE_DATA_DIR", str(cifar10))
    page = "docs/guides/new-measure.md"
    Path("mine.py").write_text(*blocks_of(page, "python"))
    shutil.copytree(ROOT / "reports/public-cifar10", "reports/public-cifar10")
    *_, (_, _, commands, shown) = examples_of(page)
    fetch, measure, correlate = arguments_in(commands)
    cli(*fetch, "--from", shared)
    part = sorted(Path("public-cifar10").glob("*/base_cnn_exp0.[123]_*.pth"))
    cli(*measure[:1], *part, *measure[2:])
    correlated = cli(*correlate).stdout
    assert "28 models kept" in correlated
    assert_shows(shown, correlated)
    assert re.search(r"Low confidence & .*& 3 ", Path("table.tex").read_text())


def test_the_guide_to_text(follow, require, capsys):
    require(os.environ.get("CI") == "true", "a download, which only CI=true allows")
    follow("docs/guides/text.md")
    assert "gap_score" in capsys.readouterr().out


def test_the_guide_to_tables(follow, capsys):
    _, [ranked] = follow("docs/guides/tables.md")
    assert "forest.joblib" in ranked and "Test accuracy" in capsys.readouterr().out


def test_the_guides_to_evidence_and_to_groups(follow, capsys):
    follow("docs/guides/evidence.md")
    follow("docs/guides/groups.md")
    *digits, new, known = map(int, re.findall(r"^(\d+)[.\d]*% \(90%", capsys.readouterr().out, re.MULTILINE))
    assert len(digits) == 3 and min(digits) > 80 and new < known - 20


def test_the_guide_to_zoos(follow):
    _, (_, trained, _, _, correlated) = follow("docs/guides/zoo.md")
    assert "4 done" in trained and "4 models" in correlated


def test_the_guide_to_other_models(follow, monkeypatch, tmp_path):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    import keras

    made.save_folders(Path("all"), side=16, examples=180)
    Path("all/train").rename("images")
    images, labels = made.pictures(180, 16)
    normalized = (images / 255 - 0.45) / 0.225
    network = made.fitted(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(768, 3)), normalized, labels)
    torch.onnx.export(
        network, (normalized[:2],), "model.onnx", input_names=["x"], dynamic_axes={"x": [0]}, dynamo=False
    )
    quantization.quantize_dynamic("model.onnx", "model-int8.onnx")
    layers = keras.layers.Rescaling(1 / 255), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(3, "softmax")
    model = keras.Sequential([keras.Input((16, 16, 3)), *layers])
    model.compile(keras.optimizers.Adam(0.3), "sparse_categorical_crossentropy")
    model.fit(images.permute(0, 2, 3, 1).numpy(), labels.numpy(), epochs=10, verbose=0)
    model.save("model.keras")
    _, (ranked, assessed) = follow("docs/guides/other-models.md")
    assert "is tied with" in ranked and "Test accuracy: about" in assessed


def test_stale_output_is_noticed():
    assert_shows("Test accuracy: about 91%.\n…", "Test accuracy: about 93%. More follows.")
    with pytest.raises(AssertionError, match="Estimated"):
        assert_shows("Estimated accuracy: about 91%.", "Test accuracy: about 91%.")
    with pytest.raises(AssertionError, match="It beats them"):
        assert_shows("About 91%. It beats them.", "About 91%. It beats most of them.")


def test_every_page_with_examples_is_followed_here():
    tests = Path(__file__).read_text()
    with_examples = [page for page in PAGES if blocks_of(page, "sh") or blocks_of(page, "python")]
    assert [page.name for page in with_examples if not re.search(rf'["/]{page.stem}(\.md)?"', tests)] == []


def test_the_example_of_a_card():
    [text] = blocks_of("docs/reference/plans.md", "yaml")
    assert checked_facts(yaml.safe_load(text))["classes"] == ("ant", "bee", "cat")


def test_the_python_reference_has_every_name():
    listed = re.findall(r"^::: .*\.(\w+)$", (ROOT / "docs/reference/python.md").read_text(), re.MULTILINE)
    assert set(vprobe.__all__) - {"__version__"} <= set(listed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
