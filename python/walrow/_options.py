"""Keyword arguments, and the command's flags that they stand for."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date
from typing import TypedDict

Path = str | os.PathLike[str]
Paths = Path | Sequence[Path]
Names = str | Sequence[str]
# An LSN such as "16/B374D848", or a time. One that names no zone is local.
Bound = str | date


class CommonOptions(TypedDict, total=False):
    dbname: str | None
    catalog: Path | None
    pgdata: Path | None
    backup: Paths | None
    database: str | None
    stanza: str | None
    passphrase_file: Path | None
    restore_command: str | None
    s3_endpoint: str | None
    timeline: int | None
    assume_catalog: bool
    table: Names | None
    exclude_table: Names | None
    where: str | None
    text_column: Names | None
    settings: Mapping[str, str] | None
    jobs: int | None
    memory: str | None
    temp_dir: Path | None
    cache: Path | None
    no_cache: bool


class ExportOptions(CommonOptions, total=False):
    at: Bound | None
    before_xid: int | None


class DecodeOptions(CommonOptions, total=False):
    start: Bound | None
    end: Bound | None
    xid: int | Sequence[int] | None
    exclude_xid: int | Sequence[int] | None
    diverged: bool
    skip_damage: bool
    old_rows: bool
    fill_unchanged: bool
    via_root: bool
    rewrites: str | None
    exclude_column: Names | None
    mask_column: Names | None
    mask_key_file: Path | None
    options: Mapping[str, str | bool] | None


_FLAGS = {"start": "from", "end": "to", "settings": "set", "options": "option"}


def _texts(value: object) -> list[str]:
    if value is None:
        return []
    if isinstance(value, (str, bytes, os.PathLike)):
        return [os.fsdecode(value)]
    if isinstance(value, date):
        return [value.isoformat()]
    if isinstance(value, Mapping):
        return [f"{name}={each}" for name, each in value.items()]
    if isinstance(value, Iterable):
        return [text for each in value for text in _texts(each)]
    return [str(value)]


def arguments(wal: Paths | None, options: Mapping[str, object], known: Collection[str]) -> list[str]:
    """No value can pass for a flag: each is joined to its own, and the paths come after `--`."""
    flags = []
    for name, value in options.items():
        if name not in known:
            raise TypeError(f"there is no option {name!r}; use one of {', '.join(sorted(known))}")
        flag = "--" + _FLAGS.get(name, name.replace("_", "-"))
        if isinstance(value, bool):
            flags += [flag] * value
            continue
        texts = _texts(value)
        if name in ("table", "xid") and value is not None and not texts:
            raise ValueError(f"{name} is empty, which would choose all; leave it out for that")
        flags += [f"{flag}={text}" for text in texts]
    return [*flags, "--", *_texts(wal)]
