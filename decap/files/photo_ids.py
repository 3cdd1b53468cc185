"""Which photo an id means: a path, a file name, or a COCO or Flickr number. docs/files.md has the rules."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

from data import COCO_NAME, FLICKR_NAME, PHOTO_SUFFIXES, Row, photo_key
from decap.cli import InputError, some

SIDECARS = ".txt", ".caption"

_NUMBER_AND_SECRET = re.compile(r"(\d{1,11})_([0-9a-f]{10})")
_MASK = re.compile(r"(?i)(.+)(?:(-masklabel|-condlabel)|[-_.]mask)\.png")
_LABEL_STUDIO_UPLOAD = re.compile(r"/data/upload/\d+/[0-9a-f]{8}-(.+)")

_Parts = tuple[str, ...]


def walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder once, with its files, passing over hidden ones. Links are followed last, and never round a loop."""
    seen = {folder.resolve(), *folder.resolve().parents}
    tops = [folder]
    for top in tops:
        for parent, folders, names in os.walk(top):
            real = Path(parent).resolve()
            if real in seen and Path(parent) != folder:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            tops += [Path(parent, name) for name in folders if Path(parent, name).is_symlink()]
            yield Path(parent), sorted(name for name in names if not name.startswith("."))


def photos_in(folder: Path) -> list[Path]:
    """Every photo under a folder, passing over masks, hidden files and other litter."""
    found: list[Path] = []
    for parent, names in sorted(walk(folder)):
        masks = masks_among(names)
        found += [parent / name for name in names if is_photo_name(name) and name not in masks]
    return found


def masks_among(names: list[str]) -> set[str]:
    """OneTrainer's a-masklabel.png and a-condlabel.png, and an a_mask.png that has an a.jpg and no caption file."""
    matches = [match for match in map(_MASK.fullmatch, names) if match]
    if not matches:
        return set()
    photos = {_stem(name) for name in names if is_photo_name(name)}
    captioned = {_stem(name.rpartition(".")[0]) for name in names if name.lower().endswith(SIDECARS)}
    return {m[0] for m in matches if m[2] or (_stem(m[1]) in photos and _stem(m[0]) not in captioned)}


def masked_stem(mask: str) -> str:
    """The a of a_mask.png."""
    return _MASK.sub(r"\1", mask)


def is_photo_name(value: object) -> bool:
    return isinstance(value, str) and value.lower().endswith(PHOTO_SUFFIXES)


def file_name(image_id: int | str) -> str:
    return re.split(r"[/\\]", str(image_id))[-1]


def _plain(image_id: int | str) -> str:
    return unicodedata.normalize("NFC", str(image_id)).strip().replace("\\", "/").lower()


def _stem(image_id: int | str) -> str:
    name = _plain(image_id)
    return name.rpartition(".")[0] if name.endswith(PHOTO_SUFFIXES) else name


@lru_cache(2**17)  # COCO's 123,287 names come five times each, in no order
def coco_number(image_id: int | str) -> int | None:
    """42 for COCO_val2014_000000000042.jpg and 000000000042.jpg, in any folder."""
    match = COCO_NAME.fullmatch(_stem(image_id))
    return int(match[1]) if match else None


def _parts(image_id: int | str) -> _Parts:
    """The folders and the name in an id, which may be a web address."""
    path = str(image_id)
    if "://" in path or path.startswith("/data/local-files/?d="):
        path = unquote(path.removeprefix("/data/local-files/?d=").partition("?")[0])
    return tuple(part for part in _plain(path).split("/") if part not in ("", ".", ".."))


def _may_be(name: str, photo: Path) -> bool:
    """Whether a name with the photo's key is that photo. 007.jpg is not 7.jpg, but 7 is both."""
    if not is_photo_name(name) or _stem(name) == _stem(photo.name):
        return True
    if coco_number(name) is not None or coco_number(photo.name) is not None:
        return True
    return bool(FLICKR_NAME.fullmatch(_stem(name))) != bool(FLICKR_NAME.fullmatch(_stem(photo.name)))


class _Index:
    """The photos under a folder, by the ends of their paths."""

    def __init__(self, folder: Path, depth: int) -> None:
        self.folder = folder
        self.within: dict[_Parts, list[Path]] = defaultdict(list)  # by the whole path within the folder
        self.ending: dict[_Parts, list[Path]] = defaultdict(list)  # by each end of the full path, up to `depth` parts
        self.has_coco_jpegs = False
        above = _parts(os.path.abspath(folder))
        for parent, names in sorted(walk(folder)):
            folders = _parts(str(parent.relative_to(folder)))
            full = above + folders
            ends = [full[start:] for start in range(len(full) + 1) if len(full) - start < depth]
            for name in filter(is_photo_name, names):
                photo, key = parent / name, photo_key(name)
                self.within[(*folders, key)].append(photo)
                self.has_coco_jpegs |= _is_coco_jpeg(photo)
                for end in ends:
                    self.ending[(*end, key)].append(photo)
                if not key.isdecimal() and _NUMBER_AND_SECRET.fullmatch(key):  # it may be Flickr's after all
                    self.ending[(key.partition("_")[0],)].append(photo)

    def search(self, parts: _Parts) -> tuple[list[Path], bool]:
        """The photos that a path may mean, and whether that took leaving out its first folders."""
        name = parts[-1]
        wanted = (*parts[:-1], photo_key(name))
        if coco_number(name) is not None or (len(parts) == 1 and not is_photo_name(name)):
            tries = [(self.ending, wanted[-1:])]
        else:
            tries = [(self.within, wanted), (self.ending, wanted)]
            tries += [(self.within, wanted[start:]) for start in range(1, len(wanted))]
        for table, key in tries:
            photos = [photo for photo in table.get(key, []) if _may_be(name, photo) and self._is_no_mask(parts, photo)]
            if photos:
                exact = [photo for photo in photos if _plain(photo.name) == name]
                return exact or photos, len(key) < len(wanted)
        return [], False

    def _is_no_mask(self, parts: _Parts, photo: Path) -> bool:
        """masks/7.png is not 7.jpg, which may only have another suffix in its own folder. COCO's photos are JPEGs."""
        if has_other_suffix(parts[-1], photo):
            return photo.parent == self.folder or _plain(photo.parent.name) in parts[-2:-1]
        is_number = not is_photo_name(parts[-1]) and coco_number(photo.name) is not None
        return _is_coco_jpeg(photo) or not (is_number and self.has_coco_jpegs)


def _is_coco_jpeg(photo: Path) -> bool:
    return photo.suffix.lower() == ".jpg" and coco_number(photo.name) is not None


def has_other_suffix(image_id: int | str, photo: Path) -> bool:
    """Whether a photo was found for a file name only by trying another suffix."""
    name = _parts(image_id)[-1]
    return is_photo_name(name) and not name.endswith(photo.suffix.lower())


def _copies(one: Path, other: Path) -> bool:
    if coco_number(one.name) is not None and coco_number(other.name) is not None:
        return one.stat().st_size == other.stat().st_size  # COCO's 2014 and 2017 folders hold the same files
    return filecmp.cmp(one, other, shallow=False)


def find_photos(rows: Iterable[Row], folder: Path) -> dict[int | str, Path]:
    """The photo of each id that has one under `folder`: by its path, or else by its name or number."""
    ids = dict.fromkeys(row.image_id for row in rows)
    found = {i: folder / str(i) for i in ids if os.path.isfile(os.path.join(folder, str(i)))}
    if len(found) == len(ids):
        return found

    parts = {i: _parts(i) for i in ids}
    lost = [i for i in ids if i not in found and parts[i]]
    index = _Index(folder, depth=max(map(len, parts.values())))
    loose = []  # found under another name, or by the end of its path alone
    for i in lost:
        photos, shortened = index.search(parts[i])
        upload = _LABEL_STUDIO_UPLOAD.fullmatch(str(i))
        if upload and not photos:
            photos, shortened = index.search(_parts(unquote(upload[1])))
        if not photos:
            continue
        photos = [photo for photo in photos if photo.name == file_name(i)] or photos
        if not all(_copies(photos[0], other) for other in photos[1:]):
            raise InputError(f"{i} could be {some(photos)}: give its path within {folder}")
        found[i] = photos[0]
        if shortened or _plain(photos[0].name) != parts[i][-1]:
            loose.append(i)

    # A file that lists both kids/7.jpg and dogs/7.jpg means two photos, so neither may settle for the other's.
    named = {i for i in found if is_photo_name(i) and coco_number(i) is None}
    claims = defaultdict(set)
    for i in named:
        claims[found[i]].add(parts[i])
    for i in named.intersection(loose):
        if len(claims[found[i]]) > 1:
            del found[i]
    return found
