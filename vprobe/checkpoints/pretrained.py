"""Models that `transformers` builds, whole or from a PEFT adapter and its base."""

from importlib import import_module
from pathlib import Path
from typing import Any

from torch import nn

from vprobe.checkpoints.contents import Checkpoint
from vprobe.checkpoints.hub import PREFIX, locate
from vprobe.errors import DAMAGE, InputError, as_input_error, hub_failures_explained, listed
from vprobe.models.tokenizing import tokenizer_files

_HEADS = (".classifier.weight", ".score.weight", ".classifier.out_proj.weight")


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
            "Give a fine-tuned classifier, or with --model FILE.py:CALLABLE a function of `path` that loads it."
        )
    model, report = _from_pretrained(checkpoint, str(checkpoint.folder), "SequenceClassification" in kinds[0])
    _require_whole(checkpoint, [key for keys in report.values() for key in keys if "position_ids" not in str(key)])
    return model.float()


def tokenizer_source(checkpoint: Checkpoint) -> str | None:
    """Where a checkpoint's tokenizer is: in its folder, in its Trainer run's, or else with its base model."""
    for folder in checkpoint.folders:
        if tokenizer_files(folder):
            return str(folder)
    base = _base_of(checkpoint) if checkpoint.is_adapter else checkpoint.config.get("_name_or_path")
    # FILE.py:CALLABLE would be run, and only the user may ask for that.
    return base if base and ".py:" not in base else None


def _merged(checkpoint: Checkpoint) -> nn.Module:
    """Merge an adapter into its base model. The number of classes is read from the adapter's head."""
    base, config = _base_of(checkpoint), checkpoint.config
    heads = [weight for name, weight in checkpoint.weights.items() if name.endswith(_HEADS) and "lora_" not in name]
    is_text = True if config.get("task_type") == "SEQ_CLS" else None
    options = {"num_labels": len(heads[-1]), "ignore_mismatched_sizes": True} if heads else {}
    model, report = _from_pretrained(checkpoint, base, is_text, **options)
    fresh = [*report["missing_keys"], *(key if isinstance(key, str) else key[0] for key in report["mismatched_keys"])]
    _require_whole(checkpoint, [key for key in fresh if not any(name.endswith(key) for name in checkpoint.weights)])
    what, remedy = f"{checkpoint.path}: this adapter cannot be merged", "Give the PeftModel to vprobe.measure."
    with as_input_error(what, remedy, *DAMAGE, AttributeError):
        peft = library("peft", checkpoint)
        adapted = peft.PeftModel.from_pretrained(model.float(), checkpoint.folder)
        wanted = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
        _require_whole(checkpoint, sorted(wanted.keys() - checkpoint.weights.keys()))
        return adapted.merge_and_unload().eval()


def _base_of(checkpoint: Checkpoint) -> str:
    name = str(checkpoint.config.get("base_model_name_or_path"))
    nearby = (Path(name), checkpoint.folder / name, checkpoint.folder.parent / name)
    if folder := next(filter(Path.is_dir, nearby), None):
        return str(folder)
    revision = checkpoint.config.get("revision")
    return str(locate(f"{PREFIX}{name}@{revision}")) if revision else name


def _from_pretrained(
    checkpoint: Checkpoint, source: str, is_text: bool | None, **options: Any
) -> tuple[Any, dict[str, Any]]:
    """The model and the report of its loading. Where `is_text` is None, the model's configuration says it."""
    transformers = library("transformers", checkpoint)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    what, remedy = f"{checkpoint.path}: transformers cannot load it", "Use --model."
    if checkpoint.is_adapter:
        what = f"{checkpoint.path}: a PEFT adapter, whose base model {source} cannot be loaded"
        remedy = (
            "Correct base_model_name_or_path in adapter_config.json, or merge the adapter and save the whole model."
        )
    with as_input_error(what, remedy, *DAMAGE), hub_failures_explained(what):
        if is_text is None:
            config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
            is_text = type(config) not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
        kind = getattr(transformers, f"AutoModelFor{'Sequence' if is_text else 'Image'}Classification")
        safely = {"trust_remote_code": False, "weights_only": True}
        return kind.from_pretrained(source, output_loading_info=True, attn_implementation="eager", **safely, **options)


def _require_whole(checkpoint: Checkpoint, wrong_keys: list[Any]) -> None:
    if wrong_keys:
        raise InputError(
            f"{checkpoint.path}: these weights are not those of a whole classifier ({listed(wrong_keys, 3)} would be "
            "random or left out). Save the fine-tuned model with its head."
        )


def library(name: str, checkpoint: Checkpoint) -> Any:
    """Import transformers or peft, or say how to install it."""
    kind = "a PEFT adapter" if checkpoint.is_adapter else "a transformers model"
    with as_input_error(f"{checkpoint.path}: {kind}", f"Install the `huggingface` extra, or {name}.", ImportError):
        return import_module(name)
