"""A test set, and the predictions of any number of models on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path

import pandas as pd
import xxhash

from padchannel.analysis.run import Run
from padchannel.analysis.scored import Scored
from padchannel.config import TrainConfig
from padchannel.data.dataset import open_split
from padchannel.data.index.classes import imagenet_classes, label_for_model
from padchannel.data.index.table import Index
from padchannel.data.subsets import choose_classes, only_classes
from padchannel.evaluation.predictions import kept, named, predict, score_lines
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
        self._whole = open_split(config.required_data_path(), "val")
        self._say_once = cache(terminal.say)
        self._say_once(f"Device: {describe_device(self._device)}")
        self.scored = Scored(extras.probes, extras.restrict_classes)

    def score(self, run: Run, config: TrainConfig, trained: Trained, name: str) -> list[str]:
        """Add a model to `scored`, and return its scores as lines to print.

        With --out its predictions are kept under `name`, for a second command to go on from.
        """
        classes, title = trained.checkpoint.classes, f"{trained.name} ({trained.variant})"
        require_image_size(shadow(trained.model), title, config.val_crop_size)
        subset = self._subset(config, classes)
        index, notes = label_for_model(subset, trained.outputs, classes, config.class_order)
        test_set = (
            f"{subset.describe()}, resized to {config.val_resize_size} "
            f"({config.interpolation}) and cropped to {config.val_crop_size}, in {subset.root}"
        )
        for line in (f"Data: {test_set}", *notes):
            self._say_once(line)

        make = partial(self._predict, config, trained, index)
        if self._extras.out is None or self._group.size > 1:
            table = make()
        else:
            path = self._extras.out / "predictions" / f"{name}.parquet"
            table = kept(path, self._key(config, trained, index), make)
        self.scored.add(run, table, test_set + ", with moving averages" * config.model_ema)
        return score_lines(table, config.model_ema)

    def _key(self, config: TrainConfig, trained: Trained, index: Index) -> str:
        """Changes with anything that could change a prediction."""
        settings = config.model_dump(include={*PRESET, "model_ema"})
        how = settings, self._extras.probes, self._extras.restrict_classes
        weights = file_digest(trained.checkpoint.origin)
        what = weights, trained.name, trained.variant, index.fingerprint, self._stamp
        return f"{_PREDICTIONS_FORMAT}:{xxhash.xxh3_128_hexdigest(ascii((how, what)).encode())}"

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
            model = place(trained.model, device, form)
            predictor = Predictor(model, form, config.batch_size, trained.checkpoint.normalisation)
            batches = self._terminal.tracked(loader, "Evaluating")
            own = predict(predictor, batches, index, extras.probes, extras.restrict_classes)
            own.index = own.index * group.size + group.rank
            parts = [part for part in group.gather(own) if len(part)]
        return named(pd.concat(parts).sort_index(), index)
