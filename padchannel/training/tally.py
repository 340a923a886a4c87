"""Running sums that live on the device, so that a step never waits to report."""

import torch

from padchannel.training.distributed import Group


class Tally:
    """The sums behind an epoch's training loss and accuracy."""

    def __init__(self, device: torch.device) -> None:
        self.sums = torch.zeros(3, dtype=torch.float64, device=device)
        """Loss, correct images and images. Only ever changed in place, as a graph holds it."""
        self._copy = torch.zeros(3, dtype=torch.float64, pin_memory=device.type == "cuda")
        self._copied = torch.cuda.Event() if device.type == "cuda" else None
        self._glimpsed: tuple[float, float] | None = None

    def restart(self, loss: float = 0, correct: float = 0, images: float = 0) -> None:
        self.sums.copy_(torch.tensor([loss, correct, images], dtype=torch.float64))
        self._copy.zero_()
        self._glimpsed = None

    def glimpse(self) -> tuple[float, float] | None:
        """This rank's mean loss and top-1. From a GPU they arrive one call late, or not yet."""
        if self._copied is None:
            return _means(self.sums)
        if self._copied.query():
            self._glimpsed = _means(self._copy)
            self._copy.copy_(self.sums, non_blocking=True)
            self._copied.record()
        return self._glimpsed

    def totals(self, group: Group) -> dict[str, float]:
        """The exact sums over all ranks, as arguments for `restart`. Waits for the device."""
        loss, correct, images = group.sum(self.sums.tolist())
        return {"loss": loss, "correct": correct, "images": images}


def _means(sums: torch.Tensor) -> tuple[float, float] | None:
    loss, correct, images = sums.tolist()
    return (loss / images, 100 * correct / images) if images else None
