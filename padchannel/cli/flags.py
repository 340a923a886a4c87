"""Flags made from the declarations in config.py."""

import argparse
from collections.abc import Collection, Mapping
from typing import Any, Literal, get_args, get_origin

from padchannel.config import ALIASES, Launch, Recipe, Subject, TrainConfig, expand_shorthand
from padchannel.config_files import read_config, resolve

WEIGHTS_HELP = {
    "plugin": "a Python file or module that registers the model or the variant",
    "model": "the architecture; needed only if the checkpoint cannot tell",
    "variant": "padding method; needed only if the checkpoint cannot tell",
}


def add_settings(
    parser: argparse.ArgumentParser,
    names: Collection[str],
    help: dict[str, str] | None = None,
    titled: bool = True,
) -> None:
    """Add a flag for each named setting. One that is not typed leaves no value behind."""
    for section in (Subject, Launch, Recipe):
        group = parser.add_argument_group(section.__doc__) if titled else parser
        for name, field in section.model_fields.items():
            if name not in names:
                continue
            options: dict[str, Any] = {"default": argparse.SUPPRESS}
            text = field.description or ""
            if choices := _choices(field.annotation):
                text += f": {', '.join(choices)}"
            if field.annotation in (bool, bool | None):
                options["action"] = argparse.BooleanOptionalAction
            else:
                options["metavar"] = name.rpartition("_")[2].upper()
                text += "" if field.default is None else f" (default: {field.default})"
            if get_origin(field.annotation) is tuple:
                options |= {"nargs": 2, "metavar": ("MIN", "MAX")}
            flag = "--" + name.replace("_", "-")
            short = [alias for alias, meaning in ALIASES.items() if meaning == name]
            group.add_argument(flag, *short, help=(help or {}).get(name, text), **options)
            if name == "variant":
                group.add_argument(
                    "--pad-channel",
                    action="store_true",
                    default=argparse.SUPPRESS,
                    help="short for --variant pad-channel",
                )


def add_training_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", help="a YAML file of settings, or a shipped one: resnet50, ...")
    add_settings(parser, TrainConfig.model_fields)


def training_settings(arguments: argparse.Namespace) -> tuple[TrainConfig, Any]:
    """The settings of `train` or `tune`, and the checkpoint that they name, if any."""

    def load(given: TrainConfig) -> tuple[Any, Mapping[str, Any]]:
        if given.resume is None and not given.test_only:
            return None, {}
        from padchannel.evaluation.command import open_for_test_only
        from padchannel.training.resume import open_for_resume

        return (open_for_test_only if given.test_only else open_for_resume)(given)

    file = read_config(arguments.config) if arguments.config else {}
    return resolve(file, typed_settings(arguments), load)


def typed_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """The settings that the command line gives, still as text."""
    known = {*TrainConfig.model_fields, "pad_channel"}
    typed = {name: value for name, value in vars(arguments).items() if name in known}
    return expand_shorthand(typed, "The command line")


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in _choices(part)]
