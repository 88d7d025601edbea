"""Local workers: what they say reaches the parent, and a death costs no other job."""

import logging
import os
import warnings
from pathlib import Path

import pytest

from vprobe.errors import InputError
from vprobe.notes import Note, collected_notes
from vprobe.runtime.parallel import Processes
from vprobe.runtime.workers import ATTEMPTS, WorkerDied

# A worker must be able to import what it runs, so each job is an expression.
SAYS = """(
    __import__("vprobe.notes").notes.warn("doubt", "a note"),
    __import__("warnings").warn("a warning", RuntimeWarning),
    __import__("logging").getLogger("vprobe").info("100% of a line"),
    7,
)[-1]"""
DIES = 'print("died", file=open("deaths", "a"), flush=True) or __import__("os")._exit(1)'


def test_messages_reach_the_parent_and_only_the_deadly_job_is_lost(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "vprobe")
    with warnings.catch_warnings(record=True, action="always") as caught, collected_notes() as notes:
        results = dict(Processes(2, device="cpu").run(eval, [DIES, SAYS, "__import__('os').getpid()"]))
    died, said, pid = (results[job] for job in (DIES, SAYS, "__import__('os').getpid()"))
    assert isinstance(died, WorkerDied) and Path("deaths").read_text().count("died") == ATTEMPTS
    assert said == 7 and pid != os.getpid()
    assert notes == [Note("doubt", "a note")] and "100% of a line" in caplog.messages
    assert (RuntimeWarning, "a warning") in [(each.category, str(each.message)) for each in caught]


def test_an_error_is_raised_in_the_parent_and_ends_the_other_workers():
    jobs = ["__import__('vprobe.errors').errors.validated('n', 'x', int)", "__import__('threading').Event().wait()"]
    with pytest.raises(InputError, match="n = 'x'"):
        list(Processes(2, device="cpu").run(eval, jobs))
