import pytest
import torch

from padchannel import ImageLoader
from padchannel.config import TrainConfig
from padchannel.data.presets import TrainPreset
from padchannel.nn.models import build_model
from padchannel.training.devices import find_device
from padchannel.training.distributed import Group
from padchannel.training.feed import feed
from padchannel.training.step import Learner, place
from padchannel.training.tally import Tally
from tests.helpers import TinyNet, cli, load, make_dataset, metrics

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def tiny_learner(device, rank=0, **settings):
    torch.manual_seed(0)
    return Learner(TinyNet(3), 3, TrainConfig(**settings), find_device(device), Group(rank))


def batch(device):
    images = torch.linspace(-1, 1, 6 * 3 * 16 * 16, device=device).view(6, 3, 16, 16)
    return images, torch.arange(6, device=device) % 3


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
        return tiny_learner("cpu", rank, seed=seed).step(*batch("cpu"), epoch, step)[0].item()

    places = [(0, 0, 0, 0), (1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1)]
    assert len({loss(*place) for place in places + places}) == len(places)


@pytest.mark.parametrize("side", [7, 9])
def test_skipping_vggs_pooling_changes_nothing(side):
    model = torch.nn.Module()
    original = model.avgpool = torch.nn.AdaptiveAvgPool2d((7, 7))
    features = torch.randn(2, 4, side, side)
    pooled = place(model, torch.device("cpu")).avgpool(features)
    assert torch.equal(pooled, original(features))
    assert (pooled is features) == (side == 7)


@pytest.mark.cuda
@needs_gpu
@pytest.mark.parametrize("amp", [False, True])
def test_a_step_never_waits_for_the_gpu(colours, amp):
    device = find_device("cuda")
    config = TrainConfig(amp=amp, mixup_alpha=1, cutmix_alpha=1, random_erase=1, model_ema=True)
    learner = Learner(build_model("resnet18", 3, "pad-channel"), 3, config, device, Group())
    loader = ImageLoader(colours, "train", batch_size=5, preset=TrainPreset(64), pin_memory=True)
    tally = Tally(device)
    try:
        for step, (images, labels) in enumerate(feed(loader, device)):
            tally.add(*learner.step(images, labels, 0, 32 * step), len(labels))
            tally.glimpse()
            torch.cuda.set_sync_debug_mode("error")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert tally.totals(Group())["images"] == 30


@pytest.mark.parametrize("variant", ["baseline", "pad-channel"])
@pytest.mark.parametrize("model", ["resnet18", "resnet50", "vgg11_bn", "vgg16_bn"])
def test_the_papers_configs_train(tmp_path, device, model, variant):
    if device == "cpu" and (model, variant) not in [
        ("resnet50", "pad-channel"),
        ("vgg11_bn", "pad-channel"),
    ]:
        pytest.skip("two of the eight are enough on a CPU")
    data, run = make_dataset(tmp_path / "data", train=2, val=1), tmp_path / "run"
    flags = ["--variant", variant, "--epochs", 1, "-b", 3, "--device", device, "--seed", 0]
    assert cli("train", "--config", model, "--data-path", data, "--output-dir", run, *flags) == 0
    assert 0 < metrics(run)[0]["train_loss"] < 20
    saved = load(run)
    assert next(iter(saved["model"].values())).shape[1] == (3 if variant == "baseline" else 4)
    assert saved["optimizer"]["state"][0]["momentum_buffer"][:, -1].abs().sum() > 0
    for file in run.glob("*.pth"):
        file.unlink()  # a gigabyte each, for VGG
