import platform
import subprocess
import sys

import pytest

PROGRAM = """
import resource, sys
from vprobe.runtime.memory import keep_freed_memory

def new_pages():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    activations = [bytearray(2**23) for _ in range(8)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

if "keep" in sys.argv:
    keep_freed_memory()
print([new_pages() for _ in range(3)][-1])
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
def test_a_later_batch_reuses_the_pages_of_an_earlier_one():
    usual, kept = (int(subprocess.check_output([sys.executable, "-c", PROGRAM, word])) for word in ("usual", "keep"))
    assert kept < usual / 10
