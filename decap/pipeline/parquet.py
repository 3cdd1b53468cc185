"""A Parquet shard, with photos or their paths: its rows, and its copy with other captions. Both are streamed."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from decap.cli import atomic, some
from decap.files import headers
from decap.pipeline.rows import BATCH, KEYS, Row
from decap.pipeline.shards import Broken, Columns, Shard, Verdict, reading

_GROUP_BYTES = 32 * 2**20  # about the most that a copy holds in memory, as one row group

Decide = Callable[[Any], list[Verdict | None]]  # a batch: what becomes of each of its rows


def batches(path: Path, columns: list[str] | None = None, size: int = BATCH) -> Iterator[Any]:
    """Unless it is told otherwise, pyarrow reads ahead through the whole file, and keeps what it has read."""
    with reading("Parquet"), pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
        for batch in file.iter_batches(size, columns=columns, use_threads=False):
            yield batch
            pa.default_memory_pool().release_unused()


def schema_of(path: Path) -> Any:
    with reading("Parquet"), pq.ParquetFile(path) as file:
        return file.schema_arrow


def key_type(shard: Shard) -> Any:
    """A key keeps its type, so that the results join."""
    schema = schema_of(shard.path)
    key = _key_column(schema)
    return _value_type(schema.field(key).type) if key else pa.string()


def rows(shard: Shard, columns: Columns) -> Iterator[Row]:
    schema = schema_of(shard.path)
    image, caption, key = _image_column(schema, columns), _caption_column(schema, columns), _key_column(schema)
    folder = columns.images or shard.path.parent
    for batch in batches(shard.path, [name for name in dict.fromkeys([image, caption, key]) if name]):
        with reading("Parquet"):
            table = batch.to_pylist()
        for cells in table:
            photo = _photo(cells[image], folder)
            problem = f"no photo under {image}" if photo is None else ""
            yield Row(photo, cells.get(caption) or "", key=cells.get(key), problem=problem)


def _photo(cell: Any, folder: Path) -> Any:
    if isinstance(cell, Mapping) and cell.get("bytes") is None:
        cell = cell.get("path")
    if isinstance(cell, str):
        return folder / cell if cell else None
    return cell


# Which column is which


def _value_type(kind: Any) -> Any:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _is_text(kind: Any) -> bool:
    return str(_value_type(kind)) in ("string", "large_string", "string_view", "null")


def _holds_photos(kind: Any) -> bool:
    if pa.types.is_struct(kind):  # Hugging Face's Image
        return kind.get_field_index("bytes") >= 0
    return str(_value_type(kind)) in ("binary", "large_binary", "binary_view")


def _key_column(schema: Any) -> str | None:
    return next((name for name in KEYS if name in schema.names), None)


def _meaning(schema: Any, columns: Columns) -> headers.Meaning:
    try:
        return headers.meaning(tuple(schema.names), columns.image, columns.caption)
    except ValueError as error:
        raise Broken(str(error)) from error


def _image_column(schema: Any, columns: Columns) -> str:
    """The one that is named; or else one that holds photos, before one that holds their paths."""
    found = _meaning(schema, columns)
    named = [] if found.vague else list(found.photos)
    inside = [field.name for field in schema if _holds_photos(field.type)]
    choices = [name for name in named if name in inside]
    if not columns.image:
        choices += [name for name in inside if name in ("jpg", "jpeg", "png", "webp") or len(inside) == 1]
    choices += [name for name in named if _is_text(schema.field(name).type)]
    if choices:
        return choices[0]
    if "url" in map(headers.plain, schema.names) and not columns.image:
        raise Broken("holds addresses, not photos. Download them first, as img2dataset does")
    raise Broken(f"which of {some(schema.names, 12)} holds the photos, or their paths? Name it with --image-column")


def _caption_column(schema: Any, columns: Columns) -> str | None:
    name = _meaning(schema, columns).given
    if name is None and columns.caption == headers.NO_CAPTIONS:
        return None
    if name is None and not columns.caption and "txt" in schema.names:
        name = "txt"
    if name is None:
        raise Broken(headers.ask_for_captions(schema.names))
    kind = schema.field(name).type
    if not _is_text(kind):
        raise Broken(f"its column {name} holds {kind}, not one caption a row. See --caption-column")
    return name


# Writing back


def write_back(shard: Shard, columns: Columns, verdicts: Iterator[Verdict], target: Path) -> None:
    column = _caption_column(schema_of(shard.path), columns) or "caption"
    copy(shard.path, target, column, lambda batch: [next(verdicts) for _ in range(len(batch))])


def copy(path: Path, target: Path, column: str | None, decide: Decide) -> None:
    """With every other column, and the schema's metadata. `column` takes the new captions, and is added if need be."""
    schema = schema_of(path)
    if column and column not in schema.names:
        schema = schema.append(pa.field(column, pa.string()))
    elif column and pa.types.is_null(schema.field(column).type):
        schema = schema.set(schema.get_field_index(column), pa.field(column, pa.string()))
    size, codec = _layout(path)
    with atomic(target, like=path) as part, pq.ParquetWriter(part, schema, compression=codec) as writer:
        for batch in batches(path, size=size):
            verdicts = decide(batch)
            arrays = []
            for i, field in enumerate(schema):
                array = batch.column(i) if i < batch.num_columns else pa.nulls(len(batch))
                arrays.append(_with_captions(array, verdicts, field.type) if field.name == column else array)
            kept = [not (verdict and verdict.dropped) for verdict in verdicts]
            batch = pa.RecordBatch.from_arrays(arrays, schema=schema)
            if any(kept):
                writer.write_batch(batch if all(kept) else batch.filter(kept))


def _layout(path: Path) -> tuple[int, str]:
    """The rows in a row group of the copy, and its compression: as in the file's first row group."""
    metadata = pq.read_metadata(path)
    if not metadata.num_row_groups:
        return BATCH, "SNAPPY"
    group = metadata.row_group(0)
    size = min(group.num_rows, _GROUP_BYTES * group.num_rows // max(group.total_byte_size, 1))
    codec = group.column(0).compression
    return max(size, BATCH), "NONE" if codec == "UNCOMPRESSED" else codec


def _with_captions(array: Any, verdicts: list[Verdict | None], kind: Any) -> Any:
    captions = array.to_pylist()
    for i, verdict in enumerate(verdicts):
        if verdict and verdict.caption is not None and verdict.repeated_by(captions[i]):
            captions[i] = verdict.caption
    return pa.array(captions, _value_type(kind)).cast(kind)
