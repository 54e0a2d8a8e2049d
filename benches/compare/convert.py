"""`convert.py duckdb|pyarrow FILE COMMAND...` makes Parquet of a command's CSV, and prints the seconds and the rows."""

import subprocess
import sys
import time
from typing import IO

import duckdb
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

# The types that walrow gives the benchmark's table.
COLUMNS = {
    "id": ("BIGINT", pa.int64()),
    "n": ("INTEGER", pa.int32()),
    "note": ("VARCHAR", pa.string()),
    "price": ("DECIMAL(12,2)", pa.decimal128(12, 2)),
    "at": ("TIMESTAMPTZ", pa.timestamp("us", "UTC")),
}


def with_duckdb(rows: IO[bytes], file: str) -> None:
    columns = {name: kind for name, (kind, _) in COLUMNS.items()}
    csv = duckdb.read_csv(f"/dev/fd/{rows.fileno()}", header=True, auto_detect=False, columns=columns)
    csv.write_parquet(file, compression="zstd")


def with_pyarrow(rows: IO[bytes], file: str) -> None:
    types = pyarrow.csv.ConvertOptions(column_types={name: kind for name, (_, kind) in COLUMNS.items()})
    reader = pyarrow.csv.open_csv(rows, convert_options=types)
    with pyarrow.parquet.ParquetWriter(file, reader.schema, compression="zstd") as writer:
        for batch in reader:
            writer.write_batch(batch)


def main() -> None:
    tool, file, *command = sys.argv[1:]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as copy:
        assert copy.stdout
        {"duckdb": with_duckdb, "pyarrow": with_pyarrow}[tool](copy.stdout, file)
    print(time.perf_counter() - began, pyarrow.parquet.ParquetFile(file).metadata.num_rows)


if __name__ == "__main__":
    main()
