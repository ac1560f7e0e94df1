"""Builds an sdist and a wheel from it, installs the wheel outside the checkout, and runs the five jobs there."""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MOST_MEGABYTES = 100
EXTRAS = "image,audio,video,arrow,array-record,plot,remote,s3,gcs,ray"


def run(*command: object, folder: Path) -> str:
    return subprocess.run(list(map(str, command)), cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file() and not path.is_symlink()) / 1e6


def check(python: str, from_git: bool, extras: bool, folder: Path) -> None:
    run(python, "-m", "venv", "env", folder=folder)
    scripts, empty = folder / "env" / ("Scripts" if sys.platform == "win32" else "bin"), megabytes(folder / "env")
    pip = [scripts / "python", "-m", "pip", "--quiet", "--disable-pip-version-check"]
    source: object = f"git+{ROOT.as_uri()}"
    if not from_git:
        make_sdist = "import sys, scikit_build_core.build as backend; backend.build_sdist(sys.argv[1])"
        run(sys.executable, "-c", make_sdist, folder, folder=ROOT)
        run(*pip, "wheel", "--no-deps", *folder.glob("*.tar.gz"), folder=folder)
        (source,) = folder.glob("*.whl")
    run(*pip, "install", source, folder=folder)
    size = megabytes(folder / "env") - empty
    print(f"{getattr(source, 'name', 'The git URL')} installs {size:.0f} MB with its dependencies")
    print(run(scripts / "plait", "--version", folder=folder), end="")
    print(run(scripts / "python", ROOT / "examples/demo.py", "--generated", folder=folder))
    if size > MOST_MEGABYTES:
        sys.exit(f"The plain install is over {MOST_MEGABYTES} MB.")
    if extras:
        run(*pip, "install", f"plait[{EXTRAS}]", folder=folder)
        run(scripts / "python", ROOT / "examples/samples.py", folder=folder)
        for name in ("index", "guide/data", "guide/augmenting", "guide/mixtures", "guide/faster", "reference/media"):
            blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / f"docs/{name}.md").read_text("utf-8"), re.S | re.M)
            run(scripts / "python", "-c", "\n".join(blocks), folder=folder)
        print("With the extras, the manual's code runs")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--git", action="store_true", help="install the last commit by its git URL instead")
    parser.add_argument("--extras", action="store_true", help="then add every extra, and run pages of the manual")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        check(options.python, options.git, options.extras, Path(scratch))
