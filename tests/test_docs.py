import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import vprobe
from tests.made import json_lines
from zoo.grid import load_grid

ROOT = Path(__file__).parents[1]


def code_of(page, language="python"):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL))


def run(page, then, folder):
    (folder / "page.py").write_text(f"import torch\ntorch.manual_seed(0)\n{code_of(page)}\n{then}")
    finished = subprocess.run([sys.executable, "page.py"], cwd=folder, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


def test_from_a_loop_to_a_record(cli, tmp_path):
    run("your-model.md", "", tmp_path)
    assert all(vprobe.Record.load(f"results/{name}.json").test.accuracy > 0.7 for name in ("plain", "lightning"))
    code = code_of("your-model.md")
    definitions = code[: code.index("model = nn.")] + code[code.index("import lightning") : code.index("net, loader =")]
    Path("nets.py").write_text(definitions + "def load_data(): return train, test\n")
    cli("measure", "net.pt", "--model", "nets.py:Net", "--data", "nets.py:load_data", "--measures", "gap_score")
    assert "net.pt" in cli("rank", "results").stdout


def test_the_dib_example_fits_and_hides_more_than_without_dib():
    code = code_of("dib.md") + "accuracy = (head(encoder(x)).argmax(1) == y).float().mean()\n"
    found = []
    for variant in (code, code.replace("beta=10.0", "beta=0.0")):
        torch.manual_seed(0)
        exec(variant, names := {})
        assert names["accuracy"] > 0.9
        found.append(vprobe.v_minimality(names["encoder"](names["x"]), names["y"], width=16, depth=1))
    assert found[0].value < found[1].value - 3 * math.hypot(found[0].stderr, found[1].stderr)


def test_from_a_plugin_to_a_table_for_a_paper(cli, shared, own_registry, monkeypatch):
    subprocess.run([sys.executable, shared / "cifar10/unpack", "data"], check=True)
    monkeypatch.setenv("VPROBE_DATA_DIR", "data")
    Path("mine.py").write_text(code_of("new-measure.md"))
    Path("reports").symlink_to(ROOT / "reports")
    fetch, measure, correlate = (line.split()[1:] for line in code_of("new-measure.md", "sh").splitlines())
    cli(*fetch, "--from", shared)
    part = sorted(Path("public-cifar10").glob("*/base_cnn_exp0.[123]_*.pth"))
    cli(*measure[:1], *part, *measure[2:])
    assert "28 models kept" in cli(*correlate).stdout
    assert re.search(r"Low confidence & .*& 3 ", Path("table.tex").read_text())


def test_the_page_on_stand_ins(tmp_path):
    run("stand-ins.md", "assert record.measures['gap_score'].settings['stand_ins'].startswith('own-')", tmp_path)


def test_the_page_on_the_training_loop(tmp_path):
    run("in-the-loop.md", "assert trainer.current_epoch < 50 and saving.best_model_score > 0.9", tmp_path)


def test_the_page_on_text(tmp_path, require):
    require(os.environ.get("CI") == "true", "a download, which only CI=true allows")
    run("text.md", "assert record.measures['gap_score'].value is not None", tmp_path)


def test_the_page_on_tables(cli, tmp_path):
    run("tables.md", "record.save('python.json')", tmp_path)
    layers = re.search(r"torch\.nn\.Sequential.*", code_of("tables.md"))[0]
    Path("nets.py").write_text(f"import torch\ndef net(): return {layers}")
    [command] = re.findall(r"^vprobe (.*)", (ROOT / "docs/tables.md").read_text(), re.MULTILINE)
    [found], expected = json_lines(cli(*command.split(), "--json")), vprobe.Record.load("python.json")
    assert found["measures"]["entropy"]["value"] == expected.measures["entropy"].value
    assert found["train"]["accuracy"] == 1


def test_the_python_reference(tmp_path):
    run("api.md", "", tmp_path)
    assert all(name in (ROOT / "docs/api.md").read_text() for name in vprobe.__all__)


def test_the_example_of_a_grid(tmp_path):
    (tmp_path / "g.toml").write_text(code_of("zoo.md", "toml"))
    assert len(load_grid(str(tmp_path / "g.toml")).runs) == 4


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", ROOT / "reports/README.md", *ROOT.glob("docs/*.md")], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!http)([^)#]+)", prose):
        assert (page.parent / target).exists(), target
