"""Which files of a folder hold its captions, and which are passed over."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from decap.files.formats import refusal
from decap.files.guards import was_ours
from decap.files.photo_ids import SIDECARS, is_photo_name, masks_among, walk

_METADATA = "metadata.jsonl", "metadata.csv"
_LITTER = re.compile(r"(?i)thumbs\.db|desktop\.ini|.*\.bak\d*")
_TEXT_SUFFIX = re.compile(r"(?i)\.(cap\w*|te?xt|tags|prompt|md|json)")
_TABLE = re.compile(r"(?i).*\.([ct]sv|jsonl|parquet|xlsx?)|(?!.*decisions).*(metadata|caption|annot).*\.(json|txt)")
_LETTERS = re.compile(rb"[A-Za-z\x80-\xff]{2}")
_CAPTION_KEY = re.compile(rb'(?i)(caption\w{0,20}|"text|"description|"prompt)"\s*:\s*(\[\s*)?"[^"]')  # with some text

Listing = list[tuple[Path, Path | None]]


def listing(folder: Path, masks: bool = False) -> Listing:
    """A folder's caption files by path: its metadata files, and each photo's sidecars, with the photo."""
    metadata: dict[Path, Path] = {}  # by folder
    sidecars: dict[Path, list[Path]] = {}
    for parent, names in walk(folder):
        if not metadata.keys().isdisjoint(parent.parents):
            continue
        own = [name for wanted in _METADATA for name in names if name.lower() == wanted]
        if own:
            metadata[parent] = parent / own[0]
        else:
            skipped = set() if masks else masks_among(names)
            sidecars |= _sidecars_in(parent, [name for name in names if name not in skipped])
        if own and parent == folder:
            break

    suffixes = Counter(file.suffix.lower() for files in sidecars.values() for file in files)
    usual = max(SIDECARS, key=lambda suffix: suffixes[suffix])
    found: Listing = [(file, None) for file in metadata.values()]
    for photo, files in sidecars.items():
        if not files and not metadata:
            files = [photo.with_suffix(usual)]
        found += [(file, photo) for file in files]
    return sorted(found, key=lambda entry: (entry[1] or entry[0]).as_posix())


def _sidecars_in(folder: Path, names: list[str]) -> dict[Path, list[Path]]:
    """The sidecars of each photo: x.txt, x.caption or x.jpg.txt, in any letter case."""
    photos = [folder / name for name in names if is_photo_name(name)]
    stems = {photo.stem for photo in photos} | {photo.name for photo in photos}
    exact, loose = defaultdict(list), defaultdict(list)
    for suffix in SIDECARS:
        for file in (folder / name for name in names if name.lower().endswith(suffix)):
            if file.stem in stems:
                exact[file.stem].append(file)
            else:
                loose[_folded(file.stem)].append(file)
    return {
        photo: exact[photo.name] or exact[photo.stem] or loose[_folded(photo.name)] or loose[_folded(photo.stem)]
        for photo in photos
    }


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()


def _unread(folder: Path, entries: Listing) -> Iterator[Path]:
    """The masks, and the other files that are neither photos nor listed."""
    listed = {file for file, _ in entries}
    for parent, names in walk(folder):
        masks = masks_among(names)
        for name in names:
            if name in masks or not (is_photo_name(name) or _LITTER.fullmatch(name) or parent / name in listed):
                yield parent / name


def passed_over(folder: Path, entries: Listing) -> str:
    """A line that counts those files by type. Empty if there are none."""
    counts: Counter[str] = Counter()
    advice = ""
    for file in _unread(folder, entries):
        counts["mask" if is_photo_name(file.name) else file.suffix.lower() or "without a suffix"] += 1
        may_hold_captions = file.stem.lower() == "metadata" or file.suffix.lower() in (".tar", ".parquet")
        if may_hold_captions and refusal(file.name) and not advice:
            advice = f". {file.relative_to(folder)} {refusal(file.name)}"
    kinds = ", ".join(f"{count} {kind}" for kind, count in counts.most_common())
    return f"passed over {counts.total()} of its files: {kinds}{advice}" if counts else ""


class Strays:
    """Files that are not read, but may hold the caption of a photo that has none. It is then not known to be blank."""

    def __init__(self, files: list[Path]) -> None:
        self.tables = [file for file in files if _TABLE.fullmatch(file.name)]
        self._by_stem = defaultdict(list)
        for file in files:
            name = _folded(file.name) if _TEXT_SUFFIX.fullmatch(file.suffix) else ""
            while name := name.rpartition(".")[0]:  # captions/A.en.txt may be for a.en.jpg or for a.jpg
                self._by_stem[name].append(file)

    def named(self, stem: str) -> list[Path]:
        return self._by_stem.get(_folded(stem), [])


def strays(folder: Path, entries: Listing) -> dict[Path, list[Path]]:
    """Those of each photo without a sidecar. A table counts only where no photo has one, and if it isn't our output."""
    bare = [photo for file, photo in entries if photo and not file.exists()]
    found = Strays(list(_unread(folder, entries)) if bare else [])
    tables = [file for file in found.tables if len(bare) == len(entries) and not was_ours(file)]
    return {photo: [*filter(_has_text, found.named(photo.stem)), *tables] for photo in bare}


def _has_text(file: Path) -> bool:
    """YOLO's labels/a.txt has only numbers, and many an a.json only facts about the photo."""
    try:
        content = file.read_bytes()
    except OSError:
        return True
    return bool((_CAPTION_KEY if file.suffix.lower() == ".json" else _LETTERS).search(content))
