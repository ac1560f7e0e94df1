"""The public names and their parameters. A line of golden/api.txt is a promise: lines are added, never changed."""

import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

MODULES = ["plait", "plait.io", "plait.image", "plait.audio", "plait.video", "plait.testing"]


def parameters(function):
    signature = inspect.signature(function)
    bare = [one.replace(annotation=one.empty) for one in signature.parameters.values() if one.name != "self"]
    return re.sub(
        r"<function .*?>", "<function>", str(signature.replace(parameters=bare, return_annotation=signature.empty))
    )


def public():
    """Each public name with its value, and whether users call it."""
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            value = getattr(module, name)
            yield (
                f"{module.__name__}.{name}",
                value,
                callable(value) and name not in ("Dataset", "Iterator", "StateError"),
            )
            for member in sorted(vars(value)) if isinstance(value, type) else ():
                found = getattr(value, member)
                if not member.startswith("_") and (inspect.isfunction(found) or isinstance(found, property)):
                    yield f"{module.__name__}.{name}.{member}", found, callable(found)


def listing():
    return [
        name + (parameters(value) if called else f" = {value}" if isinstance(value, int) else "")
        for name, value, called in public()
    ]


def test_names_and_parameters_are_the_promised_ones():
    """A later line for the same name may only add parameters at the end."""
    promised = {}
    for line in (Path(__file__).parent / "golden/api.txt").read_text().splitlines():
        name = re.match(r"[\w.]+", line)[0]
        assert name not in promised or line.startswith(promised[name].removesuffix(")") + ", ")
        promised[name] = line
    assert sorted(listing()) == sorted(promised.values())


def test_every_public_name_has_an_example():
    exempt = ("TFRecordWriter.", "Ragged.")  # shown in their class's example
    undocumented = [
        name for name, value, _ in public() if not isinstance(value, int) and ">>>" not in (value.__doc__ or "")
    ]
    assert [name for name in undocumented if not any(part in name for part in exempt)] == []


@pytest.mark.parametrize("module", MODULES)
def test_importing_loads_no_framework_or_extra(module):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = set(
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    )
    assert module in loaded
    assert not loaded & {
        "tensorflow",
        "keras",
        "torch",
        "jax",
        "ray",
        "fsspec",
        "PIL",
        "av",
        "pyarrow",
        "matplotlib",
        "rich",
        "click",
    }


@pytest.mark.parametrize(
    ("shape", "step"),
    [("4, 4", "image.Resize(2)"), ("9", "audio.RandomExcerpt(2)"), ("4, 1, 1, 1", "video.RandomClip(2)")],
)
def test_each_module_of_steps_works_without_the_others(shape, step):
    dataset = f"plait.Dataset.from_tensors(numpy.ones([{shape}])).augment(plait.{step})"
    code = f"import numpy, plait; print(len(next(iter({dataset}))))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "2"
