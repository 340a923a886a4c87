"""The verdicts, on made-up studies whose truth is known."""

import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from padchannel.analysis.claims import CONTRADICTED, REPLICATED, SMALLER, UNDECIDED, judge_claims
from padchannel.analysis.comparison import by_model, race_level, split_arms
from padchannel.analysis.formats.outline import report_text
from padchannel.analysis.names import PAPER_MODELS
from padchannel.analysis.report import report_on
from padchannel.analysis.run import Conditions, Options, Run
from padchannel.runs.record import CostRecord
from tests.analysis.helpers import PUBLISHED, analyse, counted, table, write

GAIN, SPREAD, CONVERGENCE, MACS, TIME = range(5)
EPOCHS = np.arange(20)


def study(seeds=5, gain=0, spread=1, sooner=0, slower=1, macs=1, imagenet=True, gpus=("A", "A")):
    """Each arm's runs are a normal distribution's quantiles, so no sample is a lucky one."""
    conditions = Conditions({"epochs": 20}, classes=1000, full_imagenet=imagenet)
    costs = {"baseline": 1000, "pad-channel": round(1000 * macs)}
    costs = {variant: CostRecord(parameters=1, macs=count) for variant, count in costs.items()}
    effects = {
        "baseline": (0, 1, 0, 1, gpus[0]),
        "pad-channel": (gain, spread, sooner, slower, gpus[1]),
    }
    for model in PAPER_MODELS:
        for variant, (more, scale, ahead, factor, gpu) in effects.items():
            for seed, luck in enumerate(stats.norm.ppf((np.arange(seeds) + 0.5) / seeds)):
                curve = np.minimum(
                    76.4 + more + 0.11 * scale * luck, 65 + EPOCHS + ahead + luck / 4
                )
                seconds = 1000 * factor * (1 + luck / 100)
                history = {
                    n: {"val_acc1": top1, "train_seconds": seconds} for n, top1 in enumerate(curve)
                }
                facts = {"seed": seed, "costs": costs, "hardware": frozenset([gpu])}
                yield Run(model, variant, conditions, "made up", history=history, **facts)


def section(**truth):
    return report_on(list(study(**truth)), [], Options()).sections[0]


def verdicts(claim, **truth):
    """For VGG11, VGG16, ResNet18, ResNet50, and the four pooled."""
    return [each.verdict for each in section(**truth).claims[claim].findings]


@pytest.mark.parametrize(
    ("claim", "truth", "verdict"),
    [
        (GAIN, {"gain": 0.3}, REPLICATED),
        (GAIN, {"gain": -0.3}, CONTRADICTED),
        (GAIN, {"gain": -0.3, "imagenet": False}, CONTRADICTED),
        (GAIN, {"seeds": 30, "imagenet": False}, UNDECIDED),
        (GAIN, {"gain": 0.05, "seeds": 2}, UNDECIDED),
        (SPREAD, {"spread": 0.1}, REPLICATED),
        (SPREAD, {"spread": 5}, CONTRADICTED),
        (SPREAD, {"spread": 0.7, "seeds": 3}, UNDECIDED),
        (CONVERGENCE, {"sooner": 3}, REPLICATED),
        (CONVERGENCE, {"sooner": -3}, CONTRADICTED),
        (MACS, {"macs": 1.02}, REPLICATED),
        (MACS, {"macs": 1.06}, CONTRADICTED),
        (TIME, {"slower": 1.01}, REPLICATED),
        (TIME, {"slower": 1.1}, CONTRADICTED),
        (TIME, {"slower": 1.05}, UNDECIDED),
    ],
)
def test_a_planted_effect_gets_its_verdict(claim, truth, verdict):
    assert verdicts(claim, **truth) == [verdict] * 5


def test_no_effect_contradicts_the_figures_that_the_runs_can_rule_out():
    assert verdicts(GAIN) == [UNDECIDED] * 3 + [CONTRADICTED, UNDECIDED]
    assert verdicts(GAIN, seeds=20) == [UNDECIDED] * 3 + [CONTRADICTED] * 2
    assert verdicts(CONVERGENCE) == [UNDECIDED] * 3 + [CONTRADICTED, UNDECIDED]


def test_a_gain_that_falls_short_of_the_published_one_is_called_smaller():
    assert verdicts(GAIN, gain=0.058, seeds=50) == [REPLICATED] * 3 + [SMALLER, REPLICATED]


@pytest.mark.parametrize("claim", [GAIN, SPREAD, CONVERGENCE, TIME])
def test_one_seed_decides_nothing(claim):
    assert verdicts(claim, seeds=1, gain=5, sooner=5) == [UNDECIDED] * 4


def test_one_seed_still_shows_its_figures():
    rows = table(section(seeds=1, gain=0.3, sooner=2, slower=1.1), "claims")
    shown = [row[1:3] for name, row in rows.items() if "ResNet50" in name]
    assert [value for value, _ in shown] == ["+0.300", "–", "+2.00", "+0.000", "+10.0"]
    assert [interval for _, interval in shown] == ["–", "–", "–", "exact", "–"]


def test_the_estimates_are_the_planted_ones_beside_the_published_ones():
    found = section(gain=0.058, spread=0.5, sooner=2, slower=1.03, macs=1.01)
    rows = {name: row[:2] for name, row in table(found, "claims").items() if "ResNet50" in name}
    assert rows == {
        "Gain in top-1 (points): ResNet50": ["+0.208", "+0.058"],
        "Drop in stdev (%): ResNet50": ["+25", "+50"],
        "Faster convergence (epochs): ResNet50": ["+3.00", "+2.00"],
        "Negligible MACs (% added): ResNet50": ["+0.952", "+1.000"],
        "Negligible time (% added): ResNet50": ["–", "+3.0"],
    }
    gains = table(found, "gains")
    assert gains["ResNet50"][2:5] == ["+0.208%", "+0.041 to +0.376", "-0.150%"]
    assert gains["4 models pooled"][::2] == ["+0.058%", "+0.063%", "-0.005%"]


def test_times_on_unlike_devices_are_not_compared():
    report = report_on(list(study(slower=2, gpus=("A", "B"))), [], Options())
    assert "Negligible time: not measured, as that needs" in report_text(report, 200)


def test_the_paper_does_not_replicate_itself_but_a_typed_study_is_judged(tmp_path):
    (paper,) = analyse(PUBLISHED).sections
    assert not paper.claims and "cannot replicate" in paper.standing
    typed = write(tmp_path / "mine.csv", PUBLISHED.read_text().replace("76.286", "76.287"))
    (mine,) = analyse(typed).sections
    assert [each.verdict for each in mine.claims[GAIN].findings][2:4] == [UNDECIDED, REPLICATED]
    assert "taken to be ImageNet-1K" in mine.standing


def simulated_study(random, seeds):
    """No true effect. Models differ in noise, and a step of the rate makes crossings bunch."""
    shape = np.array([60, 68, 75.1, 75.4, 75.6, 76.0, 76.1, 76.1])
    for model, noise in zip(PAPER_MODELS, (0.05, 0.1, 0.15, 0.4), strict=True):
        for variant in ("baseline", "pad-channel"):
            for _ in range(seeds):
                curve = shape + noise * (random.normal() + random.normal(size=len(shape)))
                history = {n: {"val_acc1": top1} for n, top1 in enumerate(curve.tolist())}
                history[0]["train_seconds"] = random.lognormal(7, noise / 10)
                if variant == "pad-channel":  # a cost that is just not negligible
                    history[0]["train_seconds"] *= 1.05
                yield Run(model, variant, Conditions(), "made up", history=history)


@pytest.mark.parametrize("seeds", [3, 5])
def test_without_an_effect_each_test_keeps_its_level(seeds):
    random, claimed, studies = np.random.default_rng(0), Counter(), 1000
    for _ in range(studies):
        arms = split_arms(simulated_study(random, seeds))
        levels = {model: race_level(own) for model, own in by_model(arms).items()}
        for claim in judge_claims(arms, levels, []):
            for each in claim.findings:
                claimed[claim.name, each.models, 0.025] += each.verdict in (REPLICATED, SMALLER)
            if "Negligible" not in claim.name:
                singly = [each.verdict for each in claim.findings if len(each.models) == 1]
                claimed[claim.name, "any model", 0.05] += REPLICATED in singly or SMALLER in singly
        for name in ("p_value", "holm_p", "variance_p", "last_p"):
            claimed[name, "", 0.05] += getattr(arms[-1].versus, name) < 0.05
    for (*_, level), count in claimed.items():
        assert count <= stats.binom.ppf(0.999, studies, level), claimed
    assert claimed["Gain in top-1", PAPER_MODELS, 0.025] > 10  # so the check can fail


ODD_VALUES = st.sampled_from([None, 0, 1.5, 2, float("nan"), "text"])
EPOCH = st.fixed_dictionaries(
    {"val_acc1": st.sampled_from([0, 0.1, 75.75, 76, 76.5, 100])},
    optional=dict.fromkeys(["val_acc5", "train_seconds", "train_loss", "val_loss"], ODD_VALUES),
)


@st.composite
def any_run(draw):
    first, epochs = draw(st.sampled_from([0, 0, 0, 2])), draw(st.lists(EPOCH, max_size=4))
    return Run(
        draw(st.sampled_from(["resnet18", "resnet50"])),
        draw(st.sampled_from(["baseline", "pad-channel"])),
        Conditions({"epochs": 4}, full_imagenet=True),
        "made up",
        history=dict(enumerate(epochs, first)),
        finished=len(epochs) == 4 or draw(st.sampled_from([False, None])),
        partial=first > 0,
        costs=dict.fromkeys(["baseline", "pad-channel"], CostRecord(parameters=1, macs=1)),
    )


@given(st.lists(any_run(), min_size=4, max_size=16), st.sampled_from([None, 1, 3]))
def test_any_runs_give_a_report_that_compares_like_with_like(runs, at_epoch):
    options = Options(include_unfinished=True, include_partial=True, at_epoch=at_epoch)
    report = report_on(runs, [], options)
    assert len(counted(report)) + len(report.left_out) == len(runs)
    if at_epoch or not all(run.finished for run in counted(report)):
        assert len({run.epochs for run in counted(report)}) <= 1
    assert not re.search(r"\b(nan|inf)\b", report_text(report, 100))
