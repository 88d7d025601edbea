import pytest

from vprobe.tables.runs import run_of


def at(epoch, **settings):
    return {"epoch": epoch, **settings}


ONE_RUN = [
    {"r/epoch_1.pt": {}, "r/epoch_10.pt": {}},
    {"r/netEpoch1.pt": at(0, lr=0.1, loss=0.71), "r/netEpoch2.pt": at(1, lr=0.05, loss=0.5)},
    {"epoch=3-step=400-val_loss=0.31.ckpt": at(3), "epoch=4-step=500-val_loss=0.29.ckpt": at(4), "last.ckpt": at(9)},
    {"epoch=3-val_kappa=0.31.ckpt": at(3), "epoch=4-val_kappa=-0.20.ckpt": at(4)},
    {"a_ep1_acc_0.81.pth": {}, "a_ep2_acc_0.9.pth": {}},
    {"r/checkpoint-500": at(0.5, global_step=500), "r/checkpoint-1000": at(1.0, global_step=1000)},
    {"r/checkpoint-500/model.safetensors": {}, "r/checkpoint-1000/model.safetensors": {}},
    {"id/epoch-1/checkpoint.pt": at(1), "id/checkpoint.pt": at(7)},
    {"r/best.pt": at(3, width=8), "r/last.pt": at(9, width=8)},
    {"model_best.pth.tar": at(3), "checkpoint.pth.tar": at(9), "checkpoint-5.pth.tar": at(5)},
    {"resnet_18_10.pt": at(9), "resnet_18_20.pt": at(19), "resnet_18_best.pt": at(12)},
]
SEPARATE = [
    *({f"{word}_1.pt": at(1), f"{word}_2.pt": at(2)} for word in ("sweep", "seed", "fold", "run", "trial")),
    {"lr_0.01.pt": at(1, lr=0.01), "lr_0.1.pt": at(0, lr=0.1)},
    {"model_1.pt": at(30), "model_2.pt": at(12)},
    {"checkpoint_1.pt": at(30), "checkpoint_2.pt": at(12)},
    {"resnet18.pt": at(18), "resnet20.pt": at(20)},
    {"epochs_10.pt": at(10, epochs=10), "epochs_20.pt": at(20, epochs=20)},
    {"epoch_1.pt": at(1, width=8), "epoch_2.pt": at(2, width=16)},
    {"best.pt": at(1, loss="focal"), "last.pt": at(2, loss="hinge")},
    {"a/epoch_1.pt": {}, "b/epoch_2.pt": {}},
    {"lr=0.1-epoch=1.ckpt": at(1), "lr=0.2-epoch=2.ckpt": at(2)},
    {"epoch=1-val_split=0.1.ckpt": at(1), "epoch=2-val_split=0.2.ckpt": at(2)},
    {"epoch=1.ckpt": at(1), "epoch=2-v1.ckpt": at(2)},
    {"acc_0.91.pt": at(5), "acc_0.93.pt": at(8)},
    {"epoch100/epoch_1.pt": {}, "epoch200/epoch_2.pt": {}},
]


@pytest.mark.parametrize("files", ONE_RUN, ids=lambda files: next(iter(files)))
def test_checkpoints_of_one_run_share_a_key(files):
    keys = {run_of(path, hparams) for path, hparams in files.items()}
    assert len(keys) == 1 and None not in keys


@pytest.mark.parametrize("files", SEPARATE, ids=lambda files: next(iter(files)))
def test_separate_models_do_not(files):
    assert len({run_of(path, hparams) for path, hparams in files.items()}) == 2


@pytest.mark.parametrize("path", ["sweep_1.pt", "deep_3.pt", "best.pt", "model_10.pt", "filter_3.pt", ""])
def test_without_progress_there_is_no_run(path):
    assert run_of(path, {"lr": 0.1}) is None


def test_in_memory_another_rate_is_another_run():
    assert run_of("", at(1, lr=0.1)) == run_of("", at(2, lr=0.1)) != run_of("", at(3, lr=0.2))
