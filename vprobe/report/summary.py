"""A result with its answer on top: as plain text, as Markdown, in a notebook, and as a page that needs no network."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Literal, NamedTuple

from vprobe import __version__
from vprobe.report import markup
from vprobe.text_table import Table, rendered

# Which examples a file may hold. "training" allows disputed training examples, and stand-ins' images unblurred.
ShownExamples = Literal["none", "stand-ins", "training"]


class Picture(NamedTuple):
    """A PNG file in base 64, and the lines of text below it."""

    png: str
    caption: list[str]


@dataclass(frozen=True)
class Gallery:
    """Pictures under a title, with notes below them. Only HTML shows a gallery."""

    title: str
    pictures: list[Picture]
    notes: list[str]
    is_blurred: bool = False


@dataclass(frozen=True, repr=False)
class Summary:
    """A ranking or an assessment in plain text, ready for any format.

    Attributes:
        answer: The paragraphs on top: the answer, how far off it may be, and the evidence that it rests on.
        cautions: Warnings about the answer.
        parts: The tables and galleries.
        closing: More on how far to trust the answer.
        data: A sentence that names the data.
    """

    title: str
    answer: list[str]
    cautions: Sequence[str]
    parts: Sequence[Table | Gallery]
    closing: list[str]
    data: str

    @property
    def origin(self) -> str:
        """The data, the version of vprobe and today's date."""
        return f"{self.data} Written by vprobe {__version__} on {date.today()}.".strip()

    def text(self) -> str:
        """The summary for a terminal."""
        top = [self.title, *(f"  {line}" for line in self.answer), *(f"  Note: {line}" for line in self.cautions)]
        return "\n\n".join(filter(None, ["\n".join(top), *map(str, self._tables()), "\n".join(self.closing)]))

    def markdown(self) -> str:
        """The summary as a Markdown file."""
        top = map(markup.markdown_text, [*self.answer, *self.cautions])
        closing = map(markup.markdown_text, [*self.closing, self.origin])
        parts = [f"# {markup.markdown_text(self.title)}", *top, *map(markup.markdown, self._tables()), *closing]
        return "\n\n".join(parts) + "\n"

    def page(self) -> str:
        """The summary as a whole HTML file."""
        return rendered("summary-page.html", summary=self)

    def _tables(self) -> list[Table]:
        return [part for part in self.parts if isinstance(part, Table)]

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return rendered("summary.html", summary=self)
