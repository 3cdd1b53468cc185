"""Which files of a folder hold its captions, and which are passed over."""

import re
import unicodedata
from collections import Counter, defaultdict
from pathlib import Path

from decap.files.formats import refusal
from decap.files.photo_ids import SIDECARS, is_photo_name, masks_among, walk

_METADATA = "metadata.jsonl", "metadata.csv"
_LITTER = re.compile(r"(?i)thumbs\.db|desktop\.ini|.*\.bak\d*")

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
    for suffix in SIDECARS:
        for file in (folder / name for name in names if name.lower().endswith(suffix)):
            if file.stem in stems:
                exact[file.stem].append(file)
            else:
                loose[folded(file.stem)].append(file)
    return {
        photo: exact[photo.name] or exact[photo.stem] or loose[folded(photo.name)] or loose[folded(photo.stem)]
        for photo in photos
    }


def passed_over(folder: Path) -> str:
    """A line that counts, by type, the masks and the files that are neither photos nor read. Empty if none is."""
    read = {file for file, _ in listing(folder)}
    counts: Counter[str] = Counter()
    advice = ""
    for parent, names in walk(folder):
        masks = masks_among(names)
        for name in names:
            if name in masks:
                counts["mask"] += 1
            elif not (is_photo_name(name) or _LITTER.fullmatch(name) or parent / name in read):
                file = parent / name
                counts[file.suffix.lower() or "without a suffix"] += 1
                may_hold_captions = file.stem.lower() == "metadata" or file.suffix.lower() in (".tar", ".parquet")
                if may_hold_captions and refusal(name) and not advice:
                    advice = f". {file.relative_to(folder)} {refusal(name)}"
    if not counts:
        return ""
    kinds = ", ".join(f"{count} {kind}" for kind, count in counts.most_common())
    return f"passed over {counts.total()} of its files: {kinds}{advice}"
