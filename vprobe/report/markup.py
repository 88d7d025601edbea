"""A table of text in Markdown, LaTeX and CSV. Whatever a cell holds stays text."""

import csv
import html
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from vprobe.errors import UsageError
from vprobe.records.measure_names import readable
from vprobe.text_table import NumberCell, Table

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", '"': "''", "`": r"\`{}"}
_LATEX |= {sign: "\\" + sign for sign in "&%$#_{}"}
_LATEX |= {"±": r"$\pm$", "−": "$-$", "⁻": "$^-$", "⁺": "$^+$"}
_LATEX |= {"×": r"$\times$", "‖": r"$\|$", "·": r"$\cdot$", "∞": r"$\infty$", "∇": r"$\nabla$", "√": r"$\surd$"}
_LATEX |= {sign: f"$^{digit}$" for digit, sign in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}
_LATEX |= {sign: f"$_{digit}$" for digit, sign in enumerate("₀₁₂₃₄₅₆₇₈₉")}
for _letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ":
    _name = unicodedata.name(_letter).split()[-1].replace("LAMDA", "LAMBDA")
    _LATEX[_letter] = f"$\\{_name.title() if _letter.isupper() else _name.lower()}$"
_ACCENTS = {"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0308": '"'}


def markdown_text(text: str) -> str:
    """Text escaped for Markdown. Underscores in words and brackets before no link are no markup, and stay."""
    text = html.escape(re.sub(r"[\x00-\x1f\x7f\x85\u2028\u2029]+", " ", text), quote=False)
    text = re.sub(
        r"[\\`*|~$]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]|^[#+=]|^-(?![\d.])|:(?=//)|(?<=www)\.", r"\\\g<0>", text
    )
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", text)


def markdown(table: Table) -> str:
    """A table in Markdown, under its title and above its notes."""
    lines = ["| " + " | ".join(map(markdown_text, row)) + " |" for row in (table.header, *table.rows)]
    lines.insert(1, "|---" + "|--:" * (len(table.header) - 1) + "|")
    return "\n\n".join([f"## {markdown_text(table.title)}", "\n".join(lines), *map(markdown_text, table.footnotes)])


def latex_text(text: str) -> str:
    """Text as LaTeX in plain ASCII, so that any TeX compiles it. Other characters become their code points."""

    def one(character: str) -> str:
        if character in _LATEX or " " <= character <= "~":
            return _LATEX.get(character, character)
        letter, *marks = list(unicodedata.normalize("NFD", character))
        if letter.isascii() and len(marks) == 1 and marks[0] in _ACCENTS:
            return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
        return " " if character.isspace() else f"(U+{ord(character):04X})"

    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", "".join(map(one, text))).replace("--", "-{}-")


def _tabular(header: list[str], rows: list[list[str]]) -> str:
    """A booktabs table of cells that are LaTeX already, shrunk if it is wider than the page."""
    first, *others = (" & ".join(row) + r" \\" for row in (header, *rows))
    shrunk = r"\noindent\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    begin = rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}"
    return "\n".join([shrunk, begin, r"\toprule", first, r"\midrule", *others, r"\bottomrule", r"\end{tabular}}"])


def latex(table: Table) -> str:
    """A table in LaTeX, under its title and above its notes."""
    header, *rows = (list(map(latex_text, row)) for row in (table.header, *table.rows))
    notes = (rf"\smallskip\noindent {latex_text(note)}" for note in table.footnotes)
    return "\n\n".join([rf"\subsection*{{{latex_text(table.title)}}}", _tabular(header, rows), *notes, ""])


def latex_document(parts: Iterable[str]) -> str:
    """A LaTeX document of these parts, which compiles by itself."""
    preamble = [r"\documentclass{article}", r"\usepackage{booktabs,graphicx}", r"\begin{document}"]
    return "\n".join([*preamble, *parts, r"\end{document}", ""])


def fragment(table: Table, caption: str | None, label: str) -> str:
    """A LaTeX table with readable names, and the best of each column in bold. `caption` is the user's own LaTeX."""
    if not re.fullmatch(r"[\w:.-]+", label, re.ASCII):
        raise UsageError(f"{label!r} cannot be a LaTeX label. Use letters, digits and : . _ -")
    names, *columns = ([row[place] for row in table.rows] for place in range(len(table.header)))
    rows = zip((latex_text(readable(name)) for name in names), *map(_with_best_in_bold, columns), strict=True)
    header = [latex_text(heading.replace("_", " ")) for heading in table.header]
    return "\n".join(
        [
            r"% It needs \usepackage{booktabs,graphicx}.",
            r"\begin{table}[tbp]",
            r"\centering\small",
            rf"\caption{{{caption or latex_text(table.title)}}}",
            rf"\label{{{label}}}",
            _tabular(header, list(map(list, rows))),
            # Why a statistic is missing is for the author, who reads it in the terminal.
            *(rf"\par\smallskip{{\footnotesize {latex_text(note)}\par}}" for note in table.notes),
            "\\end{table}\n",
        ]
    )


def _with_best_in_bold(column: list[str]) -> Iterator[str]:
    best = max((cell.number for cell in column if isinstance(cell, NumberCell)), default=None)
    for cell in column:
        if isinstance(cell, NumberCell) and cell.number == best:
            yield rf"\textbf{{\boldmath {latex_text(cell.lead)}}}" + latex_text(cell.removeprefix(cell.lead))
        else:
            yield latex_text(cell)


def guarded(cell: Any) -> Any:
    """A cell of a CSV file. Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    is_text = isinstance(cell, str) and not re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?", cell)
    return f"'{cell}" if is_text and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    """Rows as CSV, with every cell guarded."""
    stream = io.StringIO()
    # Python quotes a cell for the line ending's own characters only.
    csv.writer(stream).writerows([guarded(cell) for cell in row] for row in rows)
    return stream.getvalue()
