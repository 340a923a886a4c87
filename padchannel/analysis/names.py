"""Models and variants: from the names that people type to ours, and on to the paper's."""

import re
from collections.abc import Iterable, Sequence
from unicodedata import normalize

from padchannel.errors import InputError
from padchannel.registry import variant_names

BASELINE = "baseline"
PAD_CHANNEL = "pad-channel"
PAPER_MODELS = ("vgg11_bn", "vgg16_bn", "resnet18", "resnet50")
MAX_NAME_LENGTH = 100

_SUFFIXES = {PAD_CHANNEL: "PC", "pad-channel-all": "PC-all"}
_SYNONYMS = {
    "base": BASELINE,
    **{no + pc: BASELINE for no in ("wo", "without", "no") for pc in ("", "pc", "padchannel")},
    **{yes + pc: PAD_CHANNEL for yes in ("", "w", "with") for pc in ("pc", "padchannel")},
    "with": PAD_CHANNEL,
    "pcall": "pad-channel-all",
}
_FAMILIES = {"vgg": "VGG", "resnet": "ResNet", "densenet": "DenseNet"}
_FAMILY = re.compile(rf"({'|'.join(_FAMILIES)})(\d+)(bn)?")
_PLAIN = re.compile(r"[\w /+-]+", re.ASCII)


def squash(text: str) -> str:
    """The letters and digits of a name, which is what stays the same however it is typed."""
    return re.sub(r"[\W_]", "", text).casefold()


def parse_names(model: str, variant: str | None) -> tuple[str, str]:
    """Our names for a model and variant. The variant may be the model's suffix: VGG11-BN-PC."""
    model, suffix = _split_suffix(_tidy(model, "model"))
    if variant is None or (suffix and not variant.strip()):
        return _parse_model(model), suffix or BASELINE
    variant = _tidy(variant, "variant")
    variant = _known_variant(variant) or variant.lower()
    if suffix not in (None, variant):
        raise InputError(f"the model's name says '{suffix}' but the variant is '{variant}'")
    return _parse_model(model), variant


def model_title(model: str) -> str:
    if match := _FAMILY.fullmatch(model.replace("_bn", "bn")):
        family, depth, batch_norm = match.groups()
        return f"{_FAMILIES[family]}{depth}{'-BN' if batch_norm else ''}"
    return model


def variant_title(variant: str) -> str:
    titles = {BASELINE: "Baseline", PAD_CHANNEL: "PadChannel", "pad-channel-all": "PadChannel-all"}
    return titles.get(variant, variant)


def architecture_title(model: str, variant: str) -> str:
    """A row's name in the paper's style: ResNet50, ResNet50-PC."""
    suffix = "" if variant == BASELINE else f"-{_SUFFIXES.get(variant, variant)}"
    return model_title(model) + suffix


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def in_model_order(models: Iterable[str]) -> list[str]:
    return _ordered(models, PAPER_MODELS)


def in_variant_order(variants: Iterable[str]) -> list[str]:
    return _ordered(variants, (BASELINE, PAD_CHANNEL, *variant_names()))


def slug(name: str) -> str:
    """A name that is safe as a file's, and in a LaTeX or Markdown link to it."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:60].strip("-") or "unnamed"


def numbered_apart(names: Iterable[str]) -> list[str]:
    """The names in order, with -2, -3 and so on after those that came before."""
    taken: dict[str, None] = {}
    for name in names:
        candidate, number = name, 1
        while candidate in taken:
            number += 1
            candidate = f"{name}-{number}"
        taken[candidate] = None
    return list(taken)


def _ordered(names: Iterable[str], first: tuple[str, ...]) -> list[str]:
    return sorted(
        set(names), key=lambda name: (first.index(name) if name in first else len(first), name)
    )


def _tidy(name: str, kind: str) -> str:
    name = " ".join(re.sub("[\u2010-\u2015\u2212]", "-", normalize("NFKC", name)).split())
    if not name:
        raise InputError(f"the {kind} is empty; fill it in on every row")
    if len(name) > MAX_NAME_LENGTH:
        raise InputError(f"the {kind}'s name is longer than {MAX_NAME_LENGTH} characters")
    if "\ufffd" in name or not name.isprintable():
        raise InputError(
            f"the {kind} {name!r} has unprintable characters; retype it, and save as UTF-8"
        )
    return name


def _known_variant(text: str) -> str | None:
    known = {squash(name): name for name in variant_names()} | _SYNONYMS
    return known.get(squash(text))


def _split_suffix(name: str) -> tuple[str, str | None]:
    for separator in re.finditer(r"(?<=.)[ _+(-]+", name):
        suffix = name[separator.end() :]
        # "base" ends the names of real models, such as convnext_base.
        if squash(suffix) != "base" and (variant := _known_variant(suffix)):
            return name[: separator.start()], variant
    return name, None


def _parse_model(name: str) -> str:
    if not _PLAIN.fullmatch(name) or not name[0].isalnum():
        return name
    if "+" not in name and (match := _FAMILY.fullmatch(squash(name))):
        family, depth, batch_norm = match.groups()
        return f"{family}{depth}{'_bn' if batch_norm else ''}"
    return re.sub(r"[ -]", "_", name.lower())
