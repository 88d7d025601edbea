"""A table of plain text, which every format of output starts from."""

from dataclasses import dataclass, field


class NumberCell(str):
    """A cell that shows a `number`, larger being better. `lead` is the start of its text, which spells the number."""

    number: float
    lead: str

    @classmethod
    def of(cls, number: float, lead: str, rest: str = "") -> "NumberCell":
        """Make a cell whose text is `lead` and then `rest`, such as an interval."""
        cell = cls(lead + rest)
        cell.number, cell.lead = number, lead
        return cell


@dataclass
class Table:
    """A titled table of plain text. Below it stand its `notes`, and then `reasons` why cells are empty."""

    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)

    @property
    def footnotes(self) -> list[str]:
        """The lines below the table."""
        return self.notes + self.reasons

    def __str__(self) -> str:
        cells = [[" ".join(cell.split()) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        return "\n".join(filter(None, [self.title, *(f"  {line}" for line in (*lines, *self.footnotes))]))

    def html(self) -> str:
        """The table as HTML for a notebook, which is told not to read dollar signs as the ends of a formula."""
        return rendered("table.html", table=self)


def rendered(template: str, **values: object) -> str:
    """Fill in a file of `report/templates`, with every value escaped. Jinja is imported late, since few need it."""
    from jinja2 import Environment, PackageLoader

    environment = Environment(loader=PackageLoader("vprobe.report"), autoescape=True, trim_blocks=True)
    return environment.get_template(template).render(**values)
