"""Names that a release had in one module, and that now live in another. No reader of the method needs this file."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

# The old module: {the new module: its names}. Those in `compat` are adapters for names that were replaced.
MOVED: dict[str, dict[str, str]] = {
    "data": {},
    "denoise": {
        "compat": """Flagged Pinned encoded hidden new_words propose surest
            denoise doubt likeliest_slips careful best_slot""",
        "doubting": "DOUBT FAVOUR MISFIT STRAY",
        "noise": "Edit apply",
        "slips": "DOUBLED",
        "tensors": "Trace",
    },
    "evaluate": {"metrics": "CLITIC TOKEN BRACKETS tokenize rouge_l", "pairing": "match"},
    "records": {"headers": "COLUMNS columns", "photo_ids": "SUFFIXES photos_in"},
    "sample": {
        "cli": "MAX_STEPS",
        "compat": "Flagged Pinned best_slot careful denoise doubt random_start given_start result_of",
        "data": "features_of",
        "noise": "Edit",
        "records": "Record find_photos photos_in read",
        "review.batch": "stream",
        "review.command": "main",
        "vision": "Backbone cached",
    },
    "show": {
        "noise": "ANSI Edit",
        "records": "Record",
        "review.compat": "STYLE write_page",
        "review.outputs": "as_json inert results_file",
    },
    "text": {"retyping": "retype"},
    "train": {"compat": "_FirstBatches", "corpus": "training_set", "vision": "DINO"},
    "vision": {"backbones": "dinov2 network", "cache": "photo_stamp", "photos": "MAX_PIXELS"},
}


def forward(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for the old module. The new one is imported only when a moved name is asked for."""
    package, dot, _ = __name__.rpartition(".")  # "decap", once installed

    def find(name: str) -> Any:
        for home, names in MOVED[module].items():
            if name in names.split():
                return getattr(import_module(package + dot + home), name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find
