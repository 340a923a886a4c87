"""A report on runs that were scored image by image, on some test set and under some probes."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd

from padchannel.analysis import statistics
from padchannel.analysis.comparison import Arm
from padchannel.analysis.formats.csv_files import as_csv
from padchannel.analysis.formats.files import publish_report
from padchannel.analysis.report import Section, report_on
from padchannel.analysis.run import Options, Run
from padchannel.analysis.table import Table, change, interval, percent, probability

_COLUMNS = {
    "no-border": "top1_no_border",
    "fake-border": "top1_fake_border",
    "shift": "survives_shift",
}
_SHIFT_MEASURE = "Share of top-1 predictions that survive a shift"


class Scored:
    """It keeps a sum over each arm's runs for each image, so it does not grow with the runs."""

    def __init__(self, probes: Sequence[str], restrict_classes: bool) -> None:
        self._probes, self._restrict = probes, restrict_classes
        self._runs: list[Run] = []
        self._unprobed: dict[str, float] = {}
        self._sums: dict[Hashable, pd.DataFrame] = {}

    def add(self, run: Run, table: pd.DataFrame, test_set: str) -> None:
        restricted = self._restrict and "top1_restricted" in table
        test_set += ", with only its own classes competing" * restricted
        columns = {"": "top1_restricted" if restricted else "top1"}
        for probe, column in (columns | {probe: _COLUMNS[probe] for probe in self._probes}).items():
            scores = 100 * table[column].astype(float)
            conditions = replace(
                run.conditions,
                settings={**run.conditions.settings, **({"probe": probe} if probe else {})},
                test_set=test_set,
                measure=_SHIFT_MEASURE if probe == "shift" else "Top-1 accuracy on the test set",
            )
            top5 = None if probe == "shift" else 100 * table[column.replace("1", "5")].mean()
            anew = replace(run, history={}, best=scores.mean(), top5=top5, conditions=conditions)
            self._runs.append(replace(anew, lengths=()))
            self._unprobed.setdefault(run.source, scores.mean())
            key = conditions.key, run.model, run.variant
            sums = pd.DataFrame({"sum": scores, "squares": scores**2}).set_index(table["class"])
            self._sums[key] = self._sums.get(key, 0) + sums

    def publish(self, out: Path | None, notes: list[str]) -> None:
        report = report_on(self._runs, notes, Options())
        rows: list[Sequence[object]] = [("group", "model", "variant", "class", "images", "top1")]
        for section in report.sections:
            for table in (self._over_images(section), self._probe_table(section)):
                section.tables += [table] * bool(table.rows)
            for arm in section.arms:
                scores = (self._of(section, arm)["sum"] / arm.n).groupby("class", observed=True)
                for of_class in scores.agg(["size", "mean"]).itertuples():
                    rows.append((section.group.name, arm.model, arm.variant, *of_class))
        publish_report(report, out, {"classes.csv": as_csv(rows)})

    def _of(self, section: Section, arm: Arm) -> pd.DataFrame:
        return self._sums[section.group.conditions.key, arm.model, arm.variant]

    def _over_images(self, section: Section) -> Table:
        rows = []
        for each in section.comparisons:
            sides: list[Any] = [
                (arm.best, *self._of(section, arm).to_numpy().T)
                for arm in (each.arm, each.baseline)
            ]
            both = statistics.seeds_and_images_test(*sides)
            cells = interval(each.test), interval(both), probability(both.p_value if both else None)
            rows.append([each.arm.title, change(each.mean_diff), *cells])
        header = ["Architecture", "Gain", "Over seeds", "Over seeds and images", "p"]
        note = "95% intervals. The second, and p, also allow for another sample of test images."
        return Table("images", "The gain over seeds and images", header, rows, [note])

    def _probe_table(self, section: Section) -> Table:
        def changes(arm: Arm) -> list[float]:
            return [(run.best or 0) - self._unprobed[run.source] for run in arm.runs]

        rows, probe = [], section.group.conditions.settings.get("probe")
        for arm in section.arms if probe and probe != "shift" else []:
            ours, theirs = changes(arm), changes(arm.versus.baseline) if arm.versus else []
            test = statistics.student_test(ours, theirs)
            own = percent(arm.mean - fmean(ours)), percent(arm.mean), change(fmean(ours))
            less = change(fmean(ours) - fmean(theirs) if theirs else None)
            p = probability(test.p_value if test else None)
            rows.append([arm.title, *own, less, interval(test), p])
        header = ["Unprobed", "Probed", "Change", "Less baseline's", "95% interval", "p"]
        note = "p is one-sided: that the variant loses less than the baseline does."
        return Table("probe", "Beside the unprobed score", ["Architecture", *header], rows, [note])
