"""Caption files, in the layouts that people have, become records; and a record's id finds its photo."""

import csv
import io
import json
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import ftfy

from cli import InputError, some

SUFFIXES = ".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".heic", ".avif"
COLUMNS = {  # a record's field: the headers that fill it, best first, without case, spaces or punctuation
    "image_id": "imageid filename imagename image imagefile imagepath file filepath path photo picture img".split(),
    "caption": "gtcap caption captions text comment description raw sentence alttext".split(),
    "given": "refcap caption captions text comment description raw sentence alttext".split(),
    "split": ["split"],
    "sample_id": ["sampleid"],
    "control": ["control"],
}
SPLIT_NAMES = dict.fromkeys(["train", "training", "restval"], "train") | {"": "", "test": "test", "testing": "test"}
SPLIT_NAMES |= dict.fromkeys(["val", "dev", "valid", "validation"], "val")


@dataclass(slots=True)
class Record:
    image_id: int | str
    caption: str = ""  # taken as right
    given: str = ""  # to be edited: the Ref-Cap where there is one, else the caption
    split: str = ""
    sample_id: int | str | None = None
    control: tuple[str, ...] = ()


def text_of(path: Path) -> str:
    return ftfy.guess_bytes(path.read_bytes())[0].lstrip("\ufeff")


@lru_cache(64)
def columns(headers: tuple[str, ...]) -> dict[str, str]:
    """Which header fills which field."""
    plain = {re.sub(r"[\W_]", "", header.lower()): header for header in reversed(headers)}
    return {field: plain[name] for field, names in COLUMNS.items() for name in reversed(names) if name in plain}


def json_rows(text: str) -> list[dict]:
    if re.match(r"\s*\{.*\}\s*\n\s*\{", text):  # JSON lines, as in Hugging Face's metadata.jsonl
        return [json.loads(line) for line in text.split("\n") if line.strip()]
    content = json.loads(text, parse_float=lambda number: number.removesuffix(".0"))  # pandas writes id 42 as 42.0
    if isinstance(content, list):  # COCO results, the EE files
        return content
    if "annotations" in content:  # COCO annotations, whose ids need not be in the file names
        names = {image["id"]: image.get("file_name", image["id"]) for image in content.get("images", [])}
        return [row | {"file": names.get(row["image_id"])} for row in content["annotations"]]
    if "images" in content:  # Karpathy's splits
        photos = [(dict(file=i["filename"], split=i.get("split")), i["sentences"]) for i in content["images"]]
        return [photo | dict(caption=s.get("raw") or " ".join(s["tokens"])) for photo, many in photos for s in many]
    return [content]


def table_rows(text: str) -> Iterator[dict]:
    """CSV and its kin. The header is the first line that names a photo column; Flickr's token file has none."""
    lines = io.StringIO(text, newline=None).readlines()
    for skip, line in enumerate(lines[:20]):
        if delimiter := re.match(r"(?i)[^\t,;|]+\.(?:jpe?g|png|webp)(?:#\d+)?([\t,;|])", line):
            header, mark = ["image", "caption"], delimiter[1]
            break
        header, mark = max(((next(csv.reader([line], delimiter=m)), m) for m in ",\t;|"), key=lambda h: len(h[0]))
        if "image_id" in columns(tuple(header)) and (len(header) > 1 or not re.search("[,;|\t]", text)):
            skip += 1
            break
    else:
        raise ValueError("no header row with a photo column, such as image,caption")
    known = columns(tuple(header))
    if "given" not in known and (others := [name for name in header if name and name not in known.values()]):
        raise ValueError(f"which of {some(others)} holds the captions? Head that column: caption")
    caption = known.get("caption")
    # Quotes that open a cell but don't enclose it, as in: "Stop" says a sign. They are text.
    stray = re.compile(rf'(?<=[{mark}]) *("[^"{mark}\n]+" *[^"{mark}\s][^{mark}\n]*)')
    body = (stray.sub(lambda cell: '"' + cell[1].replace('"', '""') + '"', line) for line in lines[skip:])
    reader = csv.reader(body, delimiter=mark, strict=True)
    try:
        for cells in reader:
            if not "".join(cells).strip() or cells == header:
                continue
            if len(cells) > len(header) and caption:  # an unquoted caption that holds the delimiter
                first, last = header.index(caption), header.index(caption) + len(cells) - len(header) + 1
                cells[first:last] = [mark.join(cells[first:last]).rstrip(mark)]
            if len(cells) == 2 and header[-1] == caption and (lost := re.match(r" \d   (.*)", cells[1])):
                cells = [cells[0], "", lost[1]]  # Kaggle's Flickr30k has a row without its second bar
            yield dict(zip(header, (cell.strip() for cell in cells), strict=False))
    except csv.Error as error:
        raise ValueError(f"a quote is out of place at or before line {skip + reader.line_num}") from error


def to_records(row: dict[str, Any]) -> Iterator[Record]:
    found = {field: row[header] for field, header in columns(tuple(row)).items() if row[header] not in (None, "")}
    if not isinstance(image_id := found.get("image_id"), int | str):
        raise ValueError(f"a row names no photo: {str(row)[:100]}")
    if isinstance(image_id, str):
        image_id = re.sub(r"#\d+$", "", image_id)
    elif row.get("file") and photo_key(row["file"]) != str(image_id):
        image_id = row["file"]
    if (split := SPLIT_NAMES.get(str(found.get("split", "")).lower())) is None:
        raise ValueError(f"the split {found['split']!r} is not train, val or test")
    control, captions = found.get("control", []), found.get("caption", "")
    control = tuple(control.split() if isinstance(control, str) else map(str, control))
    for caption in captions if isinstance(captions, list) else [captions]:
        given = caption if found.get("given") is captions else found.get("given", "")
        if not (isinstance(caption, str) and isinstance(given, str)):
            raise ValueError(f"the caption of {image_id} is not text")
        yield Record(image_id, caption, given, split, found.get("sample_id"), control)


def read(path: Path) -> list[Record]:
    """A caption file, or a folder that holds a metadata file or an x.txt beside each x.jpg."""
    if path.is_dir() and (metadata := [*path.glob("metadata.jsonl"), *path.glob("metadata.csv")]):
        path = metadata[0]
    try:
        if path.is_dir():
            notes = {photo: note for photo in photos_in(path) if (note := photo.with_suffix(".txt")).exists()}
            lines = {photo.relative_to(path).as_posix(): text_of(note).splitlines() for photo, note in notes.items()}
            rows = [dict(file=name, caption=line.strip()) for name in lines for line in lines[name] if line.strip()]
        elif path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
            raise ValueError("save the sheet as CSV")
        else:
            text = text_of(path)
            is_json = path.suffix.lower() in (".json", ".jsonl") or text.lstrip().startswith(("[{", "{"))
            rows = [] if not text.strip() else json_rows(text) if is_json else list(table_rows(text))
        records = [record for row in rows for record in to_records(row)]
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}: {'not valid JSON: ' * isinstance(error, json.JSONDecodeError)}{error}") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: not a caption layout that DECap knows ({error!r})") from error
    if not records:
        raise InputError(f"{path}: holds no captions")
    return records


def photos_in(folder: Path) -> list[Path]:
    """Every photo under a folder, passing over hidden files and other litter."""
    found: list[Path] = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += [Path(parent, n) for n in sorted(names) if n.lower().endswith(SUFFIXES) and not n.startswith(".")]
    return found


def file_name(image_id: int | str) -> str:
    return re.split(r"[/\\]", str(image_id))[-1]


@lru_cache(1024)
def photo_key(image_id: int | str) -> str:
    """The same for 42, "42" and COCO_val2014_000000000042.jpg, and for a Flickr number and its file name."""
    name = unicodedata.normalize("NFC", str(image_id)).strip().replace("\\", "/").lower()
    name = name.rpartition(".")[0] if name.endswith(SUFFIXES) else name
    number = re.fullmatch(r"(?:.*/)?(?:coco_\w+_)?(\d{12})|(\d+)(?:_[0-9a-f]{10})?", name)
    return str(int(number[1] or number[2])) if number else name


def find_photos(records: list[Record], folder: Path) -> dict[int | str, Path]:
    """The photo of each id that has one under `folder`: by its path, or else by its name or number."""
    ids = dict.fromkeys(record.image_id for record in records)
    found = {i: folder / str(i) for i in ids if os.path.isfile(os.path.join(folder, str(i)))}
    if len(found) < len(ids):
        index = defaultdict(list)
        for path in photos_in(folder):
            for key in {photo_key(path.name), photo_key(str(path.relative_to(folder)))}:
                index[key].append(path)
        for i in [i for i in ids if i not in found]:
            paths = index[photo_key(i)] or index[photo_key(file_name(i))]
            paths = [path for path in paths if path.name == i] or paths
            if len({path.stat().st_size for path in paths}) > 1:  # COCO's 2014 and 2017 folders hold the same files
                raise InputError(f"{i} could be {some(paths)}: give its path within {folder}")
            if paths:
                found[i] = paths[0]
    return found
