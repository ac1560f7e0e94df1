import io
import re
import sys
import threading

import pytest

from plait._core.system import progress as bars
from plait._core.system.progress import progress


class Terminal(io.StringIO):
    now = 0.0

    def isatty(self):
        return True

    def frames(self):
        return [frame for frame in re.sub(r"\x1b\[[\d;]*m", "", self.getvalue()).split("\r") if frame]


@pytest.fixture
def screen(monkeypatch):
    screen = Terminal()
    monkeypatch.setattr(bars, "monotonic", lambda: screen.now)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    # pytest puts its own standard error back between a fixture and its test.
    screen.attach = lambda: monkeypatch.setattr(sys, "stderr", screen)
    return screen


def test_a_bar_appears_only_after_a_moment_and_is_erased(screen):
    screen.attach()
    with progress("Indexing \x1b[2J" + "x" * 200, 4_000_000) as advance:
        advance(1_000_000)
        assert not screen.getvalue()
        screen.now = 2
        advance(1_000_000)
        advance(1)
    bar, blank = screen.frames()
    assert bar.startswith("Indexing \\x1b[2J") and bar.endswith("50% of 4.0 MB  1.0 MB/s  0:02 left")
    assert len(bar) < 80 and blank == " " * len(bar)


def test_nothing_is_written_to_a_pipe(screen, capsys):
    with progress("Indexing", 10) as advance:
        screen.now = 5
        advance(5)
    assert capsys.readouterr() == ("", "")


def test_a_notebook_gets_a_bar(screen, monkeypatch):
    stream = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})()
    monkeypatch.setattr(sys, "stderr", stream)
    with progress("Saving", None, "elements") as advance:
        screen.now = 5
        advance(5000)
    assert "5,000 elements" in stream.getvalue()


def test_nested_and_background_bars_share_one_line(screen):
    screen.attach()

    def background():
        with progress("inner", 2) as advance:
            for _ in range(2):
                screen.now += 1.5
                if not screen.frames():
                    outer(1)
                advance(1)

    with pytest.raises(KeyError), progress("outer", 2) as outer:
        thread = threading.Thread(target=background)
        thread.start()
        thread.join()
        outer(1)
        raise KeyError
    assert [frame[:5] for frame in screen.frames()] == ["outer", "inner", " " * 5, "outer", " " * 5]


def test_a_closed_terminal_is_no_error(screen):
    screen.attach()
    with progress("Indexing", 10) as advance:
        screen.now = 5
        advance(1)
        screen.close()
        screen.now = 6
        advance(1)
    with progress("Indexing", 10) as advance:
        advance(1)
    assert bars._line.owner is None
