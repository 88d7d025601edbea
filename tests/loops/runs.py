"""Short training runs in each framework. As a script it is one of two processes: runs.py RANK FOLDER."""

import os
import sys
from pathlib import Path

import lightning
import peft
import torch
import transformers
from lightning.pytorch.strategies import DDPStrategy
from torch import distributed, nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecisionPolicy, fully_shard
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset

from tests.made import blobs
from tests.text import tiny
from vprobe.callbacks import lightning as for_lightning
from vprobe.callbacks import transformers as for_transformers

WATCHED = {"measures": "gap_score,entropy,gradient_variance", "device": "cpu"}
X, Y = blobs(60, 6, spread=2.0)
SEEN = range(20, 60)
REVIEWS = tiny.reviews(32)
IN_TWO_PROCESSES = [
    ("lightning", "ddp"),
    ("lightning", "fsdp"),
    ("lightning", "fsdp2"),
    ("trainer", "ddp"),
    ("trainer", "fsdp2"),
]


def network(framework, kind):
    torch.manual_seed(0)
    if framework == "trainer":
        config = transformers.BertConfig(vocab_size=20, pad_token_id=1, num_labels=3, **tiny.SIZES)
        model, adapted, kept = transformers.BertForSequenceClassification(config), ["query", "value"], ["classifier"]
    else:
        norm = nn.LayerNorm(16) if kind == "fsdp2" else nn.BatchNorm1d(16)
        layers = nn.Linear(6, 16), norm, nn.ReLU(), nn.Dropout(0.3), nn.Linear(16, 3)
        model, adapted, kept = nn.Sequential(*layers), ["0"], ["4"]
    if kind != "lora":
        return model
    return peft.get_peft_model(model.bfloat16(), peft.LoraConfig(r=2, target_modules=adapted, modules_to_save=kept))


def shard(model):
    mesh = init_device_mesh("cpu", (2,))
    policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16)
    fully_shard(
        next(module for module in model.modules() if isinstance(module, nn.Linear)), mesh=mesh, mp_policy=policy
    )
    fully_shard(model, mesh=mesh, mp_policy=policy)


def weights_of(model):
    found = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))
    return {name.removeprefix("net."): value.clone() for name, value in found.items()}


class Module(lightning.LightningModule):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.net = kind, network("lightning", kind)

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch):
        return nn.functional.cross_entropy(self(batch[0].bfloat16() if self.kind == "lora" else batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam([weight for weight in self.parameters() if weight.requires_grad], 0.02)

    def on_train_end(self):
        self.final = weights_of(self.trainer.strategy.model)


class SecondFSDP(DDPStrategy):
    """Lightning's own strategy for it insists on a GPU."""

    def _setup_model(self, model):
        shard(model.net)
        return model

    def _register_ddp_hooks(self):
        pass


class FirstFSDP(DDPStrategy):
    def _setup_model(self, model):
        return FullyShardedDataParallel(model, device_id=torch.device("cpu"), use_orig_params=True)

    def _register_ddp_hooks(self):
        pass


def in_lightning(kind, is_watched, folder):
    callback, module = for_lightning.MeasureCallback(**WATCHED), Module(kind)
    strategies = {"ddp": DDPStrategy, "fsdp": FirstFSDP, "fsdp2": SecondFSDP}
    options = {"strategy": strategies[kind](), "devices": 2} if kind in strategies else {}
    options |= {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    options |= {"enable_checkpointing": False, "precision": "bf16-mixed" if kind in ("mixed", "fsdp2") else 32}
    trainer = lightning.Trainer(max_epochs=2, accelerator="cpu", callbacks=[callback] * is_watched, **options)
    loader = DataLoader(TensorDataset(X, Y), 10, sampler=SubsetRandomSampler(SEEN))
    trainer.fit(torch.compile(module, backend="eager") if kind == "compiled" else module, loader)
    return module.final, callback.records


def in_trainer(kind, is_watched, folder):
    """Without the callback there is no evaluation either."""
    model, tokenizer = network("trainer", kind), tiny.tokenizer()
    labels = tiny.numbers(REVIEWS).tolist()
    rows = [{**tokenizer(text), "labels": label} for text, label in zip(REVIEWS.text, labels, strict=True)]
    options = {"report_to": [], "disable_tqdm": True, "use_cpu": True, "save_strategy": "no", "bf16": kind == "mixed"}
    options |= {"eval_strategy": "epoch" if is_watched else "no", "remove_unused_columns": False}
    options |= {"torch_compile_backend": "eager"} if kind == "compiled" else {}
    arguments = transformers.TrainingArguments(folder, num_train_epochs=2, learning_rate=0.002, **options)
    trainer = transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=[], processing_class=tokenizer)
    if kind == "fsdp2":
        # Accelerate shards only on a GPU, and would put DDP around this.
        shard(model)
        trainer.accelerator.prepare_model = lambda model, **_: model
    callback = for_transformers.MeasureCallback(**WATCHED)
    if is_watched:
        callback.add_to(trainer)
    trainer.train()
    return weights_of(model), callback.records


def with_and_without(framework, kind, folder):
    """The final weights of the plain run and of the watched one, and the last values that were logged."""
    train = {"lightning": in_lightning, "trainer": in_trainer}[framework]
    (plain, _), (watched, records) = (train(kind, is_watched, folder) for is_watched in (False, True))
    return plain, watched, records[-1].metrics()


if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), Path(sys.argv[2])
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo")
    distributed.init_process_group("gloo", init_method=(folder / "group").as_uri(), rank=rank, world_size=2)
    torch.save({case: with_and_without(*case, folder) for case in IN_TWO_PROCESSES}, folder / f"{rank}.pt")
    distributed.destroy_process_group()
