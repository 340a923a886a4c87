"""Our spellings of operators are torch's functions, in values and gradients, ties included."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from padchannel.hardware.fusing import Fusing


def assert_same(function, *leaves):
    expected = function(*leaves)
    with Fusing():
        output = function(*leaves)
    assert_close(output, expected, equal_nan=True)
    direction = torch.randn_like(output)
    assert_close(*(torch.autograd.grad(o, leaves, direction) for o in (output, expected)))
    return output


@settings(max_examples=200)
@given(*[st.integers(1, 4)] * 2, st.integers(0, 2), *[st.integers(1, 9)] * 2, st.booleans())
def test_max_pooling(kernel, stride, padding, height, width, ceil_mode):
    assume(2 * padding <= kernel <= min(height, width) + 2 * padding)
    torch.manual_seed(0)
    images = torch.randint(-2, 2, (2, 2, height, width)).double().requires_grad_()
    output = assert_same(torch.nn.MaxPool2d(kernel, stride, padding, ceil_mode=ceil_mode), images)
    assert ("_MaxPool" in output.grad_fn.name()) == (kernel <= 3 and not ceil_mode)


@pytest.mark.parametrize("inplace", [False, True])
def test_relu_keeps_nan_and_changes_its_input_only_if_asked(inplace):
    def function(values):
        values = values * 1
        return F.relu(values, inplace) + values

    assert_same(function, torch.tensor([-1, 0, 2, torch.nan], requires_grad=True))


def test_convolution():
    leaves = [torch.randn(shape, requires_grad=True) for shape in [(2, 4, 5, 5), (6, 2, 3, 3), 6]]
    assert_same(lambda *tensors: F.conv2d(*tensors, 2, padding=1, groups=2), *leaves)


@pytest.mark.parametrize("shape", [(2, 3, 4, 4), (3, 1, 1)])
def test_a_shortcut(shape):
    def function(first, second):
        total = alias = first * 2
        total += second
        return total * alias

    assert_same(function, *(torch.randn(s, requires_grad=True) for s in [(2, 3, 4, 4), shape]))
