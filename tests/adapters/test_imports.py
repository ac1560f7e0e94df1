import subprocess
import sys

import pytest

import plait


def test_no_framework_is_imported_until_an_adapter_is_called():
    code = (
        "import sys, plait; plait.to_jax, plait.to_keras, plait.to_tensorflow, plait.to_torch;"
        "print(*{'jax', 'keras', 'tensorflow', 'torch'} & set(sys.modules), end='')"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout == b""


@pytest.mark.parametrize("framework", ["jax", "keras", "tensorflow", "torch"])
def test_a_missing_framework_gives_the_install_command(framework, monkeypatch):
    monkeypatch.setitem(sys.modules, framework, None)
    with pytest.raises(ImportError, match=f"pip install {framework}"):
        getattr(plait, f"to_{framework}")(plait.Dataset.range(3))
