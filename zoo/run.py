"""Train one run to its checkpoint, saving what is needed to resume on the way."""

import time
from dataclasses import asdict

import torch

from vprobe.data.reader import DataReader
from vprobe.errors import DAMAGE, brief, is_machine_fault, is_out_of_memory
from vprobe.inputs.base import Preparation
from vprobe.notes import warn
from vprobe.runtime.progress import log, track
from vprobe.training.heads import NewHead, replace_head
from zoo.feed import raw_data
from zoo.spec import RunSpec
from zoo.store import FORMAT, RunFolder, save_tensors, save_yaml
from zoo.training import Trainer

# Saving after every epoch would cost more than a small run's epochs do.
TRAINING_PER_SAVING = 30


def train(spec: RunSpec, folder: RunFolder, reader: DataReader, device: torch.device) -> None:
    """Train the run, from its saved state if it has one, and save its checkpoint."""
    data = raw_data(spec, reader)
    fingerprint = data.fingerprint
    trainer = Trainer(spec, data, device)
    threads = torch.get_num_threads()
    if folder.resume.exists():
        try:
            state = torch.load(folder.resume, map_location="cpu", weights_only=True)
            trainer.restore(state)
            # The order of a sum, and so the last bits of the weights, depends on the number of threads.
            torch.set_num_threads(state["threads"])
            log.info(f"run {spec.id}: going on from epoch {trainer.epochs}")
        except DAMAGE as error:
            if is_machine_fault(error) or is_out_of_memory(error):
                raise
            warn("damaged_state", f"{folder.resume} is damaged ({brief(error)}), so the run starts again")
            trainer = Trainer(spec, data, device)
    try:
        _train_and_save(trainer, folder, fingerprint)
    finally:
        torch.set_num_threads(threads)
    trainer.keep_best()
    if spec.setting == "two-stage":
        head = NewHead(spec.head_width, spec.head_depth)
        replace_head(trainer.network, Preparation(trainer.preprocess), data.train, head, spec.seed, device)
    _save_checkpoint(trainer, folder, fingerprint)


def _save_checkpoint(trainer: Trainer, folder: RunFolder, fingerprint: str) -> None:
    spec = trainer.spec
    about_data = {"name": spec.data, "train_size": len(trainer.feed), "label_noise": spec.label_noise}
    save_tensors(
        folder.checkpoint,
        {
            "vprobe_zoo": FORMAT,
            "architecture": spec.architecture,
            "model_args": trainer.model_args,
            "data": about_data | {"fingerprint": fingerprint},
            "preprocess": trainer.preprocess.to_dict(),
            "hparams": spec.hparams() | ({"epoch": trainer.epochs} if spec.save_epochs else {}),
            "run": asdict(trainer.run_info()),
            "initial_signature": trainer.initial_signature,
            "state_dict": {name: value.cpu().contiguous() for name, value in trainer.model.state_dict().items()},
        },
    )


def _train_and_save(trainer: Trainer, folder: RunFolder, fingerprint: str) -> None:
    spec = trainer.spec
    due = 0.0
    left = spec.max_epochs - trainer.epochs
    for _ in track(range(left), f"run {spec.id}, epochs at most", left):
        if trainer.finished:
            break
        trainer.train_epoch()
        if trainer.epochs in spec.save_epochs and not trainer.finished:
            _save_checkpoint(trainer, folder.at_epoch(trainer.epochs), fingerprint)
        started = time.monotonic()
        if started >= due:
            save_tensors(folder.resume, trainer.snapshot())
            progress = {"epochs": trainer.epochs, "max_epochs": spec.max_epochs, "seconds": trainer.seconds}
            save_yaml(folder.progress, progress | {"loss": trainer.loss, "fingerprint": fingerprint})
            due = time.monotonic() + TRAINING_PER_SAVING * (time.monotonic() - started)
