"""What a row of any caption file is, and which of its headers (or JSON keys) mean what."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from decap.cli import some

_FILES = "filename imagename image imagefile imagepath file filepath path photo picture img".split()
_FILES += "imagefilename imgpath imgname photoname photofile photopath captioning".split()
_IDS = "imageid cocoid".split()
_VAGUE = "photoid imgid imageurl url name id".split()  # the photo only where no other header is
_TEXTS = "caption captions text comment description raw sentence alttext".split()
_TEXTS += "sentences alt conversations messages prompt".split()
_ANSWERS = {"response", "answer", "completion", "output"}  # beside one of these, a prompt is a question

COLUMNS = {  # a record's field: the headers that fill it, best first, without case, spaces or punctuation
    "image_id": [_IDS[0], *_FILES, *_IDS[1:], *_VAGUE],
    "caption": ["gtcap", *_TEXTS],
    "given": ["refcap", *_TEXTS],
    "split": ["split"],
    "sample_id": ["sampleid"],
    "control": ["control"],
}
SPLIT_NAMES = dict.fromkeys(["train", "training", "restval"], "train") | {"": "", "test": "test", "testing": "test"}
SPLIT_NAMES |= dict.fromkeys(["val", "dev", "valid", "validation"], "val")
KEYS = "uid", "key", "id"  # the columns that may hold the user's own name for a row, best first
NO_CAPTIONS = "none"  # as --caption-column: the file has none yet

# In JSON, the keys that lead to a value. In a sheet, a row's first line and its end. In a sidecar, a caption's span.
Place = tuple[int | str, ...]


@dataclass(frozen=True)
class Reading:
    """How a caption file is to be read."""

    image_column: str | None = None
    caption_column: str | None = None
    lenient: bool = False  # a row that can't be used is then a record with a `problem`, and not an error
    photos: bool = True  # captions without photos need no photo column and, in one column, no header


@dataclass(slots=True)
class Entry:
    """A row as it stands in its file, before its cells have a meaning. It may hold several captions."""

    cells: dict[str, Any]
    line: int | None
    place: Place
    problem: str = ""
    texts: list[tuple[Place, Any]] | None = None  # its captions, where the layout keeps them outside its cells


@dataclass(frozen=True, slots=True)
class Meaning:
    """The header of each thing that a row can hold."""

    photos: tuple[str, ...]  # best first
    vague: bool  # they are headers such as `id`, which may mean something else
    id: str | None
    folder: str | None
    caption: str | None
    given: str | None
    split: str | None
    sample_id: str | None
    control: str | None
    keys: tuple[str, ...]
    others: tuple[str, ...]


def plain(header: str) -> str:
    return re.sub(r"[\W_]", "", header.lower())


@lru_cache(64)
def columns(headers: tuple[str, ...]) -> dict[str, str]:
    """Which header fills which field, by its name alone."""
    found = {}
    for field, names in COLUMNS.items():
        matches = _called(names, headers)
        if matches:
            found[field] = matches[0]
    return found


def _called(names: Iterable[str], headers: tuple[str, ...]) -> list[str]:
    plain_headers = [(plain(header), header) for header in headers]
    return [header for name in names for plain_header, header in plain_headers if plain_header == name]


def flagged(column: str, headers: tuple[str, ...]) -> list[str]:
    """The headers that --image-column or --caption-column names."""
    return [header for header in headers if header == column] or _called([plain(column) or column], headers)


def _only(matches: list[str], flag: str) -> str | None:
    if len(matches) > 1 and plain(matches[0]) == plain(matches[1]):
        raise ValueError(f"two columns are headed {matches[0]}. Rename one, or give its number with {flag}")
    return matches[0] if matches else None


@lru_cache(256)
def meaning(headers: tuple[str, ...], image_column: str | None = None, caption_column: str | None = None) -> Meaning:
    known = columns(headers)
    ids = _called(_IDS, headers)
    if image_column:
        photos = flagged(image_column, headers)
    else:
        photos = _called(_FILES, headers) + ids
    vague = not photos and not image_column
    if vague:
        photos = _called(["images", *_VAGUE], headers)  # "images" alone is too often a title to mark a header
    _only(photos, "--image-column")

    if caption_column == NO_CAPTIONS and "given" in known:
        raise ValueError(f"has captions, under {known['given']}. Leave out --caption-column {NO_CAPTIONS}")
    if caption_column:
        captions = givens = flagged(caption_column, headers)
    else:
        captions, givens = _called(COLUMNS["caption"], headers), _called(COLUMNS["given"], headers)
        if _called(_ANSWERS, headers):
            captions = [header for header in captions if plain(header) != "prompt"]
            givens = [header for header in givens if plain(header) != "prompt"]
    caption, given = _only(captions, "--caption-column"), _only(givens, "--caption-column")

    optional = {name: known.get(name) for name in ("split", "sample_id", "control")}
    photos = [header for header in photos if header not in (caption, given)]
    used = {*photos, *ids, caption, given, *optional.values(), ""}
    return Meaning(
        photos=tuple(photos),
        vague=vague,
        id=ids[0] if ids else None,
        folder="filepath" if "filepath" in headers else None,  # as in Karpathy's files
        caption=caption,
        given=given,
        **optional,
        keys=tuple(header for name in KEYS for header in headers if header.lower() == name),
        others=tuple(header for header in headers if header not in used),
    )


def ask_for_captions(headers: Iterable[str]) -> str:
    return (
        f"which of {some(list(headers), 12)} holds the captions? Name it with --caption-column, "
        f"or head it: caption. If there are none yet, give --caption-column {NO_CAPTIONS}"
    )


def ask_for_photos(headers: Iterable[str]) -> str:
    return f"which of {some(list(headers), 12)} names the photos? Name it with --image-column, or head it: image"
