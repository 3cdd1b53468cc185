"""Where the modules and names of earlier releases now live. finder.py follows these tables."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

SCRIPTS = "data", "evaluate", "model", "noise", "sample", "train"

_PACKAGES = {
    "decap": """cli corpus result retyping review settings show starts text traces
        batches trainer denoise editing tensors metrics""",
    "decap.files": "downloads headers json_layouts pairing photo_ids records sheets",
    "decap.images": "backbones cache photos siglip vision",
    "decap.legacy": "compat moved",
    "decap.ours": "clues doubting drafts evidence fit_judge judge rereading shortlist slips standin",
}
# An old module: the one that took its place.
HOMES = {old: f"{package}.{old}" for package, modules in _PACKAGES.items() for old in modules.split()}
HOMES |= {"review.compat": "decap.legacy.page"}

# A module: {another: the names that went there}. Those in decap.legacy are adapters for names that were replaced.
MOVED: dict[str, dict[str, str]] = {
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
    """A `__getattr__` for a module. A name's new home is imported only when that name is asked for."""

    def find(name: str) -> Any:
        for home, names in MOVED.get(module, {}).items():
            if name in names.split():
                return getattr(import_module(f"decap.{home}"), name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find
