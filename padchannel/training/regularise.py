"""The augmentations that follow normalisation: random erasing, Mixup and CutMix."""

import torch
from torchvision.transforms import RandomErasing, v2

from padchannel.config import Recipe


class Regulariser:
    """Draws from torch's CPU generator and works on the device, so it never waits for it."""

    def __init__(self, recipe: Recipe, classes: int) -> None:
        self._eraser = RandomErasing(recipe.random_erase)
        self._mixers = [
            mixer(alpha=alpha, num_classes=classes)
            for mixer, alpha in [(v2.MixUp, recipe.mixup_alpha), (v2.CutMix, recipe.cutmix_alpha)]
            if alpha > 0
        ]

    def __bool__(self) -> bool:
        return bool(self._eraser.p or self._mixers)

    def __call__(
        self, images: torch.Tensor, labels: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The images, which may be changed in place, and their labels or class probabilities."""
        if self._eraser.p:
            self._erase(images)
        if self._mixers:
            mixer = self._mixers[int(torch.randint(len(self._mixers), ()))]
            images, labels = mixer(images, labels)
        return images, labels

    def _erase(self, images: torch.Tensor) -> None:
        # RandomErasing itself would copy its fill value to the device for each image.
        for image in images:
            if torch.rand(1) < self._eraser.p:
                top, left, height, width, fill = self._eraser.get_params(
                    image, self._eraser.scale, self._eraser.ratio, value=[0.0]
                )
                if fill is not image:  # which is how it says that no box fitted
                    image[:, top : top + height, left : left + width].zero_()
