"""Models that `transformers` builds, whole or from a PEFT adapter and its base."""

import re
from importlib import import_module
from pathlib import Path
from typing import Any

from torch import nn

from vprobe.checkpoints.contents import Checkpoint
from vprobe.errors import DAMAGE, InputError, as_input_error, hub_failures_explained, listed
from vprobe.models.tokenizing import tokenizer_files

_HEADS = (".classifier.weight", ".score.weight", ".classifier.out_proj.weight")
_OF_VISION = re.compile(r"\.(vit|deit|beit|swin|swinv2|dinov2|convnext|resnet)\.")


def is_pretrained(checkpoint: Checkpoint) -> bool:
    """Whether a checkpoint's folder says how `transformers` builds its model."""
    return checkpoint.is_adapter or {"model_type", "architectures"} <= checkpoint.config.keys()


def load_pretrained(checkpoint: Checkpoint) -> nn.Module:
    """Build a `transformers` classifier, and insist that every weight comes from the files."""
    if checkpoint.is_adapter:
        return _merged(checkpoint)
    kinds = [str(name) for name in checkpoint.config["architectures"] or ()]
    if not any("ImageClassification" in kind or "SequenceClassification" in kind for kind in kinds):
        raise InputError(
            f"{checkpoint.path}: a {listed(kinds)}, which classifies neither images nor sequences. "
            "Give a fine-tuned classifier, or your own with --model."
        )
    model, report = _from_pretrained(checkpoint, str(checkpoint.folder), "SequenceClassification" in kinds[0])
    _require_whole(checkpoint, [key for keys in report.values() for key in keys if "position_ids" not in str(key)])
    return model.float()


def tokenizer_source(checkpoint: Checkpoint) -> str | None:
    """Where a checkpoint's tokenizer is: in its folder, in its Trainer run's, or else with its base model."""
    above = [checkpoint.folder.parent] if checkpoint.folder.name.startswith("checkpoint") else []
    for folder in (checkpoint.folder, *above):
        if tokenizer_files(folder):
            return str(folder)
    base = _base_of(checkpoint) if checkpoint.is_adapter else checkpoint.config.get("_name_or_path")
    # FILE.py:CALLABLE would be run, and only the user may ask for that.
    return base if base and ".py:" not in base else None


def _merged(checkpoint: Checkpoint) -> nn.Module:
    """Merge an adapter into its base model. The number of classes is read from the adapter's head."""
    base, config = _base_of(checkpoint), checkpoint.config
    heads = [weight for name, weight in checkpoint.weights.items() if name.endswith(_HEADS) and "lora_" not in name]
    is_text = config.get("task_type") == "SEQ_CLS" or not any(map(_OF_VISION.search, checkpoint.weights))
    options = {"num_labels": len(heads[-1]), "ignore_mismatched_sizes": True} if heads else {}
    model, report = _from_pretrained(checkpoint, base, is_text, **options)
    fresh = [*report["missing_keys"], *(key if isinstance(key, str) else key[0] for key in report["mismatched_keys"])]
    _require_whole(checkpoint, [key for key in fresh if not any(name.endswith(key) for name in checkpoint.weights)])
    what, remedy = f"{checkpoint.path}: this adapter cannot be merged", "Give the PeftModel to vprobe.measure."
    with as_input_error(what, remedy, *DAMAGE, AttributeError):
        peft = _library("peft", checkpoint)
        adapted = peft.PeftModel.from_pretrained(model.float(), checkpoint.folder)
        wanted = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
        _require_whole(checkpoint, sorted(wanted.keys() - checkpoint.weights.keys()))
        return adapted.merge_and_unload().eval()


def _base_of(checkpoint: Checkpoint) -> str:
    name = str(checkpoint.config.get("base_model_name_or_path"))
    nearby = (Path(name), checkpoint.folder / name, checkpoint.folder.parent / name)
    return next((str(folder) for folder in nearby if folder.is_dir()), name)


def _from_pretrained(checkpoint: Checkpoint, source: str, is_text: bool, **options: Any) -> tuple[Any, dict[str, Any]]:
    transformers = _library("transformers", checkpoint)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    kind = transformers.AutoModelForSequenceClassification if is_text else transformers.AutoModelForImageClassification
    what, remedy = f"{checkpoint.path}: transformers cannot load it", "Use --model."
    if checkpoint.is_adapter:
        what = f"{checkpoint.path}: a PEFT adapter, whose base model {source} cannot be loaded"
        remedy = (
            "Correct base_model_name_or_path in adapter_config.json, or merge the adapter and save the whole model."
        )
    with as_input_error(what, remedy, *DAMAGE), hub_failures_explained(what):
        safely = {"trust_remote_code": False, "weights_only": True}
        return kind.from_pretrained(source, output_loading_info=True, attn_implementation="eager", **safely, **options)


def _require_whole(checkpoint: Checkpoint, wrong_keys: list[Any]) -> None:
    if wrong_keys:
        raise InputError(
            f"{checkpoint.path}: these weights are not those of a whole classifier ({listed(wrong_keys, 3)} would be "
            "random or left out). Save the fine-tuned model with its head."
        )


def _library(name: str, checkpoint: Checkpoint) -> Any:
    kind = "a PEFT adapter" if checkpoint.is_adapter else "a transformers model"
    with as_input_error(f"{checkpoint.path}: {kind}", f"Install the `huggingface` extra, or {name}.", ImportError):
        return import_module(name)
