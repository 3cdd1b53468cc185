"""A Parquet file's copy, with the source's values, types, codecs and footer. It is streamed.

pyarrow writes some types in several ways, and is told to take the source's. One that it can't keep fails the check.
"""

import io
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from decap.pipeline import parquet
from decap.pipeline.copies import Copy, Piece, Verdict, Verdicts
from decap.pipeline.shards import reading
from decap.rows import BATCH

_GROUP_BYTES = 32 * 2**20  # about the most that a copy holds in memory, as one row group
_ARROW_TYPES = b"ARROW:schema"  # the footer's key for the types that Parquet has no name for


def copies(shard: parquet.Parquet, verdicts: Verdicts) -> list[Copy]:
    return [copy(shard.shard.path, shard.caption or "caption", verdicts)]


def copy(path: Path, column: str | None, verdicts: Verdicts) -> Copy:
    """`column` takes the new captions. It is added if need be."""
    with reading("Parquet"):
        field = _caption_field(path, column, verdicts) if column else None
    retyped = column if field is not None and field not in list(parquet.schema_of(path)) else None
    return Copy(path, verdicts, partial(_write, path, field, verdicts), partial(_pieces, column, retyped))


def _caption_field(path: Path, column: str, verdicts: Verdicts) -> Any:
    """As it is, unless its type can't hold the new captions."""
    schema = parquet.schema_of(path)
    if column not in schema.names:
        return pa.field(column, pa.string())
    field = schema.field(column)
    captions = {verdict.caption for verdict in verdicts.values() if not verdict.drops}
    if captions and pa.types.is_null(field.type):
        return field.with_type(pa.string())
    if captions and pa.types.is_dictionary(field.type) and field.type.bit_width < 32:  # as pandas has a categorical
        for batch in parquet.batches(path, [column], 2**16):
            captions.update(batch.column(0).dictionary.to_pylist())
        if len(captions) >= 2 ** (field.type.bit_width - 1):
            return field.with_type(pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered))
    return field


# Writing


def _write(path: Path, field: Any, verdicts: Verdicts, target: Path) -> None:
    footer, unit = pq.read_metadata(path), _int96_unit(path)
    old = schema = parquet.schema_of(path, unit)
    if field is not None:
        at = schema.get_field_index(field.name)
        schema = schema.append(field) if at < 0 else schema.set(at, field)
    keys = dict(footer.metadata or {})
    has_new_types = schema != old and keys.pop(_ARROW_TYPES, None) is not None

    with pq.ParquetWriter(target, schema, store_schema=has_new_types, **_manner(footer, schema)) as writer:
        if keys:
            writer.add_key_value_metadata(keys)
        first = 1
        for batch in parquet.batches(path, size=_group_size(footer), unit=unit):
            own = [verdicts.get(number) for number in range(first, first + len(batch))]
            first += len(batch)
            arrays = batch.columns + [pa.nulls(len(batch))] * (len(schema) - len(old))
            if field is not None:
                at = schema.get_field_index(field.name)
                arrays[at] = _with_captions(arrays[at], own, field.type)
            kept = list(_kept(pa.RecordBatch.from_arrays(arrays, schema=schema), own))
            if kept:
                writer.write_table(pa.Table.from_batches(kept))


def _manner(footer: Any, schema: Any) -> dict[str, Any]:
    """The writer's options under which each column is stored as in the source."""
    leaves = list(footer.schema)
    options: dict[str, Any] = dict(
        use_deprecated_int96_timestamps=any(leaf.physical_type == "INT96" for leaf in leaves),
        store_decimal_as_integer=any(
            leaf.logical_type.type == "DECIMAL" and leaf.physical_type.startswith("INT") for leaf in leaves
        ),
        use_compliant_nested_type=False,  # which keeps the name of a list's items
    )
    empty = io.BytesIO()
    pq.ParquetWriter(empty, schema, **options).close()  # to learn its name for each column
    paths = [leaf.path for leaf in pq.read_metadata(empty).schema]
    codecs = [codec.replace("UNCOMPRESSED", "NONE") for codec in _codecs(footer)]
    return options | dict(compression=dict(zip(paths, [*codecs, *codecs[:1]], strict=False)))


def _codecs(footer: Any) -> list[str]:
    if not footer.num_row_groups:
        return []
    return [footer.row_group(0).column(i).compression for i in range(footer.num_columns)]


def _group_size(footer: Any) -> int:
    """The rows in a row group of the copy: as in the source's first."""
    if not footer.num_row_groups:
        return BATCH
    group = footer.row_group(0)
    return max(BATCH, min(group.num_rows, _GROUP_BYTES * group.num_rows // max(group.total_byte_size, 1)))


def _int96_columns(path: Path) -> list[str]:
    """Those with Spark's timestamps, whose type changes with the unit that they are read in."""
    pairs = zip(parquet.schema_of(path, "us"), parquet.schema_of(path, "ns"), strict=True)
    return [coarse.name for coarse, fine in pairs if coarse.type != fine.type]


def _int96_unit(path: Path) -> str:
    """Nanoseconds keep every digit, but only reach from 1677 to 2262."""
    columns = _int96_columns(path)
    for batch in parquet.batches(path, columns, unit="us") if columns else ():
        try:
            batch.cast(pa.schema(map(parquet.schema_of(path, "ns").field, batch.schema.names)))
        except pa.ArrowException:
            return "us"
    return "ns"


def _with_captions(array: Any, verdicts: list[Verdict | None], kind: Any) -> Any:
    captions = array.to_pylist()
    for i, verdict in enumerate(verdicts):
        new = verdict and verdict.instead_of(captions[i])
        if new is not None:
            captions[i] = new
    if not pa.types.is_dictionary(kind):
        return pa.array(captions, kind)
    known = dict.fromkeys([*array.dictionary.to_pylist(), *captions])  # its categories keep their order
    known.pop(None, None)
    places = {caption: place for place, caption in enumerate(known)}
    indices = pa.array([places.get(caption) for caption in captions], kind.index_type)
    return pa.DictionaryArray.from_arrays(indices, pa.array(list(known), kind.value_type), ordered=kind.ordered)


def _kept(batch: Any, verdicts: list[Verdict | None]) -> Iterator[Any]:
    """The runs of rows between the dropped ones. Any type can be sliced, where some can't be filtered."""
    start = 0
    for dropped, run in groupby(verdicts, lambda verdict: bool(verdict and verdict.drops)):
        length = len(list(run))
        if not dropped:
            yield batch.slice(start, length)
        start += length


# Checking


def _pieces(column: str | None, retyped: str | None, path: Path) -> Iterator[Piece]:
    with reading("Parquet"):
        footer = pq.read_metadata(path)
        yield from _layout(footer, parquet.schema_of(path), retyped)
        codecs = [codec for leaf, codec in zip(footer.schema, _codecs(footer), strict=False) if leaf.path != retyped]
        times = _int96_columns(path)
        finer = parquet.batches(path, times, unit="ns")  # these overflow, and the others round: together they're exact
        number = 0
        for batch in parquet.batches(path, unit="us"):
            arrays = [array for name, array in zip(batch.schema.names, batch.columns, strict=True) if name != column]
            others = [_values(array) for array in arrays + (next(finer).columns if times else [])]
            captions = batch.column(column).to_pylist() if column in batch.schema.names else [None] * len(batch)
            for caption, *rest in zip(captions, *others, strict=True):
                number += 1
                held = (caption or "") if column else None
                yield Piece(f"row {number}", number, (caption, rest, codecs), held, (rest, codecs))


def _layout(footer: Any, schema: Any, retyped: str | None) -> Iterator[Piece]:
    for field in schema:
        if field.name != retyped:
            yield Piece(f"the type of {field.name}", 0, field)
    for leaf in footer.schema:
        if leaf.path != retyped:
            meaning = leaf.logical_type.type.replace("INT", "NONE")  # writers differ in whether they say the obvious
            yield Piece(f"the stored type of {leaf.path}", 0, (leaf.physical_type, meaning))
    keys = dict(footer.metadata or {})
    keys.pop(_ARROW_TYPES, None)
    yield Piece("its footer", 0, keys)


def _values(array: Any) -> list[Any]:
    """Python values that are equal only where the stored ones are. So text, times and floats are bytes."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return _values(array.storage)
    if pa.types.is_dictionary(kind):
        return _values(array.dictionary_decode())
    if pa.types.is_struct(kind):
        return list(zip(array.is_valid().to_pylist(), *map(_values, array.flatten()), strict=True))
    if kind.num_fields:  # a list or a map
        return [_values(cell.values) if cell.is_valid else None for cell in array]
    if pa.types.is_temporal(kind) or pa.types.is_floating(kind):
        array = array.view(pa.binary(kind.byte_width))
    elif pa.types.is_string(kind) or pa.types.is_large_string(kind):  # which may not be UTF-8
        array = array.cast(pa.large_binary())
    return array.to_pylist()
