"""A model of timm or of transformers gets the pixels that its own library gives."""

import json
from argparse import Namespace
from pathlib import Path

import numpy as np
import peft
import pytest
import timm
import torch
import transformers
from PIL import Image
from timm.models._hub import save_for_hf
from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES

import vprobe
from tests.text import tiny
from vprobe.checkpoints.contents import Checkpoint
from vprobe.checkpoints.processors import library_steps
from vprobe.inputs.preprocess import Preprocess

PHOTOGRAPH = Image.fromarray(np.random.default_rng(0).integers(0, 255, (18, 24, 3), dtype=np.uint8)).resize((330, 250))


def names_for(model_types):
    entries = (IMAGE_PROCESSOR_MAPPING_NAMES.get(kind) or {} for kind in model_types)
    return {name for entry in entries for name in (entry.values() if isinstance(entry, dict) else entry) if name}


OF_CLASSIFIERS = names_for(MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES)


def pixels_under(steps, image=PHOTOGRAPH):
    return steps.normalize(steps.reshape(torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)[None]))[0]


def error_of(steps, theirs, image=PHOTOGRAPH):
    """The largest difference, in levels of 255."""
    return float(((pixels_under(steps, image) - theirs) * torch.tensor(steps.std)[:, None, None]).abs().max() * 255)


@pytest.fixture
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(8):
        Path(f"images/{number % 2}").mkdir(parents=True, exist_ok=True)
        PHOTOGRAPH.rotate(9 * number).save(f"images/{number % 2}/{number}.png")
    return "images"


def save_resnet(folder, processor):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], layer_type="basic")
    transformers.ResNetForImageClassification(config).save_pretrained(folder)
    processor.save_pretrained(folder)


def test_every_processor_of_transformers_is_followed_or_refused(tmp_path):
    followed, refused = set(), set()
    for name in sorted(names_for(IMAGE_PROCESSOR_MAPPING_NAMES)):
        try:
            getattr(transformers, name)().save_pretrained(tmp_path / name)
            theirs = transformers.AutoImageProcessor.from_pretrained(tmp_path / name)(PHOTOGRAPH, return_tensors="pt")
        except Exception:
            continue  # It needs a download, another package, or more than an image.
        try:
            steps = library_steps(Checkpoint(tmp_path / name, {}, config={"model_type": "any"}))
        except vprobe.InputError as error:
            assert "--input-size" in str(error)
            refused.add(name)
        else:
            assert error_of(Preprocess(**steps), theirs["pixel_values"][0]) < 0.51, name
            followed.add(name)
    assert len(followed & OF_CLASSIFIERS) >= 20
    # These give patches, clusters of colours, or an image in its own shape, which cannot share a batch with others.
    assert {name.partition("ImageProcessor")[0] for name in refused & OF_CLASSIFIERS} <= {
        "Siglip2",
        "ImageGPT",
        "TextNet",
    }


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("ViT", {"size": {"height": 56, "width": 56}}, (56, None, ())),
        ("MobileViT", {"size": {"shortest_edge": 72}, "crop_size": 64}, (64, 64 / 72, ("bgr",))),
        ("ConvNext", {"size": {"shortest_edge": 56}}, (56, 0.875, ())),
        ("EfficientNet", {"size": {"height": 40, "width": 56}}, ((40, 56), None, ())),
    ],
)
def test_a_plan_describes_the_processor_and_its_card_keeps_it(images, name, settings, expected):
    save_resnet("model", processor := getattr(transformers, f"{name}ImageProcessor")(**settings))
    [plan] = vprobe.resolve("model", images, {} if name == "MobileViT" else {"decode": "plain"})
    steps = plan.preprocessing
    assert (steps.size, steps.crop, steps.decoding) == expected and f"{name}ImageProcessor" in str(plan)
    assert error_of(steps, processor(PHOTOGRAPH, return_tensors="pt").pixel_values[0]) < 0.51
    assert vprobe.resolve(plan.save())[0].preprocessing == steps


@pytest.mark.parametrize("decoding", ["plain", "exif"])
def test_a_processors_order_of_channels_holds_under_any_decoding(images, decoding):
    save_resnet("model", processor := transformers.MobileViTImageProcessor(size={"shortest_edge": 72}, crop_size=64))
    steps = vprobe.resolve("model", images, {"decode": decoding})[0].preprocessing
    assert error_of(steps, processor(PHOTOGRAPH, return_tensors="pt").pixel_values[0]) < 0.51


def test_flags_and_cards_go_before_the_processor(images):
    save_resnet("model", transformers.ConvNextImageProcessor(size={"shortest_edge": 56}))
    [normalized] = vprobe.resolve("model", images, {"decode": "plain", "normalize": "clip"})
    assert normalized.preprocessing.processor and normalized.preprocessing.mean[0] == 0.48145466
    [resized] = vprobe.resolve("model", images, {"decode": "plain", "input_size": 28})
    steps = resized.preprocessing
    assert (steps.processor, steps.size, steps.crop, steps.interpolation) == (None, 28, 0.875, "bicubic")
    Path("model.vprobe.yaml").write_text("preprocess: {crop: 1.0, decoding: plain}")
    assert [note.code for note in vprobe.resolve("model", images)[0].notes] == ["processor_replaced"]


def test_a_processor_without_one_size_is_refused_with_flags_that_work(images):
    save_resnet("model", transformers.ViTImageProcessor(do_resize=False))
    with pytest.raises(vprobe.InputError, match=r"no image of one fixed size.*--input-size and --normalize"):
        vprobe.resolve("model", images)
    assert vprobe.resolve("model", images, {"input_size": 32, "normalize": "half", "crop": 1, "decode": "plain"})


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
@pytest.mark.parametrize("name", ["mobilenetv3_small_050", "resnet10t"])
def test_a_folder_that_timm_saved_loads_and_gets_timms_pixels(images, name, crop_mode):
    overlay = {"input_size": (3, 64, 64), "crop_pct": 0.9, "crop_mode": crop_mode}
    model = timm.create_model(name, num_classes=2, pretrained_cfg_overlay=overlay).eval()
    save_for_hf(model, "model", safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    [plan] = vprobe.resolve("model", images, {"decode": "plain"})
    assert plan.architecture == f"timm/{name}" and error_of(plan.preprocessing, transform(PHOTOGRAPH)) < 0.01
    x = torch.stack([transform(Image.open(file)) for file in sorted(Path(images).glob("*/*"))])
    expected = torch.nn.functional.cross_entropy(model(x), torch.arange(8) // 4).item()
    assert vprobe.measure_files(plan, measures="entropy")[0].train.loss == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("channels", [1, 3])
def test_what_timms_training_script_leaves_unset_is_the_architectures(images, channels):
    model = timm.create_model("resnet10t", num_classes=2, in_chans=channels)
    unset = {"crop_pct": None, "interpolation": "", "mean": None, "std": None}
    arguments = Namespace(model="resnet10t", img_size=32, in_chans=channels, **unset)
    torch.save({"arch": "resnet10t", "state_dict": model.state_dict(), "args": arguments}, "last.pth.tar")
    steps = vprobe.resolve("last.pth.tar", images, {"decode": "plain"})[0].preprocessing
    assert (steps.size, steps.crop, steps.interpolation) == (32, 0.875, "bicubic")
    assert steps.mean == ((0.485, 0.456, 0.406) if channels == 3 else (0.449,))


def test_lora_on_any_family_of_image_classifiers(images):
    config = transformers.SiglipConfig(vision_config=tiny.SIZES | {"image_size": 32, "patch_size": 16})
    transformers.SiglipForImageClassification(config).save_pretrained("base")
    base = transformers.SiglipForImageClassification.from_pretrained("base")
    adapter = peft.LoraConfig(target_modules=["q_proj"], modules_to_save=["classifier"], init_lora_weights=False)
    adapted = peft.get_peft_model(base, adapter).eval()
    adapted.save_pretrained("lora")
    processor = transformers.SiglipImageProcessor(size={"height": 32, "width": 32})
    processor.save_pretrained("lora")
    x = processor([Image.open(file) for file in sorted(Path(images).glob("*/*"))], return_tensors="pt")
    expected = torch.nn.functional.cross_entropy(adapted(**x).logits, torch.arange(8) // 4).item()
    [record] = vprobe.measure_files("lora", images, {"decode": "plain"}, measures="entropy")
    assert record.train.loss == pytest.approx(expected, rel=1e-4)


def test_an_adapter_is_merged_into_the_revision_that_it_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pinned, table = tiny.trained(), tiny.reviews()
    for folder, model in ("v1", pinned), ("main", transformers.BertForSequenceClassification(pinned.config)):
        model.save_pretrained(folder)
        tiny.tokenizer().save_pretrained(folder)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, revision, **_: revision or "main")
    base = transformers.AutoModelForSequenceClassification.from_pretrained("v1")
    peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_CLS")).save_pretrained("lora")
    config = Path("lora/adapter_config.json")
    config.write_text(
        json.dumps(json.loads(config.read_text()) | {"base_model_name_or_path": "some/base", "revision": "v1"})
    )
    table.to_csv("rows.csv", index=False)
    [record] = vprobe.measure_files("lora", "rows.csv", {"classes": tiny.CLASSES}, measures="entropy")
    assert record.train.loss == pytest.approx(tiny.loss_one_at_a_time(pinned, tiny.tokenizer(), table), abs=1e-4)
