"""Apply a variant to any 2-D convolutional network."""

from typing import Any, TypeVar

from torch import nn

from padchannel.errors import InputError, suggest
from padchannel.nn.layers import BorderConv2d, SideBranch
from padchannel.nn.survey import Survey
from padchannel.registry import variant_function, variant_names

Model = TypeVar("Model", bound=nn.Module)


def convert(
    model: Model, variant: str = "pad-channel", *, zero_init: bool = False, example: Any = None
) -> Model:
    """Change `model` in place to the variant, and return it. A refusal leaves it as it was.

    Layers keep their names, and existing weights their values. Make the optimiser afterwards,
    since a layer that gains a channel gets a new weight.

    Args:
        variant: One of those in docs/variants.md.
        zero_init: Start new weights at zero, so that a pretrained model's outputs stay the same.
        example: What to call the model with, if a batch of images alone will not do. A tuple
            holds several arguments, of which the first is the images.

    Raises:
        ValueError: The variant would have no effect on this model, or cannot be applied to it.
    """
    names = variant_names()
    if variant not in names:
        raise InputError(
            f"Unknown variant '{variant}'.{suggest(str(variant), names)} "
            f"The variants are {', '.join(names)}."
        )
    _check_convertible(model)
    try:
        variant_function(variant)(Survey(model, example), zero_init)
    except (TypeError, AttributeError, NameError) as error:  # from a plugin's
        raise InputError(
            f"The variant '{variant}' failed: {type(error).__name__}: {error}. "
            "Its function must take a survey and zero_init."
        ) from error
    return model


def _check_convertible(model: nn.Module) -> None:
    if not isinstance(model, nn.Module):
        raise InputError(f"convert takes an nn.Module, not a {type(model).__name__}.")
    for name, module in model.named_modules():
        if isinstance(module, BorderConv2d | SideBranch):
            raise InputError(
                f"This model is already converted: '{name}' is a {type(module).__name__}."
            )
        if isinstance(module, nn.parallel.DistributedDataParallel):
            raise InputError(
                "Convert the model before wrapping it in DistributedDataParallel, which would "
                "not synchronise the new weights."
            )
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise InputError("This model has lazy layers. Run it once, then convert it.")
