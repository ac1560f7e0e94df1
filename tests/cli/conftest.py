import json

import pytest
from click.testing import CliRunner

from plait._cli import main


@pytest.fixture
def plait():
    """Runs the command in this process, and checks its exit code."""

    def run(*arguments, code=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture
def manifest(real):
    """What TensorFlow reads from each real file."""
    return {real / entry["file"]: entry for entry in json.loads((real / "manifest.json").read_text())}
