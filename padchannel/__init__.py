"""PadChannel: tell a CNN where the image ends, and reproduce the paper that proposed it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from padchannel.registry import register_model, register_variant

if TYPE_CHECKING:
    from padchannel.data.loader import ImageLoader as ImageLoader
    from padchannel.evaluation.portable import load_model as load_model
    from padchannel.nn.convert import convert as convert
    from padchannel.nn.geometry import output_size as output_size
    from padchannel.nn.variants.pad_channel import PadChannelConv2d as PadChannelConv2d

# Imported on first use, so that help, status and statistics start without torch.
_MODULES = {
    "ImageLoader": "data.loader",
    "PadChannelConv2d": "nn.variants.pad_channel",
    "convert": "nn.convert",
    "load_model": "evaluation.portable",
    "output_size": "nn.geometry",
}
__all__ = ["register_model", "register_variant", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
