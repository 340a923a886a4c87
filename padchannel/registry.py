"""The variants and the users' own models, and the plugins that add to them. Imports no torch."""

import hashlib
import pkgutil
import re
import sys
import traceback
import types
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from padchannel.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])
TIMM = "timm/"

_SHIPPED = "padchannel.nn.variants"
_FIRST = ("baseline", "pad-channel")
_variants: dict[str, Callable[..., Any]] = {}
models: dict[str, Callable[..., Any]] = {}
plugins: dict[str, str] = {}
"""The SHA-256 of each plugin that this process has run, by its path or its module's name."""


def register_model(name: str) -> Callable[[Function], Function]:
    """Decorates a function or class that takes `num_classes` and returns a new nn.Module."""
    return partial(_register, models, _checked(name))


def register_variant(name: str) -> Callable[[Function], Function]:
    """Decorates a function of a model's `survey` and of `zero_init`, which changes it in place."""
    return partial(_register, _variants, _checked(name).replace("_", "-"))


def variant_names() -> tuple[str, ...]:
    """The paper's two variants, then the others in alphabetical order."""
    return (*_FIRST, *sorted({*_shipped_variants(), *_variants}.difference(_FIRST)))


def variant_function(name: str) -> Callable[..., Any]:
    return _variants.get(name) or import_module(f"{_SHIPPED}.{name.replace('-', '_')}").apply


def load_plugin(typed: str) -> str:
    """Run a user's file or module. Returns the name by which another process finds it."""
    is_file = typed.lower().endswith(".py") or "/" in typed
    name = str(Path(typed).expanduser().resolve()) if is_file else typed
    if name in plugins:
        return name
    try:
        if is_file:
            source = Path(name).read_bytes()
            module = sys.modules["padchannel_plugin"] = types.ModuleType("padchannel_plugin")
            module.__file__ = name
            sys.path.append(str(Path(name).parent))  # for the files beside it
            exec(compile(source, name, "exec"), vars(module))
        else:
            sys.path.append(str(Path.cwd()))
            source = Path(import_module(name).__file__ or "").read_bytes()
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
        where = f", at {frames[-1].filename} line {frames[-1].lineno}" if frames else ""
        raise InputError(
            f"The plugin {typed} cannot be loaded{where}: {type(error).__name__}: {error}"
        ) from None
    plugins[name] = hashlib.sha256(source).hexdigest()
    return name


@cache
def _shipped_variants() -> set[str]:
    modules = pkgutil.iter_modules([str(Path(__file__).parent / "nn" / "variants")])
    return {module.name.replace("_", "-") for module in modules}


def _checked(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w-]*", name, re.ASCII):
        raise InputError(
            'Give a name of letters, digits, _ and -, as in @register_model("my_net").'
        )
    return name.lower()


def _register(table: dict[str, Any], name: str, function: Function) -> Function:
    """A name that meant two things would mislabel runs."""
    shipped = table is _variants and name in _shipped_variants()
    if name in table or (shipped and not function.__module__.startswith(_SHIPPED)):
        raise InputError(f"The name '{name}' is taken. Choose another.")
    table[name] = function
    return function
