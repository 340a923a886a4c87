"""Which runs count, what is pooled, and what is concluded."""

import shutil

import pytest
from scipy import stats

from padchannel.errors import InputError
from padchannel.runs.study import StudyRecord
from padchannel.runs.study import write_study as write_study_record
from tests.analysis.helpers import (
    IMAGENET,
    PUBLISHED,
    SMALL,
    analyse,
    counted,
    log_text,
    table,
    write,
    write_run,
)


def write_study(root, **bests):
    for variant, accuracies in bests.items():
        for seed, best in enumerate(accuracies):
            write_run(root / variant / str(seed), [best, best - 1], variant=variant, seed=seed)
    return root


@pytest.mark.parametrize(
    ("difference", "name"),
    [
        ({"lr": 0.01}, "lr=0.01"),
        ({"amp": True}, "lr=0.1, amp=True"),
        ({"dataset": SMALL.model_copy(update={"fingerprint": "f" * 32})}, "dataset=ffffffff"),
    ],
)
def test_unlike_runs_are_never_pooled(tmp_path, difference, name):
    write_run(tmp_path / "a", [50])
    write_run(tmp_path / "b", [51], seed=1, workers=3, device="cpu", data_path="/elsewhere")
    write_run(tmp_path / "c", [60], **difference)
    first, second = analyse(tmp_path).sections
    assert (first.arms[0].best, second.arms[0].best) == ([50, 51], [60])
    assert name in second.group.name


def test_each_kind_of_source_stays_apart(tmp_path):
    write_run(tmp_path / "run", [50])
    write(tmp_path / "run.log", log_text([60]))
    for folder in "ab":
        write(tmp_path / folder / "typed.csv", "model,variant,top1\nresnet18,baseline,70\n")
    report = analyse(tmp_path, PUBLISHED)
    assert sorted(len(each.group.runs) for each in report.sections) == [1, 1, 1, 1, 40]
    assert len({each.group.name for each in report.sections}) == 5


def test_a_run_counts_once_and_the_report_says_so(tmp_path):
    run = write_run(tmp_path / "a", [50], seed=7)
    shutil.copytree(run, tmp_path / "copy")
    write_run(tmp_path / "repeat", [55], seed=7)
    (tmp_path / "loop").symlink_to(tmp_path)
    report = analyse(tmp_path, run / "metrics.jsonl")
    assert [run.best for run in counted(report)] == [50]
    assert ["counts once" in note for note in report.notes] == [True] * 3


def test_an_unfinished_copy_does_not_displace_the_finished_run(tmp_path):
    write_run(tmp_path / "a", [50], epochs=2)
    write_run(tmp_path / "b", [50, 60])
    assert [run.best for run in counted(analyse(tmp_path, include_unfinished=True))] == [60]


@pytest.mark.parametrize(
    ("kind", "start", "cells"),
    [
        ("unfinished", 0, ["40.000%", "10.000%†", "25.000%†"]),
        ("partial", 1, ["50.000%", "10.000%†", "30.000%†"]),
    ],
)
def test_incomplete_runs_are_left_out_unless_asked_for(tmp_path, kind, start, cells):
    write_run(tmp_path / "whole", [40, 50])
    write_run(tmp_path / "other", [10], first_epoch=start, epochs=2, seed=1)
    report = analyse(tmp_path)
    assert report.sections[0].arms[0].mean == 50
    assert f"{tmp_path / 'other'} (ResNet18): {kind}" in report.notes[0]

    asked = analyse(tmp_path, **{f"include_{kind}": True})
    assert table(asked.sections[0], "table1")["ResNet18"][:3] == cells
    assert "provisional" in asked.sections[0].conclusions[0]
    assert f"though {kind}" in asked.notes[0]


def test_a_run_that_has_not_started(tmp_path):
    write_run(tmp_path / "run", [], epochs=5, dataset=None)
    report = analyse(tmp_path, include_unfinished=True)
    assert report.sections == []
    assert "no result yet" in report.notes[1]


def test_what_cannot_be_read_is_reported_in_a_tree_and_refused_by_name(tmp_path):
    write_run(tmp_path / "good", [50])
    write(write_run(tmp_path / "damaged", [50], seed=1) / "metrics.jsonl", "{")
    (write_run(tmp_path / "stripped", [50], seed=2) / "run.json").unlink()
    write(tmp_path / "unnamed.log", log_text([10], namespace=False))
    write(tmp_path / "notes.txt", "Nothing to do with results.")
    report = analyse(tmp_path)
    assert len(counted(report)) == 1
    assert [note.startswith("Not read") for note in report.notes] == [True] * 3
    for name in ("damaged", "stripped", "unnamed.log", "notes.txt", "missing"):
        with pytest.raises(InputError, match=name):
            analyse(tmp_path / "good", tmp_path / name)


def test_single_runs_get_dashes(tmp_path):
    (section,) = analyse(write_study(tmp_path, baseline=[50], pad_channel=[51])).sections
    assert table(section, "table1")["ResNet18-PC"] == ["51.000%"] * 2 + ["+1.000%", "–", "–", "–"]
    assert table(section, "statistics")["ResNet18-PC"] == ["+1.000%", *"––––1––"]


def test_runs_are_paired_by_seed(tmp_path):
    write_study(tmp_path, baseline=[50, 60, 70, 80], pad_channel=[99, 61, 71.5, 80.7])
    shutil.rmtree(tmp_path / "pad_channel" / "0")
    (comparison,) = analyse(tmp_path).sections[0].comparisons
    expected = stats.ttest_rel([61, 71.5, 80.7], [60, 70, 80], alternative="greater").pvalue
    assert (comparison.pairs, comparison.paired_p) == (3, pytest.approx(expected))


@pytest.mark.parametrize(
    ("variant", "words"),
    [
        ([55, 56, 57], "support a gain from PadChannel (+5.000 points"),
        ([52, 53, 54], "passes the one-sided tests, but its interval holds zero"),
        ([45, 46, 47], "show a loss"),
        ([52, 50, 51.3], "do not establish a gain"),
        ([50.2, 51.21, 52.19], "only the uncorrected paired test"),
        ([50.99, 51, 51.01], "variance is lower with PadChannel"),
        ([55], "a single run cannot"),
        ([], "only baseline runs"),
    ],
)
def test_conclusions(tmp_path, variant, words):
    write_study(tmp_path, baseline=[50, 51, 52], pad_channel=variant)
    assert words in analyse(tmp_path).sections[0].conclusions[0]


def test_any_set_of_variants(tmp_path):
    write_study(tmp_path, baseline=[50, 51, 52], reflect=[52, 53, 54], coord_conv=[50, 51, 52.5])
    (section,) = analyse(tmp_path).sections
    assert section.conclusions == [
        "ResNet18: the runs do not establish a gain from coord-conv (+0.167 points); a gain from "
        "reflect (+2.000 points) passes the paper's test but not Holm's correction; there is no "
        "significant drop in variance."
    ]
    added = {name: row[2] for name, row in table(section, "table2").items()}
    assert added == {"ResNet18-coord-conv": "+6,272", "ResNet18-reflect": "+0"}


def test_costs_are_of_the_model_as_trained(tmp_path):
    write_run(tmp_path / "run", [50], variant="pad-channel", val_crop_size=32)
    (change,) = analyse(tmp_path).sections[0].costs
    assert change.before.parameters == 11_689_512 - 990 * 513
    assert change.after.macs - change.before.macs == 64 * 7 * 7 * 16 * 16


def test_last_epoch_and_the_epoch_that_reaches_a_level(tmp_path):
    write_run(tmp_path / "a", [10, 40, 60, 58])
    write_run(tmp_path / "b", [10, 59, 50, 56], seed=1)
    write_run(tmp_path / "c", [10, 20, 30, 49], variant="pad-channel")
    assert table(analyse(tmp_path, level=50).sections[0], "epochs") == {
        "ResNet18": ["59.500%", "57.000%", "–", "–", "50%", "2"],
        "ResNet18-PC": ["49.000%", "49.000%", "-8.000%", "–", "50%", "–"],
    }


def beside_published(section):
    return [each for each in section.tables if each.name == "versus-published"]


@pytest.mark.parametrize("rate", [0.00125, 0.0125])
def test_the_papers_recipe_is_set_beside_the_published_result(tmp_path, rate):
    ours, theirs = [76.0, 76.3, 76.1], [76.286, 76.436, 76.372, 76.638, 76.428]
    for seed, best in enumerate(ours):
        settings = {"model": "resnet50", "lr": rate, "seed": seed}
        write_run(tmp_path / str(seed), [best] * 100, dataset=IMAGENET, **settings)
        write(tmp_path / f"{seed}.log", log_text([best] * 100, steps=40037, **settings))
    low, high = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    folders, logs = analyse(tmp_path).sections
    for (found,) in (beside_published(folders), beside_published(logs)):
        assert ("The recipe is the paper's." in found.notes) == (rate == 0.00125)
        assert ("author's commands" in found.notes[1]) == (rate == 0.0125)
        assert found.rows == [
            ["ResNet50", "3", "76.133%", "76.432%", "-0.299%", f"{low:+.3f} to {high:+.3f}"]
        ]


@pytest.mark.parametrize(
    ("difference", "words"),
    [
        ({"lr": 0.1}, "lr=0.1 (paper: 0.00125)"),
        ({"amp": True}, "recipe: amp=True (paper: False)."),
        ({"world_size": 8}, "world_size=8 (paper: 1)"),
    ],
)
def test_another_recipe_is_too_with_its_differences(tmp_path, difference, words):
    write_run(tmp_path / "run", [70] * 100, **{"lr": 0.00125, "dataset": IMAGENET, **difference})
    (section,) = analyse(tmp_path).sections
    (found,) = beside_published(section)
    assert found.rows[0][2:4] == ["70.000%", "70.301%"]
    assert words in found.notes[1] and words in section.standing


@pytest.mark.parametrize(
    ("difference", "reason"),
    [
        ({"dataset": SMALL}, "the data is not ImageNet-1K"),
        ({"epochs": 101}, "only the first 100 epochs count"),
        ({"model": "resnet34"}, "the paper has none of these models"),
    ],
)
def test_where_the_means_cannot_be_compared_the_report_says_why(tmp_path, difference, reason):
    write_run(tmp_path / "run", [70] * 100, **{"lr": 0.00125, "dataset": IMAGENET, **difference})
    (section,) = analyse(tmp_path, include_unfinished=True).sections
    assert not beside_published(section) and reason in section.standing


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("ImageNet-1K,69", "taken to be ImageNet-1K"),
        ("Tiny-ImageNet,69", "not ImageNet-1K"),
        (",93", "suggest another task"),
    ],
)
def test_typed_results_are_compared_unless_they_are_of_another_task(tmp_path, row, reason):
    typed = write(tmp_path / "a.csv", f"model,variant,dataset,top1\nresnet18,baseline,{row}")
    (section,) = analyse(typed).sections
    assert reason in section.standing and bool(beside_published(section)) == ("taken" in reason)


def test_a_study_gives_its_own_runs_and_names_the_others(tmp_path):
    write_run(tmp_path / "resnet18/baseline/seed0", [50])
    write_run(tmp_path / "resnet18/baseline/mine", [60], seed=1)
    planned = ["resnet18/baseline/seed0", "resnet18/baseline/seed1"]
    write_study_record(tmp_path, StudyRecord(recipe={}, lengths=[1], dataset=SMALL, runs=planned))
    report = analyse(tmp_path)
    assert [run.best for run in counted(report)] == [50]
    assert ["did not plan" in note and "mine" in note for note in report.notes] == [True]


def test_unfinished_runs_are_compared_over_the_epochs_that_all_have(tmp_path):
    curve = [epoch / 2 for epoch in range(100)]
    write_run(tmp_path / "a", curve)
    write_run(tmp_path / "b", [top1 + 0.25 for top1 in curve[:35]], epochs=100, variant="reflect")
    write_run(tmp_path / "another rate", curve, lr=0.5)
    write_run(tmp_path / "another length", curve[:50])
    report = analyse(tmp_path, include_unfinished=True)
    means = {each.group.name: [arm.mean for arm in each.arms] for each in report.sections}
    assert means == {
        "lr=0.1, epochs=100, first 35 epochs": [17, 17.25],
        "lr=0.5, epochs=100, first 35 epochs": [17],
        "lr=0.1, epochs=50": [24.5],
    }
    assert "first 35 epochs (0 to 34)" in report.sections[0].group.description


@pytest.mark.parametrize(("epochs", "bests"), [(1, [10, 11]), (2, [20, 21]), (3, [30]), (4, [])])
def test_at_epoch_takes_the_runs_that_got_so_far(tmp_path, epochs, bests):
    write_run(tmp_path / "a", [10, 20, 30])
    write_run(tmp_path / "b", [11, 21], epochs=3, seed=1)
    write(tmp_path / "typed.csv", "model,variant,top1\nresnet18,baseline,70\n")
    report = analyse(tmp_path, at_epoch=epochs)
    assert [run.best for run in counted(report)] == bests
    reasons = [each.reason for each in report.left_out]
    assert len(reasons) == 3 - len(bests) and all(f"first {epochs} are" in r for r in reasons)


def test_top5_is_that_of_the_best_top1(tmp_path):
    metrics = write_run(tmp_path / "run", [10, 30, 20]) / "metrics.jsonl"
    top5 = iter([50, 60, 70])
    lines = (
        f'{line[:-1]}, "val_acc5": {next(top5)}}}' for line in metrics.read_text().splitlines()
    )
    write(metrics, "\n".join(lines))
    assert table(analyse(tmp_path).sections[0], "top5")["ResNet18"][0] == "60.000%"


def test_resized_copies_stay_apart_and_older_runs_pool(tmp_path):
    contents = [None, "a b c d", "a b c x", "p q r s"]
    for seed, content in enumerate(contents):
        dataset = SMALL.model_copy(update={"content": content and (content, content)})
        write_run(tmp_path / str(seed), [50 + seed], seed=seed, dataset=dataset)
    assert [each.arms[0].best for each in analyse(tmp_path).sections] == [[50, 51, 52], [53]]


def test_runs_that_differ_in_software_are_noted(tmp_path):
    for seed in range(3):
        record = write_run(tmp_path / str(seed), [50], seed=seed) / "run.json"
        assert not analyse(tmp_path).notes
    record.write_text(record.read_text().replace("c0ffee", "decaf").replace("2.11", "2.14"))
    [note] = analyse(tmp_path).notes
    assert "commit c0ffee in 2, decaf in 1; torch 2.11 in 2, 2.14 in 1" in note


def test_a_half_extracted_imagenet_is_called_that(tmp_path):
    write_run(tmp_path / "a", [50], dataset=IMAGENET.model_copy(update={"train_images": 640_000}))
    write_run(tmp_path / "b", [50], dataset=IMAGENET.model_copy(update={"fingerprint": "c"}))
    half, whole = (each.group.description for each in analyse(tmp_path).sections)
    assert "not ImageNet-1K: it has 640,000 training images (not 1,281,167)." in half
    assert "not ImageNet" not in whole


def test_counted_costs_are_kept_and_a_damaged_cache_costs_only_time(tmp_path, monkeypatch):
    monkeypatch.setenv("PADCHANNEL_CACHE", str(tmp_path / "cache"))
    log = write(tmp_path / "run.log", log_text([50], pad_channel=True))
    counted_anew = analyse(log).sections[0].costs
    for file in tmp_path.glob("cache/costs/*"):
        file.write_text('{"macs": 1')
    assert analyse(log).sections[0].costs == counted_anew != []
    monkeypatch.delattr("padchannel.nn.cost.count_cost")
    assert analyse(log).sections[0].costs == counted_anew
