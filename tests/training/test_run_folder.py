"""What a run writes, and what it refuses to write over."""

import json
import shutil
import socket
import subprocess

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from padchannel.errors import InputError
from padchannel.evaluation.weights import load_weights
from padchannel.runs.folder import RunFolder
from padchannel.training import loop
from tests.helpers import (
    assert_same_run,
    cli,
    load,
    make_dataset,
    metrics,
    read_until,
    spawn,
    stop_at,
)


def snapshot(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_the_folder_holds_the_whole_record(train, tmp_path, capsys):
    assert train("--pad-channel", "--seed", 3, "--epochs", 3, "--print-freq", 2) == 0
    run = tmp_path / "runs/tiny-pad-channel-seed3"
    history = metrics(run)
    assert [entry["epoch"] for entry in history] == [0, 1, 2]
    assert {"lr", "train_loss", "val_loss", "val_acc1"} <= history[0].keys()
    assert history[0]["val_acc5"] == 100  # there are only three classes

    best = max(history, key=lambda entry: entry["val_acc1"])
    assert load(run, "best.pth")["position"] == (best["epoch"] + 1, 0)
    assert load(run)["classes"] == ["blue", "green", "red"]
    assert load(run)["model"]["conv1.weight"].shape == (8, 4, 3, 3)
    assert all(tensor.is_contiguous() for tensor in load(run)["model"].values())

    record = json.loads((run / "run.json").read_text())
    assert (record["format_version"], record["dataset"]["train_images"]) == (1, 30)
    assert record["launches"][0]["versions"]["torch"].split("+")[0] in torch.__version__
    curve = EventAccumulator(str(run)).Reload().Scalars("val_acc1")
    assert [point.value for point in curve] == pytest.approx([e["val_acc1"] for e in history])
    assert "Epoch 2 done" in (run / "train.log").read_text()
    printed = capsys.readouterr().out
    assert "step 2/4" in printed and "img/s" in printed and " left" in printed
    assert "\x1b" not in printed and "\r" not in printed


def test_its_config_repeats_the_run(train, tmp_path):
    train("--output-dir", "first", "--mixup-alpha", 0.3)
    assert cli("train", "--config", "first/config.yaml", "--output-dir", "second") == 0
    assert_same_run(tmp_path / "second", tmp_path / "first")


def test_new_runs_draw_their_own_seeds_and_keep_them(train, tmp_path):
    for name in "ab":
        train("--output-dir", name)
    a, b = (RunFolder(tmp_path / name).config().seed for name in "ab")
    assert a != b
    assert train("--output-dir", "a", "--epochs", 3) == 0
    train("--output-dir", "whole", "--epochs", 3, "--seed", a)
    assert_same_run(tmp_path / "a", tmp_path / "whole")


def test_variants_of_a_seed_start_from_the_same_weights(train, tmp_path):
    train("--seed", 0, "--lr", 0)
    train("--seed", 0, "--lr", 0, "--pad-channel")
    plain, padded = (load(run)["model"] for run in sorted(tmp_path.glob("runs/*")))
    assert torch.equal(padded["conv1.weight"][:, :3], plain["conv1.weight"])
    assert torch.equal(padded["fc.weight"], plain["fc.weight"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--lr 0.2", "lr was 0.1 and is now 0.2"),
        ("--pad-channel", "variant was baseline and is now pad-channel"),
        ("--seed 2 --amp", "seed was 1 and is now 2; amp was False and is now True"),
        ("--epochs 1", "epochs was 2 and is now 1"),
        ("--data-path other", "the dataset had 3 classes, 30 + 15 images"),
    ],
)
def test_another_experiment_is_refused(train, tmp_path, capsys, flags, message):
    make_dataset(tmp_path / "other", val=4)
    train("--output-dir", "run", "--seed", 1)
    before = snapshot(tmp_path / "run")
    assert train("--output-dir", "run", *flags.split()) == 2
    assert message in capsys.readouterr().err
    assert snapshot(tmp_path / "run") == before


def test_a_cosine_cannot_be_extended(train, capsys):
    train("--lr-scheduler", "cosineannealinglr")
    assert train("--lr-scheduler", "cosineannealinglr", "--epochs", 3) == 2
    assert "epochs was 2 and is now 3" in capsys.readouterr().err


def test_editing_config_yaml_does_not_relabel_a_run(train, tmp_path, capsys):
    train("--output-dir", "run")
    config = tmp_path / "run/config.yaml"
    config.write_text(config.read_text().replace("lr: 0.1", "lr: 0.3"))
    assert cli("train", "--config", config, "--output-dir", "run", "--epochs", 3) == 2
    assert "lr was 0.1 and is now 0.3" in capsys.readouterr().err


def test_a_moved_dataset_and_folder_go_on(train, colours, tmp_path):
    train("--output-dir", "whole", "--seed", 0, "--epochs", 3)
    train("--output-dir", "before", "--seed", 0)
    shutil.copytree(colours, tmp_path / "moved")
    (tmp_path / "before").rename(tmp_path / "after")
    assert train("--output-dir", "after", "--data-path", "moved", "--epochs", 3, "-j", 2) == 0
    assert_same_run(tmp_path / "after", tmp_path / "whole")


def test_a_finished_run_is_left_alone_even_without_checkpoints(train, tmp_path, capsys):
    train("--output-dir", "run")
    for file in tmp_path.glob("run/*.pth"):
        file.unlink()
    before = snapshot(tmp_path / "run")
    assert train("--output-dir", "run") == 0
    assert train("--output-dir", "run", "--epochs", 3) == 2
    assert "has lost its checkpoint.pth" in capsys.readouterr().err
    assert snapshot(tmp_path / "run") == before


def test_a_users_own_files_are_not_overwritten(train, tmp_path, capsys):
    (tmp_path / "config.yaml").write_text("lr: 0.1  # mine")
    assert train("--output-dir", ".") == 2
    assert "would overwrite its config.yaml" in capsys.readouterr().err


def test_start_epoch_joins_the_schedule_with_a_partial_history(train, tmp_path):
    train("--output-dir", "run", "--start-epoch", 2, "--epochs", 3, "--lr-step-size", 2)
    [entry] = metrics(tmp_path / "run")
    assert (entry["epoch"], entry["lr"]) == (2, pytest.approx(0.01))
    assert RunFolder(tmp_path / "run").record().first_epoch == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model resnet5", "Did you mean 'resnet50'"),
        ("--device tpu", "--device cuda, cuda:N or cpu"),
        ("--data-path nowhere", "There is no dataset"),
        ("--output-dir file/run", "Cannot make the folder"),
        ("--model vgg11 --train-crop-size 16", "smallest size"),
        ("--model resnet18 -b 29", "a batch of one"),
        ("--world-size 2", "torchrun --nproc-per-node 2"),
        ("--start-epoch 2", "nothing to train"),
        ("--resume file", "not a checkpoint"),
        ("--resume nothing.pth", "There is no checkpoint"),
        ("--model resnet18 --weights V3", "IMAGENET1K_V1"),
        ("--test-only", "nothing to score"),
    ],
)
def test_bad_input_is_refused_before_the_first_step(train, tmp_path, capsys, flags, message):
    (tmp_path / "file").write_text("text")
    assert train(*flags.split()) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.rglob("run.json"))


def test_there_is_no_silent_fallback_to_the_cpu(colours, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert cli("train", "--data-path", colours) == 2
    assert "--device cpu" in capsys.readouterr().err


def test_a_job_arrays_variables_do_not_make_a_run_distributed(train, monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "3")
    monkeypatch.setenv("SLURM_NTASKS", "4")
    assert train() == 0


def test_too_little_disk_is_found_before_the_first_step(train, monkeypatch, capsys):
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    assert train() == 1
    printed = capsys.readouterr()
    assert "No space left" in printed.err and "Epoch" not in printed.out


def test_an_old_driver_gets_torchs_reason_and_the_build_to_install(monkeypatch, capsys):
    def init():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020).")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", init)
    assert cli("tune") == 2
    message = capsys.readouterr().err
    assert "found version 12020" in message and "cu126" in message
    assert "--device cpu" not in message


def test_tensorboard_has_points_within_an_epoch(train, tmp_path):
    train("--output-dir", "run", "-b", 5, "--print-freq", 2, "--lr-step-size", 1)
    events = EventAccumulator(str(tmp_path / "run")).Reload()
    assert [point.step for point in events.Scalars("step/loss")] == [2, 4, 6, 8, 10, 12]
    assert [p.value for p in events.Scalars("step/lr")] == pytest.approx([0.1] * 3 + [0.01] * 3)
    assert all(point.value > 0 for point in events.Scalars("step/images_per_second"))
    mean = sum(point.value for point in events.Scalars("step/loss")[:3]) / 3
    assert mean == pytest.approx(metrics(tmp_path / "run")[0]["train_loss"])


def test_the_best_moving_average_is_kept(train, colours, tmp_path, monkeypatch, capsys):
    scores, real = iter([10, 30, 20, 40, 50, 35]), loop.score
    with monkeypatch.context() as patch:
        patch.setattr(loop, "score", lambda *a: real(*a)._replace(acc1=next(scores)))
        train("--output-dir", "run", "--model-ema", "--epochs", 3)
    assert [load(tmp_path / "run", n)["position"][0] for n in ("best.pth", "best-ema.pth")] == [
        3,
        2,
    ]
    cli("evaluate", "--checkpoint", "run", "--model-ema", "--data-path", colours, "--device", "cpu")
    assert "from run/best-ema.pth" in capsys.readouterr().out


def test_going_back_from_an_extension(train, tmp_path, monkeypatch, capsys):
    def rising(self, stop, measure=loop.Loop._measure):
        return measure(self, stop) | {"val_acc1": self.epoch}

    monkeypatch.setattr(loop.Loop, "_measure", rising)
    train("--output-dir", "run", "--seed", 0, "--epochs", 1)
    stop_at(monkeypatch, (3, 1))
    assert train("--output-dir", "run", "--epochs", 9) == 143
    assert train("--output-dir", "run", "--epochs", 1) == 0
    assert "at epoch 0, in" in capsys.readouterr().out.splitlines()[-1]
    assert load_weights(tmp_path / "run").position == (1, 0)
    assert train("--output-dir", "run", "--epochs", 2) == 0
    with pytest.raises(InputError, match="kept only later weights"):
        load_weights(tmp_path / "run")
    assert train("--output-dir", "run", "--epochs", 5) == 0
    assert "Resuming at epoch 3, step 2" in capsys.readouterr().out
    train("--output-dir", "whole", "--seed", 0, "--epochs", 5)
    assert_same_run(tmp_path / "run", tmp_path / "whole")


@pytest.mark.parametrize("name", ["run.json", "progress.json", "best-ema.pth"])
def test_a_strangers_file_with_one_of_our_names_is_kept(train, tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    assert train("--output-dir", ".") == 2
    assert (tmp_path / name).read_text() == '{"mine": 1}'


def test_a_locked_run_names_its_holder(train, tmp_path, capsys):
    script = "import sys, pathlib; from padchannel.runs.writer import writing\n"
    script += "with writing(pathlib.Path(sys.argv[1])): print('held', flush=True); input()"
    holder = spawn("-c", script, tmp_path / "run", stdin=subprocess.PIPE)
    read_until(holder, "held")
    assert train("--output-dir", "run") == 2
    assert f"PID {holder.pid} on {socket.gethostname()}" in capsys.readouterr().err
    holder.communicate("\n")


def test_the_commit_is_that_of_the_loaded_code(train, tmp_path, monkeypatch):
    monkeypatch.setenv("PADCHANNEL_COMMIT", "pulled-later")
    train("--output-dir", "run")
    assert RunFolder(tmp_path / "run").record().launches[0].commit != "pulled-later"
