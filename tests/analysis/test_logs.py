import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from padchannel.analysis.run import Options
from padchannel.analysis.sources.launches import MAX_LAUNCHES, read_launches
from padchannel.errors import InputError
from tests.analysis.helpers import analyse, counted, log_text, write


def with_resume(text):
    """Killed after epoch 59, with one lucky epoch, and resumed from epoch 50."""
    head = text[: text.index("Epoch: [0]")]
    first = text[: text.index("Epoch: [60]")]
    first = re.sub(r"(?s)(Epoch: \[55\].*?Acc@1 )[\d.]+", r"\g<1>90.000", first)
    resumed = head.replace("resume=''", "resume='checkpoint.pth'")
    return f"{first}Killed\n{resumed}{text[text.index('Epoch: [50]') :]}"


COPIES = {
    "as it is": lambda text: text,
    "Windows line ends": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text[text.index("Namespace") :],
    "resume": with_resume,
    "EMA": lambda text: re.sub(
        r"Test:  Acc@1.*\n", r"\g<0>Test: EMA Acc@1 77.0 Acc@5 88.0\n", text
    ),
    "older result line": lambda text: text.replace("Test:  Acc@1", " * Acc@1"),
    "time stamps": lambda text: re.sub(r"(?m)^", "[2024-01-05 10:00:01] 0: ", text),
}


@pytest.mark.parametrize("copy", COPIES)
def test_a_real_log(shared_data, tmp_path, copy):
    text = COPIES[copy]((shared_data / "reference-run.log").read_text())
    (run,) = counted(analyse(write(tmp_path / "run.log", text)))
    assert (run.model, run.variant, len(run.curve)) == ("resnet18", "baseline", 100)
    assert (run.best, run.best_epoch, run.last) == (41.220, 95, 41.110)


@given(
    curve=st.lists(st.integers(0, 100_000).map(lambda n: n / 1000), min_size=2, max_size=12),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    data=st.data(),
)
def test_any_resumes_give_the_final_history(tmp_path_factory, curve, line_end, data):
    starts = sorted(data.draw(st.sets(st.integers(1, len(curve) - 1), max_size=3)))
    text = ""
    for start, end in zip([0, *starts], [*starts, len(curve)], strict=True):
        lost = [100.0] * data.draw(st.integers(0, max(0, len(curve) - end - 1)))
        named = start == 0 or data.draw(st.booleans())
        text += log_text(
            curve[start:end] + lost, first_epoch=start, epochs=len(curve), namespace=named
        )
    path = write(tmp_path_factory.mktemp("log") / "run.log", text.replace("\n", line_end))
    (run,) = counted(analyse(path))
    assert list(run.curve.values()) == curve


@pytest.mark.parametrize(("flag", "variant"), [(True, "pad-channel"), (False, "baseline")])
def test_the_authors_fork(tmp_path, flag, variant):
    text = log_text([10, 20], model="vgg11_bn", pad_channel=flag)
    (run,) = counted(analyse(write(tmp_path / "run.log", text)))
    assert (run.model, run.variant) == ("vgg11_bn", variant)


def test_launches_from_the_start_are_runs_of_their_own(tmp_path):
    crashed = log_text([90], epochs=2)
    text = crashed + log_text([10, 20]) + log_text([11, 21]) + log_text([5, 6], pad_channel=True)
    report = analyse(write(tmp_path / "all.log", text))
    assert [run.best for run in counted(report)] == [20, 21, 6]
    assert [each.run.best for each in report.left_out] == [90]


def test_stray_bytes_at_any_distance_hide_nothing(tmp_path):
    for distance in range(4040, 4120):
        noise = "N@" + "." * distance + "\n"
        text = noise + log_text([10, 20]).replace("Test:  Acc", f"{noise}Test:  Acc")
        (launch,) = read_launches(write(tmp_path / "run.log", text.replace("Not", "not")))
        assert (launch.arguments["model"], list(launch.results)) == ("resnet18", [0, 1])


def test_an_evaluation_is_not_an_epoch(tmp_path):
    evaluation = log_text([], epochs=2, test_only=True) + "Test:  Acc@1 95.000 Acc@5 99.000\n"
    text = log_text([10, 20]) + "Test:  Acc@1 96.000 Acc@5 99.000\n" + evaluation
    (run,) = counted(analyse(write(tmp_path / "run.log", text)))
    assert run.curve == {0: 10, 1: 20}


def test_a_run_resumed_in_another_file_is_joined_by_its_checkpoint(tmp_path):
    for name, offset in (("one", 0), ("two", 1)):
        common = {"epochs": 4, "output_dir": f"out/{name}"}
        write(tmp_path / f"{name}-b.out", log_text([50 + offset, 20], **common))
        later = log_text([30, 40 + offset], first_epoch=2, resume=f"out/{name}/last.pth", **common)
        write(tmp_path / f"{name}-a.out", later)
    assert [(run.best, run.last) for run in counted(analyse(tmp_path))] == [(50, 40), (51, 41)]


def test_a_resume_is_not_joined_to_another_finished_run(tmp_path):
    write(tmp_path / "a.log", log_text([10, 20, 30]))
    write(tmp_path / "b.log", log_text([88, 99], first_epoch=1, resume="checkpoint.pth"))
    report = analyse(tmp_path)
    assert [run.best for run in counted(report)] == [30]
    assert "partial history" in report.left_out[0].reason


def test_a_recipe_changed_on_resuming_is_pooled_with_neither(tmp_path):
    changed = log_text([10], epochs=2, batch_size=32) + log_text([22], first_epoch=1, batch_size=64)
    write(tmp_path / "changed.log", changed)
    write(tmp_path / "32.log", log_text([10, 20], batch_size=32))
    write(tmp_path / "64.log", log_text([10, 21], batch_size=64))
    sizes = [each.group.conditions.settings["batch_size"] for each in analyse(tmp_path).sections]
    assert sizes == [32, 64, "32 then 64"]


def test_only_what_may_change_the_result_separates_logs(tmp_path):
    write(tmp_path / "a.log", log_text([10], workers=4, output_dir="a", opt="SGD", lr_min=0))
    write(tmp_path / "b.log", log_text([11], workers=8, gpu=1, data_path="/data/imagenet/"))
    assert len(analyse(tmp_path).sections) == 1
    write(tmp_path / "c.log", log_text([12], data_path="/scratch/imagenet"))
    write(tmp_path / "d.log", log_text([13], temperature=20.0))
    write(tmp_path / "e.log", log_text([14], steps=41))
    assert len(analyse(tmp_path).sections) == 4
    vouched = analyse(tmp_path, ignore=["data_path", "temperature"])
    assert [len(each.group.runs) for each in vouched.sections] == [4, 1]
    with pytest.raises(InputError, match="never pooled"):
        Options(ignore=["lr"])


def test_a_copy_counts_once_even_if_cut_short(tmp_path):
    write(tmp_path / "a.log", log_text([10, 20], epochs=3))
    write(tmp_path / "b.log", log_text([10, 20, 30]))
    write(tmp_path / "c.log", log_text([10, 20, 30]).replace("\n", "\r\n"))
    report = analyse(tmp_path, include_unfinished=True)
    assert [run.best for run in counted(report)] == [30]
    assert ["duplicate" in each.reason for each in report.left_out] == [True, True]


def test_without_a_namespace_the_names_are_asked_for(tmp_path):
    paths = [write(tmp_path / f"{n}.log", log_text([n], namespace=False)) for n in (10, 20)]
    with pytest.raises(InputError, match=r"10\.log has no Namespace.*--model.*--variant"):
        analyse(*paths)
    report = analyse(*paths, model="ResNet50", variant="PadChannel")
    assert {(run.model, run.variant) for run in counted(report)} == {("resnet50", "pad-channel")}
    assert len(report.sections) == 2


def test_a_launch_with_no_epoch_yet_is_listed(tmp_path):
    report = analyse(write(tmp_path / "run.log", log_text([], epochs=90)))
    assert (report.sections, report.left_out[0].reason) == ([], "unfinished, with no result yet")


def test_a_namespace_is_never_run(tmp_path):
    marker = tmp_path / "marker"
    line = f"Namespace(model='x', a=open({str(marker)!r}, 'w'), b=<W.V1: 1>, c=PosixPath('d'))\n"
    (launch,) = read_launches(write(tmp_path / "run.log", line))
    assert (launch.arguments["b"], launch.arguments["c"]) == ("<W.V1: 1>", "d")
    assert not marker.exists()


@pytest.mark.parametrize("rest", ["lr=0.", "a=" + "[" * 5000 + ")", "a=" + "-" * 50_000 + "1)"])
def test_a_garbled_namespace_is_refused(tmp_path, rest):
    with pytest.raises(InputError, match="Namespace line is cut off or garbled"):
        analyse(write(tmp_path / "run.log", f"Namespace(model='resnet18', {rest}\n"))


def test_too_many_launches_are_refused(tmp_path):
    with pytest.raises(InputError, match="launches"):
        analyse(write(tmp_path / "run.log", log_text([10]) * (MAX_LAUNCHES + 1)))


def examples_log(curve, word="Acc"):
    """In the style of pytorch/examples: no Namespace line, and none at the end."""
    meters = f"Time 0.3 (0.3)\t{word}@1  99.00 ( 99.00)\t{word}@5  99.00 ( 99.00)"
    return "".join(
        f"Epoch: [{epoch}][   0/5005]\t{meters}\nTest: [  0/196]\t{meters}\n"
        f" *   {word}@1 {top1:.3f} {word}@5 90.000\n"
        for epoch, top1 in enumerate(curve)
    )


NAMED = {"model": "resnet18", "variant": "baseline"}


@pytest.mark.parametrize("namespace", [True, False])
@pytest.mark.parametrize("header", ["", "Test:  [0/7]  eta: 0:00:01\n", "Epoch: [2] final\n"])
def test_a_score_after_the_closing_line_is_not_an_epoch(tmp_path, namespace, header):
    text = log_text([10, 20], namespace=namespace) + header + "Test:  Acc@1 96.000 Acc@5 99.000\n"
    (run,) = counted(analyse(write(tmp_path / "run.log", text), **NAMED))
    assert run.curve == {0: 10, 1: 20}


def test_a_launch_after_the_closing_line_is_a_run_of_its_own(tmp_path):
    text = log_text([10, 20], namespace=False) + log_text([11], epochs=2, namespace=False)
    report = analyse(write(tmp_path / "run.log", text), **NAMED)
    assert [run.best for run in counted(report)] == [20]
    assert [each.run.best for each in report.left_out] == [11]


@pytest.mark.parametrize("word", ["Acc", "Prec"])
def test_a_log_without_a_closing_line_has_an_unknown_end(tmp_path, word):
    log = write(tmp_path / "run.log", examples_log([10, 30, 20], word))
    reason = analyse(log, **NAMED).left_out[0].reason
    assert "end is unknown" in reason and "--at-epoch 3 counts it" in reason
    assert "unfinished" not in reason
    for option in {"at_epoch": 3}, {"include_unfinished": True}:
        assert [run.best for run in counted(analyse(log, **NAMED, **option))] == [30]


def test_one_that_stops_within_an_epoch_is_unfinished(tmp_path):
    log = write(tmp_path / "run.log", examples_log([10, 30]) + "Epoch: [2][   0/5005]\tTime")
    assert analyse(log, **NAMED).left_out[0].reason.startswith("unfinished after 2")


def test_a_log_gives_top5_and_times(tmp_path):
    text = log_text([10, 20], world_size=2).replace(
        "Test:  Acc", "Test: Total time: 0:29:53\nTest: Acc"
    )
    (run,) = counted(analyse(write(tmp_path / "run.log", text)))
    assert (run.top5, run.epoch_seconds, run.hours) == (99.5, 7, 2)
