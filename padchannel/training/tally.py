"""Running sums that live on the device, so that a step never waits to report."""

import torch

from padchannel.training.distributed import Group


class Tally:
    """The sums behind an epoch's training loss and accuracy."""

    def __init__(
        self, device: torch.device, loss: float = 0, correct: float = 0, images: float = 0
    ) -> None:
        self._sums = torch.tensor([loss, correct], dtype=torch.float64, device=device)
        self._images = images
        self._copy = torch.zeros(2, dtype=torch.float64, pin_memory=device.type == "cuda")
        self._copy_images = 0.0
        self._copied = torch.cuda.Event() if device.type == "cuda" else None
        self._glimpsed: tuple[float, float] | None = None

    def add(self, loss: torch.Tensor, correct: torch.Tensor, images: int) -> None:
        self._sums += torch.stack([loss * images, correct.to(loss.dtype)])
        self._images += images

    def glimpse(self) -> tuple[float, float] | None:
        """This rank's mean loss and top-1. From a GPU they arrive one call late, or not yet."""
        if self._copied is None:
            return _means(self._sums, self._images)
        if self._copied.query():
            if self._copy_images:
                self._glimpsed = _means(self._copy, self._copy_images)
            self._copy.copy_(self._sums, non_blocking=True)
            self._copy_images = self._images
            self._copied.record()
        return self._glimpsed

    def totals(self, group: Group) -> dict[str, float]:
        """The exact sums over all ranks, as arguments for a new tally. Waits for the device."""
        loss, correct, images = group.sum([*self._sums.tolist(), self._images])
        return {"loss": loss, "correct": correct, "images": images}


def _means(sums: torch.Tensor, images: float) -> tuple[float, float]:
    loss, correct = sums.tolist()
    return loss / images, 100 * correct / images
