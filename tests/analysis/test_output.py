import csv
import io
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from padchannel.analysis.formats import latex
from padchannel.analysis.formats.csv_files import table_csv
from padchannel.analysis.formats.manifest import MANIFEST, files_of_report, replace_report
from padchannel.analysis.formats.markdown import table_markdown
from padchannel.analysis.formats.outline import report_text
from padchannel.analysis.table import Table
from padchannel.cli.main import main
from padchannel.errors import InputError
from padchannel.nn.cost import count_cost
from tests.analysis.helpers import PUBLISHED, RESULTS, analyse, counted, read_csv, write, write_run

ODD = "a_b<c>&%"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Run folders and a CSV with odd names, and their report inside the same tree."""
    root = tmp_path_factory.mktemp("study")
    for seed in range(2):
        write_run(root / f"b{seed}", [40, 50 + seed], seed=seed)
        write_run(root / f"p{seed}", [40, 52 + seed / 3], seed=seed, variant="pad-channel")
    rows = [f"{ODD},baseline,50", f"{ODD},$\\frac$,51", "=1+1,baseline,52"]
    write(root / "odd.csv", "\n".join(["model,variant,top1", *rows]))
    assert main(["analyze", str(root), "--out", str(root / "report")]) == 0
    return root


def test_every_format_is_written(study):
    folder = study / "report" / "lr-0-1"
    for number in "123":
        assert "\\toprule" in (folder / f"table{number}.tex").read_text()
        assert "| ResNet18 |" in (folder / f"table{number}.md").read_text()
        assert read_csv(folder / f"table{number}.csv")[0]["Architecture"] == "ResNet18"
    for name in ("figure1", "figure2", "figure4-resnet18"):
        assert (folder / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        pdf = (folder / f"{name}.pdf").read_bytes()
        assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf


def test_accuracy_csv_is_unrounded(study):
    rows = [row for row in read_csv(study / "report/accuracy.csv") if row["group"] == "lr=0.1"]
    baseline, padded = rows
    assert (baseline["n"], baseline["mean"], baseline["p_value"]) == ("2", "50.5", "")
    assert float(padded["mean_diff"]) == pytest.approx(5 / 3, abs=1e-12)
    assert float(padded["stdev_diff"]) == pytest.approx(-(2**0.5) / 3, abs=1e-12)


def test_the_page_is_self_contained_and_names_each_source(study):
    page = Page((study / "report/report.html").read_text(encoding="utf-8"))
    links = [values[key] for _, values in page.tags for key in ("src", "href") if key in values]
    assert sum(link.startswith("data:image/png") for link in links) == 6
    assert all(link.startswith(("data:", "#")) for link in links)
    assert {str(study / "p1"), f"{study / 'odd.csv'}, line 2"} <= set(page.texts)
    assert "run folder, Test GPU, torch 2.11, commit c0ffee" in page.texts


def test_names_stay_text(study):
    out = study / "report"
    markdown = MarkdownIt().enable("table").render((out / "report.md").read_text(encoding="utf-8"))
    for page in (Page(markdown), Page((out / "report.html").read_text(encoding="utf-8"))):
        assert ODD in page.texts
        assert "c" not in [tag for tag, _ in page.tags]
    assert r"a\_b\textless{}c\textgreater{}\&\% &" in (out / "odd/table1.tex").read_text()
    assert {ODD, "'=1+1"} <= {row["model"] for row in read_csv(out / "accuracy.csv")}


NAMES = st.text("ab1 \\`*_[]()|~$#<>&;!{}^%=+-@\"',", min_size=1, max_size=12).map(
    lambda text: " ".join(f"{text}x".split())
)


@given(NAMES)
def test_any_name_stays_text(name):
    grid = Table("name", "Title", ["Architecture", "Diff"], [[name, "-0.100%"]])
    assert name in Page(MarkdownIt().enable("table").render(table_markdown(grid))).texts
    cells = list(csv.reader(io.StringIO(table_csv(grid))))[1]
    assert cells == ["'" * (name[0] in "=+-@") + name, "-0.100%"]
    harmless = r"\\[&%$#_{}]|\\text[a-z]+\{\}|\{[][*`]?\}|\$-\$"
    assert not set(re.sub(harmless, "", latex.escape(name))) & set("\\&%$#_{}~^<>|[")


@pytest.mark.parametrize("width", [60, 80, 200])
def test_the_terminal_fits_and_cuts_nothing(width):
    report = analyse(PUBLISHED)
    text = report_text(report, width)
    assert text.isascii()
    assert max(map(len, text.splitlines())) <= width
    cells = {cell for each in report.sections[0].tables for row in each.rows for cell in row}
    assert all(cell in text for cell in cells - {"–"})


def test_a_report_is_not_read_as_results(study):
    report = analyse(study)
    assert (len(counted(report)), report.reading_notes) == (7, [])


def test_a_new_report_replaces_the_old_one_and_nothing_else(tmp_path):
    replace_report(tmp_path, {"a.csv": b"1", "group/b.csv": b"1"})
    write(tmp_path / "mine.csv", "mine")
    replace_report(tmp_path, {"a.csv": b"2"})
    assert {file.name: file.read_text() for file in tmp_path.glob("[!.]*")} == {
        "a.csv": "2",
        "mine.csv": "mine",
    }
    with pytest.raises(InputError, match=r"mine\.csv exists"):
        replace_report(tmp_path, {"mine.csv": b"3"})
    assert (tmp_path / "mine.csv").read_text() == "mine"


def test_a_list_of_files_cannot_reach_outside_its_folder(tmp_path):
    outside = write(tmp_path / "precious", "")
    write(tmp_path / "out" / MANIFEST, f"#\n../precious\n{outside}\n")
    replace_report(tmp_path / "out", {})
    assert outside.exists()


def test_reports_written_at_once_do_not_mix(tmp_path):
    reports = [{f"{name}.csv": b"", "all.csv": name.encode()} for name in "abcdefgh"]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda contents: replace_report(tmp_path, contents), reports))
    winner = (tmp_path / "all.csv").read_text()
    expected = {tmp_path / "all.csv", tmp_path / f"{winner}.csv"}
    assert set(tmp_path.glob("*.csv")) == files_of_report(tmp_path) == expected


def test_bad_input_is_exit_status_2(tmp_path, capsys):
    assert main(["analyze", str(tmp_path)]) == 2
    assert "Found no runs" in capsys.readouterr().err


def test_a_run_records_its_costs_so_that_the_script_needs_no_torch(train, tmp_path):
    train("--model", "resnet18", "--pad-channel", "--epochs", 1)
    script = RESULTS.parent / "scripts" / "analyze.py"
    code = (
        "import runpy, sys\n"
        f"try: runpy.run_path({str(script)!r}, run_name='__main__')\n"
        "finally: assert 'torch' not in sys.modules"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, tmp_path, "--out", tmp_path / "out"],
        capture_output=True,
        text=True,
        cwd=RESULTS.parent,
    )
    assert (done.returncode, done.stderr) == (0, "")
    cost = count_cost("resnet18", "pad-channel", num_classes=3, image_size=32)
    assert f"{cost.parameters - 3136:,}" in done.stdout and f"{cost.macs:,}" in done.stdout
