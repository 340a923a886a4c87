"""The paper's Figures 1, 2 and 4, the losses and the gains, sized for a printed page.

Each variant has its own colour (from Okabe and Ito's palette for colour-blind readers), marker
and line, so a figure also reads in grey.
"""

import io
import math
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from padchannel.analysis import names, statistics
from padchannel.analysis.claims import Finding
from padchannel.analysis.comparison import Arm, Curve, by_model
from padchannel.analysis.names import model_title, variant_title
from padchannel.analysis.report import Section
from padchannel.analysis.table import Chart
from padchannel.analysis.tables.replication import subject

PAGE_WIDTH = 6.4  # Inches, as are the other lengths here.
_TICK_STEPS = (1, 2, 5, 10)
_PAPER_LABELS = {names.BASELINE: "w/o PC", names.PAD_CHANNEL: "w/ PC"}
_LOSSES = {"train_loss": "Training loss", "val_loss": "Validation loss"}
_STYLE = {
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9,
    "font.size": 8,
    "grid.color": "0.9",
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "savefig.dpi": 300,
    "text.parse_math": False,
}


class _Look(NamedTuple):
    colour: str
    marker: str
    line: Any


_LOOKS = (
    _Look("#0072B2", "o", "--"),
    _Look("#D55E00", "s", "-"),
    _Look("#009E73", "^", "-."),
    _Look("#CC79A7", "D", ":"),
    _Look("#E69F00", "v", (0, (8, 1))),
    _Look("#56B4E9", "<", (0, (3, 1, 1, 1, 1, 1))),
    _Look("#000000", ">", (0, (1, 3))),
)


def draw_figures(section: Section, folder: str) -> list[Chart]:
    caveat = "" if section.complete else " Incomplete runs are included."
    with _styled():
        return [
            _render(figure, folder + name, title, note + caveat)
            for name, title, note, figure in _figures(section, _looks(section.arms))
        ]


def draw_groups(groups: Mapping[str, Sequence[Arm]]) -> Chart:
    """A panel for each model, with a row for each group."""
    looks, panels = _looks(arm for arms in groups.values() for arm in arms), dict[str, Any]()
    for name, arms in groups.items():
        for model, own in by_model(arms).items():
            marks = {arm.variant: (arm.mean, _margin(arm)) for arm in own}
            panels.setdefault(model_title(model), {})[name] = marks
    with _styled():
        figure = _forest(panels, looks, "Top-1 accuracy (%)")
        note = "Marks are means, with their 95% intervals."
        return _render(figure, "figure-groups", "Top-1 accuracy across the groups", note)


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _looks(arms: Iterable[Arm]) -> dict[str, _Look]:
    return dict(zip(names.in_variant_order(arm.variant for arm in arms), cycle(_LOOKS)))


def _margin(arm: Arm) -> float | None:
    test = statistics.one_sample_test(arm.best)
    return test.high - test.value if test else None


def _figures(section: Section, looks: dict[str, _Look]) -> Iterator[tuple[str, str, str, Figure]]:
    arms, conditions = section.arms, section.group.conditions
    if gains := [each for claim in section.claims[:1] for each in claim.findings if each.ours]:
        note = "Ours have their 95% intervals. Any published gains are for ImageNet-1K."
        yield "figure-gains", "PadChannel's gain in top-1 accuracy", note, _gains(gains)

    score = "top-1 accuracy" if conditions.test_set else "best top-1 accuracy"
    score = "survival of a shift" if conditions.settings.get("probe") == "shift" else score
    note = "Large marks are means, with their 95% intervals; small ones are single runs."
    if len(by_model(arms)) > 1:
        note += " The panels have one scale, but start at different accuracies."
    yield "figure1", f"Figure 1. Mean {score}", note, _means(arms, looks, score)
    if any(arm.stdev is not None for arm in arms):
        note = "Bars are sample standard deviations; points are each run's distance from its mean."
        yield "figure2", f"Figure 2. Standard deviation of the {score}", note, _stdevs(arms, looks)

    models = by_model(arm for arm in arms if arm.last)
    bands = "Lines are means, and bands span the lowest to the highest run."
    for name, model in zip(names.numbered_apart(map(names.slug, models)), models, strict=True):
        own, level, title = models[model], section.levels[model], model_title(model)
        yield (
            f"figure4-{name}",
            f"Figure 4. Validation top-1 accuracy of {title} by epoch",
            f"{bands} Marks show the epoch, counted from 0, at which each mean reaches {level:g}%.",
            _race(own, level, looks),
        )
        if any(run.series(metric) for arm in own for run in arm.runs for metric in _LOSSES):
            yield f"loss-{name}", f"Loss of {title} by epoch", bands, _losses(own, looks)


def _gains(findings: Sequence[Finding]) -> Figure:
    rows: dict[str, Any] = {}
    for models, theirs, ours, *_ in findings:
        marks = rows[subject(models)] = {"Ours": ours and (ours.value, ours.high - ours.value)}
        if theirs is not None:
            marks["Published"] = theirs, 0
    figure = _forest({"": rows}, {"Ours": _LOOKS[1], "Published": _LOOKS[-1]}, "Gain (points)")
    figure.axes[0].axvline(0, color="0.35", linewidth=0.6)
    return figure


def _forest(panels: Mapping[str, Any], looks: dict[str, _Look], label: str) -> Figure:
    """Each panel has rows by their names, and each row a value and margin for some of the looks."""
    heights = [0.6 + len(rows) * (0.2 + 0.08 * len(looks)) for rows in panels.values()]
    figure = Figure((PAGE_WIDTH, min(40, 0.7 + sum(heights))), layout="constrained")
    column = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    handles = {}
    for axes, (title, rows) in zip(column, panels.items(), strict=True):
        for place, marks in enumerate(rows.values()):
            for number, (name, (value, margin)) in enumerate(marks.items()):
                height, (colour, marker, _) = place + 0.6 * (number + 0.5) / len(marks), looks[name]
                axes.errorbar(value, height - 0.3, xerr=margin, color=colour, marker=marker)
                handles[variant_title(name)] = Line2D([], [], color=colour, marker=marker, lw=0)
        axes.set_yticks(range(len(rows)), [textwrap.fill(name, 36) for name in rows])
        axes.set(title=title, ylim=(len(rows) - 0.5, -0.5))
    column[-1].set_xlabel(label)
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=4)
    return figure


def _means(arms: Sequence[Arm], looks: dict[str, _Look], score: str) -> Figure:
    figure, panels = _panels(arms, looks, f"{score.capitalize()} (%)")
    for axes, place, arm in panels:
        look = looks[arm.variant]
        axes.errorbar(place + 0.18, arm.mean, _margin(arm), color=look.colour, marker=look.marker)
        _scatter(axes, place - 0.15, arm.best, look)
    reach = max(float(np.ptp(axes.get_ylim())) for axes in figure.axes) / 2
    for axes in figure.axes:
        middle = float(np.mean(axes.get_ylim()))
        axes.set_ylim(middle - reach, middle + reach)
    return figure


def _stdevs(arms: Sequence[Arm], looks: dict[str, _Look]) -> Figure:
    figure, panels = _panels(arms, looks, "Standard deviation (points)")
    top = 0.001
    for axes, place, arm in panels:
        if arm.stdev is not None:
            look, distances = looks[arm.variant], [abs(x - arm.mean) for x in arm.best]
            axes.bar(place + 0.18, arm.stdev, 0.32, color=look.colour)
            _scatter(axes, place - 0.18, distances, look)
            top = max(top, arm.stdev, *distances)
    for axes in figure.axes:
        axes.set_ylim(0, 1.08 * top)
    return figure


def _panels(
    arms: Sequence[Arm], looks: dict[str, _Look], label: str
) -> tuple[Figure, list[tuple[Axes, int, Arm]]]:
    """A figure with a panel for each model, and the place in it of each arm."""
    models = by_model(arms)
    columns = min(len(models), 4 if len(looks) <= 3 else 2)
    rows = math.ceil(len(models) / columns)
    width = PAGE_WIDTH if columns > 1 else max(PAGE_WIDTH / 2, min(PAGE_WIDTH, 0.8 * len(looks)))
    figure = Figure((width, 0.5 + 2.1 * rows), layout="constrained")
    as_in_paper = looks.keys() <= _PAPER_LABELS.keys() and columns > 2
    labels = _PAPER_LABELS if as_in_paper else {each: variant_title(each) for each in looks}
    panels = []
    for index, (model, of_model) in enumerate(models.items()):
        title = textwrap.fill(model_title(model), int(12 * width / columns))
        axes = figure.add_subplot(rows, columns, index + 1, title=title)
        axes.set(xlim=(-0.6, len(of_model) - 0.4), ylabel="" if index % columns else label)
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=_TICK_STEPS))
        ticks = [textwrap.fill(labels[arm.variant], 24) for arm in of_model]
        axes.set_xticks(range(len(ticks)), ticks)
        # At about 14 characters to the inch, names that would collide are set at a slant.
        if max(map(len, ticks)) * len(ticks) > 14 * (width / columns - 0.55):
            for tick in axes.get_xticklabels():
                tick.set(rotation=30, ha="right", rotation_mode="anchor")
        panels += [(axes, place, arm) for place, arm in enumerate(of_model)]
    return figure, panels


def _scatter(axes: Axes, place: float, values: Sequence[float], look: _Look) -> None:
    offsets = np.linspace(-0.1, 0.1, len(values)) if len(values) > 1 else np.zeros(1)
    (points,) = axes.plot(place + offsets, values, look.marker, color=look.colour, clip_on=False)
    points.set(markersize=3, markerfacecolor="none", markeredgewidth=0.7)


def _by_epoch(
    arms: Sequence[Arm], metrics: Iterable[str], looks: dict[str, _Look], labels: Sequence[str]
) -> Figure:
    """Two panels, each with every arm's curve of a metric."""
    # Fixed margins, since automatic layout would double the time that a report's figures take.
    below = 0.55 + 0.17 * math.ceil(len(arms) / 2)
    height = below + 2.3
    figure = Figure((PAGE_WIDTH, height))
    figure.subplots_adjust(0.1, below / height, 0.98, 1 - 0.25 / height, wspace=0.2)
    for axes, metric in zip(figure.subplots(1, 2), metrics, strict=True):
        for arm in arms:
            (epochs, mean, *band), (colour, marker, line) = arm.curve(metric), looks[arm.variant]
            axes.fill_between(epochs, *band, color=colour, alpha=0.36 / max(2, len(arms)), lw=0)
            (drawn,) = axes.plot(epochs, mean, color=colour, linestyle=line, linewidth=1.2)
            drawn.set(marker=marker, markersize=4.5, markevery=None if len(epochs) < 2 else [])
            drawn.set_zorder(2 if line == "-" else 3)  # A solid line would hide a dashed one.
        axes.set_xlabel("Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=_TICK_STEPS, integer=True, min_n_ticks=1))
    figure.legend(figure.axes[0].lines, labels, loc="lower center", ncols=2, handlelength=3.5)
    return figure


def _losses(arms: Sequence[Arm], looks: dict[str, _Look]) -> Figure:
    figure = _by_epoch(arms, _LOSSES, looks, [variant_title(arm.variant) for arm in arms])
    for axes, title in zip(figure.axes, _LOSSES.values(), strict=True):
        axes.set_title(title)
    figure.axes[0].set_ylabel(f"Cross-entropy of {model_title(arms[0].model)}")
    return figure


def _race(arms: Sequence[Arm], level: float, looks: dict[str, _Look]) -> Figure:
    """The whole of training, and beside it a close-up, where the curves can be told apart."""
    curves = [arm.curve() for arm in arms]
    crossings = [curve.first_reaching(level) for curve in curves]
    labels = [
        f"{variant_title(arm.variant)}: {level:g}% {'never' if n is None else f'at epoch {n}'}"
        for arm, n in zip(arms, crossings, strict=True)
    ]
    figure = _by_epoch(arms, ["val_acc1"] * 2, looks, labels)
    whole, close = figure.axes
    whole.set(title=model_title(arms[0].model), ylabel="Validation top-1 accuracy (%)")
    close.set(title="Close-up")
    for axes in figure.axes:
        for line, curve, epoch in zip(axes.lines, curves, crossings, strict=True):
            line.set_markevery(list((curve.epochs == epoch) | (len(curve.epochs) < 2)))
        axes.axhline(level, color="0.35", linewidth=0.6)
    _zoom(close, curves, [epoch for epoch in crossings if epoch is not None], level)
    return figure


def _zoom(axes: Axes, curves: Sequence[Curve], crossings: Sequence[int], level: float) -> None:
    """Show from a little before the first crossing to the end."""
    epochs, _, lowest, highest = np.concatenate(curves, axis=1)
    first, last = epochs.min(), epochs.max()
    focus = min(crossings, default=(first + 2 * last) // 3)
    axes.set_xlim(max(first, focus - max(1, (last - first) // 10)) - 0.2, last + 0.2)
    heights = [*lowest[epochs >= focus], *highest[epochs >= focus], *[level] * bool(crossings)]
    span = max(float(np.ptp(heights)), 0.1)
    axes.set_ylim(min(heights) - 0.6 * span, max(heights) + 0.1 * span)


def _render(figure: Figure, stem: str, title: str, note: str) -> Chart:
    pdf, png = io.BytesIO(), io.BytesIO()
    # Without a date, the same runs give the same file.
    figure.savefig(pdf, format="pdf", metadata={"Title": title, "CreationDate": None})
    figure.set_layout_engine(None)  # Laid out once, for both formats.
    figure.savefig(png, format="png")
    return Chart(stem, title, note, figure.get_figwidth(), pdf.getvalue(), png.getvalue())
