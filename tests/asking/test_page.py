"""The page on which images are labelled, in a real browser."""

import base64
import io
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from tests.made import json_lines, pictures, small_resnet

NAMES = ["<img src=x onerror=alert(1)>", '=b,"&amp;', "=b,\"&amp;<!--<script>é'"]
FLAGS = "r.pt", "--data", "train", "--normalize", "half", "--arch", "resnet8", "--input-size", 8


@pytest.fixture
def truth(cli):
    """Each new image's class, by its file."""
    torch.save(small_resnet().state_dict(), "r.pt")
    truth = {}
    for seed, is_new in enumerate([False, True]):
        for at, (pixels, label) in enumerate(zip(*pictures(seed=seed), strict=True)):
            file = Path(f"new/<u>{at}.png" if is_new else f"train/{NAMES[label]}/{at}.png")
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(file)
            truth[str(file)] = NAMES[label]
    return truth


def pixels_of(file):
    return np.array(Image.open(file), float)


def saved(page, name):
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    assert download.value.suggested_filename == "q.csv"
    download.value.save_as(name)
    return pd.read_csv(name, dtype=str, keep_default_na=False)


def test_a_person_labels_with_the_keyboard_across_a_reload_and_a_second_round(cli, truth, page):
    assert "q.html" in cli("ask", *FLAGS, "--unlabelled", "new", "--count", 12, "--out", "q.csv").stdout
    asked = pd.read_csv("q.csv", dtype=str, keep_default_na=False)
    page.goto(Path("q.html").resolve().as_uri())
    assert page.locator("#classes button").all_inner_texts() == [*NAMES, "no-class"]
    assert page.locator("img").count() == 1 and page.evaluate("document.documentElement.scrollWidth") <= 360
    for at, file in enumerate(asked.file):
        shown = pixels_of(io.BytesIO(base64.b64decode(page.get_attribute("img", "src").partition(",")[2])))
        assert min(asked.file, key=lambda each: abs(pixels_of(each) - shown).sum()) == file
        page.keyboard.type(f"{truth[file].upper()}\n")
        if at == 5:
            page.reload()
            assert "Image 7 of 12: no label yet. 6 labelled" in page.inner_text("#progress")
    labelled = saved(page, "first.csv")
    assert labelled.drop(columns="label").equals(asked.drop(columns="label"))
    assert labelled.label.tolist() == [truth[file].replace("=b", "'=b") for file in asked.file]
    for key in ("Delete", "ArrowLeft", "n", "o", "Enter"):
        page.keyboard.press(key)
    assert saved(page, "q.csv").label.tolist() == [*labelled.label[:10], "no-class", ""]

    labelled.to_csv("q.csv", index=False)
    cli("ask", *FLAGS, "--count", 3, "--out", "q.csv")
    page.reload()
    for file in pd.read_csv("q.csv").file[12:]:
        page.get_by_role("button", name=truth[os.path.relpath(file)], exact=True).click()
    assert saved(page, "q.csv")[:12].equals(labelled)
    [entry] = json_lines(cli("rank", *FLAGS, "--validation", "q.csv", "--json"))
    assert (entry["accuracy"]["value"], entry["asked"]["labels"], entry["notes"]) == (1, 15, [])


def test_a_picture_keeps_its_own_shape_and_more_detail_than_the_model_gets(cli, truth, page):
    Path("wide").mkdir()
    Image.new("RGB", (1280, 320), "red").save("wide/a.jpg")
    cli("ask", *FLAGS, "--unlabelled", "wide", "--quick", "--out", "q.csv")
    page.goto(Path("q.html").resolve().as_uri())
    assert page.evaluate("[picture.naturalWidth, picture.naturalHeight]") == [640, 160]


def test_another_page_of_that_name_is_left_alone(cli, truth):
    Path("q.html").write_text("my report")
    assert "another name" in cli("ask", *FLAGS, "--unlabelled", "new", "--out", "q.csv", status=2).stderr
    assert Path("q.html").read_text() == "my report" and not Path("q.csv").exists()
