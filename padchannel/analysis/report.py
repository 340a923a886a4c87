"""The report: every group's tables and conclusions, and what was left out of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from padchannel.analysis import published, repeating
from padchannel.analysis.claims import Claim, judge_claims
from padchannel.analysis.comparison import Arm, by_model, comparisons, race_level, split_arms
from padchannel.analysis.conclusions import conclusion
from padchannel.analysis.groups import LeftOut, RunGroup, group_runs, select_runs
from padchannel.analysis.names import architecture_title
from padchannel.analysis.run import Options, Run
from padchannel.analysis.sources.search import find_results
from padchannel.analysis.table import Table
from padchannel.analysis.tables import accuracy, replication
from padchannel.analysis.tables.costs import cost_changes, cost_tables
from padchannel.errors import InputError

MAX_GROUPS = 200
MAX_ARCHITECTURES = 1000


class Section:
    """What the report says of one group."""

    def __init__(self, group: RunGroup, level: float | None) -> None:
        self.group, self.arms = group, split_arms(group.runs)
        self.complete = all(run.complete for run in group.runs)
        self.comparisons = comparisons(self.arms)
        self.conclusions = [conclusion(arms) for arms in by_model(self.arms).values()]
        with_curves = by_model(arm for arm in self.arms if arm.last)
        self.levels = {model: level or race_level(arms) for model, arms in with_curves.items()}
        costed = [] if group.conditions.test_set else self.arms  # perhaps at another resolution
        self.costs, self.uncounted = cost_changes(costed, group.conditions)
        self.cost_tables = cost_tables(self.costs, group.conditions)
        self.claims: list[Claim] = []
        self.standing, beside_paper = self._replicate()
        tables = [
            *beside_paper,
            accuracy.accuracy_table(self.arms),
            accuracy.top5_table(self.arms),
            *self.cost_tables,
            accuracy.statistics_table(self.arms),
            accuracy.epochs_table(self.arms, self.levels),
        ]
        self.tables = [table for table in tables if table.rows]
        self.facts = repeating.facts(group.runs)
        self.commands = repeating.commands(self.arms, group.name) if costed else []

    def _replicate(self) -> tuple[str, list[Table]]:
        """How the group stands to the paper, and the tables that set it beside that."""
        runs, conditions = self.group.runs, self.group.conditions
        if conditions.file and published.are_published(runs):
            return "These are the paper's own accuracies, so they cannot replicate it.", []
        if conditions.test_set:
            return "Scores on a test set are not set beside the paper's; `analyze` does that.", []
        self.claims = judge_claims(self.arms, self.levels, self.costs)
        obstacle, differences = published.obstacle(runs), published.differences(runs)
        sentences = [replication.THE_CLAIMS, differences]
        if obstacle:
            sentences.append(
                f"As {obstacle}, the means are not set beside the paper's, and only the direction "
                "of an effect can bear on a claim."
            )
        if not self.claims:
            sentences.append("No model has runs with and without PadChannel, so none is judged.")
        elif not self.complete:
            sentences.append("The verdicts are provisional, as incomplete runs are counted.")
        tables = [] if obstacle else replication.published_tables(self.arms, differences)
        return " ".join(sentences), [replication.claims_table(self.claims, not obstacle), *tables]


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
    def notes(self) -> list[str]:
        """Everything that a reader must know beside the tables."""
        notes = [] if self.sections else ["No run can be counted yet, so there are no tables."]
        for each in self.left_out:
            run = each.run
            title = architecture_title(run.model, run.variant)
            notes.append(f"Left out: {run.source} ({title}): {each.reason}.")
        for section in self.sections:
            for run in (run for run in section.group.runs if not run.complete):
                fault = {True: "partial", False: "unfinished", None: "its end is unknown"}
                notes.append(f"Counted as asked, though {fault[run.finished]}: {run.source}.")
            mixed = [
                f"{name} {', '.join(f'{version} in {n}' for version, n in counts.items())}"
                for name, counts in repeating.versions(section.group.runs).items()
                if len(counts) > 1
            ]
            if mixed:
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
