"""The items to score: which references go with which prediction."""

from collections import defaultdict
from dataclasses import dataclass

from data import photo_key
from decap.cli import InputError, some, warn
from decap.files.photo_ids import coco_number, is_photo_name
from decap.files.records import Record


@dataclass
class Item:
    row: Record  # its photo, and any caption that was given to edit
    prediction: str
    references: list[str]


def items(records: list[Record], task: str) -> tuple[list[Record], list[list[str]]]:
    """What a task is given, and the references of each: a row when editing, a photo when writing."""
    if task != "generate":
        return records, [[record.caption] for record in records]
    photos = defaultdict(list)
    for record in records:
        photos[photo_key(record.image_id)].append(record)
    rows, references = [], []
    for group in photos.values():
        rows.append(Record(group[0].image_id, id=group[0].id))
        references.append([record.caption for record in group])
    return rows, references


def pair(predictions: list[Record], references: list[Record]) -> list[Item]:
    """Pair predictions with their references: by sample_id where both sides have one, otherwise by photo."""
    by_row = all(record.sample_id is not None for record in predictions + references)

    def name_of(photo: str, record: Record) -> str:
        return f"photo {photo}, sample_id {record.sample_id}" if by_row else f"photo {photo}"

    groups = defaultdict(list)
    for record in references:
        if record.caption:
            groups[name_of(photo_key(record.image_id), record)].append(record)

    said = {}
    for record, photo in zip(predictions, _photos_of(predictions, references), strict=True):
        name = name_of(photo, record)
        if name in said:
            raise InputError(f"two predictions for {name}")
        said[name] = record.caption
    strays = [name for name in said if name not in groups]
    if strays:
        raise InputError(f"no references for {some(strays)}")
    if len(said) < len(groups):
        warn(f"scoring the {len(said)} items that have a prediction, of {len(groups)} with references")

    paired = []
    for name, prediction in said.items():
        group = groups[name]
        paired.append(Item(group[0], prediction, [record.caption for record in group]))
    return paired


def _photos_of(predictions: list[Record], references: list[Record]) -> list[str]:
    """The key of the photo that each prediction is about, as the references know it."""
    photos = _Photos(references)
    # COCO results hold the annotations' ids, which need not be the numbers in the file names.
    numbered = any(str(record.image_id) in photos.by_id for record in predictions)
    keys = []
    for record in predictions:
        if numbered and not is_photo_name(record.image_id):
            keys.append(photos.with_id(record.image_id))
        elif photos.knows_only_the_id_of(record):
            keys.append(photo_key(record.id))
        else:
            keys.append(photos.with_name(record.image_id))
    return keys


class _Photos:
    """The references' photos, to be found by their file's own ids or by their names."""

    def __init__(self, references: list[Record]) -> None:
        ids = {record.image_id: record.id for record in references}
        self.keys = set(map(photo_key, ids))
        self.by_id = {str(number): photo_key(name) for name, number in ids.items() if number is not None}
        self.numbered = set(self.by_id.values())
        self.lacks_names = all(isinstance(name, int) for name in ids)
        self.by_end = defaultdict(set)
        for name in ids:
            for end in _shorter_paths(name):
                self.by_end[end].add(photo_key(name))

    def knows_only_the_id_of(self, record: Record) -> bool:
        """A file name wins over an id, unless the references have no names for it to meet."""
        if record.id is None or not self.lacks_names:
            return False
        return coco_number(str(record.image_id)) is None and photo_key(record.id) in self.keys

    def with_id(self, number: int | str) -> str:
        if str(number) in self.by_id:
            return self.by_id[str(number)]
        key = photo_key(number)
        return f"with id {number}" if key in self.numbered else key  # that file's id is another

    def with_name(self, name: int | str) -> str:
        """The same path, or else the one of which either is the other's end: `--image FOLDER` writes whole paths."""
        key = photo_key(name)
        for each in [key, *_shorter_paths(name)]:
            if each in self.keys:
                return each
        longer = sorted(self.by_end[key])
        if len(longer) > 1:
            raise InputError(f"{name} could be {some(longer)}: give its path")
        return longer[0] if longer else key


def _shorter_paths(image_id: int | str) -> list[str]:
    """For a/b/c.jpg, the keys of b/c.jpg and c.jpg."""
    parts = str(image_id).replace("\\", "/").split("/")
    return [photo_key("/".join(parts[first:])) for first in range(1, len(parts))]
