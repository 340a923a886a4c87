import copy
import pickle
import threading

import pytest
import timm.layers
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from benchmarks import model_coverage
from padchannel import PadChannelConv2d, convert
from padchannel.registry import variant_names


class Net(nn.Module):
    """Layers by name, and a function that says how they are used."""

    def __init__(self, run, **layers):
        super().__init__()
        self.run = run
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, *inputs):
        return self.run(self, *inputs)


def conv(channels=3, out=4, padding=1, **options):
    return nn.Conv2d(channels, out, 3, padding=padding, **options)


def small_net():
    return nn.Sequential(conv(), nn.BatchNorm2d(4), nn.Dropout(), conv(4), nn.Conv2d(4, 2, 1))


def converted(model):
    return [name for name, layer in model.named_modules() if isinstance(layer, PadChannelConv2d)]


@pytest.mark.parametrize("channels", [1, 2, 3, 13])
def test_stem_is_the_layer_that_runs_first_not_the_one_declared_first(channels):
    model = Net(lambda m, x: m.conv1(m.last(x / 255)), conv1=conv(4), last=conv(channels))
    assert converted(convert(model)) == ["last"]
    assert model(torch.rand(1, channels, 9, 7)).shape == (1, 4, 9, 7)


def test_every_padded_branch_on_the_image_gets_a_mask():
    def run(m, x):
        features = (
            m.full(x)
            + m.pointwise(x)
            + F.interpolate(m.half_size(F.avg_pool2d(x, 2)), scale_factor=2)
        )
        return m.later(torch.cat([x, features], 1))

    model = Net(run, full=conv(), pointwise=nn.Conv2d(3, 4, 1), half_size=conv(), later=conv(7))
    assert converted(convert(model)) == ["full", "half_size"]


def test_all_layers_means_those_that_pad():
    assert converted(convert(small_net(), "pad-channel-all")) == ["0", "3"]


def test_a_model_that_looks_at_values_is_run_on_real_ones():
    model = Net(lambda m, x: m.stem(x / 255 if x.max() > 1 else x), stem=conv())
    assert converted(convert(model)) == ["stem"]


def test_a_model_with_more_arguments_needs_an_example():
    model = Net(lambda m, x, time: m.stem(x) + time, stem=conv())
    with pytest.raises(ValueError, match="example="):
        convert(model)
    assert converted(convert(model, example=(torch.rand(1, 3, 8, 8), 0.5))) == ["stem"]


def test_filling_up_to_a_multiple_counts_as_image():
    model = Net(lambda m, x: m.stem(F.pad(x, (0, -x.shape[-1] % 64))), stem=conv())
    assert not any(convert(model).stem.border.margin)


@pytest.mark.parametrize("example", [None, torch.rand(2, 3, 8, 8)])
def test_finding_the_stem_leaves_no_trace(example):
    def run(m, x):
        m.cache = torch.rand(1)
        return m.body(x)

    model = Net(run, body=small_net())
    model.body[2].eval()
    before = copy.deepcopy(model)
    random_state = torch.get_rng_state()
    convert(model, zero_init=True, example=example)

    assert torch.equal(torch.get_rng_state(), random_state)
    assert [m.training for m in model.modules()] == [m.training for m in before.modules()]
    assert not hasattr(model, "cache")
    expected = before.state_dict()
    expected["body.0.weight"] = F.pad(expected["body.0.weight"], (0, 0, 0, 0, 0, 1))
    assert_close(model.state_dict(), expected, rtol=0, atol=0)


@pytest.mark.parametrize("variant", variant_names())
def test_dtype_layout_hooks_and_frozen_weights_stay(variant):
    model = small_net().to(torch.float64, memory_format=torch.channels_last).eval()
    model[0].weight.requires_grad_(False)
    outputs = []
    model[0].register_forward_hook(lambda layer, inputs, output: outputs.append(output))
    assert convert(model, variant) is model

    assert [n for n, p in model.named_parameters() if not p.requires_grad] == ["0.weight"]
    assert {p.dtype for p in model.parameters()} == {torch.float64}
    assert model[0].weight.is_contiguous(memory_format=torch.channels_last)
    outputs.clear()
    model(torch.rand(2, 3, 8, 8).to(torch.float64, memory_format=torch.channels_last))
    assert outputs[0].is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("variant", variant_names())
def test_converted_models_copy_and_pickle(variant):
    model, images = convert(small_net(), variant).eval(), torch.rand(2, 3, 8, 8)
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert torch.equal(twin(images), model(images))


@pytest.mark.parametrize("variant", variant_names())
def test_a_model_on_the_meta_device_stays_there(variant):
    model = convert(small_net().to("meta"), variant)
    assert all(parameter.is_meta for parameter in model.parameters())


@pytest.mark.filterwarnings("ignore:.*weight_norm.*:FutureWarning")
@pytest.mark.parametrize("variant", ["pad-channel", "pad-channel-all"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: timm.layers.StdConv2d(3, 4, 3, stride=2),
        lambda: timm.layers.ScaledStdConv2dSame(3, 4, 3, stride=2),
        lambda: nn.utils.parametrizations.weight_norm(conv(stride=2)),
        lambda: nn.utils.weight_norm(conv(stride=2)),
    ],
)
def test_a_layer_that_transforms_its_weight_gets_mask_kernels_beside_it(make, variant):
    layer, images = make(), torch.rand(2, 3, 9, 9)
    before = layer(images)
    convert(layer, variant, zero_init=True)
    assert torch.equal(layer(images), before)
    kernels = nn.init.normal_(layer.extra.weight)
    mask = F.pad(torch.ones(1, 1, 9, 9), (1, 1, 1, 1))
    assert_close(layer(images), before + F.conv2d(mask, kernels, stride=2))
    with pytest.raises(ValueError, match="already converted"):
        convert(layer)


def test_tied_weights_stay_tied():
    model = nn.Sequential(conv(3, 3), conv(3, 3))
    model[1].weight = model[0].weight
    convert(model)
    assert model[1].weight is model[0].weight
    assert model[0].extra.weight.shape == (3, 1, 3, 3)


class ConvThenRelu(nn.Conv2d):
    def forward(self, x):
        return super().forward(x).relu()


def holding_a_lock():
    model = small_net()
    model.lock = threading.Lock()
    return model


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: conv(padding_mode="reflect"), "pads with reflect"),
        (lambda: conv(padding_mode="circular"), "pads with circular"),
        (lambda: nn.Sequential(nn.ReplicationPad2d(1), conv(padding=0)), "pads with replicate"),
        (lambda: nn.Sequential(nn.ConstantPad2d(1, 0.5), conv(padding=0)), "the constant 0.5"),
        (lambda: nn.Sequential(conv(padding="valid"), conv(4)), "no padding.*pad-channel-all"),
        (lambda: timm.layers.Conv2dSame(3, 4, 1, stride=2), "no padding"),
        (lambda: nn.Sequential(nn.Linear(224, 8), conv()), "none of them receives"),
        (lambda: nn.Linear(3, 3), "no nn.Conv2d"),
        (lambda: nn.LazyConv2d(4, 3, padding=1), "lazy"),
        (lambda: convert(small_net()), "already converted"),
        (lambda: convert(small_net(), "reflect"), "already converted"),
        (lambda: ConvThenRelu(3, 4, 3, padding=1), "change the result"),
        (holding_a_lock, "deepcopy"),
        (
            lambda: Net(lambda m, x: F.conv2d(x, m.stem.weight, padding=1), stem=conv()),
            "not an nn.Conv2d",
        ),
        (
            lambda: Net(
                lambda m, x: m.stem(timm.layers.pad_same(x, (3, 3), (2, 2))),
                stem=conv(padding=0, stride=2),
            ),
            "amount that varies",
        ),
    ],
)
def test_refusals_say_why(make, reason):
    model = make()
    with pytest.raises(ValueError, match=reason):
        convert(model)


def test_a_refusal_changes_no_layer():
    model = nn.Sequential(conv(), timm.layers.StdConv2d(4, 4, 3))
    with pytest.raises(ValueError, match=r"'1' \(StdConv2d\)"):
        convert(model, "reflect")
    assert type(model[0]) is nn.Conv2d


def test_unknown_variant_gets_a_suggestion():
    with pytest.raises(ValueError, match="Did you mean 'pad-channel'"):
        convert(small_net(), "padchannel")


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("shufflenet_v2_x0_5", "converted"),
        ("lraspp_mobilenet_v3_large", "converted"),
        ("fasterrcnn_mobilenet_v3_large_320_fpn", "converted"),
        ("timm/tf_mobilenetv3_small_075", "converted"),
        ("timm/nf_regnet_b0", "converted"),
        ("squeezenet1_1", "refused"),
        ("timm/convnext_atto", "refused"),
    ],
)
def test_a_sample_of_real_models(name, outcome):
    assert model_coverage.check(name) == outcome
