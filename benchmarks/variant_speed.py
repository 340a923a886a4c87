"""Time a training step of each variant against the baseline's.

The variants take turns, so that a change in the machine's speed reaches them all alike, and each
figure is the median over rounds of the ratio to the baseline's step in the same round.

    python -m benchmarks.variant_speed [--model resnet18] [--device cpu]
"""

import argparse
import random
import statistics
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F

from padchannel.nn.models import build_model
from padchannel.registry import variant_names


def make_step(variant: str, arguments: argparse.Namespace) -> Callable[[], float]:
    """A function that takes one step as the trainer does, and returns the seconds it took."""
    device = torch.device(arguments.device)
    torch.manual_seed(0)
    model = build_model(arguments.model, variant=variant)
    model = model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.SGD(model.parameters(), 0.00125, 0.9, weight_decay=1e-4, fused=True)
    images = torch.randn(arguments.batch_size, 3, arguments.size, arguments.size, device=device)
    images = images.contiguous(memory_format=torch.channels_last)
    labels = torch.randint(1000, (arguments.batch_size,), device=device)

    def step() -> float:
        start = time.perf_counter()
        with torch.autocast(device.type, enabled=arguments.amp):
            loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.get_device_module(device).synchronize()
        return time.perf_counter() - start

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--variants", nargs="+", default=variant_names(), choices=variant_names())
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--amp", action="store_true")
    arguments = parser.parse_args()
    torch.backends.cudnn.benchmark = True

    steps = {name: make_step(name, arguments) for name in {"baseline", *arguments.variants}}
    for step in steps.values():
        step()
    # Shuffled, because a step is quicker or slower for the memory that the last one left.
    shuffler = random.Random(0)
    rounds = [
        {name: steps[name]() for name in shuffler.sample(sorted(steps), len(steps))}
        for _ in range(arguments.rounds)
    ]

    print(
        f"{arguments.model}, batch {arguments.batch_size} at {arguments.size} pixels, "
        f"{arguments.device}, {torch.get_num_threads()} threads, torch {torch.__version__}"
    )
    print(f"{'variant':18}{'ms':>8}{'ratio':>8}  quartiles")
    for name in filter(steps.__contains__, variant_names()):
        milliseconds = 1000 * statistics.median(times[name] for times in rounds)
        ratios = [times[name] / times["baseline"] for times in rounds]
        low, ratio, high = statistics.quantiles(ratios, method="inclusive")
        print(f"{name:18}{milliseconds:8.1f}{ratio:8.3f}  {low:.3f}–{high:.3f}")


if __name__ == "__main__":
    main()
