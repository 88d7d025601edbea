"""How one V-minimality estimate grows with examples, digits, classes and |Z|."""

from collections.abc import Iterator
from functools import partial

import vprobe
from benchmarks.meters import features, metered
from vprobe.text_table import Table


def run(**_: object) -> Iterator[Table]:
    rows = []
    for examples, size, classes in ((50_000, 64, 10), (500_000, 64, 10), (50_000, 2048, 1000)):
        z, labels = features(examples, size, classes)
        digits = vprobe.nuisances(labels).shape[1]
        found = metered(partial(vprobe.v_minimality, z, labels, repeats=1))
        costs = (
            found.seconds,
            found.megabytes,
            1e6 * found.seconds / (examples * digits),
            1e6 * found.megabytes / (examples * digits),
        )
        rows.append([f"{examples:,}", *map(str, (size, classes, digits)), *(f"{cost:.1f}" for cost in costs)])
    header = [
        "examples",
        "|Z|",
        "classes",
        "digits",
        "seconds",
        "peak MB",
        "µs an example-digit",
        "bytes an example-digit",
    ]
    yield Table("Scaling of one repeat", header, rows)
