"""Small shards of the toy data set, as other tools write them, for the tests of pipelines."""

import functools
import io
import json
import random
import re
import tarfile

from decap.cli import ROOT


@functools.cache
def pictures(count):
    """(key, a PNG's bytes, caption) for new pictures of `shapes`. Every third caption has a wrong colour."""
    import data

    rng, rows = random.Random(1), []
    for i in range(count):
        image, caption = data._one_or_two_shapes(rng)
        if i % 3 == 0:
            absent = next(colour for colour in data.COLOURS if colour not in caption)
            caption = caption.replace(caption.split()[1], absent, 1)
        image.save(content := io.BytesIO(), "PNG")
        rows.append((f"{i:05}", content.getvalue(), caption))
    return rows


def write_members(path, members):
    with tarfile.open(path, "w") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.mtime, member.uname, member.mode = 1234.5, "bigdata", 0o444
            if content is None:
                member.type = tarfile.DIRTYPE
            else:
                member.size = len(content)
            tar.addfile(member, None if content is None else io.BytesIO(content))


def read_members(path):
    """{name: (bytes, header)}, in order."""
    with tarfile.open(path) as tar:
        contents = {each: tar.extractfile(each).read() if each.isreg() else None for each in tar}
    return {each.name: (content, (each.mtime, each.uname, each.mode)) for each, content in contents.items()}


def write_img2dataset(path, rows):
    """A tar, and beside it its metadata: in another order, and with a download that failed."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    import webdataset

    notes = [dict(caption=caption, key=key, status="success") for key, _, caption in rows]
    with path.open("wb") as file, webdataset.TarWriter(file) as tar:
        for (key, photo, caption), note in zip(rows, notes):
            tar.write(dict(__key__=key, png=photo, txt=caption, json=json.dumps(note, indent=4)))
    lost = dict(caption="a lost photo", key="99999", status="failed_to_download")
    pq.write_table(pa.Table.from_pylist([lost, *reversed(notes)]), path.with_suffix(".parquet"))


def write_parquet(path, rows):
    """As Hugging Face's `datasets` does, with ids that are numbers."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    cells = [dict(id=int(key), image=dict(bytes=photo, path=f"{key}.png"), text=text) for key, photo, text in rows]
    table = pa.Table.from_pylist(cells).replace_schema_metadata({"huggingface": '{"info": {}}'})
    pq.write_table(table, path, row_group_size=5, compression="zstd")


def read_table(path):
    import pyarrow.parquet as pq

    return pq.read_table(path).to_pylist()


def docs_example(library):
    """The code in docs/pipelines.md that starts by importing a library."""
    text = (ROOT / "docs" / "pipelines.md").read_text("utf-8")
    [code] = re.findall(rf"(?s)```python\n(import {library}\n.*?)```", text)
    return code
