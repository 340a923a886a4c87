import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn
from torch.testing import assert_close

from padchannel import PadChannelConv2d
from padchannel.cli.main import main
from padchannel.inspection.figures import border_response
from padchannel.inspection.reach import pixel_use, receptive_fields, share_touching_padding
from padchannel.nn.models import build_model, build_skeleton
from padchannel.nn.tracing import trace

windows = st.tuples(st.integers(1, 4), st.integers(1, 2), st.integers(0, 2), st.integers(1, 2))


def list_steps(model, size, channels=3):
    seen = trace(model, next(model.parameters()).new_zeros(1, channels, size, size))
    assert seen.error is None
    return seen.steps


def summing(kernel, stride=1, padding=0, dilation=1):
    """A convolution that adds up its window, so that gradients count paths."""
    conv = nn.Conv2d(1, 1, kernel, stride, padding, dilation, bias=False, dtype=torch.float64)
    nn.init.ones_(conv.weight)
    return conv


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


@given(windows, windows)
def test_pixel_use_and_receptive_field_agree_with_gradients(first, last):
    model = nn.Sequential(summing(*first), Residual(summing(3, 1, 1)), summing(*last))
    image = torch.ones(1, 1, 48, 48, dtype=torch.float64, requires_grad=True)
    output = model(image)[0, 0]
    steps = list_steps(model, 48, channels=1)

    (paths,) = torch.autograd.grad(output.sum(), image, retain_graph=True)
    assert_close(pixel_use(steps), paths[0, 0])
    (seen,) = torch.autograd.grad(output[len(output) // 2, len(output) // 2], image)
    rows = seen[0, 0].any(1).nonzero()
    assert receptive_fields(steps)[steps[-1]].field[0] == rows.max() - rows.min() + 1


@given(windows, st.integers(7, 12))
def test_share_touching_padding_is_that_of_short_sums(window, size):
    conv = summing(*window)
    short = conv(torch.ones(1, size, size, dtype=torch.float64)) < conv.weight.numel()
    (step,) = list_steps(conv, size, channels=1)
    assert share_touching_padding(step) == pytest.approx(short.double().mean().item())


@pytest.mark.parametrize(("name", "field"), [("alexnet", 195), ("vgg16", 212), ("resnet18", 435)])
def test_well_known_receptive_fields(name, field):
    steps = list_steps(build_skeleton(name), 224)
    assert receptive_fields(steps)[steps[-2]].field == (field, field)


def test_a_gate_does_not_make_the_receptive_field_global():
    fields = receptive_fields(list_steps(build_skeleton("mobilenet_v3_small"), 224))
    by_layer = {step.layer: reach for step, reach in fields.items()}
    assert by_layer["features.1.block.1.fc1"] is None
    assert by_layer["features.1.block.2.0"].field == (7, 7)


def test_border_response_is_minus_the_weights_that_hang_outside():
    layer = PadChannelConv2d(3, 2, 3, padding=1)
    outside = F.pad(torch.zeros(1, 6, 6), (1, 1, 1, 1), value=1)
    assert_close(border_response(layer, 6), -F.conv2d(outside, layer.weight[:, 3:]))


def rows_of(text):
    return {line.split()[0]: line.split()[1:] for line in text.splitlines() if line}


def test_table_of_resnet18(capsys):
    assert main(["inspect", "resnet18"]) == 0
    text = capsys.readouterr().out
    rows = rows_of(text)
    assert rows["conv1"] == ["conv", "7×7", "3", "2", "112×112", "halve", "7", "5.3%"]
    assert rows["layer4.1.conv2"] == ["conv", "3×3", "1", "1", "7×7", "preserve", "435", "49.0%"]
    assert "+3,136" in text.splitlines()[-1] and "+2.155%" in text.splitlines()[-1]


def test_a_patchify_stem_is_listed_and_the_mask_explained(capsys):
    assert main(["inspect", "vit_b_32"]) == 0
    text = capsys.readouterr().out
    assert rows_of(text)["conv_proj"][4:6] == ["7×7", "patchify"]
    assert "has no padding" in text


@pytest.mark.parametrize(
    ("variant", "figures"),
    [("baseline", {"pixel-use"}), ("coord-conv", {"pixel-use", "mask-kernels", "border-response"})],
)
def test_figures_of_a_checkpoint(tmp_path, variant, figures):
    name, file = "shufflenet_v2_x0_5", tmp_path / "weights.pth"
    torch.save(build_model(name, 5, variant).state_dict(), file)
    flags = ["--model", name, "--image-size", "32", "--out", str(tmp_path / "out")]
    assert main(["inspect", str(file), *flags]) == 0
    assert {path.stem for path in (tmp_path / "out").iterdir()} == figures
    for path in (tmp_path / "out").iterdir():
        assert len(Image.open(path).getcolors(1 << 24)) > 100


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["resnet81"], "Did you mean 'resnet18'"),
        (["vgg11", "--image-size", "16"], "smallest size that it can take is 32"),
        (["vgg11", "--image-size", "0"], "must be from 1"),
        (["vgg11", "--image-size", "4096", "--out", "figures"], "up to 2048 pixels"),
        (["missing/best.pth"], "missing/best.pth"),
    ],
)
def test_bad_input(arguments, message, capsys):
    assert main(["inspect", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_only_our_own_figures_are_replaced(tiny_model, tmp_path):
    command = ["inspect", "tiny", "--image-size", "16", "--out", str(tmp_path)]
    assert [main(command), main(command)] == [0, 0]
    Image.new("RGB", (3, 3)).save(tmp_path / "pixel-use.png")
    assert main(command) == 2
    assert Image.open(tmp_path / "pixel-use.png").size == (3, 3)
