"""The report: every group's tables and conclusions, and what was left out of them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from padchannel.analysis.accuracy_tables import (
    accuracy_table,
    epochs_table,
    group_row,
    published_table,
    statistics_table,
)
from padchannel.analysis.comparison import Arm, by_model, compare, race, split_arms
from padchannel.analysis.cost_tables import cost_changes, cost_tables
from padchannel.analysis.groups import LeftOut, RunGroup, group_runs, select_runs
from padchannel.analysis.names import architecture_title
from padchannel.analysis.run import Options, Run
from padchannel.analysis.sources.search import find_results
from padchannel.analysis.table import Table
from padchannel.analysis.verdicts import verdict
from padchannel.errors import InputError

MAX_GROUPS = 200
MAX_ARCHITECTURES = 1000


class Section:
    """What the report says of one group."""

    def __init__(self, group: RunGroup, level: float | None) -> None:
        self.group, self.arms = group, split_arms(group.runs)
        self.comparisons = compare(self.arms)
        self.conclusions = [
            verdict(arms, self.comparisons) for arms in by_model(self.arms).values()
        ]
        with_curves = by_model(arm for arm in self.arms if arm.last)
        self.races = [race(arms, level) for arms in with_curves.values()]
        costed = [] if group.conditions.test_set else self.arms  # perhaps at another resolution
        self.costs, self.uncounted = cost_changes(costed, group.conditions)
        self.cost_tables = cost_tables(self.costs, group.conditions)
        tables = [
            accuracy_table(self.arms, self.comparisons),
            *self.cost_tables,
            statistics_table(self.comparisons),
            epochs_table(self.races, self.comparisons),
            published_table(self.arms, group.conditions),
        ]
        self.tables = [table for table in tables if table and table.rows]


@dataclass(frozen=True)
class Report:
    sections: list[Section]
    left_out: list[LeftOut]
    reading_notes: list[str]

    @property
    def compared(self) -> dict[str, list[Arm]]:
        """Each group's arms, if there are several groups. Probes have tables of their own."""
        own = [each for each in self.sections if "probe" not in each.group.conditions.settings]
        return {each.group.name: each.arms for each in own} if len(own) > 1 else {}

    @cached_property
    def overview(self) -> Table | None:
        rows = [
            group_row(each.group.name, arm, each.comparisons)
            for each in self.sections
            for arm in self.compared.get(each.group.name, [])
        ]
        header = ["Group and architecture", "Runs", "Mean", "Stdev", "Gain", "95% interval", "p"]
        note = "Top-1 accuracy. Each gain is over the baseline of its own group."
        return Table("groups", "Across the groups", header, rows, [note]) if rows else None

    @cached_property
    def notes(self) -> list[str]:
        """Everything that a reader must know beside the tables."""
        notes = [] if self.sections else ["No run can be counted yet, so there are no tables."]
        for each in self.left_out:
            run = each.run
            title = architecture_title(run.model, run.variant)
            notes.append(f"Left out: {run.source} ({title}): {each.reason}.")
        for section in self.sections:
            notes += [
                f"Counted as asked, though {'partial' if run.finished else 'unfinished'}: "
                f"{run.source}."
                for run in section.group.runs
                if not run.complete
            ]
            versions = defaultdict(list)
            counts = Counter(each for run in section.group.runs for each in run.software)
            for (name, version), count in sorted(counts.items()):
                versions[name].append(f"{version} in {count}")
            if mixed := [f"{name} {', '.join(v)}" for name, v in versions.items() if len(v) > 1]:
                notes.append(
                    f"The runs of {section.group.name} differ in software: {'; '.join(mixed)}."
                )
        unknown = dict.fromkeys(name for each in self.sections for name in each.uncounted)
        if unknown:
            notes.append(f"Not in Tables 2 and 3, as we cannot build them: {', '.join(unknown)}.")
        return notes + self.reading_notes


def build_report(paths: Sequence[Path], options: Options | None = None) -> Report:
    options = options or Options()
    return report_on(*find_results(paths, options), options)


def report_on(runs: Sequence[Run], notes: list[str], options: Options) -> Report:
    counted, left_out = select_runs(runs, options)
    rows = {(run.conditions.key, run.model, run.variant) for run in counted}
    if len(rows) > MAX_ARCHITECTURES or len({key for key, _, _ in rows}) > MAX_GROUPS:
        raise InputError(
            f"One report holds up to {MAX_GROUPS} groups and {MAX_ARCHITECTURES:,} rows of "
            "Table 1. Analyse these results in parts."
        )
    sections = [Section(group, options.level) for group in group_runs(counted)]
    return Report(sections, left_out, notes)
