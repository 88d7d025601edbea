"""Every example in the manual runs as it is written."""

import math
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml

import vprobe
from tests import made
from tests.text import tiny
from vprobe.plans.card import checked_facts

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), ROOT / "reports/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r'```(\w+)(?: title="(.*?)")?\n(.*?)```', re.DOTALL)


def blocks_of(page, language):
    return [code for kind, _, code in BLOCK.findall((ROOT / page).read_text()) if kind == language]


@pytest.fixture
def follow(cli, monkeypatch):
    """Does what a page says, in an empty folder. It gives the names that its Python set, and each command's output."""
    monkeypatch.syspath_prepend(Path.cwd())

    def follow(page):
        names, outputs = {"__name__": "page"}, []
        torch.manual_seed(0)
        for language, title, code in BLOCK.findall((ROOT / page).read_text()):
            if title:
                Path(title).write_text(code)
            elif language == "python":
                exec(code, names)
            elif language == "sh":
                outputs += [cli(*shlex.split(line)[1:]).stdout for line in code.splitlines()]
        return names, outputs

    yield follow
    sys.modules.pop("nets", None)


def test_the_readme_on_images_a_table_and_text(follow):
    made.save_folders(Path("all"), side=32, examples=45)
    Path("all/train").rename("images")
    images, labels = made.pictures(45, 32)
    network = made.fitted(made.build("resnet8", 3, width=4), (images / 255 - 0.45) / 0.225, labels, steps=25)
    x, y = made.blobs(60)
    pd.DataFrame(x.numpy()).add_prefix("x").assign(species=y).to_csv("train.csv", index=False)
    Path("my_nets.py").write_text("import torch\ndef build(): return torch.nn.Linear(6, 3)")
    linear = made.fitted(torch.nn.Linear(6, 3), (x - x.mean(0)) / x.std(0), y)
    for folder, model in (("image-models", network), ("table-models", linear)):
        Path(folder).mkdir()
        torch.save(model.state_dict(), f"{folder}/best.pt")
    tiny.reviews().to_csv("reviews.csv", index=False)
    tiny.reviews(seed=1).text.to_csv("new-reviews.csv", index=False)
    for part in (tiny.trained(), tiny.tokenizer()):
        part.save_pretrained("text-models/best")
    _, outputs = follow("README.md")
    assert len(outputs) == 7 and all("best" in output for output in outputs)


def test_the_tutorial_and_the_pages_that_go_on_from_it(follow):
    names, (ranked, *_) = follow("docs/tutorial.md")
    assert re.search(r"Recommended: checkpoints/epoch-(30|100)\.pt", ranked)
    assert names["result"].accuracy.low < names["truth"] < names["result"].accuracy.high
    for page in ("guides/choosing", "guides/assessing", "guides/asking", "reference/plans", "reference/stand-ins"):
        assert all(follow(f"docs/{page}.md")[1])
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
def test_from_a_plugin_to_a_table_for_a_paper(cli, shared, own_registry, monkeypatch):
    subprocess.run([sys.executable, shared / "cifar10/unpack", "data"], check=True)
    monkeypatch.setenv("VPROBE_DATA_DIR", "data")
    page = "docs/guides/new-measure.md"
    Path("mine.py").write_text(*blocks_of(page, "python"))
    shutil.copytree(ROOT / "reports/public-cifar10", "reports/public-cifar10")
    fetch, measure, correlate = (line.split()[1:] for line in blocks_of(page, "sh")[0].splitlines())
    cli(*fetch, "--from", shared)
    part = sorted(Path("public-cifar10").glob("*/base_cnn_exp0.[123]_*.pth"))
    cli(*measure[:1], *part, *measure[2:])
    assert "28 models kept" in cli(*correlate).stdout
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
    _, (_, trained, _, correlated) = follow("docs/guides/zoo.md")
    assert "4 done" in trained and "4 models" in correlated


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
