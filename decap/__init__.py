"""Write and correct image captions: from decap import sample.

The paper's method is in the scripts at the top of the repository. This package builds on them.
"""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

SCRIPTS = "data", "evaluate", "model", "noise", "sample", "train"
_PACKAGE = Path(__file__).resolve().parent
INSTALLED = (_PACKAGE / "sample.py").exists()  # setup.py puts the scripts into the package
ROOT = _PACKAGE if INSTALLED else _PACKAGE.parent  # of the scripts and assets/


def _check_not_hidden(*scripts: str) -> None:
    for script in scripts:
        found = Path(getattr(find_spec(script), "origin", None) or script)
        if found.resolve().parent != ROOT:
            raise ImportError(f"{found} hides DECap's {script}.py. Install it without -e: pip install {ROOT}")


def __getattr__(name: str) -> ModuleType:
    """In a checkout, `from decap import sample` gives the script, as it does once installed."""
    if INSTALLED or name not in SCRIPTS:
        raise AttributeError(f"module 'decap' has no attribute {name!r}")
    _check_not_hidden(name)
    return import_module(name)


if not INSTALLED:
    if str(ROOT) not in sys.path:  # after `pip install -e .`
        sys.path.append(str(ROOT))
    _check_not_hidden("data", "model", "noise", "sample")  # which nearly all of the package imports
