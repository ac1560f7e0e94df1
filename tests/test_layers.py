"""Imports point one way."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "src/plait"
# A module may import from its own layer and those before it.
LAYERS = [
    ["_native"],
    ["_core"],
    ["_runtime"],
    ["_storage"],
    ["_media"],
    ["_steps", "_formats"],
    ["io", "image", "audio", "video"],
    ["_ops"],
    ["_iterator", "_misuse"],
    ["_dataset", "_readers", "_inspect"],
    ["_adapters", "testing"],
    ["__init__"],
    ["_cli", "__main__"],
]
RANKS = {name: rank for rank, names in enumerate(LAYERS) for name in names}


def imported(source):
    """The top-level parts of plait that the source imports, wherever in it."""
    for node in ast.walk(ast.parse(source)):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            names = [f"{node.module}.{name}" for name in names]
        for top, part, *_ in (f"{name}.".split(".") for name in names):
            if top == "plait":
                yield part if part in RANKS else "__init__"


def test_the_check_sees_every_form_of_import():
    source = "import plait\nfrom plait import Dataset, _native\ndef f():\n    from plait._ops.map import Map"
    assert list(imported(source)) == ["__init__", "__init__", "_native", "_ops"]


@pytest.mark.parametrize("layer", sorted({path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}))
def test_a_layer_imports_only_what_is_below_it(layer):
    paths = (PACKAGE / layer).rglob("*.py") if (PACKAGE / layer).is_dir() else [PACKAGE / layer]
    rank = RANKS[layer.removesuffix(".py")]
    assert [
        (path.name, part) for path in paths for part in imported(path.read_text("utf-8")) if RANKS[part] > rank
    ] == []


def test_kernels_know_nothing_of_python():
    kernels = [path for path in (PACKAGE.parent.parent / "native").glob("*/*.*") if path.parent.name != "bindings"]
    includes = [
        line for path in kernels for line in path.read_text("utf-8").splitlines() if line.startswith("#include")
    ]
    assert includes
    assert [line for line in includes if any(word in line.lower() for word in ("python", "nanobind", "numpy"))] == []
