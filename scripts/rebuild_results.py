"""Rebuild each report in results/ from the data beside it."""

import contextlib
from pathlib import Path

from padchannel.analysis.formats.files import publish_report
from padchannel.analysis.report import build_report

RESULTS = Path(__file__).resolve().parents[1] / "results"


def rebuild(results: Path) -> None:
    # From inside, so that the reports name their sources by paths that hold on any machine.
    with contextlib.chdir(results):
        for study in sorted(path for path in Path().iterdir() if path.is_dir()):
            publish_report(build_report([study]), study / "report")


if __name__ == "__main__":
    rebuild(RESULTS)
