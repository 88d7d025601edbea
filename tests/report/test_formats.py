import csv
import json
import os
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import vprobe
from tests.made import record
from vprobe.records.identity import Identity
from vprobe.report.markup import fragment, latex_document
from vprobe.text_table import NumberCell, Table

NAMES = [
    "=SUM(A1)",
    "</script><img src=x onerror=alert(1)>",
    r"a|b_c *d* [e](f) $\input{x}$ 50% #&~^ é 猫",
    "_x_ `y` ‖λΔ‖₂",
]


@pytest.fixture
def written(cli):
    for i in range(12):
        hparams = {NAMES[1]: NAMES[i % 2], "lr": i % 3, "seed": i // 6}
        record(f"<b>{i}", i / 50, {name: (i * step) % 13 for step, name in enumerate(NAMES)}, hparams).save(
            f"results/{i}.json"
        )

    def write(name, *options):
        cli("correlate", "results", "--out", name, *options)
        return Path(name)

    return write


def test_markdown_has_table_two_first_and_names_stay_text(written):
    text = written("r.md").read_text()
    assert text.startswith("## Table 2") and "nan" not in text.lower()
    inline = [token.children for token in MarkdownIt("commonmark").enable("table").parse(text) if token.children]
    assert {child.type for children in inline for child in children} == {"text"}
    assert set(NAMES) <= {"".join(child.content for child in children) for children in inline}


def test_csv_holds_no_formula_and_json_no_nan(written):
    with written("r.csv").open(newline="") as stream:
        assert [row["measure"] for row in csv.DictReader(stream)][:4] == ["'" + NAMES[0], *NAMES[1:]]
    assert list(json.loads(written("r.json").read_text(), parse_constant=pytest.fail)["measures"]) == NAMES


def test_latex_compiles(written, program):
    assert r"\toprule" in written("r.tex", "--by", "lr").read_text()
    compiled = subprocess.run(
        [program("pdflatex"), "-halt-on-error", "r.tex"], capture_output=True, stdin=subprocess.DEVNULL
    )
    assert compiled.returncode == 0, compiled.stdout[-800:]


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_plots(written, suffix, start):
    written("r.md", "--plots", "plots", "--plot-format", suffix)
    assert [path.read_bytes()[:4] for path in Path("plots").iterdir()] == [start] * 9


def test_the_page_in_a_browser(written, program):
    from playwright.sync_api import sync_playwright

    address, requests, errors = written("r.html").resolve().as_uri(), [], []
    quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium"), args=quiet, chromium_sandbox=os.getuid() != 0
        )
        page = browser.new_context(offline=True).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(address)
        assert page.locator("#scatters circle").count() == 4 * 12
        assert page.locator("#intervals .interval").count() == 3 + 2
        assert set(page.locator("#heat tbody th").all_text_contents()) == set(NAMES)
        assert page.locator("img, b").count() == 0
        for hparam, colours in (("lr", 3), (NAMES[1], 2)):
            page.select_option("#colour", label=hparam)
            assert (
                len(set(page.locator("#scatters circle").evaluate_all("all => all.map(c => c.getAttribute('fill'))")))
                == colours
            )
        page.select_option("#gap", label="log-likelihood gap")
        assert "log-likelihood gap" in page.locator("#scatters").text_content()
    assert (requests, errors) == ([address], [])


def test_means_over_seeds(written, cli):
    cli("zoo", "summary", "results", "--by", "lr", "--columns", "accuracy_gap", "--out", "m.csv", "--out", "m.png")
    with open("m.csv", newline="") as stream:
        rows = list(csv.DictReader(stream))
    assert [float(row["accuracy_gap"]) for row in rows] == pytest.approx([0.09, 0.11, 0.13])
    assert float(rows[0]["accuracy_gap_stderr"]) == pytest.approx(0.06 * (5 / 3) ** 0.5 / 2)


def test_a_fragment_compiles_inside_a_paper(written, program):
    written("r.md", "--fragment", "my table.tex", "--caption", r"Rank $\tau$.", "--reference", NAMES[1])
    text = Path("my table.tex").read_text()
    assert r"\label{tab:my-table}" in text and r"\caption{Rank $\tau$.}" in text and "documentclass" not in text
    Path("p.tex").write_text(latex_document([r"See \ref{tab:my-table}. \input{my table.tex}"]))
    compiled = subprocess.run([program("pdflatex"), "-halt-on-error", "p.tex"], capture_output=True, input=b"")
    assert compiled.returncode == 0, compiled.stdout[-800:]


def test_the_best_is_bold_and_names_are_readable():
    rows = [
        ["v_minimality", NumberCell.of(-0.3, "-0.30", " [-0.50, 0.90]"), NumberCell.of(900, "900")],
        ["pac_bayes", NumberCell.of(-0.1, "-0.10"), NumberCell.of(5001, "over 5,000")],
        ["models", "9", ""],
    ]
    text = fragment(Table("t", ["", "τ", "worth"], rows), None, "tab:t")
    assert r"PAC-Bayes & \textbf{\boldmath $-$0.10} & \textbf{\boldmath over 5,000}" in text
    assert "V-minimality & $-$0.30" in text and text.count("textbf") == 2


def test_no_minus_zero(cli):
    x = [abs(2 * i - 59) + 0.5 * (i == 0) for i in range(60)]
    for i in range(60):
        record(i, i / 500, {"m": x[i]}).save(f"results/{i}.json")
    shown = cli("correlate", "results", "--all", "--out", "r.json", "--out", "r.md").stdout + Path("r.md").read_text()
    assert -0.005 < json.loads(Path("r.json").read_text())["measures"]["m"]["tau_accuracy"] < 0
    assert "-0.00" not in shown


def test_the_terminal_has_the_conclusion_and_then_one_table(written, cli):
    short, long = (cli("correlate", "results", *flags).stdout for flags in ([], ["--all"]))
    assert " leads on " in short.splitlines()[0] and short.count("τ [95%]") == 1
    assert "behind the leader" in long and "behind the leader" not in short


def test_folds_are_noticed_under_a_folder_that_counts_them():
    records = [record(f"cv3/fold{fold}", fold / 10, {"m": fold}) for fold in range(3)]
    for fold, each in enumerate(records):
        each.identity = Identity(str(fold), "", "one training set", None, "", quick=False, seed=0)
    assert any("different folds" in note for note in vprobe.correlate(records).to_dict()["notes"])


def test_notes_without_a_code_of_their_own_are_not_taken_for_one():
    records = [record(number, number / 10, {"m": number}) for number in range(3)]
    for each, text in zip(records, ("one doubt", "one doubt", "another"), strict=True):
        each.notes = [vprobe.Note("other", text)]
    assert vprobe.correlate(records).to_dict()["notes"] == ["on 2 of 3 models: one doubt", "on 1 of 3 models: another"]
