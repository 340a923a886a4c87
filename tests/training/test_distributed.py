"""Real torchrun processes, over gloo on loopback."""

import os
import signal
import socket
from pathlib import Path

import pandas
import pytest
import torch

from padchannel.hardware.distributed import Group, find_group
from padchannel.runs.folder import RunFolder
from tests.helpers import SMALL_IMAGES, cli, finish, load, make_dataset, metrics, read_until, spawn


def torchrun(processes, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    meeting = ["--master-addr", "127.0.0.1", "--master-port", port, "--nproc-per-node", processes]
    return spawn(
        *("-m", "torch.distributed.run", *meeting, "-m", "tests.planted", "train", *arguments),
        env={"GLOO_SOCKET_IFNAME": "lo"},
    )


# After a restart, three gradients are summed in another order.
@pytest.mark.parametrize(
    ("processes", "rounding", "extra"), [(2, 0, []), (3, 1e-5, ["--ra-sampler"])]
)
def test_ranks_train_resume_and_count_each_image_once(
    tmp_path, tiny_model, processes, rounding, extra
):
    data = make_dataset(tmp_path / "data", classes="abcde", train=24, val=5)
    command = ["--model", "tiny", "--lr", 0.05, "--pad-channel", "--data-path", data, *extra]
    command += ["--device", "cpu", "--seed", 0, "--epochs", 2, "-b", 2, "-j", 1]
    command += [*SMALL_IMAGES, "--print-freq", 1, "--output-dir"]
    whole, run = tmp_path / "whole", tmp_path / "run"

    def forked(folder):
        meeting = ["--dist-url", f"file://{tmp_path}/{folder.name}.meeting"]
        env = {"RANKS": str(processes), "GLOO_SOCKET_IFNAME": "lo"}
        finish(spawn("-m", "tests.planted", "train", *command, folder, *meeting, env=env))

    forked(whole)

    stopped = torchrun(processes, *command, run)
    read_until(stopped, "Epoch 0  step 2/")
    lists = Path(f"/proc/{stopped.pid}/task").glob("*/children")
    ranks = [pid for children in lists for pid in children.read_text().split()]
    os.kill(int(ranks[-1]), signal.SIGTERM)  # only one rank hears it
    finish(stopped, 1)
    assert (0, 2) <= load(run)["position"] < (2, 0)
    forked(run)

    for ours, expected in zip(metrics(run), metrics(whole), strict=True):
        assert ours == pytest.approx(expected, rel=rounding)
    torch.testing.assert_close(load(run)["model"], load(whole)["model"], rtol=0, atol=rounding)
    momenta = (load(folder)["optimizer"]["state"] for folder in (run, whole))
    torch.testing.assert_close(*momenta, rtol=0, atol=10 * rounding)
    assert (load(run)["model"]["class_token"] - 1).abs().max() > 0.01  # it began at 1
    assert RunFolder(run).config().world_size == processes

    where = ["--data-path", data, "--device", "cpu", "--out", tmp_path / "alone"]
    assert cli("evaluate", "--checkpoint", run / "checkpoint.pth", *where) == 0
    alone = pandas.read_parquet(tmp_path / "alone/predictions/checkpoint.parquet")
    scores, last = (alone.loss.mean(), 100 * alone.top1.mean()), metrics(run)[-1]
    assert (last["val_loss"], last["val_acc1"]) == pytest.approx(scores, rel=1e-4)


def test_slurm_tasks_form_a_group_only_when_asked(monkeypatch):
    for name, value in {"SLURM_PROCID": "5", "SLURM_LOCALID": "1", "SLURM_NTASKS": "8"}.items():
        monkeypatch.setenv(name, value)
    assert find_group(1) == Group()
    assert find_group(8) == Group(rank=5, size=8, local_rank=1)
