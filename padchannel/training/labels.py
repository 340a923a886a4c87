"""Matching a dataset's classes to a trained model's outputs, without guessing."""

from padchannel.data.imagenet import imagenet_classes
from padchannel.data.index import Index
from padchannel.data.messages import some
from padchannel.errors import InputError


def label_for_model(
    index: Index, outputs: int, classes: list[str] | None, class_order: str | None
) -> Index:
    """`classes` names the model's outputs, where its checkpoint says what they are."""
    if classes is not None:
        return index.with_classes(classes)
    names, imagenet = index.classes, imagenet_classes()
    if outputs == len(imagenet) and not set(names).isdisjoint(imagenet):
        return index.with_classes(imagenet)

    if all(name.isdecimal() for name in names):
        everyone = [str(number) for number in range(outputs)]
        numeric = everyone if set(names) <= set(everyone) else sorted(names, key=int)
        if class_order is None and not index.numbered and numeric != sorted(numeric):
            raise InputError(
                "The classes are numbers, and the checkpoint does not say how it ordered them. Add "
                "--class-order numeric (2 before 10), or --class-order text (10 before 2, as "
                "torchvision's ImageFolder sorts them)."
            )
        names = tuple(sorted(numeric) if class_order == "text" else numeric)
    if len(names) != outputs:
        raise InputError(
            f"The model has {outputs:,} outputs and does not name them, but {index.root} has "
            f"{len(names):,} classes ({some(names)}). Give a dataset with all of its classes, or "
            "name ImageNet's folders by their WordNet ids."
        )
    return index.with_classes(names)
