"""The paper's Figures 1, 2 and 4, sized for a printed page.

Each variant has its own colour (from Okabe and Ito's palette for colour-blind readers), marker
and line, so a figure also reads in grey.
"""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from padchannel.analysis import statistics
from padchannel.analysis.comparison import Arm, Race, by_model
from padchannel.analysis.names import (
    BASELINE,
    PAD_CHANNEL,
    in_model_order,
    in_variant_order,
    model_title,
    numbered_apart,
    slug,
    variant_title,
)
from padchannel.analysis.table import Chart

PAGE_WIDTH = 6.4  # Inches, as are the other lengths here.
_TICK_STEPS = (1, 2, 5, 10)
_PAPER_LABELS = {BASELINE: "w/o PC", PAD_CHANNEL: "w/ PC"}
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


def draw_figures(arms: Sequence[Arm], races: Sequence[Race], folder: str) -> list[Chart]:
    looks = dict(zip(in_variant_order(arm.variant for arm in arms), cycle(_LOOKS)))
    caveat = "" if all(arm.complete for arm in arms) else " Incomplete runs are included."
    with _styled():
        figures = _figures(arms, races, looks)
        return [
            _render(figure, folder + name, title, note + caveat)
            for name, title, note, figure in figures
        ]


def draw_groups(groups: Mapping[str, Sequence[Arm]]) -> Chart:
    """A panel for each model, with a row for each group."""
    arms = [arm for each in groups.values() for arm in each]
    looks = dict(zip(in_variant_order(arm.variant for arm in arms), cycle(_LOOKS)))
    rows = {
        model: [(name, by_model(each).get(model)) for name, each in groups.items()]
        for model in in_model_order(by_model(arms))
    }
    rows = {model: [row for row in each if row[1]] for model, each in rows.items()}
    heights = [0.6 + len(each) * (0.2 + 0.08 * len(looks)) for each in rows.values()]
    with _styled():
        figure = Figure((PAGE_WIDTH, min(40, 0.7 + sum(heights))), layout="constrained")
        panels = figure.subplots(len(rows), squeeze=False, height_ratios=heights)[:, 0]
        for axes, (model, each) in zip(panels, rows.items(), strict=True):
            for place, (_, own) in enumerate(each):
                for number, arm in enumerate(own or ()):
                    look, test = looks[arm.variant], statistics.one_sample_test(arm.best)
                    height = place + 0.6 * ((number + 0.5) / len(own or ()) - 0.5)
                    error = test.high - arm.mean if test else None
                    axes.errorbar(
                        arm.mean, height, xerr=error, color=look.colour, marker=look.marker
                    )
            axes.set_yticks(range(len(each)), [textwrap.fill(name, 36) for name, _ in each])
            axes.set(title=model_title(model), ylim=(len(each) - 0.5, -0.5))
        panels[-1].set_xlabel("Top-1 accuracy (%)")
        handles = [Line2D([], [], color=look.colour, marker=look.marker) for look in looks.values()]
        figure.legend(handles, map(variant_title, looks), loc="outside lower center", ncols=4)
        note = "Marks are means, with their 95% intervals."
        return _render(figure, "figure-groups", "Top-1 accuracy across the groups", note)


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _figures(
    arms: Sequence[Arm], races: Sequence[Race], looks: dict[str, _Look]
) -> Iterator[tuple[str, str, str, Figure]]:
    several = len(by_model(arms)) > 1
    panels = " The panels have one scale, but start at different accuracies." if several else ""
    conditions = arms[0].runs[0].conditions
    score = "best top-1 accuracy" if not conditions.test_set else "top-1 accuracy"
    score = "survival of a shift" if conditions.settings.get("probe") == "shift" else score
    yield (
        "figure1",
        f"Figure 1. Mean {score}",
        f"Large marks are means, with their 95% intervals; small ones are single runs.{panels}",
        _means(arms, looks, score),
    )
    if any(arm.stdev is not None for arm in arms):
        yield (
            "figure2",
            f"Figure 2. Standard deviation of the {score}",
            "Bars are sample standard deviations; points are each run's distance from its mean.",
            _stdevs(arms, looks),
        )
    for name, race in zip(numbered_apart(slug(race.model) for race in races), races, strict=True):
        yield (
            f"figure4-{name}",
            f"Figure 4. Validation top-1 accuracy of {model_title(race.model)} by epoch",
            "Lines are means, and bands span the lowest to the highest run. Marks show the epoch, "
            f"counted from 0, at which each mean first reaches {race.level:g}%.",
            _curves(race, looks),
        )


def _means(arms: Sequence[Arm], looks: dict[str, _Look], score: str) -> Figure:
    figure, panels = _panels(arms, looks, f"{score.capitalize()} (%)")
    for axes, place, arm in panels:
        look = looks[arm.variant]
        test = statistics.one_sample_test(arm.best)
        error = test.high - arm.mean if test else None
        axes.errorbar(place + 0.18, arm.mean, error, color=look.colour, marker=look.marker)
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
        names = [textwrap.fill(labels[arm.variant], 24) for arm in of_model]
        axes.set_xticks(range(len(names)), names)
        # At about 14 characters to the inch, names that would collide are set at a slant.
        if max(map(len, names)) * len(names) > 14 * (width / columns - 0.55):
            for tick in axes.get_xticklabels():
                tick.set(rotation=30, ha="right", rotation_mode="anchor")
        panels += [(axes, place, arm) for place, arm in enumerate(of_model)]
    return figure, panels


def _scatter(axes: Axes, place: float, values: Sequence[float], look: _Look) -> None:
    offsets = np.linspace(-0.1, 0.1, len(values)) if len(values) > 1 else np.zeros(1)
    (points,) = axes.plot(place + offsets, values, look.marker, color=look.colour, clip_on=False)
    points.set(markersize=3, markerfacecolor="none", markeredgewidth=0.7)


def _curves(race: Race, looks: dict[str, _Look]) -> Figure:
    """The whole of training, and beside it a close-up, where the curves can be told apart."""
    # Fixed margins, since automatic layout would double the time that a report's figures take.
    below = 0.55 + 0.17 * math.ceil(len(race.curves) / 2)
    height = below + 2.3
    figure = Figure((PAGE_WIDTH, height))
    figure.subplots_adjust(0.1, below / height, 0.98, 1 - 0.25 / height, wspace=0.2)
    whole, close = figure.subplots(1, 2)
    whole.set(title=model_title(race.model), ylabel="Validation top-1 accuracy (%)")
    close.set(title="Close-up")
    handles, crossings = [], []
    for curve in race.curves:
        look, epoch = looks[curve.arm.variant], curve.first_reaching(race.level)
        line = {"color": look.colour, "linestyle": look.line, "linewidth": 1.2}
        line["zorder"] = 2 if look.line == "-" else 3  # A solid line would hide a dashed one.
        for axes in (whole, close):
            axes.fill_between(
                curve.epochs, curve.lowest, curve.highest, color=look.colour, alpha=0.18, lw=0
            )
            axes.plot(curve.epochs, curve.mean, marker="." if len(curve.epochs) < 2 else "", **line)
            if epoch is not None:
                top1 = curve.mean[curve.epochs == epoch]
                axes.plot(epoch, top1, look.marker, color=look.colour, markersize=4.5, zorder=4)
        if epoch is not None:
            close.axvline(epoch, **line | {"linewidth": 0.6})
            crossings.append(epoch)
        outcome = "never reaches {}%" if epoch is None else f"{{}}% at epoch {epoch}"
        label = f"{variant_title(curve.arm.variant)}: {outcome.format(f'{race.level:g}')}"
        handles.append(Line2D([], [], marker=look.marker, markersize=4.5, label=label, **line))

    for axes in (whole, close):
        axes.axhline(race.level, color="0.35", linewidth=0.6)
        axes.set_xlabel("Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=_TICK_STEPS, integer=True, min_n_ticks=1))
    _zoom(close, race, crossings)
    labels = [str(handle.get_label()) for handle in handles]
    figure.legend(handles, labels, loc="lower center", ncols=2, handlelength=3.5)
    return figure


def _zoom(axes: Axes, race: Race, crossings: Sequence[int]) -> None:
    """Show from a little before the first crossing to the end."""
    first = min(int(curve.epochs[0]) for curve in race.curves)
    last = max(int(curve.epochs[-1]) for curve in race.curves)
    focus = min(crossings, default=(first + 2 * last) // 3)
    axes.set_xlim(max(first, focus - max(1, (last - first) // 10)) - 0.2, last + 0.2)
    bands = [
        band[curve.epochs >= focus]
        for curve in race.curves
        for band in (curve.lowest, curve.highest)
    ]
    heights = np.concatenate([*bands, [race.level] if crossings else []])
    span = max(float(np.ptp(heights)), 0.1)
    axes.set_ylim(heights.min() - 0.6 * span, heights.max() + 0.1 * span)


def _render(figure: Figure, stem: str, title: str, note: str) -> Chart:
    pdf, png = io.BytesIO(), io.BytesIO()
    # Without a date, the same runs give the same file.
    figure.savefig(pdf, format="pdf", metadata={"Title": title, "CreationDate": None})
    figure.set_layout_engine(None)  # Laid out once, for both formats.
    figure.savefig(png, format="png")
    return Chart(stem, title, note, figure.get_figwidth(), pdf.getvalue(), png.getvalue())
