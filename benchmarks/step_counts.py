"""What a full-size step costs the host and the GPU's memory, counted on the simulated GPU.

    SIMULATED_VALUES=0 tests/simulated_gpu/run python -m benchmarks.step_counts

Nothing is computed, so this is no measure of speed. Traffic is the bytes that each kernel reads and
writes: Inductor's count for the code that it generated, and for any other operator its arguments
and results, with two passes over batch norm's input.
"""

import argparse
import logging
import time
import warnings
from itertools import product
from typing import Any

import simulated_values
import torch
from torch._inductor import metrics
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from padchannel.child import Child
from padchannel.config import TrainConfig
from padchannel.config_files import read_config
from padchannel.hardware.devices import find_device
from padchannel.hardware.distributed import Group
from padchannel.hardware.feed import Feed
from padchannel.nn.models import build_model
from padchannel.runs.record import Form
from padchannel.training.step import Learner

MODELS = ("resnet18", "resnet50", "vgg11_bn", "vgg16_bn")
VARIANTS = ("baseline", "pad-channel")
FAST = Form(channels_last=True, compile=True, cuda_graph=True)
STEPS = 200


class Traffic(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.model = self.update = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = op(*args, **(kwargs or {}))
        name = op.overloadpacket.__name__
        if name == "_fused_sgd_":  # reads weights, gradients and momenta, and writes two of them
            self.update += 5 * _bytes(args[0])
        elif name.startswith("_amp_foreach"):
            self.update += 2 * _bytes(args[0])
        elif not op.is_view and not name.startswith(("empty", "_unsafe_view")):
            self.model += _bytes([args, results])
        if name.startswith("cudnn_batch_norm"):  # one pass for the sums, and one to apply them
            self.model += _bytes(args[: 1 + name.endswith("backward")])
        return results


def count(config: TrainConfig, form: Form) -> dict[str, float]:
    device = find_device("cuda")
    torch.compiler.config.force_disable_caches = True  # a cached graph is not counted
    warnings.filterwarnings("ignore", "dynamo_pgo")
    log = logging.getLogger("torch._inductor.compile_fx.__inductor_metrics")
    torch._logging.set_logs(inductor_metrics=True)
    log.addFilter(lambda record: False)
    model = build_model(config.model, variant=config.variant)
    learner = Learner(model, 1000, config, device, Group(), form)
    images = torch.zeros(32, 224, 224, 3, dtype=torch.uint8).permute(0, 3, 1, 2)
    batch = images, torch.zeros(32, dtype=torch.int64)

    def steps(number: int) -> None:
        # Not pinned, since the simulation would hash each pinned batch twice.
        for step, on_device in enumerate(Feed([batch] * (number + 1), device)):
            if step == number:
                break
            learner.step(*on_device, 0, step)
            if step % config.print_freq == 0:
                learner.sums.glimpse()

    steps(3)
    before, began = simulated_values.counts(), time.perf_counter()
    steps(STEPS)
    after, seconds = simulated_values.counts(), time.perf_counter() - began
    counts = {name: (after[name] - before[name]) / STEPS for name in ("launches", "waits")}
    counts["host ms"] = 1000 * seconds / STEPS
    on_device = batch[0].to(device), batch[1].to(device)
    with Traffic() as traffic:  # a short batch's step is always eager
        learner.config = config.model_copy(update={"batch_size": 33})
        learner.step(*on_device, 0, 0)
    counts["peak GB"] = torch.cuda.max_memory_reserved() / 1e9
    moved = metrics.num_bytes_accessed if form.compile else traffic.model
    return counts | {"traffic GB": (moved + traffic.update) / 1e9}


def _bytes(tree: Any) -> int:
    return sum(leaf.nbytes for leaf in tree_leaves(tree) if torch.is_tensor(leaf))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--variants", nargs="+", default=VARIANTS)
    parser.add_argument("--amp", action="store_true")
    arguments = parser.parse_args()
    for model, variant in product(arguments.models, arguments.variants):
        config = TrainConfig.of(read_config(model) | {"variant": variant, "amp": arguments.amp})
        plain, fast = (Child("__main__:count", config, form).result() for form in (Form(), FAST))
        changes = ", ".join(f"{name} {plain[name]:.2f} -> {fast[name]:.2f}" for name in plain)
        share = fast["traffic GB"] / plain["traffic GB"]
        print(f"{model} {variant}: {changes} ({share:.2f})", flush=True)


if __name__ == "__main__":
    main()
