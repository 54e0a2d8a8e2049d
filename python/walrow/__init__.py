"""PostgreSQL's changes and past tables, from its write-ahead log.

`wal` is a folder of segments, a backup repository, a bucket's URL, or a list of those. The options are those of the
command, with underscores; `start` and `end` are its `--from` and `--to`.

Whatever cannot be recovered raises `LossError` at the end, unless `allow_loss` is true. It is then in `losses`.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ._native import VERSION as __version__
from ._native import Batch, Batches, Error, Lines, LossError, UsageError
from ._options import DecodeOptions, ExportOptions, Paths, arguments

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from . import spark as spark

__all__ = [
    "Batch",
    "Batches",
    "Error",
    "Events",
    "LossError",
    "UsageError",
    "__version__",
    "changes",
    "events",
    "export",
]


def changes(wal: Paths | None = None, *, allow_loss: bool = False, **options: Unpack[DecodeOptions]) -> Batches:
    """One table's changes in commit order, with `_op`, `_xid`, `_commit_time`, `_position` and `_unchanged`."""
    return Batches(False, arguments(wal, options, DecodeOptions.__optional_keys__), allow_loss, None)


def export(wal: Paths | None = None, *, allow_loss: bool = False, **options: Unpack[ExportOptions]) -> Batches:
    """One table's rows as they were `at` a moment."""
    return Batches(True, arguments(wal, options, ExportOptions.__optional_keys__), allow_loss, None)


def events(wal: Paths | None = None, *, allow_loss: bool = False, **options: Unpack[DecodeOptions]) -> Events:
    """The changes of any tables, each as the dict of its line in the `json` format."""
    return Events(Lines(arguments(wal, options, DecodeOptions.__optional_keys__), allow_loss))


class Events(Iterator[dict[str, Any]]):
    """It can be read once."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._ready: Iterator[bytes] = iter(())
        self._unfinished = b""

    def __next__(self) -> dict[str, Any]:
        while (line := next(self._ready, None)) is None:
            piece = self._lines.read()
            if piece is None:
                raise StopIteration
            *whole, self._unfinished = (self._unfinished + piece).split(b"\n")
            self._ready = iter(whole)
        event: dict[str, Any] = json.loads(line)
        return event

    @property
    def losses(self) -> list[str]:
        """What could not be given, once the end has been reached."""
        return self._lines.losses


def __getattr__(name: str) -> object:
    # Only those who use it need pyspark.
    if name == "spark":
        from importlib import import_module

        return import_module(".spark", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
