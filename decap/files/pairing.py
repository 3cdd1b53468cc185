"""Which of the references' photos a prediction means, where the two files name them in different ways."""

from collections import defaultdict
from dataclasses import replace

from data import photo_key
from decap.cli import InputError, some
from decap.files.photo_ids import coco_number, is_photo_name
from decap.files.records import Record


def as_in_references(predictions: list[Record], references: list[Record]) -> list[Record]:
    """The predictions, each with the image_id under which the references know its photo."""
    photos = _Photos(references)
    # COCO results hold the annotations' ids, which need not be the numbers in the file names.
    numbered = any(str(record.image_id) in photos.by_id for record in predictions)
    renamed = []
    for record in predictions:
        if numbered and not is_photo_name(record.image_id):
            key = photos.with_id(record.image_id)
        elif photos.knows_only_the_id_of(record):
            key = photo_key(record.id)
        else:
            key = photos.with_name(record.image_id)
        renamed.append(replace(record, image_id=photos.keys.get(key, key)))
    return renamed


class _Photos:
    """The references' photos, to be found by their file's own ids or by their names."""

    def __init__(self, references: list[Record]) -> None:
        ids = {record.image_id: record.id for record in references}
        self.keys = {photo_key(name): name for name in ids}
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
