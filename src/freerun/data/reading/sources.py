"""Any source as tables: which kind it is, and the archive, Parquet and pandas kinds themselves."""

import gzip
import os
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import pyarrow as pa

from freerun.capacity import MAX_FILE_BYTES
from freerun.data.channels import quoted
from freerun.data.reading.matfile import mat_table
from freerun.data.reading.table import PREVIEW_ROWS, Options, Table, as_list, check_length, preview_of, unreadable_as
from freerun.data.reading.text import TextFile
from freerun.data.reading.workbook import sheet_tables
from freerun.errors import DataError, FileError, OptionError

_ZIP, _GZIP, _OLD_WORKBOOK = b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0"
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}


@contextmanager
def opened(source: Any, sheet: Any, options: Options) -> Iterator[list[Table]]:
    """The tables in `source`. The system's and the parser's errors, also while they load, are raised as freerun's."""
    if not isinstance(source, str | os.PathLike | pd.DataFrame | pd.Series):
        raise OptionError(f"read takes a path or a pandas object, got {type(source).__name__}; for arrays use Record")
    try:
        with ExitStack() as cleanup:
            if isinstance(source, str | os.PathLike):
                path = _unpacked(Path(source).expanduser(), str(source), cleanup)
                yield _file_tables(path, str(source), as_list(sheet), options)
            else:
                frame = pd.DataFrame(source)
                yield [_frame_table("the table", options, frame, frame.index, lambda p: frame.iloc[:, p])]
    except pa.ArrowInvalid as error:
        raise DataError(f"{source} is not a table; is a quote out of place? ({str(error)[:200]})") from error
    except OSError as error:
        raise FileError(f"cannot read {source}: {error.strerror or error}") from error


def _file_tables(path: Path, label: str, sheets: list[Any], options: Options) -> list[Table]:
    signature, suffix = _signature(path, label), path.suffix.lower()
    if signature.startswith((_ZIP, _OLD_WORKBOOK)):  # by content: loggers name plain text .xls
        return sheet_tables(path, label, sheets, options)
    if sheets:
        raise OptionError(f"{label} is not a workbook, so it has no sheet {sheets[0]!r}")
    if signature.startswith(b"PAR1") and suffix not in (".csv", ".txt"):
        return [_parquet_table(path, label, options)]
    is_ascii_matrix = re.fullmatch(rb"%.*|[-+.,\deE\sNaInf]+", signature)  # save -ascii
    if re.match(rb"MATLAB [57]\.", signature) or (suffix == ".mat" and not is_ascii_matrix):
        return [mat_table(path, label, options)]
    return [TextFile(path, label, options).table]


def _signature(path: Path, label: str) -> bytes:
    size = path.stat().st_size
    if not path.is_file():
        raise OSError("it is a folder" if path.is_dir() else "it is not a regular file")
    if not 0 < size <= MAX_FILE_BYTES:
        raise DataError(f"{label} is {f'above the limit of {MAX_FILE_BYTES / 2**30:g} GiB' if size else 'empty'}")
    with path.open("rb") as file:
        return file.read(10)


def _unpacked(path: Path, label: str, cleanup: ExitStack) -> Path:
    """The one file in a gzip or zip archive, as a temporary copy; any other file itself."""
    is_gzip = (signature := _signature(path, label)).startswith(_GZIP)
    if not is_gzip and not (signature.startswith(_ZIP) and zipfile.is_zipfile(path)):
        return path
    with unreadable_as("an archive", label):
        archive = None if is_gzip else cleanup.enter_context(zipfile.ZipFile(path))
        names = [n for n in archive.namelist() if not re.search(r"/$|^__MACOSX/", n)] if archive else [path.stem]
        if _WORKBOOK_MEMBERS.intersection(names):
            return path
        if len(names) != 1:
            raise DataError(f"{label} holds {len(names)} files ({quoted(names[:10])}); unpack it, and name one")
        copy = Path(cleanup.enter_context(TemporaryDirectory()), "log" + Path(names[0]).suffix)
        with archive.open(names[0]) if archive else gzip.open(path) as packed, copy.open("wb") as file:
            while file.tell() <= MAX_FILE_BYTES and (block := packed.read(2**20)):
                file.write(block)
    return copy


def _frame_table(label: str, options: Options, head: pd.DataFrame, index: pd.Index, column: Callable) -> Table:
    """The index, if it may be the time, becomes a last column, which leaves the others' positions alone."""
    names = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in head.columns]
    unnamed = "" if any(isinstance(name, str | tuple) for name in head.columns) else "Its columns have no names"
    firsts = [cells.iloc[:PREVIEW_ROWS].tolist() for _, cells in head.items()]
    stamps = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
    if index.nlevels == 1 and (index.name is not None or stamps.dtype.kind in "mMO"):
        names, firsts = [*names, "" if index.name is None else str(index.name)], [*firsts, stamps]

    def load(positions: Sequence[int]) -> pd.DataFrame:
        return pd.DataFrame({p: (column(p) if p < head.shape[1] else stamps).array for p in positions}, copy=False)

    return Table(label, options, names, preview_of(firsts), load, unnamed, index=index)


def _parquet_table(path: Path, label: str, options: Options) -> Table:
    import pyarrow.parquet

    def load(names: list[str], **how: bool) -> pd.DataFrame:
        with unreadable_as("Parquet", label), pyarrow.parquet.ParquetFile(path) as file:
            check_length(label, file.metadata.num_rows)
            return file.read(names, use_pandas_metadata=not names).to_pandas(**how)

    with unreadable_as("Parquet", label), pyarrow.parquet.ParquetFile(path) as file:
        index = load([]).index  # pandas keeps a range in the metadata, and any other index in columns
        head = next(file.iter_batches(PREVIEW_ROWS), file.schema_arrow.empty_table()).to_pandas(ignore_metadata=True)
    if index.nlevels == 1:
        head = head.drop(columns=[index.name, "__index_level_0__"], errors="ignore")
    return _frame_table(label, options, head, index, lambda p: load([head.columns[p]], ignore_metadata=True).iloc[:, 0])
