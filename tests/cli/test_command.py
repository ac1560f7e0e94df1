import functools
import http.server
import json
import subprocess
import sys
import threading

import pytest
from support import write_records

import plait as package

READERS = ["inspect", "head", "verify", "index"]


def test_help_and_version(plait):
    assert plait("--version").stdout == f"plait {package.__version__}\n"
    for command in [*READERS, "view", "repair", "cache"]:
        assert f"  {command} " in plait("--help").stdout and "Usage:" in plait(command, "-h").stdout


@pytest.mark.parametrize("command", READERS)
def test_a_mistake_gets_one_line(plait, tmp_path, command):
    result = plait(command, tmp_path / "none-*", code=2)
    assert result.stdout == "" and result.stderr.startswith("Error: No file matches") and result.stderr.count("\n") == 1
    assert "Usage:" in plait(command, code=2).stderr


def test_outputs_that_cannot_be_written(plait, tmp_path):
    path = write_records(tmp_path / "a", [b"x"])
    for output in (tmp_path, tmp_path / "none" / "out", "memory://out"):
        plait("repair", path, output, code=2)
        plait("view", path, "-o", output, code=2)


def test_a_closed_pipe_is_quiet(tmp_path):
    path = write_records(tmp_path / "a", [{"x": "y" * 1000}] * 2000)
    command = [sys.executable, "-m", "plait", "head", "-n", "2000", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())
        process.stdout.close()
        assert (process.stderr.read(), process.wait(60)) == (b"", 141)


def test_the_plain_install_is_enough(tmp_path):
    sound, picture = b"RIFF\x24\0\0\0WAVEfmt \xff", b"\xff\xd8\xff\xe0"
    path = write_records(tmp_path / "a", [{"sound": sound, "picture": picture, "audio": [0.5] * 2000}])
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['PIL', 'av', 'matplotlib', 'simplejpeg', 'fsspec']));"
        "from plait._cli import main;"
        "main(['inspect', sys.argv[1]], standalone_mode=False); main(['view', sys.argv[1], '-o', sys.argv[2]])"
    )
    subprocess.run([sys.executable, "-c", program, path, tmp_path / "p.html"], check=True, timeout=60)
    page = (tmp_path / "p.html").read_text("utf-8")
    assert (page.count("<audio"), page.count("<img"), page.count("<polyline")) == (2, 1, 1)


@pytest.mark.heavy
def test_urls_work_and_their_credentials_are_not_shown(plait, tmp_path):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    write_records(tmp_path / "a", [{"n": n} for n in range(3)])
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            url = f"http://me:hunter2@127.0.0.1:{server.server_port}/a?token=hunter2"
            outputs = [plait(command, url).output for command in READERS]
            outputs.append(plait("repair", url, tmp_path / "b").output)
            outputs.append(plait("view", url, "-o", tmp_path / "p.html").output)
            assert all("3 records" in output or '{"n": [2]}' in output for output in outputs)
            ds = package.TFRecordDataset(url)
            outputs += [repr(ds), ds.explain(), ds._repr_html_(), (tmp_path / "p.html").read_text("utf-8")]
            outputs.append(plait("head", url.replace("/a?", "/none?"), code=2).output)
            assert "hunter2" not in "".join(outputs)
        finally:
            server.shutdown()
    assert (tmp_path / "b").read_bytes() == (tmp_path / "a").read_bytes()
