from typing import get_args

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import stats
from torchvision import transforms
from torchvision.transforms import InterpolationMode, functional

from padchannel.config import AutoAugment, Interpolation
from padchannel.data import sampling
from padchannel.data.decode.pictures import open_picture
from padchannel.data.loader import ImageLoader
from padchannel.data.presets import EvalPreset, TrainPreset
from padchannel.data.transforms import eval_pixels, random_box, train_pixels
from padchannel.errors import InputError
from tests.data.helpers import encode, joined, picture, pillow_pixels

FLIP = 22
sides = st.integers(1, 300)


def draws(count, seed=0):
    return sampling.draws(seed, 0, range(count)).tolist()


def training_error(data, preset, luck):
    """The largest difference from torchvision on Pillow, given the same box and flip."""
    image = Image.fromarray(pillow_pixels(data))
    box = random_box(*image.size, preset.crop_scale, luck)
    mode = InterpolationMode(preset.interpolation)
    expected = functional.resized_crop(image, *box, [preset.crop_size] * 2, mode)
    expected = functional.hflip(expected) if luck[FLIP] < 0.5 else expected
    actual = train_pixels(preset, luck, open_picture(bytearray(data)))
    return np.abs(actual.astype(int) - expected).max()


def reference_eval(preset):
    return transforms.Compose(
        [
            transforms.Resize(preset.resize_size, InterpolationMode(preset.interpolation)),
            transforms.CenterCrop(preset.crop_size),
            transforms.PILToTensor(),
        ]
    )


@pytest.mark.parametrize(
    ("width", "height", "scale"),
    [(500, 375, (0.08, 1)), (60, 500, (0.08, 1)), (400, 9, (0.08, 1)), (32, 32, (0.9, 1))],
)
def test_boxes_have_torchvisions_distribution(width, height, scale):
    torch.manual_seed(0)
    image = torch.empty(3, height, width)
    get_box = transforms.RandomResizedCrop.get_params
    theirs = np.array([get_box(image, scale, (3 / 4, 4 / 3)) for _ in range(3000)])
    ours = np.array([random_box(width, height, scale, luck) for luck in draws(30000)])

    def measures(boxes):
        top, left, rows, columns = boxes.T
        return top, left, rows, columns, rows * columns, columns / rows, top + rows, top - left

    for a, b in zip(measures(ours), measures(theirs), strict=True):
        assert stats.ks_2samp(a, b).pvalue > 0.001


def test_half_of_the_images_are_flipped_whatever_their_box():
    ramp = np.tile(np.arange(0, 256, 8, dtype=np.uint8), (32, 1))
    source = open_picture(bytearray(encode(Image.fromarray(ramp), "PNG")))
    crops = np.array([train_pixels(TrainPreset(4), luck, source)[0, :, 0] for luck in draws(4000)])
    flipped = crops[:, 0] > crops[:, -1]
    assert stats.binomtest(int(flipped.sum()), len(crops)).pvalue > 0.001
    assert stats.ks_2samp(crops[flipped].min(1), crops[~flipped].min(1)).pvalue > 0.001


@pytest.mark.parametrize("interpolation", get_args(Interpolation))
@given(sides, sides, st.sampled_from([1, 7, 32, 224]), st.integers(0, 2**32))
def test_training_pixels_are_pillows(interpolation, width, height, size, seed):
    data = encode(picture(width, height, seed), subsampling=seed % 3)
    error = training_error(data, TrainPreset(size, interpolation=interpolation), *draws(1, seed))
    assert error <= (2 if interpolation == "bilinear" else 0)


def test_training_pixels_of_a_large_image_are_pillows():
    data = encode(picture(4000, 3000))
    assert training_error(data, TrainPreset(32, (0.9, 1)), *draws(1)) <= 2


@given(
    sides, sides, st.integers(1, 64), st.integers(1, 64), st.sampled_from(get_args(Interpolation))
)
def test_validation_pixels_are_exactly_the_references(width, height, resize, crop, interpolation):
    data, preset = encode(picture(width, height)), EvalPreset(resize, crop, interpolation)
    expected = reference_eval(preset)(Image.fromarray(pillow_pixels(data))).permute(1, 2, 0)
    assert np.array_equal(eval_pixels(preset, open_picture(bytearray(data))), expected)


def test_real_photographs_match_the_reference(shared_data):
    files = sorted((shared_data / "imagenet-sample").glob("*/*"))
    for file, luck in zip(files, draws(len(files)), strict=True):
        assert training_error(file.read_bytes(), TrainPreset(), luck) <= 2
    images, _ = joined(ImageLoader(shared_data / "imagenet-sample", "val", workers=0))
    reference = reference_eval(EvalPreset())
    for file, image in zip(files, images, strict=True):
        assert torch.equal(image, reference(Image.open(file).convert("RGB")))


@pytest.mark.parametrize("policy", get_args(AutoAugment))
def test_automatic_augmentation_is_torchvisions(policy):
    options = {"interpolation": InterpolationMode.BILINEAR}
    augment = {
        "ra": transforms.RandAugment(magnitude=20, **options),
        "ta_wide": transforms.TrivialAugmentWide(**options),
        "augmix": transforms.AugMix(severity=7, **options),
    }.get(policy) or transforms.AutoAugment(transforms.AutoAugmentPolicy(policy), **options)
    preset = TrainPreset(24, auto_augment=policy, ra_magnitude=20, augmix_severity=7)
    source = open_picture(bytearray(encode(picture(40, 30))))
    for luck in draws(8):
        torch.manual_seed(int(luck[-1] * 2**53))
        expected = augment(Image.fromarray(train_pixels(TrainPreset(24), luck, source)))
        assert np.array_equal(train_pixels(preset, luck, source), expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"interpolation": "bilinar"}, "Did you mean 'bilinear'"),
        ({"crop_size": 0}, "crop_size is 0"),
        ({"crop_scale": (1.0, 0.5)}, "crop_scale"),
        ({"auto_augment": "ra", "interpolation": "lanczos"}, "With auto_augment"),
        ({"auto_augment": "ra", "ra_magnitude": 31}, "less than or equal to 30"),
    ],
)
def test_a_bad_preset_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        TrainPreset(**settings)
