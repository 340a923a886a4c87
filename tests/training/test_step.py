import time

import pytest
import torch

from padchannel.config import TrainConfig
from padchannel.data.batches import Filler
from padchannel.evaluation.scoring import Predictor
from padchannel.hardware.devices import find_device
from padchannel.hardware.distributed import Group
from padchannel.hardware.forms import place
from padchannel.runs.folder import RunFolder
from padchannel.runs.record import Form
from padchannel.training.step import Learner
from tests.helpers import TinyNet, cli, load, make_dataset, metrics


def tiny_learner(device, rank=0, **settings):
    torch.manual_seed(0)
    config = TrainConfig(batch_size=6, **settings)
    return Learner(TinyNet(3), 3, config, find_device(device), Group(rank), Form())


def batch(device):
    images = torch.linspace(0, 255, 6 * 3 * 16 * 16).view(6, 3, 16, 16).byte()
    return images.to(device), (torch.arange(6) % 3).to(device)


def test_mixed_precision_survives_an_overflow_on_its_first_step(device):
    overflowed, steady = tiny_learner(device, amp=True), tiny_learner(device, amp=True)
    overflowed.scaler = torch.amp.GradScaler(device, init_scale=2.0**40, backoff_factor=2.0**-30)
    steady.scaler = torch.amp.GradScaler(device, init_scale=2.0**10)
    initial = steady.model.fc.weight.clone()

    overflowed.step(*batch(device), 0, 0)
    assert torch.equal(overflowed.model.fc.weight, initial)
    for learner in (overflowed, steady):
        learner.step(*batch(device), 0, 1)
    assert not torch.equal(steady.model.fc.weight, initial)
    torch.testing.assert_close(overflowed.model.fc.weight, steady.model.fc.weight)


def test_dropout_depends_on_seed_position_and_rank_alone():
    def loss(seed, epoch, step, rank):
        learner = tiny_learner("cpu", rank, seed=seed)
        learner.step(*batch("cpu"), epoch, step)
        return learner.sums.totals(Group())["loss"]

    places = [(0, 0, 0, 0), (1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1)]
    assert len({loss(*place) for place in places + places}) == len(places)


@pytest.mark.parametrize("side", [7, 9])
def test_skipping_vggs_pooling_changes_nothing(side):
    original = torch.nn.AdaptiveAvgPool2d((7, 7))
    features = torch.randn(2, 4, side, side)
    pooled = place(torch.nn.AdaptiveAvgPool2d((7, 7)), torch.device("cpu"), Form())(features)
    assert torch.equal(pooled, original(features))
    assert (pooled is features) == (side == 7)


def test_validation_halves_a_batch_that_does_not_fit(device):
    model = TinyNet(3).to(device)
    predictor = Predictor(model, Form(), batch_size=6)
    images, _ = next(predictor.joined([batch(device)] * 3))
    expected = predictor(images)

    def fit_two(_, inputs):
        if len(inputs[0]) > 2:
            raise torch.OutOfMemoryError

    model.register_forward_pre_hook(fit_two)
    torch.testing.assert_close(predictor(images), expected, rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize("slow", ["loader", "step"])
def test_waiting_for_data_is_recorded_and_mentioned_once(
    train, tmp_path, monkeypatch, capsys, slow
):
    owner, name = (Filler, "__call__") if slow == "loader" else (Learner, "step")
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a: time.sleep(0.3) or original(*a))
    train("--output-dir", "run", "-b", 15)
    shares = [entry["data_wait_share"] for entry in RunFolder(tmp_path / "run").metrics()]
    assert all((share > 0.5) == (slow == "loader") for share in shares)
    assert capsys.readouterr().out.count("padchannel pack") == any(s > 0.05 for s in shares)


@pytest.mark.parametrize("variant", ["baseline", "pad-channel"])
@pytest.mark.parametrize("model", ["resnet18", "resnet50", "vgg11_bn", "vgg16_bn"])
def test_the_papers_configs_train(tmp_path, monkeypatch, device, model, variant):
    if device == "cpu" and (model, variant) not in [
        ("resnet50", "pad-channel"),
        ("vgg11_bn", "pad-channel"),
    ]:
        pytest.skip("two of the eight are enough on a CPU")
    if model.startswith("vgg"):  # whose hidden layers would be a gigabyte to save
        linear = torch.nn.Linear.__init__
        narrowed = lambda self, *widths: linear(self, *(64 if w == 4096 else w for w in widths))  # noqa: E731
        monkeypatch.setattr(torch.nn.Linear, "__init__", narrowed)
    data, run = make_dataset(tmp_path / "data", train=2, val=1), tmp_path / "run"
    flags = ["--variant", variant, "--epochs", 1, "-b", 3, "--device", device, "--seed", 0]
    flags += ["--train-crop-size", 64, "--val-crop-size", 64] if device == "cuda" else []
    assert cli("train", "--config", model, "--data-path", data, "--output-dir", run, *flags) == 0
    assert 0 < metrics(run)[0]["train_loss"] < 20
    saved = load(run)
    assert next(iter(saved["model"].values())).shape[1] == (3 if variant == "baseline" else 4)
    assert saved["optimizer"]["state"][0]["momentum_buffer"][:, -1].abs().sum() > 0
