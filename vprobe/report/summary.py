"""A result with its verdict on top: as plain text, as Markdown, in a notebook, and as a page that needs no network."""

from collections.abc import Sequence
from dataclasses import dataclass

from vprobe.records.assessment import DisputedExample
from vprobe.report import markup
from vprobe.text_table import Table, rendered


@dataclass(frozen=True)
class Summary:
    """A ranking or an assessment in plain text, ready for any format. Only HTML shows the `pictures`."""

    title: str
    verdict: list[str]
    cautions: Sequence[str]
    tables: list[Table]
    closing: list[str]
    pictures: Sequence[DisputedExample] = ()

    def text(self) -> str:
        """The summary for a terminal."""
        top = [self.title, *(f"  {line}" for line in self.verdict), *(f"  Note: {line}" for line in self.cautions)]
        return "\n\n".join(filter(None, ["\n".join(top), *map(str, self.tables), "\n".join(self.closing)]))

    def markdown(self) -> str:
        """The summary as a Markdown file."""
        top, closing = (map(markup.markdown_text, lines) for lines in ([*self.verdict, *self.cautions], self.closing))
        parts = [f"# {markup.markdown_text(self.title)}", *top, *map(markup.markdown, self.tables), *closing]
        return "\n\n".join(parts) + "\n"

    def fragment(self) -> str:
        """The summary as HTML for a notebook."""
        return rendered("summary.html", summary=self)

    def page(self) -> str:
        """The summary as a whole HTML file."""
        return rendered("summary-page.html", summary=self)
