"""A Parquet shard's rows, with photos or their paths. It is streamed."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from decap.cli import some
from decap.files import headers
from decap.pipeline.shards import NOT_DOWNLOADED, Broken, Columns, Shard, reading
from decap.rows import BATCH, SEVERAL, Job


def batches(path: Path, columns: list[str] | None = None, size: int = BATCH, unit: str = "us") -> Iterator[Any]:
    with reading("Parquet"), _opened(path, unit) as file:
        for batch in file.iter_batches(size, columns=columns, use_threads=False):
            yield batch
            pa.default_memory_pool().release_unused()


def cells(path: Path, columns: list[str] | None = None) -> Iterator[dict[str, Any]]:
    with reading("Parquet"):
        for batch in batches(path, columns):
            yield from batch.to_pylist()


def schema_of(path: Path, unit: str = "us") -> Any:
    with reading("Parquet"), _opened(path, unit) as file:
        return file.schema_arrow


def _opened(path: Path, unit: str) -> Any:
    """Spark's INT96 timestamps are read in `unit`. Left alone, pyarrow reads ahead, and keeps what it has read."""
    return pq.ParquetFile(
        path, pre_buffer=False, buffer_size=2**20, coerce_int96_timestamp_unit=unit, page_checksum_verification=True
    )


class Parquet:
    """A shard, once its columns are known."""

    def __init__(self, shard: Shard, columns: Columns) -> None:
        self.shard = shard
        if shard.is_unpacked:
            raise Broken(f"only lists the photos in {shard.path.with_suffix('')}. Give that as --input, with --output")
        self.folder = columns.images or shard.path.parent
        schema = schema_of(shard.path)
        with reading("Parquet"):
            found = headers.meaning(tuple(schema.names), columns.image, columns.caption)
        self.image, self.caption = _image_column(schema, found, columns), _caption_column(schema, found.given, columns)
        self.key = next((name for name in headers.KEYS if name in schema.names), None)
        self.error = "error_message" if {"url", "status", "error_message"} <= set(schema.names) else None  # img2dataset
        used = [name for name in (self.image, self.caption, self.key, self.error) if name]
        for name in used:
            if schema.names.count(name) > 1:
                raise Broken(f"has two columns called {name}")
        self._used = list(dict.fromkeys(used))
        self.key_type = _value_type(schema.field(self.key).type) if self.key else pa.string()  # so that results join

    def __len__(self) -> int:
        with reading("Parquet"):
            return pq.read_metadata(self.shard.path).num_rows

    def rows(self) -> Iterator[Job]:
        for row in cells(self.shard.path, self._used):
            photo, problem = _photo(row[self.image], self.folder), ""
            if photo is None and self.error and row[self.error]:
                problem = f"{NOT_DOWNLOADED}: {row[self.error]}"
            elif photo is None:
                problem = f"no photo under {self.image}"
            given = row[self.caption] if self.caption else None
            yield Job(photo, given or "", key=row[self.key] if self.key else None, problem=problem)


def _photo(cell: Any, folder: Path) -> Any:
    if isinstance(cell, Mapping) and cell.get("bytes") is None:
        cell = cell.get("path")
    if isinstance(cell, str):
        return folder / cell if cell else None
    return cell


# Which column is which


def _value_type(kind: Any) -> Any:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def is_text(kind: Any) -> bool:
    return str(_value_type(kind)) in ("string", "large_string", "string_view", "null")


def has_text(kind: Any) -> bool:
    """At any depth."""
    return is_text(kind) or any(has_text(kind.field(i).type) for i in range(kind.num_fields))


def _holds_photos(kind: Any) -> bool:
    if pa.types.is_struct(kind):  # Hugging Face's Image
        return kind.get_field_index("bytes") >= 0
    return str(_value_type(kind)) in ("binary", "large_binary", "binary_view")


def _image_column(schema: Any, found: headers.Meaning, columns: Columns) -> str:
    """The one that is named; or else one that holds photos, before one that holds their paths."""
    kinds = {field.name: field.type for field in schema}
    named = [] if found.vague else list(found.photos)
    inside = [field.name for field in schema if _holds_photos(field.type)]
    choices = [name for name in named if name in inside]
    if not columns.image:
        choices += [name for name in inside if name in ("jpg", "jpeg", "png", "webp") or len(inside) == 1]
    choices += [name for name in named if is_text(kinds[name])]
    if choices:
        return choices[0]
    if "url" in map(headers.plain, schema.names) and not columns.image:
        raise Broken("holds addresses, not photos. Download them first, as img2dataset does")
    raise Broken(f"which of {some(schema.names, 12)} holds the photos, or their paths? Name it with --image-column")


def _caption_column(schema: Any, name: str | None, columns: Columns) -> str | None:
    if name is None and columns.caption == headers.NO_CAPTIONS:
        return None
    if name is None and not columns.caption and "txt" in schema.names:
        name = "txt"
    if name is None:
        raise Broken(headers.ask_for_captions(schema.names))
    kind = schema.field(name).type
    if has_text(kind) and "list" in str(kind).partition("<")[0]:
        raise Broken(f"its column {name} {SEVERAL}")
    if not is_text(kind):
        raise Broken(f"its column {name} holds {kind}, not one caption a row. See --caption-column")
    return name
