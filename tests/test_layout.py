"""The package's rooms, as docs/code.md draws them."""

import ast
from collections import Counter

from tests.helpers import ROOT

PACKAGE = ROOT / "padchannel"
# A package imports only from the lines below its own.
LAYERS = [
    {"__init__", "__main__"},
    {"cli"},
    {"study"},
    {"training", "inspection"},
    {"evaluation"},
    {"hardware", "analysis"},
    {"data", "nn", "runs"},
    {"config_files", "child"},
    {"watchdog"},
    {"config", "terminal", "signals", "caches", "files"},
    {"registry"},
    {"errors"},
]
ONLY = {"nn": {"registry", "errors"}, "analysis": {"runs", "nn", *set().union(*LAYERS[-5:])}}


def imported_parts(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{file} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [(prefix + alias.name).split(".") for alias in node.names]
            yield from (name[1] for name in names if name[0] == "padchannel")


def test_imports_run_one_way():
    depth = {part: number for number, layer in enumerate(LAYERS) for part in layer}
    for file in PACKAGE.rglob("*.py"):
        part = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for other in set(imported_parts(file)) - {part}:
            assert depth[other] > depth[part] and other in ONLY.get(part, depth), (file, other)


def test_each_folder_fits_in_a_glance():
    modules = Counter(file.parent for file in PACKAGE.rglob("*.py"))
    assert max(modules.values()) <= 14, modules.most_common(1)


def test_the_map_names_every_package():
    text = (ROOT / "docs/code.md").read_text()
    assert all(f"{file.parent.name}/" in text for file in PACKAGE.rglob("__init__.py"))
