"""The report: every group's tables and conclusions, and what was left out of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from padchannel.analysis.background import in_background
from padchannel.analysis.comparison import Comparisons, Sample, by_model, compare, split_samples
from padchannel.analysis.costs import Costs, count_costs
from padchannel.analysis.curves import Race, race
from padchannel.analysis.groups import Group, LeftOut, group_runs, select_runs
from padchannel.analysis.names import architecture_title
from padchannel.analysis.paper_tables import accuracy_table, cost_tables
from padchannel.analysis.review_tables import epochs_table, published_table, statistics_table
from padchannel.analysis.sources.logs import LogOptions
from padchannel.analysis.sources.search import find_results
from padchannel.analysis.table import Table
from padchannel.analysis.verdicts import verdict
from padchannel.errors import InputError

MAX_GROUPS = 200
MAX_ARCHITECTURES = 1000


@dataclass(frozen=True)
class Options:
    include_unfinished: bool = False
    include_partial: bool = False
    #: The accuracy that Figure 4 marks. By default, one just under each model's lowest peak.
    level: float | None = None
    logs: LogOptions | None = None


@dataclass(frozen=True)
class Section:
    """What the report says of one group."""

    group: Group
    samples: list[Sample]
    comparisons: Comparisons
    races: list[Race]
    #: Waits for the counts of every group, by its name.
    all_costs: Callable[[], dict[str, Costs]]

    @property
    def costs(self) -> Costs:
        return self.all_costs()[self.group.name]

    @cached_property
    def cost_tables(self) -> list[Table]:
        return cost_tables(self.costs)

    @cached_property
    def tables(self) -> list[Table]:
        tables = [
            accuracy_table(self.samples, self.comparisons),
            *self.cost_tables,
            statistics_table(self.comparisons),
            epochs_table(self.races, self.comparisons),
            published_table(self.samples, self.group.conditions),
        ]
        return [table for table in tables if table and table.rows]

    @cached_property
    def conclusions(self) -> list[str]:
        return [verdict(each, self.comparisons) for each in by_model(self.samples).values()]


@dataclass(frozen=True)
class Report:
    sections: list[Section]
    left_out: list[LeftOut]
    reading_notes: list[str]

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
        unknown = dict.fromkeys(name for each in self.sections for name in each.costs.unknown)
        if unknown:
            notes.append(f"Not in Tables 2 and 3, as we cannot build them: {', '.join(unknown)}.")
        return notes + self.reading_notes


def build_report(paths: Sequence[Path], options: Options, *, count_ahead: bool = False) -> Report:
    """The models are counted when a table first needs it or, with `count_ahead`, from now on."""
    if options.level is not None and not 0 < options.level <= 100:
        raise InputError("--level is a top-1 accuracy in percent, such as 75.75.")
    runs, notes = find_results(paths, options.logs or LogOptions())
    counted, left_out = select_runs(
        runs,
        include_unfinished=options.include_unfinished,
        include_partial=options.include_partial,
    )
    rows = {(run.conditions.key, run.model, run.variant) for run in counted}
    if len(rows) > MAX_ARCHITECTURES or len({key for key, _, _ in rows}) > MAX_GROUPS:
        raise InputError(
            f"One report holds up to {MAX_GROUPS} groups and {MAX_ARCHITECTURES:,} rows of "
            "Table 1. Analyse these results in parts."
        )
    groups = [(group, split_samples(group.runs)) for group in group_runs(counted)]
    costs = (in_background if count_ahead else cache)(
        lambda: {group.name: count_costs(samples, group.conditions) for group, samples in groups}
    )
    sections = [
        Section(group, samples, compare(samples), _races(samples, options.level), costs)
        for group, samples in groups
    ]
    return Report(sections, left_out, notes)


def _races(samples: Sequence[Sample], level: float | None) -> list[Race]:
    with_curves = by_model(sample for sample in samples if sample.last)
    return [race(of_model, level) for of_model in with_curves.values()]
