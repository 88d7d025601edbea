"""All that a GPU is for: probes, every default measure on a ResNet-18, and training. It needs no data."""

from collections.abc import Iterator
from functools import partial

import torch

import vprobe
from benchmarks import probes
from benchmarks.meters import features, metered, plain_pass
from vprobe.data.preprocess import NORMALIZATIONS, Preprocess
from vprobe.data.reader import DataReader
from vprobe.data.split import ArraySource, Data, Split
from vprobe.runtime.devices import choose_device
from vprobe.text_table import Table
from zoo.cost import counted
from zoo.spec import RunSpec
from zoo.training import Trainer

MODELS, EXAMPLES = 562, 50_000
JIANG = {
    "the smallest of jiang": RunSpec(width=192, depth=2, z_dim=32, batch_size=32),
    "a middling one": RunSpec(width=384, depth=4, z_dim=128, dropout=0.25),
    "the largest": RunSpec(width=768, depth=8, z_dim=512, dropout=0.25, batch_size=128),
}


def run(**_: object) -> Iterator[Table]:
    if not torch.cuda.is_available():
        yield Table("On a GPU", ["seconds"], [], ["Not run: there is no GPU."])
        return
    z, labels = probes.gaussian()
    yield probes.compared("Standardized Gaussian features", z, labels, probes.textbook_loops(z, labels, 3))
    yield many_representations(MODELS, EXAMPLES)
    yield default_measures(RunSpec(architecture="cifar_resnet18", batch_size=256), EXAMPLES)
    yield training(JIANG, EXAMPLES // 5)


def many_representations(models: int, examples: int) -> Table:
    """The paper's Table 2 needs one estimate for each of its models."""
    labels = features(examples, 128)[1]
    representations = [features(examples, 128, seed=seed)[0] for seed in range(models)]
    vprobe.v_minimality(representations[0], labels, repeats=1)
    found = metered(lambda: vprobe.v_minimality_many(representations, labels, repeats=1))
    nats = sum(estimate.value for estimate in found.result) / models
    row = [f"{found.seconds:.1f}", f"{found.megabytes:.0f}", f"{nats:.3f}", found.result[0].details["precision"]]
    header = ["seconds", "peak MB", "mean nats found", "precision"]
    return Table(f"V-minimality of {models} representations of {examples:,} × 128", header, [row])


def default_measures(spec: RunSpec, examples: int) -> Table:
    """The network is first trained for an epoch, since sharpness means nothing at chance."""
    data = _pictures(examples)
    trainer = Trainer(spec, data, choose_device())
    trainer.train_epoch()
    model, inputs = trainer.model.eval(), data.train.inputs(torch.arange(examples))
    one_pass = plain_pass(model, inputs, 256)
    whole = metered(partial(vprobe.measure, model, (inputs, data.train.labels)))
    seconds = {"one plain forward pass": one_pass, "vprobe.measure": whole.seconds}
    seconds |= {f"of which {name}": estimate.seconds for name, estimate in whole.result.measures.items()}
    rows = [[name, f"{took:.2f}", f"{took / one_pass:.2f}"] for name, took in seconds.items()]
    notes = [f"{name}: {estimate.reason}" for name, estimate in whole.result.measures.items() if estimate.reason]
    title = f"Every default measure on {spec.architecture} and {examples:,} images"
    return Table(title, ["", "seconds", "forward passes"], rows, [f"Peak: {whole.megabytes:.0f} MB.", *notes])


def training(runs: dict[str, RunSpec], examples: int) -> Table:
    rows = []
    for name, spec in runs.items():
        trainer = Trainer(spec, _pictures(examples), choose_device())
        rate = examples / min(metered(trainer.train_epoch).seconds for _ in range(2))
        rows.append([name, f"{rate:.0f}", f"{rate * counted(spec, DataReader())[0] / 1e12:.1f}"])
    return Table("Training", ["run", "images a second", "TFLOP/s"], rows)


def _pictures(count: int) -> Data:
    """Noise over a pattern for each of ten classes."""
    generator, labels = torch.Generator().manual_seed(0), torch.arange(count) % 10
    patterns = torch.randint(32, (10, 3, 32, 32), generator=generator, dtype=torch.uint8)
    images = patterns[labels] + torch.randint(224, (count, 3, 32, 32), generator=generator, dtype=torch.uint8)
    data = Data("made-up", Split.of(ArraySource(images, raw_images=True), labels), None, tuple("0123456789"))
    return data.prepared(Preprocess().normalized(NORMALIZATIONS["cifar10"]))
