"""Trying forms, each in a process of its own, and keeping the verdicts for this machine."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import torch
import xxhash
from filelock import FileLock, Timeout
from pydantic import BaseModel, TypeAdapter

from padchannel.caches import cache_file
from padchannel.child import Child
from padchannel.config import TrainConfig
from padchannel.errors import PadChannelError
from padchannel.files import replace_text
from padchannel.hardware.devices import hardware_name
from padchannel.hardware.forms import graph_obstacle
from padchannel.nn.layers import ExtraChannelConv2d
from padchannel.nn.models import build_skeleton
from padchannel.runs.record import Form
from padchannel.terminal import speed
from padchannel.training.provenance import library_versions
from padchannel.training.tuning import trial
from padchannel.training.tuning.agreement import Standard
from padchannel.watchdog import alive

SETTINGS = ("channels_last", "compile", "cuda_graph")
# What decides which kernels a step runs. The rate, the schedule and the seed do not.
_OF_THE_STEP = {
    *("model", "variant", "batch_size", "train_crop_size", "amp", "amp_dtype", "opt", "momentum"),
    *("clip_grad_norm", "label_smoothing", "mixup_alpha", "cutmix_alpha", "random_erase"),
    "use_deterministic_algorithms",
}
# A crash or a hang may have been another job's doing, so the form gets another chance.
_FAILURE_STANDS_SECONDS = 24 * 3600


class Verdict(BaseModel):
    form: Form
    speed: trial.Speed | None = None
    """In images per second, for a form that passed."""
    rejection: str | None = None
    expires: float | None = None

    def summary(self) -> dict[str, Any]:
        return dict(self.form) | {
            "verdict": "rejected" if self.rejection else "accepted",
            "reason": self.rejection,
            "images_per_second": self.speed and round(self.speed.training, 1),
        }

    def __str__(self) -> str:
        passed = self.speed and f"agrees, {speed(self.speed.training)} img/s"
        return f"{self.form}: {passed or f'rejected. {self.rejection}'}"


_VERDICTS = TypeAdapter(list[Verdict])


def required(config: TrainConfig, device: torch.device) -> dict[str, bool]:
    """The settings that tuning may not choose."""
    given = config.model_dump(include=set(SETTINGS), exclude_none=True)
    return given | ({"cuda_graph": False} if graph_obstacle(config, device) else {})


class Tuner:
    def __init__(self, config: TrainConfig, device: torch.device) -> None:
        self.required = required(config, device)
        self._device, self._seconds = device, 60 * config.tune_minutes
        step = config.model_dump(include=_OF_THE_STEP)
        self.config = TrainConfig(**step, val_crop_size=config.val_crop_size, device=str(device))
        machine = hardware_name(device), library_versions(device), _code_digest()
        self._file = cache_file("tuning", (machine, step))
        self._standard: Standard | None = None
        self.verdicts = self._kept()

    def best(self) -> Verdict | None:
        """The fastest form so far that passed and has the required settings."""
        passed = [
            (verdict.speed.training, verdict)
            for form, verdict in self.verdicts.items()
            if verdict.speed and self.required.items() <= dict(form).items()
        ]
        return max(passed, key=lambda pair: pair[0])[1] if passed else None

    def rejects(self, form: Form) -> bool:
        return form in self.verdicts and self.verdicts[form].rejection is not None

    def tune(self, say: Callable[[str], object], afresh: bool = False) -> None:
        """Give each candidate a verdict. Raises if even the plain step cannot be checked."""
        with self._alone(say):
            self.verdicts = {} if afresh else self._kept()
            for form in self._candidates():
                if form in self.verdicts:
                    continue
                if self._standard is None:
                    say(f"Tuning {self.config.model} ({self.config.variant}) on {self._device}")
                    self._set_standard()
                    say(f"  {self.verdicts[Form()]}")
                if form not in self.verdicts:
                    self._keep(self._judge(form))
                    say(f"  {self.verdicts[form]}")

    def _candidates(self) -> Iterator[Form]:
        """Every combination of the free settings, then changes to whichever is best by then."""
        options = [[self.required[s]] if s in self.required else [False, True] for s in SETTINGS]
        for values in product(*options):
            yield Form(**dict(zip(SETTINGS, values, strict=True)))
        if self._device.type == "cuda" and self.required.get("compile", True):
            start = best.form if (best := self.best()) else Form(**self.required)
            yield start.model_copy(update={"compile": True, "stock_operators": True})
        if _has_two_first_layers(self.config) and (best := self.best()):
            yield best.form.model_copy(update={"bias_map": True})
        if self._device.type == "cuda" and (best := self.best()) and best.form.compile:
            yield best.form.model_copy(update={"autotune": True})

    def _set_standard(self) -> None:
        try:
            plain = self._in_child("try_form", Form())
            same = self._device.type == "cpu" and not self.config.amp
            self._standard = Standard(plain if same else self._in_child("try_exactly"), plain)
        except PadChannelError as error:
            raise PadChannelError(f"The plain step could not be checked. {error}") from None
        self._keep(Verdict(form=Form(), speed=plain.speed))

    def _judge(self, form: Form) -> Verdict:
        assert self._standard is not None
        try:
            tried = self._in_child("try_form", form)
        except PadChannelError as error:
            expires = time.time() + _FAILURE_STANDS_SECONDS
            return Verdict(form=form, rejection=str(error), expires=expires)
        if reason := self._standard.disagreement(tried):
            return Verdict(form=form, rejection=reason)
        return Verdict(form=form, speed=tried.speed)

    def _in_child(self, task: str, *arguments: object) -> Any:
        return Child(f"{trial.__name__}:{task}", self.config, *arguments).result(self._seconds)

    def _kept(self) -> dict[Form, Verdict]:
        try:
            kept = _VERDICTS.validate_json(self._file.read_bytes())
        except (OSError, ValueError):
            return {}
        return {each.form: each for each in kept if not each.expires or each.expires > time.time()}

    def _keep(self, verdict: Verdict) -> None:
        """One by one, so that tuning which was cut short goes on where it stopped."""
        self.verdicts[verdict.form] = verdict
        with suppress(OSError):
            replace_text(self._file, _VERDICTS.dump_json([*self.verdicts.values()]).decode())

    @contextmanager
    def _alone(self, say: Callable[[str], object]) -> Iterator[None]:
        """Runs that start together wait for one of them to tune."""
        lock, say_once = FileLock(f"{self._file}.lock"), cache(say)
        with suppress(OSError):  # without a cache, there is nothing to share
            while not lock.is_locked:
                alive()
                try:
                    lock.acquire(timeout=1)
                except Timeout:
                    say_once("Waiting for another process, which is tuning the same step")
        try:
            yield
        finally:
            lock.release()


def _has_two_first_layers(config: TrainConfig) -> bool:
    layers = build_skeleton(config.model, variant=config.variant).modules()
    return any(type(layer).forward is ExtraChannelConv2d.forward for layer in layers)


def _code_digest() -> str:
    """A verdict is about the code that was tried, which an upgrade may change."""
    package = Path(__file__).parents[2]
    files = sorted(
        file for part in ("nn", "hardware", "training") for file in (package / part).rglob("*.py")
    )
    return xxhash.xxh3_64_hexdigest(b"".join(file.read_bytes() for file in files))
