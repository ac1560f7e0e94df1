"""Each page's Python blocks run, top to bottom, in a folder that has only the sample files."""

import re
import runpy
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FRAMEWORKS = re.compile(
    r"^\s*(import|from) (tensorflow|keras|torch|lightning|jax|ray)\b|plait\.(to_\w+|on_ray)\(", re.M
)


def pages():
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]:
        text = path.read_text("utf-8")
        # Blank lines stand in for the prose, so that a traceback has the page's line numbers.
        blocks = [
            "\n" * text.count("\n", 0, found.start(1)) + found[1]
            for found in re.finditer(r"^```python\n(.*?)^```", text, re.S | re.M)
        ]
        if blocks:
            marks = [pytest.mark.heavy] if FRAMEWORKS.search("\n".join(blocks)) else []
            yield pytest.param(path, blocks, id=str(path.relative_to(ROOT)), marks=marks)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    runpy.run_path(str(ROOT / "examples/samples.py"))["write_all"](folder := tmp_path_factory.mktemp("samples"))
    return folder


@pytest.mark.parametrize(("path", "blocks"), list(pages()))
def test_the_code_of_a_page_runs(path, blocks, samples, tmp_path, monkeypatch):
    shutil.copytree(samples, tmp_path / "samples")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__page__"}
    for block in blocks:
        exec(compile(block, str(path), "exec"), names)
