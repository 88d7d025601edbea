"""A result with its verdict on top: as plain text, as Markdown, in a notebook, and as a page that needs no network."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from vprobe.report import markup
from vprobe.report.templating import rendered
from vprobe.text_table import Table


@dataclass(frozen=True)
class Picture:
    """A PNG file in base 64, with the lines below it."""

    png: str
    caption: list[str]


@dataclass(frozen=True)
class Summary:
    """All of its text is plain. `pictures` are of disputed examples."""

    title: str
    verdict: list[str]
    cautions: Sequence[str]
    tables: list[Table]
    closing: list[str]
    pictures: list[Picture] = field(default_factory=list)

    def text(self) -> str:
        """Without the pictures."""
        top = [self.title, *(f"  {line}" for line in self.verdict), *(f"  Note: {line}" for line in self.cautions)]
        return "\n\n".join(filter(None, ["\n".join(top), *map(str, self.tables), "\n".join(self.closing)]))

    def markdown(self) -> str:
        """Without the pictures."""
        top, closing = (map(markup.markdown_text, lines) for lines in ([*self.verdict, *self.cautions], self.closing))
        parts = [f"# {markup.markdown_text(self.title)}", *top, *map(markup.markdown, self.tables), *closing]
        return "\n\n".join(parts) + "\n"

    def fragment(self) -> str:
        """For a notebook."""
        return rendered("summary.html", summary=self)

    def page(self) -> str:
        """A whole HTML file."""
        return rendered("summary-page.html", summary=self)
