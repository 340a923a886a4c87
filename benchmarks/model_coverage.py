"""Convert every torchvision image model and a varied set of timm's, and check each outcome.

A converted model must keep its outputs while the mask weights are zero, and must train them. A
refused model must really have no zero padding where the image enters.

    python -m benchmarks.model_coverage [MODEL ...]
"""

import argparse
import sys
import warnings
from collections import Counter
from typing import Any

import timm
import torch
import torchvision
from torch import Tensor, nn

from padchannel import convert

TIMM_MODELS = (
    # Ordinary stems, and deep ones.
    *("resnet18", "resnet26d", "seresnext26t_32x4d", "resnest14d", "res2net50_48w_2s"),
    *("regnety_002", "densenet121", "dla34", "dpn68", "hrnet_w18_small", "cspdarknet53"),
    *("ghostnet_050", "mobilenetv4_conv_small", "mixnet_s", "xception41", "ese_vovnet19b_dw"),
    # "Same" padding, added outside the convolution.
    *("tf_efficientnet_b0", "tf_efficientnetv2_b0", "tf_mobilenetv3_small_075", "tf_mixnet_s"),
    # Standardised weights, with fixed and with "same" padding.
    *("resnetv2_50x1_bit", "nf_regnet_b0", "dm_nfnet_f0", "vit_tiny_r_s16_p8_224"),
    # Stems with several branches, or with pixels rearranged first.
    *("repvgg_a0", "mobileone_s0", "fastvit_t8", "tresnet_m"),
    # Transformers and hybrids with a padded stem.
    *("levit_128s", "mobilevit_xxs", "poolformer_s12", "pvt_v2_b0", "maxvit_tiny_tf_224"),
    # No padding in the stem.
    *("convnext_atto", "vit_tiny_patch16_224", "mixer_s32_224", "inception_v4", "nasnetalarge"),
)
FAMILIES = {
    "classification": torchvision.models.list_models(torchvision.models),
    "segmentation": torchvision.models.list_models(torchvision.models.segmentation),
    "detection": torchvision.models.list_models(torchvision.models.detection),
    "timm": [f"timm/{name}" for name in TIMM_MODELS],
}


def build(name: str) -> tuple[nn.Module, int]:
    """The model, without downloads, and a small size of image that it takes."""
    if name.startswith("timm/"):
        model: Any = timm.create_model(name.removeprefix("timm/"))
        fixed = model.pretrained_cfg.get("fixed_input_size") or "inception" in name
        return model, model.pretrained_cfg["input_size"][-1] if fixed else 96
    options: dict[str, Any] = {}
    if name not in FAMILIES["classification"]:
        options["weights_backbone"] = None
    if name in FAMILIES["detection"] and not name.startswith("ssd"):
        options |= {"min_size": 96, "max_size": 96}
    if "rcnn" in name:
        options |= {"rpn_post_nms_top_n_test": 4, "box_batch_size_per_image": 4}
    with warnings.catch_warnings(action="ignore"):
        model = torchvision.models.get_model(name, **options)
    return model, {"inception_v3": 299, "maxvit_t": 224}.get(name, getattr(model, "image_size", 96))


def features(model: Any, name: str, images: Tensor) -> Tensor:
    """An output that changes smoothly with the weights, as a detector's boxes do not."""
    with torch.no_grad():
        if name in FAMILIES["detection"]:
            return flatten(model.eval().backbone(model.transform(images)[0].tensors))
        return flatten(model.eval()(images))


def training_loss(model: nn.Module, name: str, images: Tensor) -> Tensor:
    if name not in FAMILIES["detection"]:
        return flatten(model.train()(images)).square().mean()
    target = {
        "boxes": torch.tensor([[10.0, 10.0, 70.0, 80.0]]),
        "labels": torch.tensor([1]),
        "masks": torch.ones(1, *images.shape[-2:], dtype=torch.uint8),
        "keypoints": torch.tensor([40.0, 40.0, 1.0]).expand(1, 17, 3),
    }
    return flatten(model.train()(list(images), [target] * len(images))).sum()


def flatten(output: Any) -> Tensor:
    if isinstance(output, Tensor):
        return output.flatten()
    return torch.cat(
        [flatten(o) for o in (output.values() if isinstance(output, dict) else output)]
    )


def stem_is_unpadded(model: nn.Module, images: Tensor) -> bool:
    """Judged apart from `convert`: the first convolution's output is as small as it can be."""
    calls = []
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            layer.register_forward_hook(lambda conv, _, output: calls.append((conv, output)))
    model.to("meta").eval()(images.to("meta"))
    conv, output = calls[0]
    unpadded = (images.shape[-1] - conv.kernel_size[1]) // conv.stride[1] + 1
    return type(conv) is nn.Conv2d and conv.padding == (0, 0) and output.shape[-1] == unpadded


def check(name: str) -> str:
    """Return "converted" or "refused", or raise if that outcome is wrong."""
    torch.manual_seed(0)
    model, size = build(name)
    images = torch.rand(2, 3, size, size)
    shapes = {key: weight.shape for key, weight in model.named_parameters()}
    before = features(model, name, images)
    try:
        convert(model, zero_init=True)
    except ValueError as error:
        assert "has no padding" in str(error) and stem_is_unpadded(model, images), error
        return "refused"

    change = (features(model, name, images) - before).abs().max()
    assert change <= 1e-3 * before.abs().max(), f"zero mask weights changed the output by {change}"
    training_loss(model, name, images).backward()
    masks = [weight for key, weight in model.named_parameters() if weight.shape != shapes.get(key)]
    assert masks, "nothing was converted"
    for weight in masks:
        assert weight.grad is not None and weight.grad.isfinite().all(), "no finite gradient"
        assert weight.grad[:, -1].any(), "the mask weights get no gradient"
    return "converted"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", help="for example resnet18 timm/dla34 (default: all)")
    chosen = parser.parse_args().models
    tallies: dict[str, Counter[str]] = {family: Counter() for family in FAMILIES}
    for family, names in FAMILIES.items():
        for name in names:
            if chosen and name not in chosen:
                continue
            try:
                outcome, detail = check(name), ""
            except Exception as error:
                outcome, detail = "FAILED", f"{type(error).__name__}: {error}"
            tallies[family][outcome] += 1
            print(f"{name:42} {outcome} {detail}", flush=True)
    for family, tally in tallies.items():
        print(f"{family}: {', '.join(f'{count} {outcome}' for outcome, count in tally.items())}")
    sys.exit(any(tally["FAILED"] for tally in tallies.values()))


if __name__ == "__main__":
    main()
