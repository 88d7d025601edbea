"""How making and checking stand-ins grows with the rows, the classes and the columns of a table."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from vprobe.text_table import Table

# Rows, classes and columns.
SIZES = ((2000, 4, 20), (20_000, 4, 20), (200_000, 4, 20), (2000, 40, 20), (2000, 4, 200))
# Each size gets a process of its own, so that its peak memory is its own.
PROGRAM = """
import resource, sys, time, torch, sklearn.ensemble, vprobe.pipeline.preview
rows, classes, columns = map(int, sys.argv[1:])
torch.manual_seed(0)
y = torch.arange(rows) % classes
x = torch.randn(rows, columns) + 1.5 * torch.randn(classes, columns)[y] / columns**0.5
before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
name = vprobe.stand_ins((x, y)).name
print(name, time.process_time() - started, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024)
"""


def run(**_: object) -> Iterator[Table]:
    rows = []
    for size in SIZES:
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"VPROBE_CACHE_DIR": cache, "OMP_NUM_THREADS": "1"}
            printed = subprocess.check_output([sys.executable, "-c", PROGRAM, *map(str, size)], env=environment)
        name, seconds, megabytes = printed.decode().split()
        rows.append([*(f"{count:,}" for count in size), name, f"{float(seconds):.1f}", f"{float(megabytes):.0f}"])
    yield Table("Making and checking stand-ins", ["rows", "classes", "columns", "recipe", "CPU seconds", "MB"], rows)
