"""timm's summary.csv, as timm itself writes it."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from timm.utils import update_summary

from padchannel.errors import InputError
from tests.analysis.helpers import analyse, counted, table, write

ARGUMENTS = {"model": "resnet50", "data_dir": "/data", "lr": 0.05, "sched": "step", "seed": 42}


def write_summary(folder, curve, first_epoch=0, **arguments):
    arguments = ARGUMENTS | {"epochs": first_epoch + len(curve), "resume": ""} | arguments
    write(folder / "args.yaml", yaml.safe_dump(arguments | {"experiment": folder.name}))
    for epoch, top1 in enumerate(curve, first_epoch):
        scores = {"loss": 2.5, "top1": top1, "top5": top1 + 5}
        summary = str(folder / "summary.csv")
        update_summary(epoch, {"loss": 3}, scores, summary, 0.1, epoch == first_epoch)
    return folder / "summary.csv"


def test_runs_of_one_recipe_are_pooled_and_set_beside_the_paper(tmp_path):
    for seed in range(2):
        write_summary(tmp_path / f"b{seed}", [0.5, 70 + seed], seed=seed)
        write_summary(tmp_path / f"p{seed}", [0.5, 72 + seed], seed=seed, pad_channel=True)
    write_summary(tmp_path / "smoothed", [0.5, 60], smoothing=0.1)
    pooled, apart = analyse(tmp_path).sections
    assert table(pooled, "table1")["ResNet50-PC"][:4] == [
        "72.000%",
        "73.000%",
        "72.500%",
        "+2.000%",
    ]
    assert table(pooled, "top5")["ResNet50"][0] == "75.500%"
    assert table(pooled, "gains")["ResNet50"][2] == "+0.208%" and "timm" in pooled.standing
    assert pooled.arms[0].runs[0].series("val_loss") == {0: 2.5, 1: 2.5}
    assert "reference script" not in pooled.group.description and not pooled.commands
    assert "smoothing=0.1" in apart.group.name


@pytest.mark.parametrize(("sched", "runs"), [("step", 1), ("cosine", 0)])
def test_a_cooldown_is_part_of_a_cyclic_schedule(tmp_path, sched, runs):
    summary = write_summary(tmp_path, [10, 20], sched=sched, cooldown_epochs=1)
    assert len(counted(analyse(summary))) == runs


@pytest.mark.parametrize("folder", ["first", "second"])
def test_a_resumed_run_is_one_run(tmp_path, folder):
    write_summary(tmp_path / "first", [10, 90], epochs=3)
    write_summary(tmp_path / folder, [20, 30], 1, resume="./output/train/first/last.pth.tar")
    (run,) = counted(analyse(tmp_path))
    assert run.curve == {0: 10, 1: 20, 2: 30}


def test_without_its_arguments_it_needs_names_and_a_length(tmp_path):
    summary = write_summary(tmp_path, [10, 20])
    (tmp_path / "args.yaml").unlink()
    with pytest.raises(InputError, match=r"no args\.yaml.*--model"):
        analyse(summary)
    named = {"model": "resnet18", "variant": "pad-channel"}
    assert "end is unknown" in analyse(summary, **named).left_out[0].reason
    assert [run.best for run in counted(analyse(summary, **named, at_epoch=2))] == [20]


@pytest.mark.parametrize(
    "text", ["", "- a", "lr: 1", "model: " + "[" * 3000, "model: [a]", "model: a\nepochs: many"]
)
def test_unusable_arguments_are_refused(tmp_path, text):
    summary = write_summary(tmp_path, [10])
    write(tmp_path / "args.yaml", text)
    with pytest.raises(InputError, match=r"args\.yaml is not timm's"):
        analyse(summary)


@pytest.mark.parametrize("row", ["1,3,2.5", "1.5,3,2,20,30,0.1", "1,3,2,120,30,0.1"])
def test_a_faulty_row_is_named(tmp_path, row):
    summary = write_summary(tmp_path, [10])
    write(summary, summary.read_text() + row)
    with pytest.raises(InputError, match=r"summary\.csv, line 3"):
        analyse(summary)


@given(
    curve=st.lists(st.integers(0, 90_000).map(lambda n: n / 1000), min_size=1, max_size=6),
    separator=st.sampled_from(";\t"),
    point=st.sampled_from(".,"),
    title=st.sampled_from(["", "\ufeff", "My run\n\n"]),
)
def test_as_a_spreadsheet_saves_it(tmp_path_factory, curve, separator, point, title):
    summary = write_summary(tmp_path_factory.mktemp("timm"), curve)
    write(summary, title + summary.read_text().replace(",", separator).replace(".", point).upper())
    assert list(counted(analyse(summary))[0].curve.values()) == curve
