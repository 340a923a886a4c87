import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from padchannel import output_size
from padchannel.nn.geometry import Window


@pytest.mark.parametrize(
    ("kernel", "padding", "stride", "expected"),
    [
        (3, 1, 1, (8, 8)),
        ((5, 3), (2, 1), 1, (8, 8)),
        (3, 1, 2, (4, 4)),
        ((3, 5), (0, 1), (3, 4), (2, 2)),
    ],
)
def test_textbook_examples_on_8_by_8(kernel, padding, stride, expected):
    assert output_size((8, 8), kernel, padding=padding, stride=stride) == expected


def test_ten_unpadded_layers_take_240_to_200():
    size = 240
    for _ in range(10):
        size = output_size(size, 5)
    assert size == 200


def test_other_forms_of_padding():
    assert output_size(3, 2, padding=1) == 4
    assert output_size(224, 16, stride=16, padding="valid") == 14
    assert output_size((7, 8), 3, stride=2, padding="same") == (4, 4)
    assert output_size((8, 8), 4, padding=((1, 2), (0, 0))) == (8, 5)


@settings(max_examples=300)
@given(
    st.integers(1, 30), st.integers(1, 7), st.integers(0, 4), st.integers(1, 4), st.integers(1, 3)
)
def test_formula_agrees_with_convolution(size, kernel, padding, stride, dilation):
    options = {"padding": padding, "stride": stride, "dilation": dilation}
    try:
        output = F.conv1d(torch.ones(1, size), torch.ones(1, 1, kernel), **options)
    except RuntimeError:
        with pytest.raises(ValueError, match="does not fit"):
            output_size(size, kernel, **options)
        return
    assert output_size(size, kernel, **options) == output.shape[-1]
    window = Window(kernel, stride, dilation, padding, padding)
    assert window.count_inside(size) == (output == kernel).sum()


@settings(max_examples=300)
@given(st.integers(9, 30), st.integers(1, 5), st.integers(1, 4), st.integers(1, 2), st.data())
def test_formula_agrees_with_pooling(size, kernel, stride, dilation, data):
    options = {
        "padding": data.draw(st.integers(0, kernel // 2)),
        "stride": stride,
        "dilation": dilation,
        "ceil_mode": data.draw(st.booleans()),
    }
    output = F.max_pool2d(torch.ones(1, size, size), kernel, **options)
    assert output_size(size, kernel, **options) == output.shape[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stride": 0}, "stride must be"),
        ({"dilation": 1.5}, "dilation must be"),
        ({"padding": -1}, "padding must be"),
        ({"padding": "full"}, "padding must be"),
        ({"padding": (1, 1), "stride": (1, 1, 1)}, "number of axes"),
    ],
)
def test_nonsense_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        output_size(8, 3, **options)


@pytest.mark.parametrize(
    ("kernel", "padding", "stride", "name"),
    [
        (3, 1, 1, "preserve"),
        (3, 1, 2, "halve"),
        (7, 3, 2, "halve"),
        (16, 0, 16, "patchify"),
        (3, 0, 1, None),
        (11, 2, 4, None),
    ],
)
def test_patterns(kernel, padding, stride, name):
    assert Window(kernel, stride, 1, padding, padding).pattern == name
