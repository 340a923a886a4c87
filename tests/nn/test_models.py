import ptflops
import pytest
import torch
import torchvision
from torch.testing import assert_close

from padchannel.errors import InputError
from padchannel.nn.cost import Cost, count_cost
from padchannel.nn.models import (
    build_model,
    build_pretrained,
    build_skeleton,
    check_image_size,
    count_classes,
    detect_variant,
)
from padchannel.registry import variant_names

SMALL = "shufflenet_v2_x0_5"


@pytest.fixture(scope="module")
def baseline():
    torch.manual_seed(0)
    return torchvision.models.get_model(SMALL, num_classes=10).eval()


@pytest.mark.parametrize("variant", variant_names())
def test_variants_of_one_seed_share_torchvisions_weights(baseline, variant):
    torch.manual_seed(0)
    weights = build_model(SMALL, 10, variant).state_dict()
    assert list(weights) == list(baseline.state_dict())
    for key, shared in baseline.state_dict().items():
        assert torch.equal(weights[key][tuple(map(slice, shared.shape))], shared)
    adds_weights = variant in ("pad-channel", "pad-channel-all", "coord-conv")
    assert detect_variant(SMALL, weights) == (variant if adds_weights else "baseline")
    assert count_classes(SMALL, weights) == 10


def test_the_papers_keys_shapes_and_initialisation():
    vgg = build_skeleton("vgg11_bn", variant="pad-channel")
    assert vgg.state_dict()["features.0.weight"].shape == (64, 4, 3, 3)
    weight = build_model("resnet18", variant="pad-channel").state_dict()["conv1.weight"]
    assert weight.shape == (64, 4, 7, 7)
    bound = (4 * 7 * 7) ** -0.5
    assert 0.99 * bound < weight[:, 3].abs().max() <= bound
    assert weight[:, 3].std() == pytest.approx(bound / 3**0.5, rel=0.05)


def test_unknown_model_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'resnet50'"):
        build_model("ResNet-50")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["regnet_x_400mf", "googlenet", "inception_v3"])
def test_awkward_models_build_without_data_and_return_plain_logits(name):
    model = build_skeleton(name, 7).train()
    assert model(torch.empty(2, 3, 96, 96, device="meta")).shape == (2, 7)


@pytest.mark.parametrize("variant", ["baseline", "pad-channel", "pad-channel-all", "coord-conv"])
def test_pretrained_outputs_are_unchanged(baseline, variant):
    model = build_pretrained(SMALL, 10, variant, baseline.state_dict()).eval()
    images = torch.randn(2, 3, 32, 32)
    assert_close(model.conv1(images), baseline.conv1(images))
    assert_close(model(images), baseline(images))


def test_a_variants_own_weights_keep_their_mask():
    weights = build_model(SMALL, 10, "pad-channel").state_dict()
    assert_close(build_pretrained(SMALL, 10, "pad-channel", weights).state_dict(), weights)
    with pytest.raises(InputError, match="for the variant 'pad-channel'"):
        build_pretrained(SMALL, 10, "baseline", weights)


@pytest.mark.parametrize(("classes", "new_head"), [(4, False), (10, True)])
def test_other_classes_get_a_new_head(baseline, classes, new_head):
    model = build_pretrained(SMALL, classes, "baseline", baseline.state_dict(), new_head=new_head)
    assert model.fc.out_features == classes
    assert not torch.equal(model.fc.weight, baseline.fc.weight[:classes])
    assert_close(model.conv5.state_dict(), baseline.conv5.state_dict())


def test_weights_of_another_model_are_refused_by_key(baseline):
    with pytest.raises(InputError, match=r"'stage2.0.branch1.2.weight' is \[24, .* more"):
        build_pretrained("shufflenet_v2_x1_0", 10, "baseline", baseline.state_dict())
    with pytest.raises(InputError, match=r"'features.0.weight' is missing"):
        build_pretrained("squeezenet1_1", 10, "baseline", baseline.state_dict())
    with pytest.raises(InputError, match=r"lack its last layer, 'classifier.1.weight'"):
        count_classes("squeezenet1_1", baseline.state_dict())


@pytest.mark.parametrize("name", ["densenet121", "mnasnet0_5"])
def test_weights_as_torchvision_published_them(name):
    weights = build_model(name, 3).state_dict()
    old = {
        key.replace(".norm1.", ".norm.1.").replace(".conv2.", ".conv.2."): value
        for key, value in weights.items()
        if "num_batches_tracked" not in key
    }
    assert_close(build_pretrained(name, 3, "baseline", old).state_dict(), weights)


@pytest.mark.parametrize(
    ("name", "variant", "smallest"),
    [("resnet18", "reflect", 33), ("vgg11", "pad-channel", 32), ("squeezenet1_1", "baseline", 17)],
)
def test_smallest_image_size_is_named(name, variant, smallest):
    with pytest.raises(InputError, match=f"smallest size that it can take is {smallest}"):
        check_image_size(name, variant, 8)
    check_image_size(name, variant, smallest)
    model = build_skeleton(name, 2, variant).to_empty(device="cpu")
    model(torch.zeros(1, 3, smallest, smallest))
    with pytest.raises(RuntimeError):
        model(torch.zeros(1, 3, smallest - 1, smallest - 1))


def test_fixed_image_size_is_named():
    with pytest.raises(InputError, match="built for 224"):
        check_image_size("vit_b_32", "baseline", 256)


@pytest.mark.parametrize(
    ("name", "without", "with_mask"),
    [
        ("vgg11_bn", (132_868_840, 7_658_538_984), (132_869_416, 7_687_440_360)),
        ("vgg16_bn", (138_365_992, 15_550_320_616), (138_366_568, 15_579_221_992)),
        ("resnet18", (11_689_512, 1_825_313_768), (11_692_648, 1_864_651_752)),
        ("resnet50", (25_557_032, 4_132_436_968), (25_560_168, 4_171_774_952)),
    ],
)
def test_costs_in_the_papers_tables(name, without, with_mask):
    assert count_cost(name) == Cost(*without)
    assert count_cost(name, "pad-channel") == Cost(*with_mask)


def test_costs_of_the_other_variants():
    # ResNet18's padded layers: the stem, then four 3×3 layers at each of four sizes.
    stages = [(64, 56), (128, 28), (256, 14), (512, 7)]
    layers = [(64, 112, 49)] + 4 * [(width, side, 9) for width, side in stages]
    masks = [(width * taps, width * taps * side**2) for width, side, taps in layers]
    added = {
        "pad-channel-all": tuple(map(sum, zip(*masks, strict=True))),
        "coord-conv": (2 * masks[0][0], 2 * masks[0][1]),
        "partial-conv": (0, sum(width * side**2 for width, side, _ in layers)),
        "reflect": (0, 0),
        "replicate": (0, 0),
    }
    base = count_cost("resnet18")
    for variant, (parameters, macs) in added.items():
        expected = Cost(base.parameters + parameters, base.macs + macs)
        assert count_cost("resnet18", variant) == expected


@pytest.mark.parametrize("name", ["mobilenet_v3_small", "efficientnet_b0"])
def test_counting_without_data_equals_ptflops_on_a_real_model(name):
    macs, parameters = ptflops.get_model_complexity_info(
        build_model(name, 10), (3, 64, 64), False, False, backend="pytorch"
    )
    assert count_cost(name, num_classes=10, image_size=64) == Cost(parameters, macs)
