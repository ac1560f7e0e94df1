"""Builds an sdist and a wheel from it, installs the wheel outside the checkout, and runs the five jobs there."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MOST_MEGABYTES = 100


def run(*command: object, folder: Path) -> str:
    return subprocess.run(list(map(str, command)), cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file() and not path.is_symlink()) / 1e6


def check(python: str, from_git: bool, folder: Path) -> None:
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--git", action="store_true", help="install the last commit by its git URL instead")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        check(options.python, options.git, Path(scratch))
