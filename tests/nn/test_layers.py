"""Each variant against a slow statement of its definition, in outputs and gradients."""

import subprocess
import sys
from itertools import product
from typing import NamedTuple
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from timm.layers import Conv2dSame
from torch import nn
from torch.testing import assert_close

from padchannel import PadChannelConv2d, convert
from padchannel.nn.variants.pad_channel import pad_channel_conv2d
from padchannel.registry import variant_names
from tests.helpers import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")


class Case(NamedTuple):
    model: nn.Module
    conv: nn.Conv2d
    images: torch.Tensor
    # Left, right, top, bottom.
    sides: tuple[int, ...]


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


@st.composite
def cases(draw):
    kernel, stride, dilation = draw(pairs(1, 4)), draw(pairs(1, 3)), draw(pairs(1, 2))
    size, groups = draw(pairs(1, 8)), draw(st.integers(1, 3))
    channels = groups * draw(st.integers(1, 2))
    spans = [d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True)]
    form = draw(st.sampled_from(["numbers", "same", "timm", "beforehand"]))
    torch.manual_seed(0)
    arguments = (channels, 2 * groups, kernel)
    options = {"dilation": dilation, "groups": groups, "bias": draw(st.booleans())}

    if form in ("same", "timm"):
        assume(max(kernel) > 1)
        if form == "same":
            model = conv = nn.Conv2d(*arguments, padding="same", **options)
        else:
            model = conv = Conv2dSame(*arguments, stride, **options)
        rows, columns = (
            max(span - (n % s or s), 0) for span, n, s in zip(spans, size, conv.stride, strict=True)
        )
        sides = (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2)
    else:
        rows, columns = draw(pairs(0, 3))
        model = conv = nn.Conv2d(*arguments, stride, (rows, columns), **options)
        sides = (columns, columns, rows, rows)
        if form == "beforehand":
            margin = (*draw(pairs(0, 2)), *draw(pairs(0, 2)))
            model = nn.Sequential(nn.ZeroPad2d(margin), conv)
            sides = tuple(a + b for a, b in zip(sides, margin, strict=True))
        assume(any(sides))
    assume(size[0] + sum(sides[2:]) >= spans[0] and size[1] + sum(sides[:2]) >= spans[1])
    images = torch.randn(2, channels, *size, dtype=torch.float64, requires_grad=True)
    return Case(model.double(), conv, images, sides)


def slide(conv, padded, bias):
    return F.conv2d(padded, conv.weight, bias, conv.stride, 0, conv.dilation, conv.groups)


def with_channels(case, planes):
    planes = planes.expand(len(case.images), -1, -1, -1)
    groups = [torch.cat([group, planes], 1) for group in case.images.chunk(case.conv.groups, 1)]
    return slide(case.conv, F.pad(torch.cat(groups, 1), case.sides), case.conv.bias)


def pad_channel(case):
    return with_channels(case, torch.ones_like(case.images[0, :1]))


def coord_conv(case):
    height, width = case.images.shape[-2:]
    rows = torch.linspace(-1, 1, height, dtype=torch.float64)[:, None].expand(height, width)
    columns = torch.linspace(-1, 1, width, dtype=torch.float64).expand(height, width)
    return with_channels(case, torch.stack([rows, columns]))


def by_lookup(case, source):
    left, right, top, bottom = case.sides
    height, width = case.images.shape[-2:]
    rows = [source(i, height - 1) for i in range(-top, height + bottom)]
    columns = [source(i, width - 1) for i in range(-left, width + right)]
    return slide(case.conv, case.images[:, :, rows][:, :, :, columns], case.conv.bias)


def reflect(case):
    height, width = case.images.shape[-2:]
    assume(max(case.sides[:2]) < width and max(case.sides[2:]) < height)
    return by_lookup(case, lambda i, last: last - abs(last - abs(i)))


def replicate(case):
    return by_lookup(case, lambda i, last: min(max(i, 0), last))


def partial_conv(case):
    conv, (left, _, top, _) = case.conv, case.sides
    height, width = case.images.shape[-2:]
    sums = slide(conv, F.pad(case.images, case.sides), None)
    scale = torch.zeros_like(sums[0, 0])
    taps = list(product(*map(range, conv.kernel_size)))
    for y, x in product(*map(range, scale.shape)):
        inside = sum(
            0 <= y * conv.stride[0] + i * conv.dilation[0] - top < height
            and 0 <= x * conv.stride[1] + j * conv.dilation[1] - left < width
            for i, j in taps
        )
        scale[y, x] = len(taps) / inside if inside else 0
    return sums * scale + (0 if conv.bias is None else conv.bias[:, None, None])


DEFINITIONS = {
    "baseline": lambda case: slide(case.conv, F.pad(case.images, case.sides), case.conv.bias),
    "pad-channel": pad_channel,
    "pad-channel-all": pad_channel,
    "coord-conv": coord_conv,
    "partial-conv": partial_conv,
    "reflect": reflect,
    "replicate": replicate,
}


@pytest.mark.parametrize("variant", DEFINITIONS)
@settings(max_examples=80)
@given(case=cases())
def test_variant_equals_its_definition(variant, case):
    model = convert(case.model, variant)
    expected = DEFINITIONS[variant](case)
    assert_same(model(case.images), expected, case)
    assert_close(model(case.images[0]), expected[0])
    model.to(memory_format=torch.channels_last)
    channels_last = case.images.contiguous(memory_format=torch.channels_last)
    assert_same(model(channels_last), DEFINITIONS[variant](case), case)


@pytest.mark.parametrize("variant", ["pad-channel", "coord-conv"])
@given(case=cases())
def test_the_form_used_on_a_gpu_equals_the_definition(variant, case):
    convert(case.model, variant)
    case.conv.forward = case.conv.by_concatenation
    assert_same(case.model(case.images), DEFINITIONS[variant](case), case)


@pytest.mark.parametrize("variant", ["reflect", "replicate"])
@given(case=cases())
def test_the_deterministic_form_equals_the_definition(variant, case):
    convert(case.model, variant)
    expected = DEFINITIONS[variant](case)
    with mock.patch("torch.are_deterministic_algorithms_enabled", return_value=True):
        assert_same(case.model(case.images), expected, case)


def assert_same(output, expected, case):
    assert_close(output, expected)
    leaves, direction = [case.images, *case.model.parameters()], torch.randn_like(output)
    assert_close(*(torch.autograd.grad(o, leaves, direction) for o in (output, expected)))


def test_layer_is_built_like_conv2d_with_the_images_channels():
    layer = PadChannelConv2d(3, 64, 7, stride=2, padding=3, dtype=torch.float64)
    assert layer.weight.shape == (64, 4, 7, 7)
    assert list(layer.state_dict()) == ["weight", "bias"]
    assert 0.99 / 14 < layer.weight.abs().max() <= 1 / 14
    images = torch.randn(2, 3, 9, 12, dtype=torch.float64)
    assert_close(layer(images), pad_channel(Case(layer, layer, images, (3, 3, 3, 3))))


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_layer_refuses_other_padding_modes(mode):
    with pytest.raises(ValueError, match="needs zero padding"):
        PadChannelConv2d(3, 8, 3, padding=1, padding_mode=mode)


def test_variants_are_listed_without_torch():
    assert variant_names()[:2] == ("baseline", "pad-channel")
    assert set(DEFINITIONS) <= set(variant_names())
    code = (
        "import sys, padchannel.cli.inspect; from padchannel import output_size;"
        "from padchannel.registry import variant_names; variant_names();"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("shown_in", ["pad_channel.py", "README.md"])
@given(st.integers(1, 7), st.integers(1, 3), st.integers(0, 3), st.booleans())
def test_the_layer_equals_the_plain_lines_that_a_reader_sees(
    shown_in, kernel, stride, padding, bias_map
):
    names = {"torch": torch, "F": F, "pad_channel_conv2d": pad_channel_conv2d}
    if shown_in == "README.md":
        del names["pad_channel_conv2d"]
        exec((ROOT / shown_in).read_text().split("```python")[1].split("```")[0], names)
    layer = PadChannelConv2d(3, 4, kernel, stride, padding, bias=False, dtype=torch.float64)
    layer.bias_map, images = bias_map, torch.randn(2, 3, 9, 8, dtype=torch.float64)
    assert_close(layer(images), names["pad_channel_conv2d"](images, layer.weight, stride, padding))
