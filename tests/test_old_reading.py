"""The rows of release 0.2, which its exports count, and where each is today. Nothing here needs torch."""

import pytest
from test_records import writer

from decap.files.records import read
from decap.migrations.reading import rows_as_in_0_2


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"a.jpg": "", "a.txt": "# Cat\r\n\r\n A dog. \r\n---\r\n", "b.jpg": "", "b.txt": "one\ntwo", "c.jpg": ""},
            [("a.jpg", "# Cat", 0), ("a.jpg", "A dog.", 0), ("a.jpg", "---", 0)]
            + [("b.jpg", "one", 1), ("b.jpg", "two", 2), ("c.jpg", "", 3)],
        ),
        (
            {"a-masklabel.png": "", "a-masklabel.txt": "one\ntwo", "a.jpg": "", "a_mask.png": "", "b.jpg": ""},
            [("a-masklabel.png", "one", None), ("a-masklabel.png", "two", None), ("a.jpg", "", 0)]
            + [("a_mask.png", "", None), ("b.jpg", "", 1)],
        ),
        (
            {"a.jpg": "", "a.txt": "<image>\none\n\ntwo <image>"},
            [("a.jpg", "<image>", None), ("a.jpg", "one", 0), ("a.jpg", "two <image>", 0)],
        ),
        ({"x.json": {"a.jpg": "<image>\nA dog."}}, [("a.jpg", "<image>\nA dog.", 0)]),
        ({"x.csv": "a.svg,A cat.\nb.jpg,A cow.\nc.svg,A dog."}, [("b.jpg", "A cow.", 1), ("c.svg", "A dog.", 2)]),
        (
            {"x.tsv": "image\tcaption\na.jpg\tA cat.\t2024\nb.jpg\tA cow."},
            [("a.jpg", "A cat.\t2024", None), ("b.jpg", "A cow.", 1)],
        ),
        (
            {"x.csv": 'id,image,caption\n1,a.jpg,"A cat\n2,b.jpg,40"\n3,c.jpg,A cow.'},
            [("a.jpg", "A cat\n2,b.jpg,40", None), ("c.jpg", "A cow.", 1)],
        ),
    ],
)
def test_each_old_row_is_found_in_todays(tmp_path, files, expected):
    paths = [writer(tmp_path)(name, content) for name, content in files.items()]
    source = paths[0] if len(paths) == 1 else tmp_path
    old, today = rows_as_in_0_2(source), read(source, lenient=True)
    assert [(row.image_id, row.given, row.index) for row in old] == expected
    for row in old:
        if row.index is not None:
            assert today[row.index].given[slice(*row.span)] == row.for_span(row.given)


def test_the_lines_of_a_cell_over_the_limit_are_counted(tmp_path):
    lines = f"{'word ' * 200}\n" * 140
    old = rows_as_in_0_2(writer(tmp_path)("x.csv", f'image,caption\na.jpg,"{lines}end"\nb.jpg,A dog.'))
    assert [row.index for row in old] == [None] * 141 + [1]
