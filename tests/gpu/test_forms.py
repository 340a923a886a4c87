"""Layouts, compilation and graphs, against the same step without them."""

import os

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from padchannel import ImageLoader, convert
from padchannel.config import TrainConfig
from padchannel.data.presets import TrainPreset
from padchannel.hardware.devices import find_device
from padchannel.hardware.distributed import Group
from padchannel.hardware.feed import Feed
from padchannel.hardware.forms import place
from padchannel.nn.models import build_model
from padchannel.registry import variant_names
from padchannel.runs.folder import RunFolder
from padchannel.runs.record import Form
from padchannel.training.step import Learner
from tests.helpers import assert_same_run, before_step, finish, load, spawn, stop_at

pytestmark = pytest.mark.cuda
# 30 images in batches of 7 end with a short batch, and the rate changes with each epoch.
RUN = ["--device", "cuda", "--use-deterministic-algorithms", "--seed", 3, "-b", 7, "--epochs", 3]
RUN += ["--lr-step-size", 1, "--lr-gamma", 0.5, "--lr", 0.01, "--pad-channel"]


class Killed(BaseException):
    pass


def kill(_):
    raise Killed


@pytest.fixture(autouse=True)
def replays(monkeypatch):
    torch.compiler.reset()

    torch.cuda.init()
    replay, seen = torch.cuda.CUDAGraph.replay, []
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: seen.append(1) or replay(g))
    return seen


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--amp",
        "--no-channels-last --amp-dtype bfloat16",
        "--compile",
        "--compile --amp --clip-grad-norm 0.1",
        "--opt adamw --amp",
        "--mixup-alpha 1 --cutmix-alpha 1 --random-erase 0.5 --model-ema --model-ema-steps 2",
    ],
)
def test_a_graph_changes_no_bit(train, tmp_path, monkeypatch, replays, flags):
    flags = [*RUN, *flags.split()]
    assert train(*flags, "--no-cuda-graph", "--output-dir", "plain") == 0
    assert not replays
    assert train(*flags, "--cuda-graph", "--output-dir", "whole") == 0
    assert len(replays) == 3 * 4 - 1
    assert_same_run(tmp_path / "whole", tmp_path / "plain")

    stop_at(monkeypatch, (0, 2))
    assert train(*flags, "--cuda-graph", "--output-dir", "run") == 143
    before_step(monkeypatch, (2, 2), kill)
    with pytest.raises(Killed):
        train(*flags, "--output-dir", "run")
    assert train(*flags, "--output-dir", "run") == 0
    assert_same_run(tmp_path / "run", tmp_path / "plain")
    assert load(tmp_path / "run")["scaler"] == load(tmp_path / "plain")["scaler"]
    assert [each.form.cuda_graph for each in RunFolder(tmp_path / "run").record().launches] == [
        True
    ] * 3


def test_a_recipe_that_no_graph_can_hold_runs_without(train, tmp_path, replays):
    assert train(*RUN, "--opt", "rmsprop", "--cuda-graph", "--output-dir", "run") == 0
    assert not replays
    assert "without a CUDA graph, as it cannot hold RMS" in (tmp_path / "run/train.log").read_text()


@pytest.mark.parametrize("graph", [False, True])
@pytest.mark.parametrize("amp", [False, True])
def test_a_step_never_waits_for_the_gpu(colours, amp, graph):
    device, form = find_device("cuda"), Form(channels_last=True, cuda_graph=graph)
    regularised = {"mixup_alpha": 1, "cutmix_alpha": 1, "random_erase": 1, "model_ema": True}
    config = TrainConfig(amp=amp, batch_size=5, **regularised)
    learner = Learner(build_model("resnet18", 3, "pad-channel"), 3, config, device, Group(), form)
    loader = ImageLoader(colours, "train", batch_size=5, preset=TrainPreset(33), pin_memory=True)
    try:
        for step, (images, labels) in enumerate(Feed(loader, device)):
            torch.cuda.set_sync_debug_mode("error" if step > 1 else "default")
            learner.step(images, labels, 0, 32 * step)
            learner.sums.glimpse()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert learner.sums.totals(Group())["images"] == 30


@pytest.mark.skipif("SIMULATED_GPU" not in os.environ, reason="only the simulated GPU counts")
def test_a_graphed_step_of_the_real_loop_is_a_few_launches(train, monkeypatch):
    from simulated_values import counts

    seen = []
    for step in (2, 12):
        before_step(monkeypatch, (0, step), lambda _: seen.append(counts()))
    flags = ["--device", "cuda", "--cuda-graph", "--amp", "-b", 2, "--epochs", 1, "--print-freq", 5]
    assert train(*flags) == 0
    assert 0 < seen[1]["launches"] - seen[0]["launches"] <= 10 * 12
    assert (seen[1]["waits"], counts()["races"]) == (seen[0]["waits"], 0)


def test_the_host_stays_within_reach_of_a_slow_gpu(monkeypatch):
    """Each step takes a second here, and none ends until it is waited for."""
    done = {"marks": 4}
    marks = []

    class Mark:
        def __init__(self, _):
            self.number = len(marks)
            marks.append(self)

        def query(self):
            return self.number < done["marks"]

        def synchronize(self):
            done["marks"] = self.number + 1

        def elapsed_time(self, later):
            return 1000 if self.number % 2 else 5

    monkeypatch.setattr("padchannel.hardware.feed._mark", Mark)
    feed = Feed([(torch.zeros(1), torch.zeros(1))] * 40, find_device("cuda"))
    assert max(len(marks) - done["marks"] for _ in feed) <= 2 * 3
    assert feed.waited == pytest.approx(40 * 0.005)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("bias_map", [False, True])
@pytest.mark.parametrize("variant", variant_names())
def test_each_variant_in_channels_last(variant, bias_map, dtype):
    def network():
        torch.manual_seed(0)
        layers = nn.Conv2d(3, 8, 3, 2, 1), nn.Tanh(), nn.Conv2d(8, 8, 3, padding=1, groups=2)
        return convert(nn.Sequential(*layers), variant)

    exact, images = network().double(), torch.randn(4, 3, 16, 20)
    expected = exact(images.double())
    expected.square().sum().backward()
    model = place(network(), find_device("cuda"), Form(channels_last=True, bias_map=bias_map))
    with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
        output = model(images.to("cuda", memory_format=torch.channels_last))
    output.float().square().sum().backward()

    assert output.dtype == dtype and output.is_contiguous(memory_format=torch.channels_last)
    tolerance = 0.04 if dtype == torch.bfloat16 else 0.005  # TF32 has fp16's ten bits
    gradients = ([each.grad for each in net.parameters()] for net in (model, exact))
    for ours, theirs in [(output, expected), *zip(*gradients, strict=True)]:
        assert (ours.cpu() - theirs).norm() < tolerance * theirs.norm()


@pytest.mark.parametrize("variant", ["pad-channel", "coord-conv"])
def test_concatenation_stays_in_channels_last(monkeypatch, variant):
    layer = convert(nn.Sequential(nn.Conv2d(3, 8, 3, padding=1)), variant)[0].cuda()
    monkeypatch.setattr(layer, "convolve", lambda joined, *_: joined)
    images = torch.randn(2, 3, 5, 6).to("cuda", memory_format=torch.channels_last)
    assert layer(images).is_contiguous(memory_format=torch.channels_last)
    assert layer(images.contiguous()).is_contiguous()
    assert_close(layer(images), layer(images.contiguous()))


def test_ranks_that_see_one_gpu_take_it_but_never_share_it(colours, tmp_path):
    command = ["train.py", "--data-path", colours, "--output-dir", tmp_path, "--world-size", 2]
    slurm = {"SLURM_NTASKS": "2", "CUDA_VISIBLE_DEVICES": "0", "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [
        spawn(
            *(*command, "--dist-url", f"file://{tmp_path}/.meeting"),
            env=slurm | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank},
        )
        for rank in "01"
    ]
    assert all("Ranks 0 and 1 would share GPU" in finish(rank, 2) for rank in ranks)
