"""Our rival measures beside the packages that compute them. Needs `pip install weightwatcher reptrix`."""

from collections.abc import Iterator
from importlib.metadata import version

from sklearn.metrics import davies_bouldin_score

from benchmarks.meters import on_cifar
from vprobe.measures.registry import requested
from vprobe.text_table import Table


def run(shared: str, **_: object) -> Iterator[Table]:
    from reptrix import rankme
    from weightwatcher import WeightWatcher

    subject = on_cifar(f"{shared}/checkpoints/resnet20-12fca82f.th", train_size=1000, normalize="imagenet").subject
    alpha, rank, mixup = requested("weightwatcher_alpha,rankme,db_mixup")
    z, labels = subject.features.cpu(), subject.labels.cpu()
    index = mixup.compute(subject, {"layer": "z"}).details["davies_bouldin"]
    pairs = [
        (
            "α",
            alpha.compute(subject, {}).value,
            "weightwatcher",
            WeightWatcher(subject.model().cpu()).analyze().alpha.mean(),
        ),
        ("RankMe", rank.compute(subject, {}).value, "reptrix", rankme.get_rankme(z)),
        ("Davies-Bouldin on Z", index, "scikit-learn", davies_bouldin_score(z, labels)),
    ]
    rows = [
        [name, f"{ours:.4f}", f"{package} {version(package)}", f"{theirs:.4f}"] for name, ours, package, theirs in pairs
    ]
    yield Table("The public ResNet-20, on 1,000 training images", ["measure", "vprobe", "package", "its value"], rows)
