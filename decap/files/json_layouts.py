"""The JSON layouts become rows, and each row knows the keys that lead to it, so that a caption can be put back."""

import io
import json
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from decap.files.captions import Span
from decap.files.headers import SPLIT_NAMES, Entry, Place, columns, flagged
from decap.files.photo_ids import is_photo_name

_SPACE = re.compile(r"[ \t\r\n]*")
_BETWEEN = re.compile(r"[ \t\r\n,:]*")
_JSON_LINES = re.compile(r"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\S")
_ASSISTANTS = "gpt", "assistant", "model"
_MOST_REPEATS = 100  # of one key in an object, as a photo's name is repeated for each of its captions


def _keep_all(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON lets the last of two equal keys win. Here it gets a space after its name, so that neither is lost."""
    content = dict(pairs)
    if len(content) < len(pairs):
        content = {}
        seen: Counter[str] = Counter()
        for key, value in pairs:
            seen[key] += 1
            if seen[key] > _MOST_REPEATS:
                raise ValueError(f"one object has the key {key!r:.40} over {_MOST_REPEATS} times. Make a list of rows")
            while key in content:
                key += " "
            content[key] = value
    return content


_DECODER = json.JSONDecoder(
    object_pairs_hook=_keep_all,
    parse_float=lambda number: number.removesuffix(".0"),  # pandas writes id 42 as 42.0
    parse_constant=lambda name: None,  # and an empty cell as NaN
)


def _skip(pattern: re.Pattern, text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


def _is_rows(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _is_task(row: dict) -> bool:
    """Label Studio's: the photo is under `data`, and not beside it."""
    names_photo = "image_id" in row or any(is_photo_name(row[key]) for key in row if key != "file_upload")
    return isinstance(row["data"], dict) and not names_photo


class Document:
    """A JSON file, or JSON lines, which are taken as a list."""

    def __init__(self, text: str, image_column: str | None = None, photos: bool = True, suffix: str = "") -> None:
        self.text = text
        self.image_column = image_column
        self.photos = photos
        self._children: dict[Place, dict[Any, Span]] = {}
        self._broken: dict[int, str] = {}
        try:
            self.content = _DECODER.decode(text)
        except json.JSONDecodeError:
            if suffix != ".jsonl" and not _JSON_LINES.match(text):
                raise
            self.content = self._decode_lines()

    def _decode_lines(self) -> list:
        content: list = []
        spans = self._children[()] = {}
        start = 0
        for line in io.StringIO(self.text, newline=""):
            if line.strip():
                spans[len(content)] = _skip(_SPACE, self.text, start), start + len(line.rstrip())
                try:
                    content.append(_DECODER.decode(line))
                except (ValueError, RecursionError) as error:
                    self._broken[len(content)] = f"not valid JSON ({getattr(error, 'msg', 'too deep or too long')})"
                    content.append(None)
            start += len(line)
        return content

    def value(self, place: Place) -> Any:
        value = self.content
        for key in place:
            value = value[key]
        return value

    def span(self, place: Place) -> Span:
        """Where a value lies in the text."""
        if not place:
            return _skip(_SPACE, self.text, 0), len(self.text.rstrip())
        return self.children(place[:-1])[place[-1]]

    def children(self, place: Place) -> dict[Any, Span]:
        """Where the values of a list or an object lie. The text has been parsed once, so it is known to be valid."""
        if place not in self._children:
            start = self.span(place)[0]
            spans = []
            at = _skip(_SPACE, self.text, start + 1)
            while self.text[at] not in "]}":
                end = _DECODER.raw_decode(self.text, at)[1]
                spans.append((at, end))
                at = _skip(_BETWEEN, self.text, end)
            if self.text[start] == "{":
                self._children[place] = dict(zip(self.value(place), spans[1::2], strict=True))
            else:
                self._children[place] = dict(enumerate(spans))
        return self._children[place]

    @property
    def is_lines(self) -> bool:
        return not self.text.lstrip().startswith("[") and isinstance(self.content, list)

    def members(self, place: Place) -> dict[Any, Span]:
        """As `children`, but an object's values start at their keys."""
        spans = {}
        at = self.span(place)[0] + 1
        for key, (_, end) in self.children(place).items():
            spans[key] = _skip(_BETWEEN, self.text, at), end
            at = end
        return spans

    @cached_property
    def _line_ends(self) -> list[int]:
        return [match.end() for match in re.finditer(r"\r\n?|\n", self.text)]

    def line(self, place: Place) -> int:
        return bisect_right(self._line_ends, self.span(place)[0]) + 1

    def rows(self) -> Iterator[Entry]:
        content = self.content
        if isinstance(content, list):  # COCO results, the EE files, metadata.jsonl, Label Studio
            return self._listed(())
        if not isinstance(content, dict):
            raise ValueError("holds no list of rows")
        if isinstance(content.get("annotations"), list) and "data" not in content:
            return self._coco()
        images = content.get("images")
        names_its_photos = isinstance(images, list) and any(isinstance(image, str) for image in images)
        if isinstance(images, list) and not names_its_photos:  # Karpathy's splits
            return (self._row(image, ("images", i), None) for i, image in enumerate(images))
        if names_its_photos or self._is_one_row(content):
            return iter([self._row(content, (), 1)])
        lists = [key for key, value in content.items() if _is_rows(value) and not is_photo_name(key)]
        if lists and all(key.lower() in SPLIT_NAMES for key in lists):
            return self._by_split(lists)
        if len(lists) == 1 and not lists[0].isdecimal():  # {"data": [...]}
            return self._listed((lists[0],))
        return self._by_photo()

    def _is_one_row(self, content: dict) -> bool:
        if len(content) > 100:
            return False
        if self.image_column:
            return bool(flagged(self.image_column, tuple(content)))
        if "annotations" in content or any(_is_rows(content.get(key)) for key in ("data", "rows", "items", "captions")):
            return "annotations" in content or any(map(is_photo_name, content.values()))
        return bool(columns(tuple(content)).keys() - {"split"})

    def _row(self, value: Any, place: Place, line: int | None) -> Entry:
        if isinstance(value, str) and not self.photos:
            return Entry({}, line, place, texts=[(place, value)])
        if not isinstance(value, dict):
            return Entry({}, line, place, problem='is not a row such as {"image": "a.jpg", "caption": "A dog."}')
        if "data" in value and _is_task(value):
            return self._label_studio(value, place, line)
        return Entry(value, line, place)

    def _listed(self, place: Place) -> Iterator[Entry]:
        has_lines = len(self._line_ends) > 1 or () in self._children
        for i, value in enumerate(self.value(place)):
            line = self.line((*place, i)) if has_lines else None
            if i in self._broken:
                yield Entry({}, line, (i,), problem=self._broken[i])
            else:
                yield self._row(value, (*place, i), line)

    def _by_split(self, splits: list[str]) -> Iterator[Entry]:
        for split in splits:
            for row in self._listed((split,)):
                row.cells = {"split": split} | row.cells
                yield row

    def _coco(self) -> Iterator[Entry]:
        """COCO annotations, whose ids need not be in the file names."""
        names: dict[str, Any] = {}
        for i, image in enumerate(self.content.get("images", [])):
            name = image.get("file_name")
            if names.setdefault(str(image["id"]), name) != name:
                raise ValueError(f"line {self.line(('images', i))}: two photos have the id {image['id']}")
        for i, annotation in enumerate(self.content["annotations"]):
            row = self._row(annotation, ("annotations", i), None)
            row.cells = row.cells | {"file": names.get(str(row.cells.get("image_id")))}
            if "bbox" in row.cells and "caption" not in row.cells:
                raise ValueError("holds COCO's boxes, not its captions")
            yield row

    def _by_photo(self) -> Iterator[Entry]:
        """{"a.jpg": "A dog."}, with a caption, a list of them, or a row for each photo."""
        photo = self.image_column or "image"
        for name, value in self.content.items():
            line = self.line((name,))
            if isinstance(value, dict):
                yield Entry({photo: name.strip()} | value, line, (name,))
            else:
                try:
                    yield Entry({photo: name.strip()}, line, (name,), texts=texts_in(value, (name,)))
                except ValueError as error:
                    yield Entry({photo: name.strip()}, line, (name,), problem=str(error))

    def _label_studio(self, task: dict, place: Place, line: int | None) -> Entry:
        """A task holds its photo under `data`, and its captions in the text areas of its annotations."""
        texts = []
        for i, annotation in enumerate(task.get("annotations") or []):
            if annotation.get("was_cancelled"):
                continue
            for j, result in enumerate(annotation["result"]):
                value = result.get("value", {})
                if "text" in value and "x" not in value:  # with an x, it is the label of a region
                    texts += texts_in(value["text"], (*place, "annotations", i, "result", j, "value", "text"))
        return Entry(task["data"], line, (*place, "data"), texts=texts or None)


def question_in(value: Any) -> str:
    """What the user asked, if the value is a conversation. A turn's content is a text, or a list of typed parts."""
    asked = []
    for turn in value if isinstance(value, list) else []:
        if isinstance(turn, dict) and turn.get("from", turn.get("role")) in ("human", "user"):
            content = turn.get("value", turn.get("content"))
            parts = content if isinstance(content, list) else [content]
            asked += [part.get("text") if isinstance(part, dict) else part for part in parts]
    return " ".join(text for text in asked if isinstance(text, str))


def texts_in(value: Any, place: Place) -> list[tuple[Place, Any]]:
    """The captions in a value, each with its place: a text, a list of texts or of sentences, or a conversation."""
    if value is None or value == []:
        return [(place, "")]
    if not isinstance(value, list):
        return [(place, value)]
    texts = []
    turns = answers = 0
    for i, item in enumerate(value):
        if not isinstance(item, dict):
            texts.append(((*place, i), "" if item is None else item))
        elif "from" in item or "role" in item:
            turns += 1
            if item.get("from", item.get("role")) in _ASSISTANTS:
                answers += 1
                key = "value" if "value" in item else "content"
                texts += texts_in(item.get(key), (*place, i, key))
        elif "tokens" in item and not item.get("raw") and "caption" not in item:
            texts.append(((*place, i, "raw"), " ".join(item["tokens"])))
        else:
            key = columns(tuple(item)).get("given", "")
            texts.append(((*place, i, key), item.get(key, item)))
    if turns and answers != 1:
        raise ValueError(f"its conversation has {answers} answers, where a caption is one")
    return texts
