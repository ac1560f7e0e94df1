"""``plait cache``."""

from __future__ import annotations

import click

from plait._cli.terminal import counted
from plait._core.errors import printable
from plait._inspect.stages import table
from plait._storage import cache_folder
from plait._storage.cache_folder import size_text

_KINDS = {
    "index": "indexes",
    "sound": "indexes past damage",
    "inflated": "plain copies",
    "survey": "inferred specs",
    "partial": "unfinished files",
}


@click.group("cache", invoke_without_command=True, short_help="Show or clear plait's cache.")
@click.pass_context
def command(context: click.Context) -> None:
    """Show what plait keeps in its cache folder: indexes, inferred specs, and inflated or decoded copies of files.

    PLAIT_CACHE_DIR sets the folder. Everything in it is rebuilt when it is next needed.
    """
    if context.invoked_subcommand is not None:
        return
    entries = cache_folder.entries()
    click.secho(printable(cache_folder.folder()), bold=True)
    groups = {kind: [entry for entry in entries if entry.kind == kind] for kind in sorted({e.kind for e in entries})}
    lines = [
        (_KINDS.get(kind, kind), counted(len(group), "file"), size_text(sum(entry.size for entry in group)))
        for kind, group in {**groups, "in all": entries}.items()
    ]
    click.echo(table(lines, right=[1, 2]) if entries else "The cache is empty.")


@command.command("clear")
def clear() -> None:
    """Remove plait's own files from the folder, and no others."""
    removed = cache_folder.clear()
    size = size_text(sum(entry.size for entry in removed))
    click.echo(f"Removed {counted(len(removed), 'file')}, {size}, from {printable(cache_folder.folder())}.")
