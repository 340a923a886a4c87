"""The files of a report."""

from padchannel.analysis.figures import draw_figures
from padchannel.analysis.formats.csv_files import accuracy_csv, runs_csv, table_csv
from padchannel.analysis.formats.html import report_html
from padchannel.analysis.formats.latex import report_latex, table_latex
from padchannel.analysis.formats.markdown import report_markdown, table_markdown
from padchannel.analysis.names import numbered_apart, slug
from padchannel.analysis.report import Report, Section


def report_files(report: Report) -> dict[str, bytes]:
    """Each file's content by its path. With several groups, each has a folder of its own."""
    slugs = numbered_apart(slug(section.group.name) for section in report.sections)
    folders = [f"{name}/" for name in slugs] if len(slugs) != 1 else [""]
    texts = {"accuracy.csv": accuracy_csv(report), "runs.csv": runs_csv(report)}
    places = list(zip(report.sections, folders, strict=True))
    # The figures come first, as the tables wait for the models to be counted.
    pictures = {each.group.name: draw_figures(each.samples, each.races, to) for each, to in places}
    for section, folder in places:
        for table in section.tables:
            context = "" if table in section.cost_tables else _context(section)
            texts[f"{folder}{table.name}.md"] = table_markdown(table, context)
            texts[f"{folder}{table.name}.tex"] = table_latex(table, context)
            texts[f"{folder}{table.name}.csv"] = table_csv(table)
    texts["report.md"] = report_markdown(report, pictures)
    texts["report.tex"] = report_latex(report, pictures)
    texts["report.html"] = report_html(report, pictures)

    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    for picture in (picture for group in pictures.values() for picture in group):
        files |= {f"{picture.stem}.pdf": picture.pdf, f"{picture.stem}.png": picture.png}
    return files


def _context(section: Section) -> str:
    """Whose accuracies these are, for a table that is pasted away from its report."""
    complete = all(sample.complete for sample in section.samples)
    return section.group.description + ("" if complete else " Incomplete runs were counted.")
