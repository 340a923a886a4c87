"""What the tests of training, studies and the command line share."""

import io
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn
from torchvision.models import vgg

from padchannel.cli.main import main
from padchannel.training.step import Learner

ROOT = Path(__file__).parents[1]
SMALL_IMAGES = ["--train-crop-size", 32, "--val-resize-size", 32, "--val-crop-size", 32]
TIMINGS = ("train_seconds", "val_seconds", "images_per_second", "data_wait_share", "finished_at")


class TinyNet(nn.Module):
    """Has one of everything that training treats specially."""

    def __init__(self, num_classes=1000):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 8, 3, stride=2, padding=1)
        self.norm = nn.BatchNorm2d(8)
        self.conv2 = nn.Conv2d(8, 8, 3, stride=2, padding=1)
        self.class_token = nn.Parameter(torch.ones(8))
        self.dropout = nn.Dropout(0.2)
        self.fc = nn.Linear(8, num_classes)

    def forward(self, images):
        features = self.conv2(self.norm(self.conv1(images).tanh())).mean((2, 3))
        return self.fc(self.dropout(features + self.class_token))


class NarrowVGG(vgg.VGG):
    """VGG11-BN's layers, dropout and pooling, at a hundredth of its size."""

    def __init__(self, num_classes=1000):
        nn.Module.__init__(self)
        self.features = vgg.make_layers([8, "M", 8, "M", 16, 16, "M"], batch_norm=True)
        self.avgpool = nn.AdaptiveAvgPool2d((7, 7))
        head = nn.Linear(16 * 49, 32), nn.ReLU(True), nn.Dropout(), nn.Linear(32, num_classes)
        self.classifier = nn.Sequential(*head)


def _listed(network):
    def build(**options):
        return network(**options)

    build.__module__ = "torchvision.models.small"
    return build


SMALL_MODELS = {"tiny": _listed(TinyNet), "narrow_vgg": _listed(NarrowVGG)}


def before_step(monkeypatch, position, action):
    """Do something once, just before the step at (epoch, step)."""
    original, pending = Learner.step, [action]

    def step(learner, images, labels, *now):
        if now == position and pending:
            pending.pop()(learner)
        return original(learner, images, labels, *now)

    monkeypatch.setattr(Learner, "step", step)


def stop_at(monkeypatch, position):
    before_step(monkeypatch, position, lambda _: signal.raise_signal(signal.SIGTERM))


def make_dataset(root, classes=("blue", "green", "red"), train=10, val=5):
    """Noisy JPEGs, each class in a colour of its own."""
    random = np.random.default_rng(0)
    for split, count in (("train", train), ("val", val)):
        for label, name in enumerate(classes):
            (root / split / name).mkdir(parents=True)
            for number in range(count):
                pixels = random.integers(0, 200, (36, 40 + number % 5, 3), dtype=np.uint8)
                pixels[..., label % 3] += random.integers(0, 55, dtype=np.uint8)
                Image.fromarray(pixels).save(root / split / name / f"{split}{number}.jpg")
    return root


def cli(*arguments):
    return main([str(argument) for argument in arguments])


def spawn(*arguments, **options):
    """Python with these arguments, in a process group of its own."""
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=options.pop("cwd", ROOT),
        env=os.environ | {"OMP_NUM_THREADS": "1"} | options.pop("env", {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        **options,
    )


def finish(process, status=0):
    output, _ = process.communicate(timeout=600)
    assert process.returncode == status, output
    return output


def read_until(process, text):
    seen = []
    for line in process.stdout:
        seen.append(line)
        if text in line:
            return
    raise AssertionError(f"{text!r} never came:\n{''.join(seen)}")


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def children(pid):
    with suppress(OSError):
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        return [int(child) for each in lists for child in each.read_text().split()]
    return []


def descendants(pid):
    return [each for child in children(pid) for each in (child, *descendants(child))]


def is_alive(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def flip_a_bit(file, at=0.5):
    content = bytearray(file.read_bytes())
    content[int(at * len(content))] ^= 4
    file.write_bytes(content)


def ruin_weights(file):
    """Changes one byte of a tensor in a checkpoint."""
    content = file.read_bytes()
    weight = torch.load(io.BytesIO(content))["model"]["fc.weight"].numpy().tobytes()
    flip_a_bit(file, (content.index(weight) + 1.5) / len(content))


def load(run, name="checkpoint.pth"):
    return torch.load(run / name, weights_only=True)


def metrics(run):
    entries = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [{key: entry[key] for key in entry if key not in TIMINGS} for entry in entries]


def assert_same_run(actual, expected):
    assert metrics(actual) == metrics(expected)
    for name in ("checkpoint.pth", "best.pth"):
        ours, theirs = load(actual, name), load(expected, name)
        assert ours["position"] == theirs["position"]
        for state in (
            lambda c: c["model"],
            lambda c: c["optimizer"]["state"],
            lambda c: c["model_ema"],
        ):
            torch.testing.assert_close(state(ours), state(theirs), rtol=0, atol=0)
