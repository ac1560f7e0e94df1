"""The ``plait`` command. Each subcommand is a file of this folder."""

from __future__ import annotations

import io
import os
import sys
import warnings
from typing import Any

import click

import plait
from plait._cli import cache, head, index, inspect, repair, verify, view
from plait._cli.terminal import DAMAGED, TROUBLE, complain
from plait._core import faults
from plait._core.errors import DataLossError

# What a shell reports for a program that SIGINT or SIGPIPE has ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


class _Commands(click.Group):
    """Turns what a user can cause into one line and an exit code."""

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_: complain(str(message), "Warning")
                return super().invoke(ctx)
        except BrokenPipeError:
            # Python flushes standard output as it exits, and would complain then.
            with faults.suppress(OSError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), sys.stdout.fileno())
            ctx.exit(_PIPE_CLOSED)
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)
        except DataLossError as error:
            complain(str(error))
            ctx.exit(DAMAGED)
        except (OSError, ValueError, ImportError) as error:
            complain(str(error))
            ctx.exit(TROUBLE)


@click.group(
    cls=_Commands,
    commands=[module.command for module in (inspect, head, view, verify, repair, index, cache)],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(plait.__version__, prog_name="plait", message="%(prog)s %(version)s")
def main() -> None:
    """Look into training data and check it, and mend TFRecord files.

    FILES are paths, folders, quoted patterns, name@N shard specs or URLs. Their format is detected: TFRecord,
    ArrayRecord, TFDS, tar, Parquet, CSV, JSON Lines, tokens, or a folder of pictures, sound or video.

    The exit code is 0 for success, 1 if a file is damaged, and 2 for any other trouble.
    """
