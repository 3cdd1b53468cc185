"""The user's own file back, with only the captions changed.

Nothing is written until every new file has been made in memory, and checked: see decap/files/splicing.py. Each file is
then replaced by a whole one, so a write that stopped halfway can be run again.
"""

import filecmp
import os
import shutil
from collections.abc import Collection
from itertools import accumulate
from pathlib import Path

from decap.cli import InputError, some, warn
from decap.files.folders import listing
from decap.files.formats import refusal
from decap.files.guards import back_up, make_folder, private_file, same
from decap.files.headers import Reading
from decap.files.photo_ids import is_photo_name, masked_stem, masks_among, photos_in, walk
from decap.files.records import CaptionFile, caption_files, files_read
from decap.files.splicing import edited, followed

_JSON_SUFFIXES = ".json", ".jsonl"
_SHEET_SUFFIXES = ".csv", ".tsv"


def check(source: Path, target: Path, drops: bool = False) -> None:
    """Refuse, before any work, what `write_back` could not do."""
    in_place = same(source, target)
    if drops and in_place:
        raise InputError(f"{target}: rows are never dropped in place. Give --write-back another name")
    if not target.parent.is_dir():
        raise InputError(f"{target}: there is no such folder as {target.parent}")
    if source.is_dir():
        _check_folder(source, target, in_place, drops)
    elif target.exists() and not target.is_file():
        raise InputError(f"{target}: is not a file, but {source} is. Give --write-back a file's name")
    elif not in_place:
        _check_suffix(source, target)

    paths = [target]
    if source.is_dir():
        paths += [target / file.relative_to(source) for file in files_read(source)]
    for path in paths:
        needed = [path] if path.is_dir() else [path, path.parent]
        for part in needed:
            if part.exists() and not os.access(part, os.W_OK):
                raise InputError(f"{part}: is read-only. Give --write-back another place")
    if in_place:
        _check_stays_inside(target)


def _check_stays_inside(target: Path) -> None:
    """After `cp -rs orig work`, writing through the links of `work` would change `orig`."""
    files, folder = [target], target.parent.resolve()
    if target.is_dir():
        files, folder = [file for file, _ in listing(target)], target.resolve()
        files += [file.with_suffix(".json") for file in files if file.with_suffix(".json").is_file()]
    for file in files:
        if not file.resolve().is_relative_to(folder):
            cause = f"is a link to {file.resolve()}, outside {folder}, which would change"
            raise InputError(f"{file}: {cause}. Give --write-back another name")


def _check_suffix(source: Path, target: Path) -> None:
    old, new = source.suffix.lower(), target.suffix.lower()
    names_a_format = new in (*_JSON_SUFFIXES, *_SHEET_SUFFIXES) or refusal(target.name)
    if old != new and names_a_format and (old, new) != (".txt", ".csv"):
        raise InputError(f"{target}: --write-back keeps the layout of {source}, so give it a name that ends the same")


def _check_folder(source: Path, target: Path, in_place: bool, drops: bool) -> None:
    owners: dict[Path, Path] = {}
    for file, photo in listing(source):
        owner = photo and owners.setdefault(file.resolve(), photo)
        if owner != photo:
            raise InputError(f"{file}: would hold the captions of both {owner} and {photo}. Rename one of the photos")
    if in_place:
        return
    if target.exists() and not target.is_dir():
        raise InputError(f"{target}: is a file, but {source} is a folder. Give --write-back a folder")
    if not target.exists() and target.suffix.lower() in (*_JSON_SUFFIXES, *_SHEET_SUFFIXES, ".txt"):
        raise InputError(f"{target}: --write-back gives a folder back as a folder. For one file, use --output")
    if target.resolve().is_relative_to(source.resolve()) or source.resolve().is_relative_to(target.resolve()):
        raise InputError(f"{target}: one of it and {source} is inside the other. Give --write-back a folder apart")
    if target.exists():
        _check_what_it_holds(source, target, drops)


def _check_what_it_holds(source: Path, target: Path, drops: bool) -> None:
    """The folder may have an earlier copy, another data set, or links into the source."""
    advice = "Give --write-back a new folder"
    files, photos = listing(source), _pictures(source)
    _check_same_photos(photos, source, target)
    for file in [file for file, _ in files] + (photos if drops else []):
        copy = target / file.relative_to(source)
        if same(file, copy):
            raise InputError(f"{copy}: is {file} under another name. {advice}")

    # A sidecar is for the photos of its stem, and a metadata file for all under its folder.
    stems = {photo.with_suffix("").relative_to(source) for _, photo in files if photo}
    folders = {file.parent.relative_to(source) for file, photo in files if not photo}
    for name in _strangers(source, target):
        if name.with_suffix("") in stems or folders.intersection(name.parents):
            raise InputError(f"{target / name}: is not in {source}, and would lose its caption. {advice}")


def _check_same_photos(photos: Collection[Path], source: Path, target: Path) -> None:
    for photo in photos:
        copy = target / photo.relative_to(source)
        if copy.exists() and not filecmp.cmp(photo, copy):
            raise InputError(f"{copy}: is another photo than {photo}. Give --write-back a new folder")


def _strangers(source: Path, target: Path) -> list[Path]:
    """The photos that only the target has, by their paths within it."""
    names = [photo.relative_to(target) for photo in photos_in(target)]
    return [name for name in names if not os.path.lexists(source / name)]


def write_back(
    source: Path,
    target: Path,
    captions: dict[int, str],
    image_column: str | None = None,
    caption_column: str | None = None,
    dropped: Collection[int] = (),
    without: Collection[Path] = (),
) -> list[Path]:
    """Write `source` again as `target`, and return the files that were written.

    The keys of `captions` count the records of `records.read(source, lenient=True)` from 0, as do the rows that
    are `dropped`. A folder's copy is `without` the photos of which no row is left, and their masks and sidecars.
    """
    check(source, target, drops=bool(dropped))
    in_place = same(source, target)
    files = caption_files(source, Reading(image_column, caption_column, lenient=True))
    starts = [0, *accumulate(len(file.records) for file in files)]
    beyond = [number + 1 for number in captions if not 0 <= number < starts[-1]]
    if beyond:
        raise InputError(f"{source}: has {starts[-1]} captions, so there is no row {some(beyond)}")

    left_out = _with_masks(without)
    contents: dict[Path, bytes] = {}
    if not in_place:
        strays_too = {*files_read(source), *(stray for file in files for stray in file.strays)}
        contents = {path: path.read_bytes() for path in sorted(strays_too)}
    for file, start in zip(files, starts, strict=False):
        changes = {}
        for number, record in enumerate(file.records):
            caption = captions.get(start + number, record.given)
            if caption != record.given:
                changes[number] = caption
        gone = {number for number in range(len(file.records)) if start + number in dropped}
        beside = file.path.with_suffix(".json")
        if not file.layout and beside.is_file() and (changes or not in_place):
            if any(source / str(record.image_id) in left_out for record in file.records):
                left_out.add(beside)
            else:  # in place it goes first: once the sidecar is written, a second run has no change to follow
                new = {file.records[number].given: caption for number, caption in changes.items()}
                contents[beside] = followed(contents.get(beside) or beside.read_bytes(), new)
        if not file.layout and len(gone) == len(file.records) > 0:
            left_out.add(file.path)
            contents.pop(file.path, None)
        elif changes or gone:
            contents[file.path] = edited(file, changes, gone)

    written = []
    if source.is_dir() and not in_place:
        named = _named_photos(source, files)
        _check_same_photos(named, source, target)
        _remove_copies(left_out, source, target)
        written += _copy_photos({*_pictures(source), *named} - left_out, source, target)
        if strangers := _strangers(source, target):
            warn(f"{target}: also holds photos that {source} lacks, which stay: {some(strangers)}")
    photos = {file.path: source / str(file.records[0].image_id) for file in files if not file.path.exists()}
    return written + _put(contents, source, target, photos)


# Files


def _put(contents: dict[Path, bytes], source: Path, target: Path, photos: dict[Path, Path]) -> list[Path]:
    """Each of the source's files in its place under `target`. A new sidecar is as private as its one of `photos`."""
    in_place = same(source, target)
    written, replaced = [], []
    for path, content in contents.items():
        destination = target / path.relative_to(source) if source.is_dir() else target
        if in_place and not destination.exists() and not content:
            continue
        if destination.exists() and destination.read_bytes() == content:
            if not in_place:
                written.append(destination)
            continue
        if destination.exists():
            replaced.append(back_up(destination))
        make_folder(destination.parent, holds=[path.parent])
        real = destination.resolve() if in_place else destination  # in place, a link stays
        is_itself = in_place and real.exists()  # so it keeps its mode, owners and ACL
        with private_file(real, [] if is_itself else [photos.get(path, path)]) as part:
            part.write_bytes(content)
        written.append(destination)
    if replaced and not in_place:
        warn(f"{target}: was there already. What it held is kept as {some(replaced)}")
    return written


def _pictures(folder: Path) -> list[Path]:
    """Photos, and their masks."""
    return [parent / name for parent, names in sorted(walk(folder)) for name in names if is_photo_name(name)]


def _named_photos(source: Path, files: list[CaptionFile]) -> set[Path]:
    """A row may name a photo that no walk finds: one without a usual suffix, a hidden one, or one behind a link."""
    names = {Path(os.path.normpath(str(record.image_id))) for file in files for record in file.records}
    found = {name for name in names if not name.is_absolute() and os.path.isfile(source / name)}
    outside = {name for name in found if ".." in name.parts}
    if outside:
        warn(f"{source}: its rows name photos outside it, which are not copied: {some(sorted(outside))}")
    return {source / name for name in found - outside}


def _with_masks(photos: Collection[Path]) -> set[Path]:
    found = set(photos)
    stems = {photo.with_suffix("") for photo in photos}
    for folder in {photo.parent for photo in photos}:
        found |= {folder / mask for mask in masks_among(os.listdir(folder)) if folder / masked_stem(mask) in stems}
    return found


def _remove_copies(files: set[Path], source: Path, target: Path) -> None:
    """What an earlier run copied, and this one drops. A backup is kept of any that the source doesn't have too."""
    for file in files:
        copy = target / file.relative_to(source) if file.is_relative_to(source) else file
        if copy.is_file() and not same(copy, file):
            if not (file.is_file() and filecmp.cmp(file, copy, shallow=False)):
                back_up(copy)
            copy.unlink()


def _copy_photos(photos: set[Path], source: Path, target: Path) -> list[Path]:
    """A folder of captions can't be read without its photos."""
    copies = []
    for photo in sorted(photos):
        copy = target / photo.relative_to(source)
        if photo.exists() and not copy.exists():
            make_folder(copy.parent, holds=[photo.parent])
            with private_file(copy, [photo]) as part:
                shutil.copyfile(photo, part)
            copies.append(copy)
    return copies
