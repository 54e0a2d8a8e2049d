"""A data source for Spark 4: `register(spark)`, then `spark.read.format("walrow").options(...).load(wal)`.

The driver saves the catalog and cuts the range. A task gets both and keeps nothing, so it can be run again.
"""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql.datasource import DataSource, DataSourceReader, DataSourceStreamReader, InputPartition
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from . import _native
from ._options import DecodeOptions, ExportOptions, arguments

# Each would need to see the whole range.
_DECODE = DecodeOptions.__optional_keys__ - {"xid", "skip_damage", "diverged"}
_SWITCHES = {name for name, kind in DecodeOptions.__annotations__.items() if kind is bool} | {"allow_loss"}
_WORDS = {"true": True, "on": True, "yes": True, "1": True, "false": False, "off": False, "no": False, "0": False}


def register(spark: SparkSession) -> None:
    """Makes `walrow` a format of this session."""
    spark.dataSource.register(WalrowSource)


def _value(name: str, text: str) -> object:
    """Spark's options are all text. A list or a mapping is written as JSON."""
    if name in _SWITCHES:
        if text.strip().lower() not in _WORDS:
            raise ValueError(f"option {name}: {text!r} is not a Boolean; write true or false")
        return _WORDS[text.strip().lower()]
    if name not in ("path", "restore_command") and text.lstrip().startswith(("[", "{")):
        try:
            return json.loads(text)
        except ValueError as error:
            raise ValueError(f"option {name}: {error}; write a list as JSON, with json.dumps") from None
    return text


@contextmanager
def _catalog_file(content: bytes) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="walrow-") as folder:
        file = Path(folder, "catalog")
        file.write_bytes(content)
        yield file


@dataclass(frozen=True)
class _Request:
    wal: list[str]
    options: dict[str, object]
    parts: int | None
    allow_loss: bool

    @staticmethod
    def parse(given: Mapping[str, str]) -> _Request:
        named = {name.lower().replace("-", "_"): text for name, text in given.items()}
        options: dict[str, Any] = {name: _value(name, text) for name, text in named.items()}
        wal = [options.pop("path")] if "path" in options else options.pop("paths", [])
        parts = options.pop("parts", None)
        if parts is not None and not (str(parts).strip().isdecimal() and 0 < int(parts) <= 100_000):
            raise ValueError(f"option parts: write a number from 1 to 100000, not {parts!r}")
        if "mask_column" in options and "mask_key_file" not in options:
            raise ValueError("each task would draw a key of its own for mask_column; give mask_key_file too")
        allow_loss = options.pop("allow_loss", False)
        return _Request(wal, options, parts and int(parts), allow_loss)

    @property
    def is_export(self) -> bool:
        return "at" in self.options or "before_xid" in self.options

    def arguments(self) -> list[str]:
        return arguments(self.wal, self.options, ExportOptions.__optional_keys__ if self.is_export else _DECODE)

    def but(self, **options: object) -> _Request:
        return replace(self, options={**self.options, **options})

    def plan(self) -> _Plan:
        if self.is_export:
            return _Plan(self, pa.schema(_native.Batches(True, self.arguments(), self.allow_loss, None)), b"", [])
        with _catalog_file(b"") as file:
            schema, parts, via_root = _native.plan(self.arguments(), file, self.parts, self.allow_loss)
            catalog = file.read_bytes()
        job = self.but(via_root=via_root, cache=None, no_cache=True)
        has_files = self.wal or "pgdata" in self.options or "restore_command" in self.options
        if has_files and not self.options.get("fill_unchanged"):
            job = job.but(dbname=None)
        return _Plan(job, pa.ipc.open_stream(schema).schema, catalog, parts)


@dataclass(frozen=True)
class _Plan:
    job: _Request
    schema: Any
    catalog: bytes
    parts: list[tuple[str, str]]

    def read(self, part: tuple[str, str] | None) -> Iterator[Any]:
        wanted = _for_spark(self.schema)
        with _catalog_file(self.catalog) as file:
            job = self.job.but(catalog=file, start=part[0], end=part[1]) if part else self.job
            for batch in _native.Batches(job.is_export, job.arguments(), job.allow_loss, bytes(wanted.serialize())):
                yield pa.record_batch(batch)


def _for_spark(schema: Any) -> Any:
    """Spark has no UUIDs, and no times of day."""

    def known(kind: Any) -> Any:
        if pa.types.is_list(kind):
            return pa.list_(known(kind.value_type))
        is_uuid = pa.types.is_fixed_size_binary(getattr(kind, "storage_type", kind))
        return pa.string() if is_uuid or pa.types.is_time(kind) else kind

    return pa.schema([(field.name, known(field.type)) for field in schema])


class WalrowSource(DataSource):
    _plan: _Plan | None = None

    @classmethod
    def name(cls) -> str:
        return "walrow"

    def _planned(self) -> _Plan:
        self._plan = self._plan or _Request.parse(self.options).plan()
        return self._plan

    def schema(self) -> StructType:
        return from_arrow_schema(_for_spark(self._planned().schema), prefer_timestamp_ntz=True)

    def reader(self, schema: StructType) -> DataSourceReader:
        return _Reader(self._planned())

    def streamReader(self, schema: StructType) -> DataSourceStreamReader:
        request = _Request.parse(self.options)
        if request.is_export:
            raise ValueError("a stream has changes, and no moment; leave out at and before_xid, or use spark.read")
        return _StreamReader(request, self._planned().parts[0][0], self._planned().schema)


class _Reader(DataSourceReader):
    def __init__(self, plan: _Plan) -> None:
        self._plan = plan

    def partitions(self) -> Sequence[InputPartition]:
        return [InputPartition(part) for part in self._plan.parts] or [InputPartition(None)]

    def read(self, partition: InputPartition) -> Iterator[Any]:
        return self._plan.read(partition.value)


class _StreamReader(DataSourceStreamReader):
    """An offset is an LSN, and a batch has the transactions whose commit records start between two."""

    def __init__(self, request: _Request, first: str, schema: Any) -> None:
        self._request, self._first, self._schema = request, first, schema
        self._catalog = b""

    def initialOffset(self) -> dict[str, str]:
        return {"lsn": self._first}

    def latestOffset(self, start: dict[str, str] | None = None, limit: object = None) -> dict[str, str]:
        request = self._request.but(start=(start or self.initialOffset())["lsn"])
        ends = [_native.end_of_log(request.but(end=None).arguments())]
        if "end" in request.options:
            ends.append(_native.end_of_log(request.arguments()))
        return {"lsn": min(ends, key=lambda lsn: [int(half, 16) for half in lsn.split("/")])}

    def partitions(self, start: dict[str, str], end: dict[str, str]) -> Sequence[InputPartition]:
        request = self._request.but(start=start["lsn"], end=end["lsn"])
        with _catalog_file(self._catalog) as file:
            # The last batch's catalog spares reading the WAL from the user's on.
            plan = (request.but(catalog=file) if self._catalog else request).plan()
        if "catalog" in request.options or "pgdata" in request.options:
            self._catalog = plan.catalog
        return [InputPartition(replace(plan, schema=self._schema, parts=[part])) for part in plan.parts]

    def read(self, partition: InputPartition) -> Iterator[Any]:
        plan: _Plan = partition.value
        return plan.read(plan.parts[0])
