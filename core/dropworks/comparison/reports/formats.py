"""Writing a report in each format. Each escapes all text by that format's own rules."""

import re
from collections.abc import Callable

from jinja2 import Environment, PackageLoader, StrictUndefined

from dropworks import __version__, spreadsheets
from dropworks.comparison import table
from dropworks.comparison.reports import method, plots
from dropworks.comparison.reports.content import Report
from dropworks.schemas import ReportFormat
from dropworks.tasks import spoken

_MARKDOWN_MARKS = re.compile(
    r"[\\`*\[\]<>|&~$#]"
    r"|(?<![^\W_])_|_(?![^\W_])"  # an underscore within a word is no emphasis
    r"|^[-+](?= |-)"  # at the start of a line, these would begin a list or a rule
)
_LATEX_MARKS = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*"}  # after \\, these would be read as its options
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "×": r"$\times$",
        "–": "--",
        "…": r"\ldots{}",
    }
)
_PAGES = Environment(
    loader=PackageLoader("dropworks.comparison.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def html(report: Report) -> str:
    comparison = report.comparison
    drawn = plots.rows_with_curves(comparison)
    fields = dict.fromkeys([comparison.objective, "val_loss", "train_loss"])
    return _PAGES.get_template("report.html").render(
        report=report,
        version=__version__,
        cells=table.cells(comparison),
        confirmation_cells=table.confirmation_cells(comparison),
        shortfalls=table.shortfalls(comparison),
        intervals=plots.intervals(comparison),
        drawn=drawn,
        curves=[plot for field in fields if (plot := plots.curves(drawn, field))],
        method=method.paragraph(report),
        spoken=spoken,
    )


def markdown(report: Report) -> str:
    comparison, spec = report.comparison, report.spec
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", spec))])
    parts = [f"# {_markdown(report.sweep.name)}", _markdown(comparison.verdict.sentence)]
    if confirmed := table.confirmation_cells(comparison):
        parts += ["## The confirmation on fresh seeds", _markdown_table(confirmed)]
    parts += ["## The ranking", _markdown_table(table.cells(comparison))]
    parts.append("\n".join(f"- {_markdown(remark)}" for remark in table.remarks(comparison)))
    parts += ["## Method", _markdown(method.paragraph(report))]
    parts += ["## Spec", f"{fence}yaml\n{spec}{fence}"]
    return "\n\n".join(parts) + "\n"


def latex(report: Report) -> str:
    comparison = report.comparison
    parts = [r"% These tables need \usepackage{booktabs}."]
    ranking = " ".join([f"{report.sweep.name}:", *comparison.notes])
    if confirmed := table.confirmation_cells(comparison):
        parts.append(_latex_table(confirmed, comparison.verdict.sentence))
    else:
        ranking += f" {comparison.verdict.sentence}"
    parts += [_latex_table(table.cells(comparison), ranking), _latex(method.paragraph(report))]
    return "\n\n".join(parts) + "\n"


def csv(report: Report) -> str:
    records = table.records(report.comparison)
    lines = spreadsheets.lines(record.values() for record in records)
    return spreadsheets.BYTE_ORDER_MARK + spreadsheets.header(records[0]) + lines


WRITERS: dict[ReportFormat, Callable[[Report], str]] = {
    "html": html,
    "markdown": markdown,
    "latex": latex,
    "csv": csv,
}


def _one_line(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", text).strip()


def _markdown(text: str) -> str:
    escaped = _MARKDOWN_MARKS.sub(r"\\\g<0>", _one_line(text))
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", escaped)  # nor may it begin a numbered list


def _markdown_table(cells: list[list[str]]) -> str:
    header, *rows = ([_markdown(cell) for cell in line] for line in cells)
    alignment = [":--", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, alignment, *rows))


def _latex(text: str) -> str:
    escaped = _one_line(text).translate(_LATEX_MARKS)
    return re.sub(r"(?<![^ (])-(?=\d)", "$-$", escaped)


def _latex_table(cells: list[list[str]], caption: str) -> str:
    header, *rows = (" & ".join(map(_latex, line)) + r" \\" for line in cells)
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering\footnotesize",
            rf"\caption{{{_latex(caption)}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table}",
        ]
    )
