"""A step for a library that maps a function over batches of columns, as `datasets` and Ray Data do."""

import json
import os
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from decap import cli
from decap.cli import InputError, some
from decap.images.cache import photo_stamp
from decap.result import FAILED
from decap.review.show import placed_doubts
from decap.rows import as_given, many

if TYPE_CHECKING:
    from decap.captioner import Captioner


class Checker:
    """Adds decap_caption, decap_status, decap_suspicion and decap_doubts to a dictionary or table of columns.

    With `caption=None`, every photo gets a caption written. Other keywords are those of `sample.load` and of `many`.
    It holds no model, so it is cheap to copy to another process. Each process loads one at its first batch.
    """

    def __init__(
        self,
        image: str = "image",
        caption: str | None = "text",
        checkpoint: str | Path | None = None,
        device: str | None = None,
        backbone_weights: str | None = None,
        **options: Any,
    ) -> None:
        cli.check_options(options.get("steps"), options.get("caution", cli.CAUTION))
        self.image = image
        self.caption = caption
        self.options = options
        self._load = absolute(checkpoint), device, absolute(backbone_weights)
        # `datasets` reuses an earlier result if the Checker pickles the same. So it must differ where the model does.
        file = Path(checkpoint or cli.BUNDLED)
        self._stamp = photo_stamp(file) if file.exists() else b""

    def __call__(self, columns: Any) -> Any:
        """The user's own columns pass through untouched: a photo that is decoded on the way would be encoded again."""
        if hasattr(columns, "pa_table"):  # a batch of `datasets`, which puts the new columns beside those that it has
            return self._new_columns(list(columns), partial(_stored_cells, columns))
        if hasattr(columns, "append_column"):  # an Arrow table
            new = self._new_columns(columns.column_names, lambda name: columns[name].to_pylist())
            table = columns.drop_columns([name for name in new if name in columns.column_names])
            for name, cells in new.items():
                table = table.append_column(name, [cells])
            return table
        # A formatted or streamed batch of `datasets` is a plain dictionary or a DataFrame. Only its caller tells.
        caller = sys._getframe(1).f_globals.get("__name__", "")
        is_frame = hasattr(columns, "assign")
        is_merged = caller == "datasets.arrow_dataset" and not is_frame  # with the stored columns
        if caller.startswith("datasets.") and not is_merged:
            _check_not_decoded(columns, self.image)
        new = self._new_columns(list(columns), columns.__getitem__)
        if is_frame:
            return columns.assign(**new)
        return new if is_merged else dict(columns) | new

    def _new_columns(self, names: list[str], cells_of: Callable[[str], Any]) -> dict[str, Any]:
        for keyword, name in ("image", self.image), ("caption", self.caption):
            if name is not None and name not in names:
                raise InputError(f"no column {name!r} among {some(names, 12)}. Name one with {keyword}=")
        captions = None if self.caption is None else cells_of(self.caption)
        photos = cells_of(self.image)
        if any(type(photo).__module__ == "torch" for photo in photos):
            raise InputError(f"column {self.image!r} holds tensors, not photos. Map before with_format('torch')")
        results = many(_captioner(*self._load, self._stamp), photos, captions, **self.options)

        originals = [""] * len(results) if captions is None else captions
        doubts = []
        for original, result in zip(originals, results, strict=True):
            doubts.append(json.dumps([] if result.status == FAILED else placed_doubts(result, as_given(original))))
        return {
            "decap_caption": [result.caption for result in results],
            "decap_status": [result.status for result in results],
            "decap_suspicion": np.array([result.suspicion for result in results], float),  # NaN for None: one type
            "decap_doubts": doubts,
        }


def _check_not_decoded(batch: Any, image: str) -> None:
    """A stream or a DataFrame has its photos decoded before any step sees them. Saving would encode them again."""
    for name in batch:
        for cell in batch[name]:
            has_no_file = isinstance(cell, Image.Image) and not getattr(cell, "filename", "")
            if has_no_file or (name == image and hasattr(cell, "shape")):
                cure = f"cast_column({name!r}, datasets.Image(decode=False))"
                raise InputError(f"the photos come decoded, and would lose their bytes. First call {cure}")


def _stored_cells(batch: Any, name: str) -> Any:
    """A column of a `datasets` batch, read so that the batch doesn't keep it decoded."""
    cells = batch.pa_table[name].to_pylist()
    for cell in cells:
        is_remote = isinstance(cell, dict) and not cell.get("bytes") and "://" in (cell.get("path") or "")
        if is_remote or isinstance(cell, list):  # in an archive or on the hub; or pixels, which it gives as an array
            return batch.format(name)
    return cells


def absolute(path: str | Path | None) -> Any:
    """A worker's current folder may be another."""
    return Path(os.path.abspath(path)) if path else None


@lru_cache(4)
def _captioner(checkpoint: Path | None, device: str | None, backbone_weights: Any, stamp: bytes) -> "Captioner":
    import sample

    return sample.load(checkpoint, device, backbone_weights)
