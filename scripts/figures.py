"""Draws the manual's pictures again, by running the pages that show them."""

import contextlib
import re
import runpy
import shutil
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    runpy.run_path(str(ROOT / "examples/samples.py"), run_name="__main__")
    for page in (ROOT / "docs/guide").glob("*.md"):
        text = page.read_text("utf-8")
        if pictures := re.findall(r"!\[.*\]\((\S+\.png)\)", text):
            exec("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.S | re.M)), {})
            for name in pictures:
                shutil.copyfile(name, page.with_name(name))
