"""Caption files as people have them become the right records, or a message. Nothing here needs torch."""

import cProfile
import json
import os
import pstats
from pathlib import Path

import pytest

from data import photo_key
from decap.cli import InputError, is_missing
from decap.files.photo_ids import photos_in
from decap.files.records import Record, files_read, find_photos, read, read_texts

PAIRS = [("1.jpg", "A café, at night"), ("2.jpg", '"Stop" says a sign')]


def task(name, *texts):
    result = [dict(type="textarea", from_name="caption", value=dict(text=list(texts)))]
    cancelled = dict(was_cancelled=True, result=[dict(type="textarea", value=dict(text=["skipped"]))])
    return dict(id=9, data=dict(captioning=name), annotations=[cancelled, dict(result=result)] if texts else [])


def llava(name, text):
    turns = [{"from": "human", "value": "<image>\nDescribe it."}, {"from": "gpt", "value": text}]
    return dict(id="007", image=name, conversations=turns)


def chat(name, text):
    answer = dict(role="assistant", content=[dict(type="text", text=text)])
    return dict(image=name, messages=[dict(role="user", content="Describe it."), answer])


FILES = {
    "annotations.json": json.dumps(
        dict(
            images=[dict(id=i + 5, file_name=name) for i, (name, _) in enumerate(PAIRS)],
            annotations=[dict(image_id=i + 5, id=i, caption=text) for i, (_, text) in enumerate(PAIRS)],
        )
    ),
    "results.json": json.dumps([dict(image_id=name, caption=text) for name, text in PAIRS], indent=1),
    "karpathy.json": json.dumps(
        dict(images=[dict(filename=n, split="restval", sentences=[dict(raw=t)]) for n, t in PAIRS])
    ),
    "ee.json": json.dumps([{"image_id": name, "Ref-Cap": "x", "GT-Cap": text} for name, text in PAIRS]),
    "metadata.jsonl": "\n".join(json.dumps(dict(file_name=name, text=text)) for name, text in PAIRS),
    "prompt.json": json.dumps([dict(image=name, prompt=text) for name, text in PAIRS]),
    "alt.json": json.dumps(dict(version=1, data=[dict(path=name, alt=text) for name, text in PAIRS])),
    "llava.json": json.dumps([llava(*pair) for pair in PAIRS], ensure_ascii=False),
    "chat.jsonl": "\n".join(json.dumps(chat(*pair)) for pair in PAIRS),
    "juicer.jsonl": "\n".join(
        json.dumps(dict(id=9, text=f"<__dj__image>\n{text} <|__dj__eoc|>", images=[name])) for name, text in PAIRS
    ),
    "map.json": json.dumps(dict(PAIRS), indent=2),
    "lists.json": json.dumps({name: [text] for name, text in PAIRS}),
    "kohya.json": json.dumps({name: dict(caption=text, tags="a, b") for name, text in PAIRS}),
    "splits.json": json.dumps({s: [dict(image=n, caption=t)] for s, (n, t) in zip(["train", "dev"], PAIRS)}),
    "studio.json": json.dumps([task(*pair) for pair in PAIRS]),
    "token.txt": '1.jpg#0\tA café, at night\n2.jpg#0\t"Stop" says a sign\n',
    "bare.csv": '1.jpg,A café, at night\n2.jpg,"Stop" says a sign\n',
    "quoted.csv": 'file_name,text\n1.jpg,"A café, at night"\n2.jpg,"""Stop"" says a sign"\n',
    "unquoted.csv": 'image,caption,by\n1.jpg,A café, at night,me\n2.jpg,"Stop" says a sign,me\n',
    "padded.csv": 'image, caption\n1.jpg, "A café, at night" \n2.jpg, "Stop" says a sign,,\n',
    "titled.csv": 'Photos;;\n\nNo;Caption ;File Name\n1;A café, at night;1.jpg\n;;\n2;"""Stop"" says a sign";2.jpg\n',
    "named.csv": 'Photo\nname,date,caption\n1.jpg,2024-05-01,A café, at night\n2.jpg,,"Stop" says a sign',
    "bars.csv": 'image_name| comment_number| comment\n1.jpg| 0| A café, at night\n2.jpg| 4   "Stop" says a sign\n',
}
SAVED = [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\n"), ("macroman", "\r")]


def writer(folder):
    def make(name, content=""):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((content if isinstance(content, str) else json.dumps(content, indent=1)).encode())
        return path

    return make


@pytest.fixture
def make(tmp_path):
    return writer(tmp_path)


def pairs(path, **options):
    return [(record.image_id, record.caption) for record in read(path, **options)]


def found(folder, *ids):
    paths = find_photos([Record(i) for i in ids], folder)
    return [paths[i].relative_to(folder).as_posix() if i in paths else None for i in ids]


# Layouts


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(("encoding", "newline"), SAVED)
def test_every_layout_gives_the_same_records(tmp_path, name, encoding, newline):
    (tmp_path / name).write_text(FILES[name] + "\n", encoding, newline=newline)
    assert pairs(tmp_path / name) == PAIRS


@pytest.mark.parametrize(
    "content",
    [
        "",
        "[{",
        "[1]",
        '{"images": [1]}',
        '{"images": [], "annotations": [{"image_id": 1, "bbox": [0, 0, 1, 1]}]}',
        "a,b\n1,2",
        "image,Titel\n1.jpg,ein Hund",
        'image,caption\n1.jpg,"open\n2.jpg,b\n',
        'image,caption\n1.jpg,"open\n2.jpg,a pipe of 12"\n',
        "image,caption,split\n1.jpg,a dog,holdout",
        "\0\0\0 ftypheic",
    ],
)
def test_a_broken_caption_file_is_named(make, content):
    with pytest.raises(InputError, match="bad.txt: "):
        read(make("bad.txt", content))


@pytest.mark.parametrize(("content", "shown"), [("```json\n[]\n```", "```json"), ('[{"image": "a.jpg"},]', '"},]')])
def test_broken_json_is_quoted_where_it_breaks(make, content, shown):
    with pytest.raises(InputError, match="not valid JSON: .*line 1") as error:
        read(make("x.json", content))
    assert shown in str(error.value)


@pytest.mark.parametrize("nested", ["[" * 100_000, '{"a":' * 100_000, '{"image": "a.jpg"}\n' + '{"a":' * 100_000])
def test_json_nested_very_deep_gets_a_message(make, nested):
    with pytest.raises(InputError, match="too deep"):
        read(make("deep.json", nested))


@pytest.mark.parametrize(
    ("name", "content"), [("x.json", '[{"image_id": 42.0, "caption": "a"}]'), ("x.csv", "image_id,caption\n42.0,a")]
)
def test_an_id_written_as_a_float_is_the_same_photo(make, name, content):
    assert photo_key(read(make(name, content))[0].image_id) == photo_key(42)


def test_the_published_files_are_read_whole():
    folder = Path(__file__).parents[2] / "shared" / "data" / "formats"
    if not folder.is_dir():
        pytest.skip("the sample files are not here")
    counts = [sum(bool(record.caption) for record in read(path)) for path in sorted(folder.iterdir())]
    assert counts == [250, 5000, 15, 200, 75]


# The right captions


@pytest.mark.parametrize("value", ["A dog.", ["A dog."]])
def test_an_unknown_text_key_gets_a_message_and_a_flag_names_it(make, value):
    path = make("x.json", [dict(image="a.jpg", width=3, blurb=value)])
    with pytest.raises(InputError, match="line 2: which of blurb .*--caption-column"):
        read(path, lenient=True)
    with pytest.raises(InputError, match="which of image, width, blurb"):
        read(path, caption_column="blrub")
    assert pairs(path, caption_column="Blurb") == [("a.jpg", "A dog.")]
    assert pairs(path, caption_column="none") == [("a.jpg", "")]


def test_a_row_without_a_caption_is_empty_unless_another_key_may_hold_it(make):
    rows = [dict(image="a.jpg", caption="A dog.", by="me"), dict(image="b.jpg", by="me"), dict(image="c.jpg", cap="Hi")]
    rows = read(make("x.json", rows), lenient=True)
    assert [row.caption for row in rows] == ["A dog.", "", ""]
    assert [row.problem and "which of cap" in row.problem for row in rows] == [None, None, True]


def test_a_question_or_a_dialogue_is_not_a_caption(make):
    with pytest.raises(InputError, match="which of prompt, response"):
        read(make("x.json", [dict(image="a.jpg", prompt="Describe it.", response="A dog.")]))
    row = llava("a.jpg", "A dog.")
    row["conversations"] *= 2
    with pytest.raises(InputError, match="line 2: .*2 answers"):
        read(make("x.json", [row]))


def test_flags_name_columns_with_other_headers(make):
    path = make("x.csv", "Bild;Datum;Titel\na.jpg;2024;Ein Hund\n")
    assert pairs(path, image_column="Bild", caption_column="titel") == [("a.jpg", "Ein Hund")]
    with pytest.raises(InputError, match="line 1: which of Bild, Datum, caption .*--image-column"):
        read(make("x.csv", "Bild;Datum;caption\na.jpg;2024;Ein Hund\n"))
    with pytest.raises(InputError, match="--caption-column"):
        read(make("x.csv", "image,caption\na.jpg,A dog.\n"), caption_column="titel")
    with pytest.raises(InputError, match="--caption-column"):
        read(make("x.csv", "a.jpg,A dog.\n"), caption_column="titel")
    with pytest.raises(InputError, match="--image-column"):
        read(make("x.json", [dict(Bild="a.jpg", caption="A dog.")]), lenient=True)


@pytest.mark.parametrize(
    "content",
    [
        "a.jpg,2024-05-01,A dog.",
        "a.jpg,May,A dog.",
        "a.jpg, May, A dog.",
        "a.jpg\t2024-05-01\tA dog.",
        "a.jpg| 0| A dog.",
        "image,caption\na.jpg,May,A dog.",
        "image,by,caption\na.jpg,Smith, John,A dog.",
        "image\tcaption\na.jpg\tA cat.\t2024-05-01\nb.jpg\tA cow.",
        "image\tcaption\na.jpg\tA cat\t pet\nb.jpg\tA cow.",
        "image,caption\na.jpg,A cat.,pet\nb.jpg,A cow.",
        "image;caption\na.jpg;A cat;2024-05-01\nb.jpg;A cow.",
        "image, caption\na.jpg, A cat., pet",
        "image, caption, tags\na.jpg, A cat., pet, indoor",
        "image,caption,tags\na.jpg,A cat, pet, indoor",
        "a.jpg\tA cat.\t2024-05-01\nb.jpg\tA cow.",
    ],
)
def test_columns_are_never_joined_into_a_caption(make, content):
    with pytest.raises(InputError, match=r"line \d: has \d cells"):
        read(make("x.csv", content))


def test_a_column_can_be_given_by_its_number(make):
    assert pairs(make("x.csv", "a.jpg,2024-05-01,A dog."), caption_column="3") == [("a.jpg", "A dog.")]
    assert pairs(make("x.csv", "1,A dog.,a.jpg"), caption_column="2") == [("a.jpg", "A dog.")]


def test_a_comma_without_a_space_is_text_where_the_other_rows_have_two_cells(make):
    assert pairs(make("x.csv", "image,caption\na.jpg,red,green balls\nb.jpg,A dog."))[0][1] == "red,green balls"


@pytest.mark.parametrize(
    "content",
    [
        'id,image,caption\n1,a.jpg,"A cat\n2,b.jpg,A cow.\n3,c.jpg,A TV of 40"',
        'id;image;caption;by\n1;a.jpg;"A cat;me\n3;c.jpg;A TV of 40";me',
        'caption,image\n"A cat, asleep,a.jpg\nA TV of 40",c.jpg',
        'image_id,caption\n1,"A cat\n2,A cow.\n3,A TV of 40"',
        'image,caption\na.svg,"A cat\nc.jpg,A TV of 40"',
    ],
)
def test_an_open_quote_never_takes_in_other_rows(make, content):
    with pytest.raises(InputError, match="line 2: a quote opens here and takes in the rows"):
        read(make("x.csv", content))


@pytest.mark.parametrize("content", ['id,image,caption\n1,a.jpg,"{}"', 'caption,image\n"{}",a.jpg'])
def test_a_cell_of_several_lines_is_one_caption(make, content):
    caption = "A cat, asleep, on a mat.\n\n2, or 3, kittens."
    assert pairs(make("x.csv", content.format(caption))) == [("a.jpg", caption)]


@pytest.mark.parametrize("line", ["A cat, asleep.\n", "c.jpg,A cow.\n"])
def test_a_cell_over_the_limit_fails_as_one_row(make, line):
    path = make("x.csv", f'image,caption\na.jpg,"{line * 11_000}"\nb.jpg,A dog.')
    bad, good = read(path, lenient=True)
    assert bad.image_id == "a.jpg" and "line 2: " in bad.problem and "over the limit of 131,072" in bad.problem
    assert good == Record("b.jpg", "A dog.", "A dog.")


@pytest.mark.parametrize("name", ["a.svg", "my cat.JXL", "IMG_01", "https://example.com/a?w=2"])
def test_a_first_row_is_not_taken_for_a_title(make, name):
    expected = [(name, "A cat."), ("b.jpg", "A cow.")]
    for title in "", "My photos, so far\n", "Datei,Kurzer Titel\n", "Column1,Column2\n":
        assert pairs(make("x.csv", f"{title}{name},A cat.\nb.jpg,A cow.")) == expected
    assert pairs(make("x.csv", f"{name},May,A cat.\nb.jpg,May,A cow."), caption_column="3") == expected


def test_a_list_of_one_photo_is_read_and_markers_are_not_the_caption(make):
    turns = [dict(role="user", content="<image>Describe it."), dict(role="assistant", content="A dog.<image>")]
    row = dict(messages=turns, images=["a.jpg"])
    for path in make("x.json", [row]), make("x.jsonl", json.dumps(row)):
        assert read(path) == read(path, image_column="images") == [Record("a.jpg", "A dog.", "A dog.")]
    assert pairs(make("x.csv", "images,text\na.jpg,<image> A <b>dog</b>")) == [("a.jpg", "A <b>dog</b>")]
    with pytest.raises(InputError, match="names 2 photos"):
        read(make("x.json", [dict(id=1, text="A dog.", images=["a.jpg", "b.jpg"])]))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("annotations.xml", '<annotations><image name="a.jpg"/></annotations>', "XML, such as CVAT.*Convert it to CSV"),
        ("export.txt", '<?xml version="1.0"?>\n<annotations/>', "XML, such as CVAT.*Convert it to CSV"),
        ("00000.tar", "", "a tar shard.*--output-dir"),
        ("00000", "\0" * 257 + "ustar", "a tar shard.*--output-dir"),
        ("x.parquet", "PAR1", "a Parquet shard.*--output-dir"),
        ("x.XLSX", "PK\3\4", "an Excel workbook.*Save the sheet as CSV"),
        ("x.jsonl.gz", "", "a compressed file.*Unpack"),
        ("x.yaml", "a.jpg: A cat, asleep", "YAML.*Convert it to CSV"),
        ("a.jpg", "", "a photo.*--image"),
    ],
)
def test_another_format_is_named_with_what_to_do(make, name, content, message):
    with pytest.raises(InputError, match=f"{name}: is {message}"):
        read(make(name, content))


def test_a_record_names_its_column(make, tmp_path):
    sheet = make("x.csv", "image,Text,de\na.jpg,A dog.,")
    assert [read(sheet, None, flag)[0].column for flag in (None, "text", "2", "DE", "3")] == [*["Text"] * 3, "de", "de"]
    assert [row.column for row in read(make("x.json", [dict(image="a.jpg"), dict(image="b.jpg", alt="")]))] == [
        "alt"
    ] * 2
    make("set/a.jpg"), make("set/a.CAPTION", "A dog."), make("set/b.jpg")
    assert [row.column for row in read(tmp_path / "set")] == [".caption"] * 2


def test_two_columns_headed_caption_get_a_message(make):
    sheet = make("x.csv", "image,caption,Caption\na.jpg,one,two")
    for path in sheet, make("x.json", '[{"image": "a.jpg", "caption": "one", "caption": "two"}]'):
        with pytest.raises(InputError, match="line 1.*two columns are headed caption"):
            read(path)
    assert pairs(sheet, caption_column="3") == [("a.jpg", "two")]


def test_a_photo_that_is_a_key_twice_keeps_both_captions(make):
    assert pairs(make("x.json", '{"a.jpg": "one", "a.jpg": "two"}')) == [("a.jpg", "one"), ("a.jpg", "two")]


@pytest.mark.parametrize(
    ("name", "content", "line"),
    [
        ("x.csv", 'Title\nimage,caption\na.jpg,"two\nlines"\n,lost\nb.jpg,x', 5),
        ("x.csv", 'image,caption\na.jpg,x\nc.jpg,"open\nb.jpg,x', 3),
        ("x.jsonl", '{"image": "a.jpg", "text": "x"}\n\n{"text": "lost"}\n{"image": "b.jpg", "text": "x"}', 3),
        ("x.jsonl", '{"image": "a.jpg", "text": "x"}\n{"image": "c.\n{"image": "b.jpg", "text": "x"}', 2),
        ("x.jsonl", '{"image": "a.jpg", "text": "x"}\nnull\n{"image": "b.jpg", "text": "x"}', 2),
        ("x.json", '[{"image": "a.jpg", "text": "x"},\n{"image": "c.jpg", "text": 5},\n{"image": "b.jpg"}]', 2),
        ("x.json", '{"annotations": [{"image_id": "a.jpg"},\n\n{"caption": "x"}, {"image_id": "b.jpg"}]}', 3),
    ],
)
def test_a_bad_row_is_named_by_its_line_and_the_others_are_done(make, name, content, line):
    first, bad, last = read(make(name, content), lenient=True)
    assert (first.image_id, first.problem, last.image_id, last.problem) == ("a.jpg", None, "b.jpg", None)
    assert f"{name}: line {line}" in bad.problem
    with pytest.raises(InputError, match=f"line {line}"):
        read(make(name, content))


def test_a_results_sheet_reads_back_without_the_guards_of_its_formulas(make):
    content = "\ufeffimage,original,caption,status,suspicion\n'-a.jpg,x,'=A dog.,changed,0.9\nb.jpg,x,'Tis a dog,kept,0"
    assert pairs(make("x.csv", content)) == [("-a.jpg", "=A dog."), ("b.jpg", "'Tis a dog")]


# Folders


def test_a_folder_gives_every_photo_by_path_whatever_its_sidecar(make, tmp_path):
    for name in "a.jpg b.jfif c.JPG d.png d/e.jpg f.jpg g.jpg h.jpg ._a.jpg .hidden/x.jpg Thumbs.db notes.txt".split():
        make(name)
    sidecars = {"a.txt": "\r\none\r\ntwo\r\n\r\n", "B.TXT": "b", "c.caption": "c", "d.txt": " \n", "f.jpg.txt": "f"}
    sidecars |= {"g.txt": "", "g.caption": "g"}
    for name, text in sidecars.items():
        make(name, text)
    assert pairs(tmp_path) == [
        *[("a.jpg", "one"), ("a.jpg", "two"), ("b.jfif", "b"), ("c.JPG", "c"), ("d.png", ""), ("d/e.jpg", "")],
        *[("f.jpg", "f"), ("g.jpg", "g"), ("h.jpg", "")],
    ]
    assert {path.name for path in files_read(tmp_path)} == set(sidecars)


@pytest.mark.parametrize(
    "text",
    [
        "A cat.\n\nIt sleeps.",
        "# Subject\nA cat.\n## Light\nSoft.",
        "A cat:\n- grey\n- asleep",
        "A cat.\n---\nA mat.",
        "A cat.\n🐱",
        '{\n  "subject": "a cat",\n  "tags": [\n    "pet"\n  ]\n}',
        '{"subject": "a cat",\n "light": "soft"}',
        "🐱",
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_sidecar_with_a_layout_is_one_caption(make, tmp_path, text, newline):
    make("a.jpg"), make("a.txt", f"{text}\n".replace("\n", newline))
    assert pairs(tmp_path) == [("a.jpg", text)] and not is_missing(text)


def test_masks_are_skipped_and_one_line_counts_what_was_passed_over(make, tmp_path, capsys):
    names = "a.jpg a-masklabel.png a_mask.png b.jxl c.JXL face.jpg face_mask.png face_mask.txt ski-mask.png"
    for name in [*names.split(), "metadata.xlsx", "Thumbs.db", "a.txt.bak2"]:
        make(name)
    photos = ["a.jpg", "face.jpg", "face_mask.png", "ski-mask.png"]
    assert [row.image_id for row in read(tmp_path)] == [photo.name for photo in photos_in(tmp_path)] == photos
    [line] = capsys.readouterr().err.splitlines()
    assert "5 of its files: 2 mask, 2 .jxl, 1 .xlsx. metadata.xlsx is an Excel workbook" in line


def test_a_folder_of_shards_or_with_a_parquet_table_is_sent_to_the_command_for_them(make, tmp_path, capsys):
    make("shards/00000.tar"), make("set/a.jpg"), make("set/metadata.parquet")
    with pytest.raises(InputError, match="holds no captions; .*1 .tar.*--output-dir"):
        read(tmp_path / "shards")
    with pytest.raises(InputError, match="may be in .*metadata.parquet"):
        read(tmp_path / "set")
    read(tmp_path / "set", caption_column="none")
    assert "--output-dir" in capsys.readouterr().err


def test_the_work_grows_with_the_number_of_subfolders_and_not_its_square(make, tmp_path):
    def calls(count):
        for i in range(count):
            make(f"{count}/{i}/metadata.jsonl", '{"file_name": "a.jpg", "text": "A dog."}')
        with cProfile.Profile() as profile:
            assert len(read(tmp_path / str(count))) == count
        return pstats.Stats(profile).total_calls

    assert calls(80) < 4.4 * calls(20)


def test_a_broken_sidecar_fails_its_photo_alone(make, tmp_path):
    make("a.jpg"), make("b.jpg"), make("b.txt", "A dog.")
    (tmp_path / "a.txt").write_bytes(b"\xff\xfea")
    bad, good = read(tmp_path, lenient=True)
    assert "a.txt" in bad.problem and good.caption == "A dog."


def test_hugging_faces_folders_are_read_with_their_splits(make, tmp_path, capsys):
    files = [make("train/metadata.jsonl", '{"file_name": "7.jpg", "text": "A kid."}')]
    files += [make("validation/metadata.csv", "file_name,text\n7.jpg,A dog.")]
    make("train/7.jpg"), make("validation/7.jpg"), make("train/8.jpg")
    rows = [(record.image_id, record.caption, record.split) for record in read(tmp_path)]
    assert rows == [("train/7.jpg", "A kid.", "train"), ("validation/7.jpg", "A dog.", "val")]
    assert files_read(tmp_path) == files
    assert "no row for 1 photos, which are left out: 8.jpg" in capsys.readouterr().err


def test_links_are_followed_but_not_round_a_loop(make, tmp_path):
    make("set/kids/a.jpg"), make("elsewhere/b.jpg"), make("private.jpg")
    links = {"again": "set", "kids/up": "set", "kids/self": "set/kids", "alias": "set/kids", "above": "."}
    for link, target in (links | {"more": "elsewhere", "knot": "set/knot"}).items():
        os.symlink(tmp_path / target, tmp_path / "set" / link)
    assert pairs(tmp_path / "set") == [("kids/a.jpg", ""), ("more/b.jpg", "")]
    assert len(photos_in(tmp_path / "set")) == 2


# The right photo


@pytest.mark.parametrize(
    ("row", "image_id", "own_id"),
    [
        (dict(image="5.jpg", image_id=2), "5.jpg", 2),
        (dict(image="val/5.jpg", image_id="coco_100"), "val/5.jpg", "coco_100"),
        (dict(file_name="7.jpg", path="kids/7.jpg"), "kids/7.jpg", None),
        (dict(filename="7.jpg", filepath="kids", cocoid=3), "kids/7.jpg", 3),
        (dict(image_id=42, file_name="000000000042.jpg"), 42, None),
        (dict(image_id=42, image="https://example.com/1.jpg"), 42, None),
        (dict(image_id="a.jpg", id=4, name="b.jpg"), "a.jpg", None),
    ],
)
def test_a_file_name_wins_and_the_id_is_carried(make, row, image_id, own_id):
    [record] = read(make("x.json", [row | dict(caption="A dog.")]))
    assert (record.image_id, record.id) == (image_id, own_id)


def test_a_rows_own_id_is_its_photo_only_where_nothing_else_is(make):
    assert pairs(make("x.csv", "id,caption\n1,A dog.")) == [("1", "A dog.")]
    with pytest.raises(InputError, match="line 2: which of id, Bild, caption"):
        read(make("x.csv", "id,Bild,caption\n1,5.jpg,A dog."))
    rows = [dict(id=1, image="5.jpg", caption="A dog.", data={}), dict(id=2, caption="Only text.")]
    good, bad = read(make("x.json", rows), lenient=True)
    assert good.image_id == "5.jpg" and bad.image_id == "" and "names no photo" in bad.problem


def test_json_lines_go_on_after_a_broken_first_line(make):
    bad, good = read(make("x.jsonl", '{"image": "a.\n{"image": "b.jpg"}'), lenient=True)
    assert "line 1: not valid JSON" in bad.problem and good == Record("b.jpg")


def test_coco_annotations_name_their_photos_through_their_own_images(make):
    images = [dict(id=1, file_name="0007.jpg"), dict(id=7, file_name="0001.jpg")]
    notes = [dict(image_id=1, caption="a"), dict(image_id="7", caption="b")]
    rows = read(make("x.json", dict(images=images, annotations=notes)))
    assert [(row.image_id, row.id) for row in rows] == [("0007.jpg", 1), ("0001.jpg", "7")]
    with pytest.raises(InputError, match="two photos have the id 1"):
        read(make("x.json", dict(images=[*images, dict(id=1, file_name="b.jpg")], annotations=notes)))


def test_an_id_finds_its_photo_and_an_ambiguous_one_is_refused(make, tmp_path):
    coco, flickr = "val2017/000000000042.jpg", "77_693b08cb0e.jpg"
    for name in coco, flickr, "78_1234567890.jpg", "cats/x.jpg", "dogs/x.jpg":
        make(name, name)
    assert found(tmp_path, 42, "42", "COCO_val2014_000000000042.jpg", "a/000000000042.jpg") == [coco] * 4
    assert found(tmp_path, 77, 78, "cats\\x.JPG", 9, "") == [flickr, "78_1234567890.jpg", "cats/x.jpg", None, None]
    with pytest.raises(InputError, match="could be"):
        found(tmp_path, "x.jpg")


def test_a_missing_photo_is_not_replaced_by_its_namesake(make, tmp_path):
    make("dogs/7.jpg"), make("8.jpg"), make("a.png"), make("77_693b08cb0e.jpg")
    assert found(tmp_path, "kids/7.jpg", "008.jpg", "77_aaaaaaaaaa.jpg") == [None] * 3
    assert found(tmp_path, "a.jpg") == ["a.png"]
    assert found(tmp_path, "a.jpg", "a.png") == [None, "a.png"]
    assert found(tmp_path / "dogs", "kids/7.jpg", "dogs/7.jpg") == [None, "7.jpg"]


def test_a_missing_photo_is_not_replaced_by_its_mask(make, tmp_path):
    for name in "masks/0007.png", "kids/8.png", "panoptic/000000000001.png", "panoptic/000000000002.png":
        make(name, name)
    make("val2017/000000000002.jpg")
    assert found(tmp_path, "0007.jpg", "images/0007.jpg", "000000000001.jpg", 1) == [None] * 4
    assert found(tmp_path, 2, "COCO_val2014_000000000002.jpg") == ["val2017/000000000002.jpg"] * 2
    assert found(tmp_path, "kids/8.jpg") == found(tmp_path, "C:/set/kids/8.jpg") == ["kids/8.png"]


def test_a_photo_is_found_where_one_whole_path_is_the_end_of_the_other(make, tmp_path):
    for name in "set/kids/7.jpg", "set/dogs/7.jpg", "set/7.jpg", "set/my dog.jpg":
        make(name, name)
    assert found(tmp_path / "set", "C:\\pics\\set\\kids\\7.jpg", "set/dogs/7.jpg") == ["kids/7.jpg", "dogs/7.jpg"]
    assert found(tmp_path, "kids/7.jpg") == ["set/kids/7.jpg"]
    for name in (
        "/data/upload/3/8f3a2b1c-my%20dog.jpg",
        "/data/local-files/?d=set/my%20dog.jpg",
        "s3://b/my dog.jpg?v=1",
    ):
        assert found(tmp_path / "set", name) == ["my dog.jpg"]


@pytest.mark.parametrize(
    "names",
    [
        ("20240101_1200000001.jpg", "20240101_1200000002.jpg"),
        ("20240101_aaaaaaaaaa.jpg", "20240101_bbbbbbbbbb.jpg"),
        ("3_0000000001.jpg", "3_0000000002.jpg"),
        ("kids/202401011200.jpg", "dogs/202401011200.jpg"),
    ],
)
def test_two_photos_have_two_keys(names):
    assert photo_key(names[0]) != photo_key(names[1])


def test_a_flickr_name_has_the_key_of_its_number():
    assert photo_key("1000268201_693b08cb0e.jpg") == photo_key("1000268201_6930812345.jpg") == photo_key(1000268201)


# Captions without photos

TEXTS = ["A café, at night", "photo, text, and a dog"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.txt", "A café, at night\n\nphoto, text, and a dog\n"),
        ("x.txt", "caption\nA café, at night\nphoto, text, and a dog\n"),
        ("x.csv", 'description\nA café, at night\n"photo, text, and a dog"\n'),
        ("x.csv", '"A café, at night"\n"photo, text, and a dog"\n'),
        ("x.csv", "sku;text\n1;A café, at night\n2;\n3;photo, text, and a dog"),
        ("x.json", TEXTS),
        ("x.json", [dict(caption=text) for text in TEXTS]),
    ],
)
def test_captions_without_ids_each_get_their_own(make, name, content):
    rows = read_texts(make(name, content))
    assert [row.caption for row in rows] == TEXTS
    assert rows[0].image_id != rows[1].image_id


def test_captions_that_share_an_id_describe_one_photo(make):
    rows = read_texts(make("x.tsv", "image_id\tcaption\n7\ta\n7\tb\n\tc\n8\td"))
    assert [[row.image_id for row in rows].count(row.image_id) for row in rows] == [2, 2, 1, 1]


@pytest.mark.parametrize(("name", "content"), [("x.txt", "7\ta dog\n8\ta cat"), ("x.csv", "sku,blurb\n1,a dog")])
def test_columns_of_unknown_meaning_are_not_taken_as_captions(make, name, content):
    with pytest.raises(InputError, match="--caption-column"):
        read_texts(make(name, content))


def test_a_text_that_was_cut_off_inside_its_quotes_is_still_a_caption_without_a_photo(make):
    file = make("x.tsv", 'image_id\tcaption\n1\t"A sign says\n2\tA cow.\n')
    assert [record.caption for record in read_texts(file)] == ['"A sign says', "A cow."]
