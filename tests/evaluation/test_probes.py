"""Each probe against a slow, direct statement of its definition."""

import copy
from functools import partial

import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torchvision.transforms import functional

from padchannel import convert
from padchannel.evaluation.probes import with_fake_border, without_border
from padchannel.nn.models import build_model
from padchannel.nn.variants.pad_channel import PadChannelConv2d
from padchannel.registry import variant_names
from tests.helpers import cli, make_dataset

PROBES = ["--probe", "no-border", "fake-border", "shift"]


def ones_on_the_padding(layer, input):
    rows, columns = layer.padding
    padded = F.pad(input, (columns, columns, rows, rows))
    joined = torch.cat([padded, torch.ones_like(padded[:, :1])], 1)
    return F.conv2d(joined, layer.weight, layer.bias, layer.stride)


def with_ones_on_the_padding(model):
    model = copy.deepcopy(model)
    for layer in model.modules():
        if isinstance(layer, PadChannelConv2d):
            layer.forward = partial(ones_on_the_padding, layer)
    return model


@pytest.mark.parametrize("variant", variant_names())
def test_no_border_changes_the_masks_border_and_nothing_else(tiny_model, variant):
    model, images = (
        build_model("tiny", 3, variant).double().eval(),
        torch.randn(2, 3, 9, 11).double(),
    )
    unprobed = model(images)
    with without_border(model) as has_mask:
        probed = model(images)
    torch.testing.assert_close(probed, with_ones_on_the_padding(model)(images))
    assert has_mask == variant.startswith("pad-channel") != torch.equal(probed, unprobed)
    assert torch.equal(model(images), unprobed)


@pytest.mark.parametrize(("side", "band"), [(224, range(108, 116)), (32, range(14, 17))])
def test_fake_border_is_a_cross_of_zeros(side, band):
    images = torch.rand(1, 3, side, side) + 1
    inside = [[row in band or column in band for column in range(side)] for row in range(side)]
    assert torch.equal(with_fake_border(images), images * ~torch.tensor(inside))


@pytest.mark.parametrize("resize", [9, 10, 18])
def test_the_commands_predictions_are_those_of_the_definitions(
    tiny_model, tmp_path, monkeypatch, device, resize
):
    """The network is random and sharp, so that each probe changes many of its answers."""
    data = make_dataset(tmp_path / "data", classes="abcdefg", train=1, val=6)
    torch.manual_seed(0)
    model = build_model("tiny", 7, "pad-channel").eval()
    model.conv1.weight.data *= 5
    model.conv2.weight.data *= 100
    torch.save(model.state_dict(), tmp_path / "net.pth")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    flags = [
        "--model",
        "tiny",
        "--val-resize-size",
        resize,
        "--val-crop-size",
        9,
        "--device",
        device,
    ]
    where = ["--checkpoint", tmp_path / "net.pth", "--data-path", data, "--out", tmp_path / "out"]
    assert cli("evaluate", *where, *flags, *PROBES, "-j", 0) == 0
    table = pd.read_parquet(tmp_path / "out/predictions/net.parquet")

    def answer(network, image, down=0, right=0, cross=False):
        top, left = (round((length - 9) / 2) for length in image.size[::-1])
        crop = functional.to_tensor(functional.crop(image, top + down, left + right, 9, 9))
        crop = functional.normalize(crop, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        if cross:
            crop[:, 3:6, :] = crop[:, :, 3:6] = 0
        return "abcdefg"[network(crop[None]).argmax()]

    for row in table.itertuples():
        image = functional.resize(Image.open(data / "val" / row.image), resize)
        assert row.prediction == answer(model, image)
        assert row.prediction_no_border == answer(with_ones_on_the_padding(model), image)
        assert row.prediction_fake_border == answer(model, image, cross=True)
        moved = [answer(model, image, *move) for move in [(0, 3), (3, 0), (0, -3), (-3, 0)]]
        assert row.survives_shift == moved.count(row.prediction) / 4
    assert (table.prediction != table.prediction_no_border).any()
    assert (table.prediction != table.prediction_fake_border).any()
    assert table.survives_shift.min() < 1


def test_no_border_reaches_a_mask_beside_a_standardised_layer():
    layer = pytest.importorskip("timm.layers").StdConv2d(3, 4, 3)
    plain, images = copy.deepcopy(layer), torch.randn(2, 3, 6, 6)
    model = convert(torch.nn.Sequential(layer))
    unprobed, bias = model(images), layer.extra.weight.sum((1, 2, 3))[:, None, None]
    with without_border(model):
        torch.testing.assert_close(model(images), plain(images) + bias)
    assert torch.equal(model(images), unprobed)
