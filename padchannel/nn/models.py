"""Classifiers by name, in any variant, fresh or from saved weights."""

import math
import re
from bisect import bisect_left
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from typing import Any

import torch
import torchvision
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from padchannel import registry
from padchannel.errors import InputError, some, suggest
from padchannel.nn.convert import convert
from padchannel.nn.tracing import trace
from padchannel.registry import TIMM, variant_names

StateDict = Mapping[str, Tensor]

# These two would return auxiliary outputs beside their logits, and their published weights
# expect the input transform.
_INCEPTIONS = ("googlenet", "inception_v3")
_INCEPTION_OPTIONS = {"aux_logits": False, "transform_input": True, "init_weights": True}
_AUXILIARY_HEADS = ("aux1.", "aux2.", "AuxLogits.")
# Published DenseNet and ViT weights have older names than the models do.
_RENAMED = {
    r"(denselayer\d+\.(?:norm|conv))\.([12])\.": r"\1\2.",
    r"\.mlp\.linear_1\.": ".mlp.0.",
    r"\.mlp\.linear_2\.": ".mlp.3.",
}
# No layer but a head is this wide, since it is a prime.
_TELLTALE_CLASSES = 7919
_LARGEST_IMAGE = 16384


def model_names() -> list[str]:
    """Apart from timm's."""
    return [*torchvision.models.list_models(torchvision.models), *registry.models]


def require_plugin(model: str, variant: str, plugin: str | None) -> None:
    known = model.startswith(TIMM) or model in model_names()
    if plugin and not registry.plugins and not (known and variant in variant_names()):
        raise InputError(
            f"{model} ({variant}) comes from a plugin. If you trust it, add --plugin {plugin}"
        )


def import_timm() -> Any:
    try:
        return import_module("timm")
    except ImportError:
        raise InputError("timm's models need that package. Install it: pip install timm") from None


def build_model(
    name: str, num_classes: int = 1000, variant: str = "baseline", **options: Any
) -> nn.Module:
    """A freshly initialised classifier.

    The baseline's weights are drawn first, so after one `torch.manual_seed` all variants share
    them.
    """
    return _convert(name, _build_baseline(name, num_classes, options), variant)


def build_skeleton(name: str, num_classes: int = 1000, variant: str = "baseline") -> nn.Module:
    """The same model on the meta device, in evaluation mode: shapes without data."""
    with torch.device("meta"):
        return build_model(name, num_classes, variant).eval()


def build_pretrained(
    name: str, num_classes: int, variant: str, state_dict: StateDict, *, new_head: bool = False
) -> nn.Module:
    """A classifier with saved weights, either the baseline's or the variant's own.

    Weights that the variant adds start at zero. The head is fresh if there is none, if the
    classes differ in number, or if `new_head` says that they differ otherwise.
    """
    saved = _modernised(state_dict)
    saved_variant = detect_variant(name, saved)
    if saved_variant not in ("baseline", variant):
        raise InputError(
            f"These weights are for the variant '{saved_variant}', not '{variant}'. "
            f"Use --variant {saved_variant}, or a baseline's weights."
        )
    model = build_model(name, num_classes, saved_variant, **_vit_size(saved))
    weights = model.state_dict()
    if new_head or not has_head(name, saved) or count_classes(name, saved) != num_classes:
        saved |= {key: weights[key] for key in _head_keys(name)}
    _check_fit(name, weights, saved)
    # Updating the model's own dict keeps the version notes that some models insist on.
    weights.update(saved)
    model.load_state_dict(weights)
    return model if saved_variant == variant else _convert(name, model, variant, zero_init=True)


def detect_variant(name: str, state_dict: StateDict) -> str:
    """The variant whose convolutions have these shapes.

    Variants that add no weights cannot be told from "baseline", which is also the answer where
    none fits.
    """
    saved = _modernised(state_dict)
    _factory(name)
    for variant in variant_names():
        with suppress(InputError):  # Not every variant applies to every model.
            kernels = _kernel_shapes(name, variant)
            if all(saved[key].shape == shape for key, shape in kernels.items() if key in saved):
                return variant
    return "baseline"


def has_head(name: str, state_dict: StateDict) -> bool:
    head = state_dict.get(_head_keys(name)[0])
    return head is not None and head.dim() >= 2


def count_classes(name: str, state_dict: StateDict) -> int:
    key = _head_keys(name)[0]
    if not has_head(name, state_dict):
        raise InputError(
            f"These weights are not a whole {name}'s: they lack its last layer, '{key}'."
        )
    return len(state_dict[key])


def extract(name: str, state_dict: StateDict) -> tuple[dict[str, Tensor], str]:
    """The model's own weights from those of a larger network, and the prefix that they had."""
    first = next(iter(_kernel_shapes(name, "baseline")), "")
    candidates = [key.removesuffix(first) for key in state_dict if f".{key}".endswith(f".{first}")]
    shortest = min((prefix.count(".") for prefix in candidates), default=0)
    prefix, *others = [p for p in candidates if p.count(".") == shortest] or [""]
    if others:
        raise InputError(
            f"These weights hold several networks, under {some([prefix, *others])} "
            "Save the one that you mean by itself."
        )
    own = {key.removeprefix(prefix): w for key, w in state_dict.items() if key.startswith(prefix)}
    if not has_head(name, own):  # such as a projection that stands in its place
        head = _head_keys(name)[0].rpartition(".")[0]
        own = {key: weight for key, weight in own.items() if not key.startswith(f"{head}.")}
    return own, prefix


def check_image_size(name: str, variant: str, size: int) -> None:
    """Refuse a size of square image that the model cannot take, and name one that it can."""
    require_image_size(build_skeleton(name, variant=variant), f"{name} ({variant})", size)


def require_image_size(skeleton: nn.Module, title: str, size: int) -> None:
    if not 1 <= size <= _LARGEST_IMAGE:
        raise InputError(f"The image size must be from 1 to {_LARGEST_IMAGE} pixels, not {size}.")

    def takes(side: int) -> bool:
        return trace(skeleton, torch.empty(1, 3, side, side, device="meta")).error is None

    if takes(size):
        return
    usual = getattr(skeleton, "image_size", 224)
    refusal = f"{title} cannot take images of {size}×{size} pixels."
    if size > usual or hasattr(skeleton, "image_size"):
        raise InputError(f"{refusal} It is built for {usual}×{usual}.")
    smallest = bisect_left(range(usual), True, lo=size + 1, key=takes)
    raise InputError(f"{refusal} The smallest size that it can take is {smallest}.")


def _vit_size(saved: StateDict) -> dict[str, int]:
    """A ViT is built for one size of image, which its position embedding tells."""
    if not {"encoder.pos_embedding", "conv_proj.weight"} <= saved.keys():
        return {}
    patches = math.isqrt(saved["encoder.pos_embedding"].shape[1] - 1)
    return {"image_size": patches * saved["conv_proj.weight"].shape[-1]}


def _factory(name: str) -> Callable[..., nn.Module]:
    if name.startswith(TIMM):
        timm, own_name = import_timm(), name.removeprefix(TIMM)
        if own_name in (names := [*timm.list_models(), *timm.list_pretrained()]):
            return partial(timm.create_model, own_name)
        raise InputError(f"timm has no model '{own_name}'.{suggest(own_name, names)}")
    if not (count := (names := model_names()).count(name)):
        raise InputError(
            f"Unknown model '{name}'.{suggest(name, names)} The models are torchvision's "
            "classifiers, such as resnet50 and vgg16_bn, timm/NAME, and those of a --plugin."
        )
    if count > 1:
        raise InputError(f"The plugin's model '{name}' has the name of torchvision's. Rename it.")
    options = _INCEPTION_OPTIONS if name in _INCEPTIONS else {}
    return registry.models.get(name) or partial(torchvision.models.get_model, name, **options)


def _build_baseline(name: str, num_classes: int, options: dict[str, Any]) -> nn.Module:
    build = partial(_factory(name), num_classes=num_classes, **options)
    if torch.get_default_device().type != "meta":
        return build()
    # RegNet works out its widths with tensors, so only the weights may be without data.
    with torch.device("cpu"), _WeightsOnMeta():
        try:
            return build().to("meta")
        except Exception as error:  # a plugin's factory may do anything
            raise InputError(
                f"Cannot build {name}: {type(error).__name__}: {error}. "
                "Its factory must take num_classes and return an nn.Module."
            ) from None


class _WeightsOnMeta(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        on_meta = {"device": "meta"} if func is torch.empty else {}
        return func(*args, **(kwargs or {}) | on_meta)


def _convert(name: str, model: nn.Module, variant: str, zero_init: bool = False) -> nn.Module:
    try:
        return convert(model, variant, zero_init=zero_init)
    except InputError as error:
        raise InputError(f"Cannot build {name} as '{variant}'. {error}") from error


@cache
def _head_keys(name: str) -> tuple[str, ...]:
    weights = build_skeleton(name, _TELLTALE_CLASSES).state_dict()
    return tuple(key for key, value in weights.items() if value.shape[:1] == (_TELLTALE_CLASSES,))


@cache
def _kernel_shapes(name: str, variant: str) -> dict[str, torch.Size]:
    weights = build_skeleton(name, variant=variant).state_dict()
    head = _head_keys(name)
    return {key: w.shape for key, w in weights.items() if w.dim() == 4 and key not in head}


def _modernised(state_dict: StateDict) -> dict[str, Tensor]:
    weights = {}
    for key, value in state_dict.items():
        for old, new in _RENAMED.items():
            key = re.sub(old, new, key)
        if not key.startswith(_AUXILIARY_HEADS):
            weights[key] = value
    return weights


def _check_fit(name: str, expected: StateDict, saved: StateDict) -> None:
    faults = []
    for key, value in expected.items():
        if key in saved and saved[key].shape != value.shape:
            faults.append(f"'{key}' is {list(saved[key].shape)} instead of {list(value.shape)}")
        # Weights from before torch counted batches are still in use.
        elif key not in saved and not key.endswith("num_batches_tracked"):
            faults.append(f"'{key}' is missing")
    faults += [f"'{key}' is not in the model" for key in saved if key not in expected]
    if faults:
        raise InputError(f"These weights do not fit {name}: {some(faults, 3)}. Check --model.")
