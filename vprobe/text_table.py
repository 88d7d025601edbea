"""A table of plain text, which every format of output starts from."""

from dataclasses import dataclass, field
from html import escape


class NumberCell(str):
    """A cell with a `number` of which more is better. `lead` is the start of the text, which spells that number."""

    number: float
    lead: str

    @classmethod
    def of(cls, number: float, lead: str, rest: str = "") -> "NumberCell":
        """`rest` is what follows the number, such as its interval."""
        cell = cls(lead + rest)
        cell.number, cell.lead = number, lead
        return cell


@dataclass
class Table:
    """Plain text in every cell. `notes` stand below it, and then `reasons`, which say why cells are empty."""

    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)

    @property
    def footnotes(self) -> list[str]:
        """All that stands below it."""
        return self.notes + self.reasons

    def __str__(self) -> str:
        cells = [[" ".join(cell.split()) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        return "\n".join(filter(None, [self.title, *(f"  {line}" for line in (*lines, *self.footnotes))]))

    def html(self) -> str:
        """For a notebook, which would read what stands between dollar signs as a formula unless told not to."""
        head = _row(self.header, "th")
        body = "".join(_row(row, "td") for row in self.rows)
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.footnotes)
        table = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
        return f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(self.title)}</b>{table}{notes}</div>'


def _row(cells: list[str], tag: str) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
