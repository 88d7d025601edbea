"""Do what a page of the manual says, and compare the output that it shows with the real one."""

import re
import shlex
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import torch

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r'```(\w+)(?: title="(.*?)")?\n(.*?)```', re.DOTALL)
# An example, and the output that stands directly below it.
EXAMPLE = re.compile(BLOCK.pattern + r"(?:\n```text\n(.*?)```)?", re.DOTALL)
# Another CPU rounds otherwise, which can change a tie or a class's place, and so a few of the words.
MOST_WORDS_ABSENT = 0.15


def examples_of(page):
    """Each block's language, title, code and shown output."""
    return EXAMPLE.findall((ROOT / page).read_text())


def blocks_of(page, language):
    return [code for kind, _, code, _ in examples_of(page) if kind == language]


def arguments_in(code):
    """The arguments of each of a block's commands."""
    commands = [shlex.split(line, comments=True) for line in code.splitlines()]
    assert all(command[0] == "vprobe" for command in commands)
    return [command[1:] for command in commands]


def assert_shows(shown, output):
    """The shown output has the words of the real one, and each sentence without a number is exactly the real one."""
    words, real = (set(re.findall(r"[^\W\d]+", text)) for text in (shown, output))
    assert len(words - real) <= MOST_WORDS_ABSENT * len(words), f"{words - real} are not in:\n{output}"
    for sentence in re.findall(r"(?<=[.…] )[A-Z][^\d.…─]*\.(?= )", f". {' '.join(shown.split())} "):
        assert sentence in " ".join(output.split()), f"{sentence!r} is not in:\n{output}"


def follow(page, cli, skipped=()):
    """Run a page's examples in the working folder. It gives the names that they set, and each command's output."""
    names, outputs = {"__name__": "page"}, []
    torch.manual_seed(0)
    for language, title, code, shown in examples_of(page):
        if title:
            Path(title).write_text(code)
        elif language == "python":
            with redirect_stdout(StringIO()) as printed:
                exec(code, names)
            print(printed.getvalue())
            assert_shows(shown, printed.getvalue())
        elif language == "sh" and code not in skipped:
            outputs += [cli(*arguments).stdout for arguments in arguments_in(code)]
            assert_shows(shown, outputs[-1])
    return names, outputs
