"""Take one run from whatever its folder holds to a checkpoint."""

import time
from dataclasses import asdict

import torch

from vprobe.data.split import Data
from vprobe.errors import brief
from vprobe.runtime.progress import tell, track
from zoo.spec import RunSpec
from zoo.store import FORMAT, RunFolder, save_tensors, save_yaml
from zoo.training import Trainer

# Saving after every epoch would cost more than a small run's epochs do.
TRAINING_PER_SAVING = 30


def train(spec: RunSpec, folder: RunFolder, data: Data, device: torch.device) -> None:
    trainer = Trainer(spec, data, device)
    threads = torch.get_num_threads()
    if folder.resume.exists():
        try:
            state = torch.load(folder.resume, map_location="cpu", weights_only=True)
            trainer.restore(state)
            # The order of a sum, and so the last bits of the weights, depends on the number of threads.
            torch.set_num_threads(state["threads"])
            tell(f"run {spec.id}: going on from epoch {trainer.epochs}")
        except Exception as error:
            tell(f"warning: {folder.resume} is damaged ({brief(error)}), so the run starts again")
            trainer = Trainer(spec, data, device)
    try:
        _train_and_save(trainer, folder)
    finally:
        torch.set_num_threads(threads)
    if spec.setting == "two-stage":
        from vprobe.training.heads import replace_head

        replace_head(trainer.network, data.train, spec.head_width, spec.head_depth, spec.seed, device)
    save_tensors(
        folder.checkpoint,
        {
            "vprobe_zoo": FORMAT,
            "architecture": spec.architecture,
            "model_args": trainer.model_args,
            "data": {"name": spec.data, "train_size": len(data.train), "label_noise": spec.label_noise},
            "preprocess": asdict(data.train.preprocess),
            "hparams": spec.hparams(),
            "run": asdict(trainer.outcome()),
            "state_dict": {name: value.cpu().contiguous() for name, value in trainer.model.state_dict().items()},
        },
    )


def _train_and_save(trainer: Trainer, folder: RunFolder) -> None:
    spec, due = trainer.spec, 0.0
    left = spec.max_epochs - trainer.epochs
    for _ in track(range(left), f"run {spec.id}, epochs at most", left):
        if trainer.finished:
            break
        trainer.train_epoch()
        if (started := time.monotonic()) >= due:
            save_tensors(folder.resume, trainer.state())
            progress = {"epochs": trainer.epochs, "max_epochs": spec.max_epochs, "seconds": trainer.seconds}
            save_yaml(folder.progress, progress | {"loss": trainer.loss})
            due = time.monotonic() + TRAINING_PER_SAVING * (time.monotonic() - started)
