"""Which files of a folder hold its captions."""

import unicodedata
from collections import Counter, defaultdict
from pathlib import Path

from decap.files.photo_ids import is_photo_name, walk

_METADATA = "metadata.jsonl", "metadata.csv"
_SIDECARS = ".txt", ".caption"


def listing(folder: Path) -> list[tuple[Path, Path | None]]:
    """A folder's caption files by path: its metadata files, and each photo's sidecars, with the photo."""
    metadata: list[Path] = []
    sidecars: dict[Path, list[Path]] = {}
    for parent, names in walk(folder):
        if any(parent.is_relative_to(file.parent) for file in metadata):
            continue
        own = [name for wanted in _METADATA for name in names if name.lower() == wanted]
        if own:
            metadata.append(parent / own[0])
        else:
            sidecars |= _sidecars_in(parent, names)
        if own and parent == folder:
            break

    suffixes = Counter(file.suffix.lower() for files in sidecars.values() for file in files)
    usual = max(_SIDECARS, key=lambda suffix: suffixes[suffix])
    found: list[tuple[Path, Path | None]] = [(file, None) for file in metadata]
    for photo, files in sidecars.items():
        if not files and not metadata:
            files = [photo.with_suffix(usual)]
        found += [(file, photo) for file in files]
    return sorted(found, key=lambda entry: (entry[1] or entry[0]).as_posix())


def shared_sidecars(folder: Path) -> dict[Path, list[Path]]:
    """The sidecars that serve several photos, as a.txt does a.jpg and a.png."""
    photos = defaultdict(list)
    for file, photo in listing(folder):
        if photo:
            photos[file.resolve()].append(photo)
    return {file: many for file, many in photos.items() if len(many) > 1}


def _sidecars_in(folder: Path, names: list[str]) -> dict[Path, list[Path]]:
    """The sidecars of each photo: x.txt, x.caption or x.jpg.txt, in any letter case."""

    def folded(stem: str) -> str:
        return unicodedata.normalize("NFC", stem).lower()

    photos = [folder / name for name in names if is_photo_name(name)]
    stems = {photo.stem for photo in photos} | {photo.name for photo in photos}
    exact, loose = defaultdict(list), defaultdict(list)
    for suffix in _SIDECARS:
        for file in (folder / name for name in names if name.lower().endswith(suffix)):
            if file.stem in stems:
                exact[file.stem].append(file)
            else:
                loose[folded(file.stem)].append(file)
    return {
        photo: exact[photo.name] or exact[photo.stem] or loose[folded(photo.name)] or loose[folded(photo.stem)]
        for photo in photos
    }
