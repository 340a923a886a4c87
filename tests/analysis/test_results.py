import shutil

import pytest

from scripts.rebuild_results import rebuild
from tests.analysis.helpers import RESULTS, read_csv


def report_files(results):
    files = [*results.glob("*/report/**/[!.]*"), *results.glob("*/probes/**/[!.]*")]
    return sorted(path.relative_to(results) for path in files)


def numbers_and_words(path):
    def parse(cell):
        try:
            return float(cell)
        except ValueError:
            return cell

    return [parse(cell) for row in read_csv(path) for cell in row.values()]


def test_the_committed_reports_are_current(tmp_path):
    """If this fails, run `make results`."""
    reports = shutil.ignore_patterns("report", "probes")
    shutil.copytree(RESULTS, tmp_path, dirs_exist_ok=True, ignore=reports)
    rebuild(tmp_path)
    assert report_files(tmp_path) == report_files(RESULTS) != []
    # Figures, and the page that embeds them, vary with matplotlib's version; last digits, scipy's.
    for name in report_files(RESULTS):
        fresh, committed = tmp_path / name, RESULTS / name
        if name.name in ("accuracy.csv", "runs.csv", "classes.csv"):
            assert numbers_and_words(committed) == pytest.approx(numbers_and_words(fresh))
        elif name.suffix in (".md", ".tex", ".csv"):
            assert committed.read_bytes() == fresh.read_bytes(), name
