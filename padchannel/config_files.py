"""Where settings come from: checkpoints, YAML files and flags, and which of them wins."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import yaml

from padchannel.config import ALIASES, Recipe, TrainConfig, expand_shorthand
from padchannel.errors import InputError, suggest

MAX_BYTES = 1_000_000
MAX_EXTENDS = 16

_PACKAGE = Path(__file__).parent
# A wheel carries the configs inside the package; a checkout has them beside it.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

_KEYS = [*TrainConfig.model_fields, "pad_channel", "extends"]
_KEY_OF_ALIAS = {alias.lstrip("-"): key for alias, key in ALIASES.items()}


def resolve(
    file: Mapping[str, Any],
    flags: Mapping[str, Any],
    load: Callable[[TrainConfig], tuple[Any, Mapping[str, Any]]] = lambda _: (None, {}),
) -> tuple[TrainConfig, Any]:
    """Defaults < checkpoint < file < flags. Every command gets its settings here.

    `load` opens the checkpoint that the file and flags name, and says which settings it passes on.
    """
    given = {**file, **flags}
    checkpoint, inherited = load(TrainConfig.of(given))
    return TrainConfig.of({**inherited, **given}), checkpoint


def find_config(name: str | Path, beside: Path = Path()) -> Path:
    """The file of that path, or else the shipped config of that name."""
    path = beside / name
    if path.exists() and not path.is_dir():
        return path
    shipped = {file.stem: file for file in SHIPPED.glob("*.yaml")}
    stem = str(name).removeprefix("configs/").removesuffix(".yaml")
    if stem in shipped:
        return shipped[stem]
    raise InputError(
        f"There is no config file {path}.{suggest(stem, shipped)} "
        f"The shipped ones are {', '.join(sorted(shipped))}."
    )


def read_config(name: str | Path, extra_keys: Collection[str] = ()) -> dict[str, Any]:
    """The checked settings that a file gives, over those of the files that it `extends`.

    The values of `extra_keys` are passed on as text, or as lists or a mapping of that.
    """
    path = first = find_config(name)
    values: dict[str, Any] = {}
    for _ in range(MAX_EXTENDS):
        layer = expand_shorthand(_read_mapping(_compose(path), path, [*_KEYS, *extra_keys]), path)
        parent = layer.pop("extends", None)
        extra = {key: layer.pop(key) for key in extra_keys if key in layer}
        values = TrainConfig.of(layer, path).model_dump(exclude_unset=True) | extra | values
        if parent is None:
            return values
        path = find_config(str(parent), beside=path.parent)
    raise InputError(f"{first}: 'extends' loops, or leads through over {MAX_EXTENDS} files.")


def _read_mapping(
    document: yaml.Node | None, path: Path, known: list[str], depth: int = 1
) -> dict[str, Any]:
    """Keys and values as typed. The settings' own types, not YAML's, decide what `1e-4` is."""
    if not isinstance(document, yaml.MappingNode):
        subject = path if depth == 1 else f"{path}: the sweep"
        raise InputError(f"{subject} holds no settings. Write one 'key: value' on each line.")
    values: dict[str, Any] = {}
    for key_node, value_node in document.value:
        where = f"{path}, line {key_node.start_mark.line + 1}"
        typed = str(_value(key_node, where))
        key = typed.strip().lower().lstrip("-").replace("-", "_").replace(" ", "_")
        key = _KEY_OF_ALIAS.get(key, key)
        if depth > 1 and key in _KEYS and key not in known:
            raise InputError(f"{where}: '{key}' is not part of the recipe, so it cannot be swept.")
        if depth == 1 and key in ("models", "variants", "seeds", "sweep") and key not in known:
            single = "one value of each setting" if key == "sweep" else f"'{key[:-1]}'"
            raise InputError(
                f"{where}: '{key}' belongs in a study file, for `padchannel study`. "
                f"A single run takes {single}."
            )
        if key not in known:
            hint = " Did you mean 'lr'?" if key == "learning_rate" else suggest(key, known)
            raise InputError(f"{where}: unknown key '{typed}'.{hint or ' See --help for all.'}")
        if key in values:
            raise InputError(f"{where}: duplicate key '{key}'. Keep one of the two.")
        if key == "sweep":
            values[key] = _read_mapping(value_node, path, list(Recipe.model_fields), depth=2)
        else:
            values[key] = _value(value_node, where, depth)
    return values


def _compose(path: Path) -> yaml.Node | None:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is too large for a config: the limit is {MAX_BYTES:,} bytes.")
    # Text pasted from a web page has no-break spaces, which YAML takes for letters.
    content = content.replace(":\N{NO-BREAK SPACE}".encode(), b": ")
    try:
        # Composing recurses in C, and a long file could nest deeply enough to overflow the stack.
        if len(content) > 2000:
            check_depth(content, path)
        return yaml.compose(content, yaml.CSafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"{path}, line {line}: not valid YAML ({error.problem}). "
            "Write one 'key: value' on each line, and start comments with '#'."
        ) from None
    except yaml.YAMLError:
        raise InputError(f"{path} is not a text file in UTF-8. Save it as UTF-8.") from None


def check_depth(content: bytes, path: Path) -> None:
    depth = 0
    for event in yaml.parse(content, yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > 8:
            raise InputError(f"{path} is nested too deeply. Settings are a flat list of keys.")


def _value(node: yaml.Node, where: str, depth: int = 1) -> Any:
    if isinstance(node, yaml.ScalarNode):
        unset = node.tag.endswith(":null") or node.value.lower() == "none"
        return None if unset else node.value
    if depth and isinstance(node, yaml.SequenceNode):
        return [_value(item, where, depth - 1) for item in node.value]
    raise InputError(f"{where}: a setting is one value or a list of them. Remove the nesting.")
