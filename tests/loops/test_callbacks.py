"""Both callbacks in their own frameworks."""

import random
from datetime import timedelta
from functools import partial

import lightning
import numpy as np
import pytest
import torch
import transformers
from lightning.pytorch.callbacks import EarlyStopping, EMAWeightAveraging, ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset

import vprobe
from tests.made import blobs
from tests.text import tiny
from vprobe.callbacks import lightning as for_lightning
from vprobe.callbacks import transformers as for_transformers

X, TRUTH = blobs(150, 20, spread=2.0)
Y = torch.where(torch.arange(150) % 10 < 3, (TRUTH + 1) % 3, TRUTH)
SEVERAL = "gap_score,v_minimality,sharpness"
SMALL = {"v_minimality": {"width": 4, "repeats": 1}}


class Net(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(20, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Dropout(0.1), nn.Linear(128, 3))

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


def fit(callbacks, epochs, folder, own_sampler=False):
    torch.manual_seed(0)
    sampler = SubsetRandomSampler(range(150), torch.Generator().manual_seed(1)) if own_sampler else None
    net, quiet = Net(), {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        max_epochs=epochs, accelerator="cpu", callbacks=callbacks, default_root_dir=folder, **quiet
    )
    trainer.fit(net, DataLoader(TensorDataset(X, Y), 32, shuffle=not own_sampler, sampler=sampler))
    return net, trainer


@pytest.mark.parametrize("own_sampler", [False, True])
def test_lightning_trains_to_the_same_bits(tmp_path, own_sampler):
    callback = for_lightning.MeasureCallback(measures=SEVERAL, submodule="net", settings=SMALL, every=2)
    plain, watched = (fit(given, 4, tmp_path, own_sampler)[0].state_dict() for given in ([], [callback]))
    torch.testing.assert_close(plain, watched, rtol=0, atol=0)
    assert [record.hparams["epoch"] for record in callback.records] == [0, 1, 3]


def test_lightning_stops_early_and_keeps_the_best_checkpoint(tmp_path):
    callback, watched = for_lightning.MeasureCallback(submodule="net"), {"monitor": "stand_in_accuracy", "mode": "max"}
    saver = ModelCheckpoint(tmp_path, **watched)
    net, trainer = fit([EarlyStopping(patience=3, **watched), saver, callback], 100, tmp_path)
    accuracies = [record.metrics()["stand_in_accuracy"] for record in callback.records]
    assert trainer.current_epoch == accuracies.index(max(accuracies)) + 4 < 100
    net.load_state_dict(torch.load(saver.best_model_path)["state_dict"])
    assert vprobe.measure(net.net, (X, Y), measures="gap_score").metrics()["stand_in_accuracy"] == max(accuracies)


def test_every_saved_checkpoint_has_the_score_of_its_own_averaged_weights(tmp_path):
    saver = ModelCheckpoint(tmp_path, monitor="stand_in_accuracy", mode="max", save_top_k=-1)
    callbacks = [EMAWeightAveraging(decay=0.9), for_lightning.MeasureCallback(submodule="net", every=3), saver]
    net, _ = fit(callbacks, 3, tmp_path)
    assert len(saver.best_k_models) == 3
    for path, score in saver.best_k_models.items():
        net.load_state_dict(torch.load(path)["state_dict"])
        afterwards = vprobe.measure(net.net, (X, Y), measures="gap_score")
        assert afterwards.metrics()["stand_in_accuracy"] == pytest.approx(float(score))


def test_loops_that_would_get_the_score_of_other_weights_or_data_are_refused(tmp_path):
    callback = for_lightning.MeasureCallback(submodule="net")
    by_time = ModelCheckpoint(monitor="stand_in_accuracy", train_time_interval=timedelta(seconds=1))
    for other, words in (
        (EMAWeightAveraging(), "Put MeasureCallback after WeightAveraging"),
        (by_time, "train_time_interval"),
    ):
        with pytest.raises(vprobe.InputError, match=words):
            fit([callback, other], 1, tmp_path)
    limited = lightning.Trainer(callbacks=callback, limit_train_batches=2, logger=False, default_root_dir=tmp_path)
    with pytest.raises(vprobe.InputError, match="first batches"):
        limited.fit(Net(), DataLoader(TensorDataset(X, Y), 32))


def trainer_for(folder, epochs, **more):
    torch.manual_seed(0)
    table, tokenizer = tiny.reviews(), tiny.tokenizer()
    labels = tiny.numbers(table).tolist()
    rows = [{**tokenizer(text), "labels": label} for text, label in zip(table.text, labels, strict=True)]
    config = transformers.BertConfig(vocab_size=20, pad_token_id=1, num_labels=3, **tiny.SIZES)
    quiet = {"report_to": [], "disable_tqdm": True, "use_cpu": True}
    arguments = transformers.TrainingArguments(folder, num_train_epochs=epochs, learning_rate=0.005, **quiet, **more)
    model = transformers.BertForSequenceClassification(config)
    return transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=[], processing_class=tokenizer)


def test_the_trainer_trains_to_the_same_bits(tmp_path):
    weights = []
    for is_watched in (False, True):
        trainer = trainer_for(tmp_path, 3, eval_strategy="epoch" if is_watched else "no", save_strategy="no")
        if is_watched:
            callback = for_transformers.MeasureCallback(measures=SEVERAL, settings=SMALL).add_to(trainer)
        trainer.train()
        weights.append(trainer.model.state_dict())
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    logged = [entry["eval_sharpness"] for entry in trainer.state.log_history if "eval_sharpness" in entry]
    assert logged == [record.measures["sharpness"].value for record in callback.records] and len(logged) == 3


def test_the_trainer_stops_early_and_loads_the_best_checkpoint(tmp_path):
    best = {"metric_for_best_model": "stand_in_accuracy", "load_best_model_at_end": True}
    trainer = trainer_for(tmp_path, 100, eval_strategy="epoch", save_strategy="epoch", **best)
    trainer.add_callback(transformers.EarlyStoppingCallback(2))
    callback = for_transformers.MeasureCallback().add_to(trainer)
    trainer.train()
    accuracies = [record.metrics()["stand_in_accuracy"] for record in callback.records]
    assert trainer.state.epoch == accuracies.index(max(accuracies)) + 3 < 100
    assert trainer.evaluate()["eval_stand_in_accuracy"] == trainer.state.best_metric == max(accuracies)


def test_a_large_set_is_watched_on_a_sample_unless_told_otherwise(tmp_path, monkeypatch):
    monkeypatch.setattr("vprobe.callbacks.watching.MOST_IN_FULL", 100)
    monkeypatch.setattr("vprobe.callbacks.watching.SAMPLE", 60)
    callbacks = [for_lightning.MeasureCallback(submodule="net", **options) for options in ({}, {"sample": None})]
    net, _ = fit(list(callbacks), 1, tmp_path)
    sampled, whole = (callback.records[0].measures["gap_score"] for callback in callbacks)
    assert whole.answers == vprobe.measure(net.net, (X, Y), measures="gap_score").measures["gap_score"].answers
    assert (sampled.answers.count, sampled.settings["sample"], whole.answers.count) == (150, 60, 600)
    assert sampled.details["stand_in_accuracy"] == pytest.approx(whole.details["stand_in_accuracy"], abs=0.06)


class Validating(Net):
    def validation_step(self, batch):
        pass


@pytest.mark.parametrize(
    ("schedule", "saving"),
    [({"check_val_every_n_epoch": 2}, {}), ({"val_check_interval": 0.5}, {}), ({}, {"every_n_train_steps": 3})],
)
def test_each_checkpoint_is_saved_under_its_own_value_also_on_new_data(tmp_path, schedule, saving):
    callback = for_lightning.MeasureCallback(submodule="net")
    for shift in (0, 1):
        net, data = Validating(), (X, (Y + shift) % 3)
        saver = ModelCheckpoint(tmp_path / str(shift), monitor="stand_in_accuracy", save_top_k=9, **saving)
        quiet = {"logger": False, "enable_progress_bar": False, "accelerator": "cpu"}
        loader = DataLoader(TensorDataset(*data), 40)
        lightning.Trainer(max_epochs=2, callbacks=[saver, callback], **schedule, **quiet).fit(net, loader, loader)
    assert saver.best_k_models and len(vprobe.rank(callback.records).runs()) == 2
    for path, value in saver.best_k_models.items():
        net.load_state_dict(torch.load(path)["state_dict"])
        own = vprobe.measure(net.net, data, measures="gap_score").metrics()["stand_in_accuracy"]
        assert float(value) == pytest.approx(own)


def test_a_hook_that_changes_batches_needs_the_data_given(tmp_path):
    class Scaling(Net):
        def on_after_batch_transfer(self, batch, _):
            return batch[0] / 2, batch[1]

    trainer = lightning.Trainer(callbacks=[for_lightning.MeasureCallback()], default_root_dir=tmp_path, max_epochs=1)
    with pytest.raises(vprobe.InputError, match="on_after_batch_transfer"):
        trainer.fit(Scaling(), DataLoader(TensorDataset(X, Y), 50))


def test_several_sets_to_evaluate_make_one_measurement(tmp_path):
    trainer = trainer_for(tmp_path, 2, eval_strategy="epoch", save_strategy="no")
    trainer.eval_dataset = dict.fromkeys("ab", trainer.train_dataset[:4])
    callback = for_transformers.MeasureCallback().add_to(trainer)
    trainer.train()
    assert [record.hparams["epoch"] for record in callback.records] == [1, 2]


class Jittered(TensorDataset):
    def __init__(self, noise):
        super().__init__(X, Y)
        self.steps = [lambda x: x + 0.1 * torch.as_tensor(noise()).float()]

    def __getitem__(self, row):
        return self.steps[0](X[row]), Y[row]


MODULE_GENERATOR = np.random.default_rng(0)


def noise_of_the_module():
    MODULE_GENERATOR.bit_generator.state = np.random.default_rng(0).bit_generator.state
    return lambda: MODULE_GENERATOR.normal(size=20)


NOISES = {
    "torch": lambda: partial(torch.randn, 20, generator=torch.Generator().manual_seed(0)),
    "numpy": lambda: partial(np.random.default_rng(0).normal, size=20),
    "numpy's older": lambda: partial(np.random.RandomState(0).randn, 20),
    "python": lambda: random.Random(0).random,
    "a module's": noise_of_the_module,
}


@pytest.mark.parametrize("kind", NOISES)
def test_a_data_set_that_augments_from_its_own_generator_trains_to_the_same_bits(kind):
    def trained(callbacks):
        torch.manual_seed(0)
        net, quiet = Net(), {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
        trainer = lightning.Trainer(max_epochs=2, accelerator="cpu", callbacks=callbacks, **quiet)
        trainer.fit(net, DataLoader(Jittered(NOISES[kind]()), 32))
        return net.state_dict()

    watched = trained([for_lightning.MeasureCallback(measures="entropy", submodule="net")])
    torch.testing.assert_close(watched, trained([]), rtol=0, atol=0)
