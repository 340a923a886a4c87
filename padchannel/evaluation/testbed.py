"""A test set, and the predictions of any number of models on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import pandas as pd
import xxhash

from padchannel.config import TrainConfig
from padchannel.data.dataset import open_split
from padchannel.data.index.classes import imagenet_classes, label_for_model
from padchannel.data.index.table import Index
from padchannel.data.subsets import choose_classes, only_classes
from padchannel.evaluation.predictions import named, predict, store, stored
from padchannel.evaluation.probes import SHIFT
from padchannel.evaluation.scoring import Predictor
from padchannel.evaluation.weights import Trained
from padchannel.files import file_digest
from padchannel.hardware.devices import computing_on, describe_device, find_device
from padchannel.hardware.distributed import Group, joined
from padchannel.hardware.feed import build_loader
from padchannel.hardware.forms import fixed_form, place
from padchannel.nn.models import require_image_size
from padchannel.nn.tracing import shadow
from padchannel.runs.foreign import PRESET
from padchannel.terminal import Terminal

_PREDICTIONS_FORMAT = 1


@dataclass(frozen=True)
class Extras:
    probes: tuple[str, ...] = ()
    restrict_classes: bool = False
    out: Path | None = None


class Testbed:
    """A dataset's validation split, on which any number of models are scored."""

    def __init__(
        self, config: TrainConfig, extras: Extras, terminal: Terminal, group: Group
    ) -> None:
        self._extras, self._terminal, self._group = extras, terminal, group
        self._device = find_device(config.device, group.local_rank)
        self._index = self._whole = open_split(config.required_data_path(), "val")
        self._say_once = cache(terminal.say)
        self._say_once(f"Device: {describe_device(self._device)}")

    def describe(self, config: TrainConfig) -> str:
        return (
            f"{self._index.describe()}, resized to {config.val_resize_size} "
            f"({config.interpolation}) and cropped to {config.val_crop_size}, in {self._index.root}"
        )

    def predictions(self, config: TrainConfig, trained: Trained, name: str) -> pd.DataFrame:
        """With --out they are kept under that name, so that a second command goes on from there."""
        checkpoint, extras = trained.checkpoint, self._extras
        require_image_size(
            shadow(trained.model), f"{trained.name} ({trained.variant})", config.val_crop_size
        )
        self._index = self._subset(config, checkpoint.classes)
        index, notes = label_for_model(
            self._index, trained.outputs, checkpoint.classes, config.class_order
        )
        for line in (f"Data: {self.describe(config)}", *notes):
            self._say_once(line)
        if extras.out is None or self._group.size > 1:
            return self._predict(config, trained, index)

        how = (
            config.model_dump(include={*PRESET, "model_ema"}),
            extras.probes,
            extras.restrict_classes,
        )
        what = (
            file_digest(checkpoint.origin),
            trained.name,
            trained.variant,
            index.fingerprint,
            self._stamp,
        )
        key = f"{_PREDICTIONS_FORMAT}:{xxhash.xxh3_128_hexdigest(ascii((how, what)).encode())}"
        path = extras.out / "predictions" / f"{name}.parquet"
        if (table := stored(path, key)) is None:
            store(table := self._predict(config, trained, index), path, key)
        return table

    def _subset(self, config: TrainConfig, trained_on: Sequence[str] | None) -> Index:
        whole, imagenet = self._whole, imagenet_classes()
        if not config.classes:
            return whole
        if trained_on and set(trained_on) <= set(imagenet) and whole.classes[0].isdecimal():
            whole, _ = label_for_model(whole, len(imagenet), imagenet, config.class_order)
        if trained_on and config.classes == tuple(sorted(trained_on)):  # the set may lack some
            return only_classes(whole, trained_on)
        return only_classes(whole, choose_classes(whole, config.classes))

    @cached_property
    def _stamp(self) -> int:
        return hash(tuple(map(self._whole.stamp, range(len(self._whole)))))

    def _predict(self, config: TrainConfig, trained: Trained, index: Index) -> pd.DataFrame:
        device, group, extras = self._device, self._group, self._extras
        margin, form = SHIFT * ("shift" in extras.probes), fixed_form(device)
        with (
            computing_on(device, config.use_deterministic_algorithms, autotune=False),
            joined(group, device, config.dist_url),
            build_loader(index, "val", config, device, group, margin) as loader,
        ):
            model, normalisation = (
                place(trained.model, device, form),
                trained.checkpoint.normalisation,
            )
            predictor = Predictor(model, form, config.batch_size, normalisation)
            batches = self._terminal.tracked(loader, "Evaluating")
            own = predict(predictor, batches, index, extras.probes, extras.restrict_classes)
            own.index = own.index * group.size + group.rank
            return named(
                pd.concat(part for part in group.gather(own) if len(part)).sort_index(), index
            )
