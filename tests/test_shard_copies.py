"""How tars and Parquet files are read and copied, without a model: a copy changes only the chosen captions."""

import datetime
import decimal
import io
import json
import posixpath
import tarfile
import tempfile
import tracemalloc
from pathlib import Path

import pytest

pa = pytest.importorskip("pyarrow", reason="needs the extra `scale`")

import pyarrow.parquet as pq  # noqa: E402
from hypothesis import HealthCheck, Phase, event, given, settings  # noqa: E402
from hypothesis import strategies as st  # noqa: E402
from shards import read_members, read_table  # noqa: E402

from decap.pipeline import parquet_copies, tar_copies  # noqa: E402
from decap.pipeline.copies import Verdict  # noqa: E402
from decap.pipeline.parquet import Parquet  # noqa: E402
from decap.pipeline.shards import Broken, Columns, Shard  # noqa: E402
from decap.pipeline.tars import Tar  # noqa: E402

seeded = settings(derandomize=True, max_examples=100, deadline=None, suppress_health_check=list(HealthCheck))
seeded = settings(seeded, phases=[Phase.generate])
PHOTO = b"\xff\xd8\x00photo"
STAYS, DROPPED = "stays", None
NEW = 'A new "café" caption.'


def pack(path, members, dialect=tarfile.GNU_FORMAT):
    """From (name, content) pairs. The content of a link is (its type, its target)."""
    with tarfile.open(path, "w", format=dialect) as tar:
        for name, content in members.items() if isinstance(members, dict) else members:
            header = tarfile.TarInfo(name)
            header.mtime, header.uname = 1234, "someone"
            if isinstance(content, tuple):
                header.type, header.linkname = content
                tar.addfile(header)
            else:
                header.size = len(content)
                tar.addfile(header, io.BytesIO(content))
    return path


def opened(path, **columns):
    shard = Shard(path, Path(path.name))
    return (Tar if shard.is_tar else Parquet)(shard, Columns(**columns))


def copied(path, fates):
    """The copy in which each row that didn't fail has its fate: STAYS, DROPPED or a new caption."""
    reader, verdicts = opened(path), {}
    for number, (row, fate) in enumerate(zip(reader.rows(), fates), 1):
        if fate != STAYS and not row.problem and isinstance(row.given, str):
            verdicts[number] = Verdict(row.given, fate)
    folder = path.parent / "fixed"
    folder.mkdir(exist_ok=True)
    for copy in (tar_copies if isinstance(reader, Tar) else parquet_copies).copies(reader, verdicts):
        copy.make(folder / copy.source.name)
    return folder / path.name


def contents(path):
    return {name: content for name, (content, _) in read_members(path).items()}


# Reading a tar


@pytest.mark.parametrize(
    "members, rows",
    [
        ("s.01.jpg s.01.txt s.02.jpg s.02.txt", {"s.01": "s.01.txt", "s.02": "s.02.txt"}),
        ("s.02.txt s.01.txt s.01.jpg s.02.jpg s.03.jpg", {"s.02": "s.02.txt", "s.01": "s.01.txt", "s.03": ""}),
        ("s.01.jpg s.01.mask.png s.01.txt s.jpg s.txt", {"s.01": "s.01.txt", "s": "s.txt"}),
        ("s.left.jpg s.right.jpg s.txt", {"s": "s.txt"}),
        ("a.png a.png.txt ./b.JPG b.Caption", {"a": "a.png.txt", "./b": "b.Caption"}),
        ("v1.0/a.jpg v1.0/a.txt v1.0/b.jpg v1.0/LICENSE", {"v1.0/a": "v1.0/a.txt", "v1.0/b": ""}),
    ],
)
def test_each_photo_gets_its_own_caption(tmp_path, members, rows):
    path = pack(tmp_path / "x.tar", {name: name.encode() for name in members.split()})
    assert [(row.key, row.given, row.problem) for row in opened(path).rows()] == [(*row, "") for row in rows.items()]
    assert [row.given for row in opened(copied(path, [NEW] * 3)).rows()] == [NEW] * len(rows)


@pytest.mark.parametrize(
    "others, cause",
    [
        ({"a.json": b'{"caption": "a cat"'}, "not valid JSON"),
        ({"a.json": '{"caption": "café"}'.encode("latin-1")}, "not valid JSON"),
        ({"a.json": b'["a cat"]'}, "not one JSON object"),
        ({"a.json": b'{"caption": "a cat", "caption": "a dog"}'}, "twice"),
        ({"a.json": b'{"long_caption": "cat"}'}, "may be in long_caption"),
        ({"a.json": b'{"blip": [{"en": "a cat"}]}'}, "may be in blip"),
        ({"a.json": '{"zh": "一只猫"}'.encode()}, "may be in zh"),
        ({"a.txt": "a cat".encode("utf-16-le")}, "not text"),
        ({"a.tags": b"cat, indoors"}, "may be in tags"),
        ({"a.en.txt": b"a cat"}, "may be in en.txt"),
        ({"captions/A.txt": b"a cat"}, "may be in captions/A.txt"),
        ({"metadata.csv": b"file_name,text"}, "may be in metadata.csv"),
        ({"a.txt": (tarfile.SYMTYPE, "/elsewhere.txt")}, "a.txt is a link"),
        ({"a.txt": b"a cat", "b.jpg": PHOTO, "b.txt": (tarfile.LNKTYPE, "./a.txt")}, "b.txt is a link to a.txt"),
        ({"a.png": PHOTO, "a.jpg.txt": b"a cat", "a.png.txt": b"a dog"}, "several photos"),
        ({"a.txt": b"a" * 16_000_001}, "over the limit"),
    ],
)
def test_text_that_is_not_understood_is_never_a_blank(tmp_path, others, cause):
    path = pack(tmp_path / "x.tar", {"a.jpg": PHOTO} | others)
    assert cause in next(opened(path).rows()).problem
    assert copied(path, [NEW] * 3).read_bytes() == path.read_bytes()


def test_a_sample_with_no_text_is_a_blank_and_so_is_any_that_the_user_calls_one(tmp_path):
    notes = json.dumps(dict(url="http://x/a b.jpg", exif='{"Image Make": "Canon EOS"}', license="cc-by", score=0.5))
    members = {"a.jpg": PHOTO, "a.cls": b"7", "a.npy": b"\x93NUMPY\x01\x00", "a.json": notes.encode()}
    path = pack(tmp_path / "x.tar", members | {"b.jpg": PHOTO, "b.json": b'{"long_caption": "a cat"}'})
    assert [bool(row.problem) for row in opened(path).rows()] == [False, True]
    assert [(row.given, row.problem) for row in opened(path, caption="none").rows()] == [("", "")] * 2
    assert list(opened(path, caption="long_caption").rows())[1].given == "a cat"


@pytest.mark.parametrize("names", ["a.txt b.txt a.jpg b.jpg", "a.jpg a.txt b.jpg ./a.txt", "a.jpg a.txt a.txt"])
def test_a_tar_whose_samples_are_apart_or_repeated_is_broken(tmp_path, names):
    with pytest.raises(Broken, match="--sort=name|duplicate"):
        opened(pack(tmp_path / "x.tar", [(name, b"x") for name in names.split()]))


@pytest.mark.parametrize("start", ["", "./", "00000/"])
@pytest.mark.parametrize("keys", [["0003", "0002", "0001", "0004"], [3, 2, 1, 4]])
def test_the_metadata_follows_and_may_hold_the_only_caption(tmp_path, start, keys):
    members = {"0001.jpg": PHOTO, "0001.txt": b"one", "0002.jpg": PHOTO, "0002.txt": b"two", "0003.jpg": PHOTO}
    path = pack(tmp_path / "x.tar", {start + name: content for name, content in members.items()})
    pq.write_table(pa.table(dict(key=keys, caption=["three", "two", "one", "lost"])), tmp_path / "x.parquet")
    assert [row.given for row in opened(path).rows()] == ["one", "two", "three"]
    copy = copied(path, ["ONE", DROPPED, "THREE"])
    assert list(contents(copy).values()) == [PHOTO, b"ONE", PHOTO]
    assert [row["caption"] for row in read_table(copy.with_suffix(".parquet"))] == ["THREE", "ONE", "lost"]


def test_a_new_caption_keeps_the_bom_and_the_line_end(tmp_path):
    path = pack(tmp_path / "x.tar", {"a.jpg": PHOTO, "a.txt": "\ufeffa cat\r\n".encode()})
    assert contents(copied(path, [NEW]))["a.txt"].decode() == f"\ufeff{NEW}\r\n"


@pytest.mark.parametrize(
    "fates, text, repeat",
    [
        ([STAYS, DROPPED, STAYS], "A cat.\r\nA pet.\r\n", "A cat."),
        (["A fox.", STAYS, DROPPED], "A fox.\r\nA train.\r\n", "A fox."),
        ([DROPPED] * 3, None, None),
    ],
)
def test_each_line_of_a_txt_is_a_row_and_the_photo_goes_with_the_last(tmp_path, fates, text, repeat):
    members = {"a.jpg": PHOTO, "a.txt": b"A cat.\r\nA train.\r\nA pet.\r\n", "a.json": b'{"caption": "A cat."}'}
    path = pack(tmp_path / "x.tar", members | {"b.jpg": PHOTO, "b.txt": b"A cow,\nand a calf."})
    pq.write_table(pa.table(dict(key=["b", "a"], caption=["A cow,\nand a calf.", "A cat."])), tmp_path / "x.parquet")
    rows = [(row.key, row.given) for row in opened(path).rows()]
    assert rows == [("a", "A cat."), ("a", "A train."), ("a", "A pet."), ("b", "A cow,\nand a calf.")]
    assert len(opened(path)) == 4
    copy = copied(path, [*fates, "A bull."])
    kept = members | {"a.txt": text.encode(), "a.json": json.dumps(dict(caption=repeat)).encode()} if text else {}
    assert contents(copy) == kept | {"b.jpg": PHOTO, "b.txt": b"A bull."}
    assert [row["caption"] for row in read_table(copy.with_suffix(".parquet"))] == ["A bull.", repeat][: 1 + bool(text)]


def test_a_photo_that_another_links_to_is_not_dropped(tmp_path):
    path = pack(tmp_path / "x.tar", {"a.jpg": PHOTO, "b.jpg": (tarfile.LNKTYPE, "a.jpg")})
    with pytest.raises(Broken, match="b.jpg is a link to a.jpg"):
        copied(path, [DROPPED])


def test_a_member_that_no_row_needs_is_streamed(tmp_path):
    path = pack(tmp_path / "x.tar", {"a.jpg": PHOTO, "a.mp4": bytes(30_000_000), "a.txt": b"a cat"})
    tracemalloc.start()
    copy = copied(path, [NEW])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000_000 and contents(copy) == contents(path) | {"a.txt": NEW.encode()}


# The check


@pytest.mark.parametrize(
    "spoil",
    [
        lambda members: members | {"b.jpg": b"another photo"},
        lambda members: members | {"b.txt": b"another caption"},
        lambda members: members | {"a.txt": b"a cat"},
        lambda members: members | {"a.json": b'{"caption": "new", "n": 2}'},
        lambda members: members | {"c.txt": b""},
        lambda members: dict(list(members.items())[:-1]),
        lambda members: dict(sorted(members.items())),
    ],
)
def test_a_tar_that_differs_in_anything_else_does_not_pass(tmp_path, spoil):
    members = {"a.txt": b"a cat", "a.json": b'{"caption": "a cat", "n": 1}', "a.jpg": PHOTO, "b.jpg": PHOTO}
    members["b.txt"] = b"a dog"
    [copy] = tar_copies.copies(opened(pack(tmp_path / "x.tar", members)), {1: Verdict("a cat", "new")})
    right = {name: content.replace(b"a cat", b"new") for name, content in members.items()}
    copy.write = lambda path: pack(path, right)
    copy.make(tmp_path / "copy")
    copy.write = lambda path: pack(path, spoil(right))
    with pytest.raises(Broken, match="would differ"):
        copy.make(tmp_path / "copy")


@pytest.mark.parametrize(
    "columns, options",
    [
        (dict(n=[[0.0], [-0.0]]), {}),
        (dict(n=pa.array([[0.0], [0.0]], pa.list_(pa.float32()))), {}),
        (dict(text=["new", "a cow"]), {}),
        (dict(more=[1, 2]), {}),
        ({}, dict(compression="gzip")),
    ],
)
def test_parquet_that_differs_in_anything_else_does_not_pass(tmp_path, columns, options):
    right = dict(jpg=[PHOTO] * 2, n=[[0.0], [0.0]], text=["new", "a dog"])
    pq.write_table(pa.table(right | dict(text=["a cat", "a dog"])), tmp_path / "x.parquet")
    [copy] = parquet_copies.copies(opened(tmp_path / "x.parquet"), {1: Verdict("a cat", "new")})
    copy.write = lambda path: pq.write_table(pa.table(right), path)
    copy.make(tmp_path / "copy")
    copy.write = lambda path: pq.write_table(pa.table(right | columns), path, **options)
    with pytest.raises(Broken, match="would differ"):
        copy.make(tmp_path / "copy")


# Parquet


def stored(path):
    footer = pq.read_metadata(path)
    chunks = [footer.row_group(0).column(i) for i in range(footer.num_columns)]
    return [(chunk.physical_type, chunk.compression) for chunk in chunks], footer.metadata


@pytest.mark.parametrize("unit, last", [("us", datetime.datetime(9999, 12, 31)), ("ns", 1_700_000_000_123_456_789)])
def test_sparks_file_keeps_its_times_decimals_codecs_and_footer(tmp_path, unit, last):
    times = pa.array([last, None], pa.timestamp(unit))
    table = pa.table(dict(jpg=[PHOTO] * 2, text=["a", "b"], at=times, price=[decimal.Decimal("1.50")] * 2))
    table = table.append_column("all", pa.ListArray.from_arrays([0, 2, 2], times))
    path = tmp_path / "x.parquet"
    spark = dict(use_deprecated_int96_timestamps=True, store_decimal_as_integer=True, store_schema=False)
    codecs = {"text": "zstd", "at": "gzip", "all.list.element": "snappy"}
    with pq.ParquetWriter(path, table.schema, compression=codecs, **spark) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"org.apache.spark.version": "3.5.1"})
    copy = copied(path, [NEW, STAYS])
    assert stored(copy) == stored(path)
    assert pq.read_table(copy, coerce_int96_timestamp_unit=unit).equals(table.set_column(1, "text", [[NEW, "b"]]))


@pytest.mark.parametrize(
    "cells, written, wanted, kind",
    [
        (pa.array(["x"]), b"%\x00L\x1c", b"%\x08L\x4c", "ENUM"),
        (pa.array([1], pa.time64("us")), b"l\x7c", b"l\x8c", "TIMESTAMP"),  # of 64 bits, beside Spark's
    ],
)
def test_a_type_that_pyarrow_cannot_write_is_refused_and_not_changed(tmp_path, cells, written, wanted, kind):
    path = tmp_path / "x.parquet"
    table = pa.table(dict(jpg=[PHOTO], text=["a"], at=pa.array([1], pa.timestamp("us")), odd=cells))
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    before, name, after = path.read_bytes().partition(b"\x18\x03odd")  # its entry in the footer's Thrift
    path.write_bytes(before + name + after.replace(written, wanted, 1))
    assert pq.read_metadata(path).schema.column(3).logical_type.type == kind
    with pytest.raises(Broken, match="would differ in the .*type of odd"):
        copied(path, [NEW])


@pytest.mark.parametrize("count, bits", [(100, 8), (126, 32)])
def test_a_categorical_grows_only_if_it_must(tmp_path, count, bits):
    captions = [None] * 5 + [f"caption {i}" for i in range(count)]
    column = pa.array(captions).dictionary_encode().cast(pa.dictionary(pa.int8(), pa.string()))
    pq.write_table(pa.table(dict(jpg=[PHOTO] * len(captions), text=column)), tmp_path / "x.parquet")
    copy = pq.read_table(copied(tmp_path / "x.parquet", list("vwxyz")))
    assert copy["text"].to_pylist() == [*"vwxyz", *captions[5:]] and copy["text"].type.bit_width == bits


# Properties

texts = st.text(st.sampled_from('ab é猫"\\\n,'), min_size=1, max_size=8).map(lambda text: f"old {text}.")
fates = st.lists(st.sampled_from([STAYS, DROPPED, NEW, "long " * 200 + "caption"]), min_size=9, max_size=9)
NOTES = ['{"caption": %s}', '\ufeff{ "n": 1.50, "in": {"caption": "x"},\n"caption" :%s }\n', '{"long_caption": %s}']
NOTES += ['{"caption": %s', "[%s]", '{"caption": [%s]}']


@st.composite
def tars(draw):
    """Members, and for each key the caption that they hold and the members that are its own."""
    start = draw(st.sampled_from(["", "./", "v1.0/", "é" * 60 + "/"]))
    keys = draw(st.lists(st.sampled_from(["a", "b", "0007", "s.01", "s.02", "t.1.5"]), unique=True, max_size=4))
    members, samples = [], {}
    for key in sorted(start + key for key in keys):
        caption = draw(texts).replace("\n", ",\n")  # one caption, wrapped
        own = {f"{key}.jpg": PHOTO + key.encode()}
        if draw(st.booleans()):
            own[key + draw(st.sampled_from([".txt", ".jpg.txt", ".caption"]))] = f"{caption}\r\n".encode()
        if draw(st.booleans()):
            own[f"{key}.json"] = (draw(st.sampled_from(NOTES)) % json.dumps(caption)).encode()
        samples[key] = caption if len(own) > 1 else "", list(own)
        if members and draw(st.integers(0, 7)) == 0:
            name, (target, _) = draw(st.sampled_from(list(own))), draw(st.sampled_from(members))
            links = (tarfile.LNKTYPE, target), (tarfile.SYMTYPE, posixpath.basename(target))
            own[name] = draw(st.sampled_from(links))
        members += draw(st.permutations(list(own.items())))
    members.insert(draw(st.integers(0, len(members))), (f"{start}._a.jpg", b"litter"))
    return draw(st.permutations(members)) if draw(st.integers(0, 3)) == 0 else members, samples


def unpacked(path):
    """Each name's content, through any link."""
    with tarfile.open(path) as tar:
        assert len(set(tar.getnames())) == len(tar.getnames())
        return {each.name: (tar.extractfile(each).read(), each.type, each.mtime, each.uname) for each in tar}


@seeded
@given(tars(), st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]), fates)
def test_a_tar_comes_back_with_only_the_chosen_captions_changed_or_is_refused(made, dialect, fates):
    members, samples = made
    with tempfile.TemporaryDirectory() as folder:
        path = pack(Path(folder, "x.tar"), members, dialect)
        try:
            rows, copy = list(opened(path).rows()), copied(path, fates)
        except Broken as error:
            assert "--sort=name" in str(error) or "which is dropped" in str(error)
            event("refused")
            return
        expected, found = unpacked(path), unpacked(copy)

    assert sorted(row.key for row in rows) == sorted(samples)
    for row, fate in zip(rows, fates):
        caption, own = samples[row.key]
        if row.problem or not isinstance(row.given, str):
            continue
        assert (row.given, row.photo) == (caption, PHOTO + row.key.encode())
        if fate not in (STAYS, DROPPED) and not caption:
            assert found.pop(f"{row.key}.txt")[0] == fate.encode()
        for name in own if fate != STAYS else ():
            content, *header = expected[name]
            if fate is DROPPED:
                del expected[name]
            elif name.endswith((".txt", ".caption")):
                expected[name] = f"{fate}\r\n".encode(), *header
            elif content.decode(errors="replace") in [note % json.dumps(caption) for note in NOTES[:2]]:
                new = json.dumps(fate, ensure_ascii=content.isascii())
                expected[name] = content.replace(json.dumps(caption).encode(), new.encode()), *header
    assert list(found.items()) == list(expected.items())


LEAVES = [
    (pa.int8(), st.integers(-128, 127)),
    (pa.uint64(), st.integers(0, 2**64 - 1)),
    (pa.float32(), st.floats(width=32)),
    (pa.bool_(), st.booleans()),
    (pa.string(), texts),
    (pa.large_string(), texts),
    (pa.string_view(), texts),
    (pa.binary(2), st.binary(min_size=2, max_size=2)),
    (pa.decimal128(7, 2), st.decimals(-999, 999, places=2)),
    (pa.date32(), st.dates()),
    (pa.timestamp("us", "UTC"), st.integers(-(10**16), 2 * 10**17)),
    (pa.timestamp("ns"), st.integers(-(2**62), 2**62)),
    (pa.time64("us"), st.times()),
    (pa.duration("ms"), st.integers(0, 10**9)),
    (pa.null(), st.none()),
    (pa.dictionary(pa.int8(), pa.string()), texts),
]


def nested(inner):
    def wraps(kind, values):
        values = st.none() | values
        return [
            (pa.list_(kind), st.lists(values, max_size=2)),
            (pa.large_list(kind), st.lists(values, max_size=2)),
            (pa.struct(dict(x=kind)), st.fixed_dictionaries(dict(x=values))),
            (pa.map_(pa.string(), kind), st.lists(st.tuples(texts, values), max_size=1)),
        ]

    return inner.flatmap(lambda leaf: st.sampled_from(wraps(*leaf)))


@st.composite
def tables(draw):
    count = draw(st.integers(0, 9))

    def column(kind, values):
        return pa.array(draw(st.lists(st.none() | values, min_size=count, max_size=count)), kind)

    kinds = pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())
    columns = dict(jpg=pa.array([PHOTO] * count, pa.binary()), text=column(draw(st.sampled_from(kinds)), texts))
    for i, other in enumerate(draw(st.lists(st.recursive(st.sampled_from(LEAVES), nested, max_leaves=2), max_size=3))):
        columns[f"other {i}"] = column(*other)
    return pa.table(columns, metadata=dict(owner="me"))


MANNERS = st.fixed_dictionaries(
    dict(
        row_group_size=st.sampled_from([2, 100]),
        compression=st.sampled_from(["none", "zstd", "lz4", dict(text="gzip")]),
        store_schema=st.booleans(),
        store_decimal_as_integer=st.booleans(),
        use_compliant_nested_type=st.booleans(),
        use_deprecated_int96_timestamps=st.booleans(),
    )
)


@seeded
@given(tables(), MANNERS, fates)
def test_parquet_comes_back_with_only_the_chosen_captions_changed_or_is_refused(table, manner, fates):
    def read(path, unit):
        with pq.ParquetFile(path, coerce_int96_timestamp_unit=unit) as file:
            rows = [row for group in range(file.num_row_groups) for row in file.iter_batches(1, [group])]
            return file.schema_arrow, [(row["text"][0].as_py(), shown(row.drop_columns("text"))) for row in rows]

    def shown(row):  # in which NaN equals NaN
        return repr(row.to_pylist())

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "x.parquet")
        pq.write_table(table, path, **manner)
        copy = copied(path, fates)
        for unit in "us", "ns":
            (schema, rows), (new_schema, new_rows) = read(path, unit), read(copy, unit)
            kept = [(old if fate == STAYS else fate, rest) for (old, rest), fate in zip(rows, fates) if fate]
            assert new_schema.equals(schema, check_metadata=True) and new_rows == kept
        assert not kept or stored(copy) == stored(path)
