"""Every training setting, declared once. Flags, YAML keys and help all come from here."""

import hashlib
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from padchannel.errors import DatasetError, InputError, suggest
from padchannel.registry import variant_names

ALIASES = {"-b": "batch_size", "-j": "workers", "--wd": "weight_decay"}

# Pillow shears and rotates with the first four alone.
Interpolation = Literal[
    "nearest", "nearest-exact", "bilinear", "bicubic", "box", "hamming", "lanczos"
]
AutoAugment = Literal["ra", "ta_wide", "augmix", "imagenet", "cifar10", "svhn"]
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
EmptyIsUnset = BeforeValidator(lambda value: value or None)
Absolute = AfterValidator(lambda path: Path(os.path.expanduser(path)).absolute())  # noqa: PTH111
Location = Annotated[Annotated[Path, Absolute] | None, EmptyIsUnset]
Count = Annotated[int, Field(ge=1, le=1_000_000)]
CountFromZero = Annotated[int, Field(ge=0, le=1_000_000)]
Pixels = Annotated[int, Field(ge=1, le=8192)]
Amount = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]


class ClassList(tuple[str, ...]):
    def __str__(self) -> str:
        return f"{len(self)} listed ({hashlib.sha256(repr(self).encode()).hexdigest()[:6]})"


ClassNames = Annotated[
    tuple[str, ...],
    Field(min_length=1),
    AfterValidator(lambda names: ClassList(sorted(set(names)))),
]
MAX_LIST_BYTES = 16_000_000


def _listed_classes(value: Any) -> Any:
    """A file stands for its names, so that the recipe holds wherever that file goes."""
    if not isinstance(value, str | Path) or re.fullmatch(r"[+-]?[\d.]*", str(value)):
        return value or None
    path = Path(value).expanduser()
    if not path.is_file() or path.stat().st_size > MAX_LIST_BYTES:
        raise ValueError("should be a number, or a file of up to 16 MB that lists classes")
    text = re.sub(r"(?m)^\s*#.*", "", path.read_text("utf-8-sig", "replace"))
    if "\0" in text:
        raise ValueError("should be saved as UTF-8")
    # WordNet ids are found among any text. Other names stand one to a line, or between commas.
    names = re.findall(r"(?<![a-z\d])n\d{8}(?!\d)", text.lower())
    parts = (part.strip().strip("\"'") for part in re.split(r"[\n,;\t]", text))
    if not (names := names or list(filter(None, parts))):
        raise ValueError("lists no classes. Write one on each line")
    return names


def setting(default: Any, help: str) -> Any:
    return Field(default, description=help)


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Subject(Settings):
    """What is trained"""

    plugin: Annotated[str | None, EmptyIsUnset] = setting(
        None, "a Python file or module that registers models and variants; only the flag runs it"
    )
    model: Annotated[str, AnyCase, Field(pattern=r"^(timm/\w[\w.-]*|\w[\w-]*)$")] = setting(
        "resnet18", "a torchvision classifier, timm/NAME, or a plugin's model"
    )
    variant: str = setting("baseline", f"padding method: {', '.join(variant_names())}")
    seed: Annotated[int, Field(ge=0, lt=2**32)] | None = setting(
        None, "if unset, an existing run keeps its seed and a new run draws one"
    )

    @field_validator("variant")
    @classmethod
    def _known_variant(cls, typed: str, info: ValidationInfo) -> str:
        name = typed.lower().replace("_", "-")
        # A run names the plugin that it needs, and can be read without it.
        of_a_plugin = info.data.get("plugin") and re.fullmatch(r"[\w-]+", name)
        if name not in (known := variant_names()) and not of_a_plugin:
            hint = suggest(name, known) or " Others need --plugin."
            raise ValueError(f"should be one of {', '.join(known)}.{hint}")
        return name


class Recipe(Settings):
    """The recipe (fixed once a run has started)"""

    epochs: Count = setting(90, "epochs to train; a step schedule can be extended later")
    batch_size: Count = setting(32, "images in a batch, for each process")
    weights: Annotated[str | None, EmptyIsUnset] = setting(
        None, "start from published weights, such as DEFAULT or IMAGENET1K_V1, or from a file"
    )
    amp: bool = setting(False, "mixed precision")
    amp_dtype: Annotated[Literal["float16", "bfloat16"], AnyCase] = setting(
        "float16", "type of the mixed precision, which giving this switches on"
    )

    classes: Annotated[Count | ClassNames | None, BeforeValidator(_listed_classes)] = setting(
        None, "only a fixed choice of this many classes, or those that a file lists"
    )
    images_per_class: Count | None = setting(None, "only this many training images of each class")

    opt: Annotated[Literal["sgd", "sgd_nesterov", "rmsprop", "adamw"], AnyCase] = setting(
        "sgd", "optimiser"
    )
    lr: Amount = setting(0.1, "initial learning rate")
    momentum: Share = setting(0.9, "momentum of SGD and RMSprop")
    weight_decay: Amount = setting(1e-4, "weight decay")
    norm_weight_decay: Amount | None = setting(None, "another decay for normalisation layers")
    bias_weight_decay: Amount | None = setting(None, "another decay for biases")
    transformer_embedding_decay: Amount | None = setting(
        None, "another decay for class tokens and position embeddings"
    )
    clip_grad_norm: Annotated[float, Field(gt=0)] | None = setting(None, "largest gradient norm")

    lr_scheduler: Annotated[Literal["steplr", "cosineannealinglr", "exponentiallr"], AnyCase] = (
        setting("steplr", "schedule that follows the warm-up")
    )
    lr_step_size: Count = setting(30, "epochs between the steps of steplr")
    lr_gamma: Share = setting(0.1, "factor of each step, or of each epoch for exponentiallr")
    lr_min: Amount = setting(0.0, "final rate of cosineannealinglr")
    lr_warmup_epochs: CountFromZero = setting(0, "epochs of warm-up")
    lr_warmup_method: Annotated[Literal["constant", "linear"], AnyCase] = setting(
        "constant", "shape of the warm-up"
    )
    lr_warmup_decay: Share = setting(0.01, "factor at which the warm-up starts")

    label_smoothing: Share = setting(0.0, "label smoothing")
    mixup_alpha: Amount = setting(0.0, "Mixup's alpha; 0 is off")
    cutmix_alpha: Amount = setting(0.0, "CutMix's alpha; 0 is off")
    auto_augment: Annotated[AutoAugment | None, AnyCase] = setting(None, "automatic augmentation")
    ra_magnitude: Annotated[int, Field(ge=0, le=30)] = setting(9, "magnitude of RandAugment")
    augmix_severity: Annotated[int, Field(ge=1, le=10)] = setting(3, "severity of AugMix")
    random_erase: Share = setting(0.0, "probability of random erasing")
    ra_sampler: bool = setting(False, "repeated augmentation; distributed runs only")
    ra_reps: Annotated[int, Field(ge=1, le=100)] = setting(3, "repeats of --ra-sampler")

    interpolation: Annotated[Interpolation, AnyCase] = setting("bilinear", "resizing filter")
    train_crop_size: Pixels = setting(224, "side of a training crop")
    train_crop_scale: tuple[Share, Share] = setting(
        (0.08, 1.0), "least and greatest share of an image's area in a training crop"
    )
    val_resize_size: Pixels = setting(256, "shorter side of a validation image before cropping")
    val_crop_size: Pixels = setting(224, "side of the central validation crop")

    model_ema: bool = setting(False, "also keep and validate a moving average of the model")
    model_ema_steps: Count = setting(32, "steps between updates of the average")
    model_ema_decay: Share = setting(0.99998, "decay of the average")

    world_size: Count = setting(1, "processes that share the run; torchrun sets this")
    sync_bn: bool = setting(False, "synchronised batch norm; distributed runs only")

    @field_validator("amp_dtype")
    @classmethod
    def _only_with_amp(cls, typed: str, info: ValidationInfo) -> str:
        return typed if info.data.get("amp") else "float16"  # so that fp32 is one recipe

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not 0 < self.train_crop_scale[0] <= self.train_crop_scale[1]:
            raise ValueError("train_crop_scale should be above 0, with the smaller share first")
        if self.auto_augment and self.interpolation not in get_args(Interpolation)[:4]:
            raise ValueError(f"With auto_augment, interpolation cannot be {self.interpolation}")
        if self.opt == "sgd_nesterov" and self.momentum == 0:
            raise ValueError("opt sgd_nesterov needs a momentum above 0")
        return self


class Launch(Settings):
    """Where and how to run (free to change between launches)"""

    data_path: Location = setting(None, "the dataset")
    output_dir: Location = setting(None, "the run folder; if unset, runs/MODEL-VARIANT[-seedN]")
    resume: Location = setting(
        None, "continue a checkpoint or run folder, with its seed and settings"
    )
    start_epoch: CountFromZero = setting(0, "epoch at which a new run joins the schedule")
    test_only: bool = setting(False, "only evaluate --resume or --weights")
    class_order: Annotated[Literal["numeric", "text"] | None, AnyCase] = setting(
        None, "how numbered classes were ordered, for weights that do not name their classes"
    )
    device: Annotated[str, AnyCase] = setting("cuda", "cuda, cuda:N or cpu")
    workers: Annotated[int, Field(ge=0, le=1024)] | None = setting(
        None, "parallel image decoders; if unset, follows the usable cores"
    )
    print_freq: Count = setting(10, "steps between progress reports")
    checkpoint_minutes: Amount = setting(5.0, "time between checkpoints within an epoch")
    channels_last: bool | None = setting(None, "channels-last memory; if unset, tuning chooses")
    compile: bool | None = setting(None, "compile the step; if unset, tuning chooses")
    cuda_graph: bool | None = setting(None, "replay the step as a graph; if unset, tuning chooses")
    tune_minutes: Annotated[float, Field(gt=0, le=1440)] = setting(
        15.0, "time that tuning allows each form of the step"
    )
    stall_minutes: Annotated[float, Field(gt=0, le=1e6)] = setting(
        15.0, "time without progress after which a run is ended"
    )
    patience_minutes: Amount = setting(1440.0, "time for which a study retries without progress")
    use_deterministic_algorithms: bool = setting(False, "bit-identical results on a GPU too")
    dist_url: str = setting("env://", "where distributed processes meet")
    backend: Annotated[Literal["pil", "tensor"], AnyCase] = setting("pil", "accepted; no effect")
    use_v2: bool = setting(False, "accepted; no effect")
    cache_dataset: bool = setting(False, "accepted; no effect, as the index is always cached")


class TrainConfig(Launch, Recipe, Subject):
    """All the settings of one run."""

    @classmethod
    def of(cls, values: Mapping[str, Any], source: object = "Invalid setting") -> Self:
        """Validate `values`, blaming `source` for what is wrong with them."""
        try:
            return cls(**values)
        except ValidationError as error:
            raise InputError(f"{source}: {_explain(error)}") from None

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def recipe(self) -> dict[str, Any]:
        """What decides the result, apart from model, variant, seed and data."""
        return {name: getattr(self, name) for name in Recipe.model_fields}

    def recorded(self) -> dict[str, Any]:
        """The settings as stored with a run: those that hold wherever its folder is moved."""
        return self.model_dump(mode="json", exclude={"output_dir", "resume", "test_only"})

    def changes_since(self, earlier: "TrainConfig", lengths: Collection[int] = ()) -> list[str]:
        """Why these settings cannot continue a run begun with `earlier`; empty if they can.

        Epochs may grow, or go back as far as the shortest of the run's earlier `lengths`.
        """
        fixed = ["model", "variant", "seed", *Recipe.model_fields]
        # The cosine's length and the moving average's rate both depend on the epoch count.
        extensible = self.lr_scheduler != "cosineannealinglr" and not self.model_ema
        if extensible and self.epochs >= min([earlier.epochs, *lengths]):
            fixed.remove("epochs")
        return [
            f"{name} was {getattr(earlier, name)} and is now {getattr(self, name)}"
            for name in fixed
            if getattr(earlier, name) != getattr(self, name)
        ]

    def required_data_path(self) -> Path:
        if self.data_path is None:
            raise InputError("No dataset was given. Add --data-path FOLDER.")
        if not self.data_path.exists():
            raise DatasetError(f"There is no dataset at {self.data_path}. Check --data-path.")
        return self.data_path


def expand_shorthand(values: Mapping[str, Any], source: object) -> dict[str, Any]:
    """Turn `pad_channel` into the variant that it stands for, and let `amp_dtype` imply `amp`."""
    expanded = {"amp": True, **values} if "amp_dtype" in values else dict(values)
    if "pad_channel" not in expanded:
        return expanded
    typed = expanded.pop("pad_channel")
    try:
        wanted = TypeAdapter(bool).validate_python(typed)
    except ValidationError:
        raise InputError(f"{source}: pad_channel should be true or false, not {typed!r}.") from None
    expanded.setdefault("variant", "pad-channel" if wanted else "baseline")
    variant = TrainConfig.of({"variant": expanded["variant"]}, source).variant
    if (variant == "pad-channel") != wanted:
        raise InputError(f"{source}: pad_channel contradicts variant {variant}. Give only one.")
    return expanded


def _explain(error: ValidationError) -> str:
    problems = []
    for problem in error.errors():
        reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if problem["type"] == "literal_error":
            reason += "." + suggest(str(problem["input"]), reason.split("'")[1::2])
        if problem["loc"]:
            reason = f"{problem['loc'][0]} is {problem['input']!r:.80}: {reason}"
        problems.append(reason)
    return "; ".join(problems)
