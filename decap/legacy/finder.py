"""Gives each module all its names: `import judge`, `from decap import judge` and `decap.ours.judge` are one module.

The six scripts go by their bare names where those lead to this checkout. Anywhere else, as in an editable install or
beside a user's own model.py, they are `decap.model` and so on, just as setup.py installs them.
"""

import re
import sys
from collections.abc import Sequence
from importlib import import_module, util
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from os.path import realpath
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from decap.legacy.moved import HOMES, MOVED, SCRIPTS, forward

_PACKAGE = Path(__file__).absolute().parents[1]
_INSTALLED = (_PACKAGE / "sample.py").exists()
_ROOT = _PACKAGE if _INSTALLED else _PACKAGE.parent  # of the scripts


def inside_package(source: str) -> str:
    """The source, with each import of a script going through `decap`."""
    scripts = "|".join(SCRIPTS)
    source = re.sub(rf"(?m)^( *)from ({scripts})\b", r"\1from decap.\2", source)
    return re.sub(rf"(?m)^( *)import ({scripts})\b", r"\1from decap import \2", source)


def _leads_here(name: str) -> bool:
    """Whether the bare name is that of a file at the top of this checkout."""
    if name in sys.modules:
        file = getattr(sys.modules[name], "__file__", None)
    else:
        file = getattr(PathFinder.find_spec(name), "origin", None)
    return file is not None and not _INSTALLED and realpath(file) == realpath(_ROOT / f"{name}.py")


def _is_free(name: str) -> bool:
    """Whether this checkout is on the path, and no module has the name. A folder without code, like cache/, is none."""
    if _INSTALLED or realpath(_ROOT) not in map(realpath, sys.path):
        return False
    found = PathFinder.find_spec(name)
    if found is None:
        return True
    folders = found.submodule_search_locations or []
    return found.origin is None and not any(any(Path(folder).glob("*.py")) for folder in folders)


_BARE = all(map(_leads_here, SCRIPTS))


def _is_ours(name: str) -> bool:
    package, dot, _ = name.partition(".")
    if dot:  # `review.page` is ours if `review` turned out to be
        return getattr(sys.modules.get(package), "__name__", "") in ("decap", "decap.review")
    return _leads_here(name) if name in SCRIPTS else name in HOMES and _is_free(name)


def _home_of(name: str) -> str:
    """The name under which one of our modules is really loaded."""
    old = name.removeprefix("decap.")
    home = old if old in SCRIPTS else HOMES.get(old, f"decap.{old}")
    if home not in SCRIPTS or _BARE or (home in sys.modules and _leads_here(home)):
        return home
    return f"decap.{home}"


class _Alias:
    """A loader that gives another module."""

    def __init__(self, home: str) -> None:
        self.home = home

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        del sys.modules[module.__name__]  # or a circle of imports would be handed this empty one
        sys.modules[module.__name__] = import_module(self.home)

    def get_code(self, name: str) -> CodeType:
        """For `python -m`."""
        spec: Any = util.find_spec(self.home)
        return spec.loader.get_code(spec.name)


class _Loader(SourceFileLoader):
    """Loads one of our files, with the names that have left it."""

    def exec_module(self, module: ModuleType) -> None:
        _add_moved_names(module)
        super().exec_module(module)

    def get_code(self, name: str) -> CodeType | None:
        if not (_BARE or _INSTALLED):
            source = Path(self.path).read_text("utf-8")
            if inside_package(source) != source:  # it must stay out of __pycache__, which the checkout reads too
                return compile(inside_package(source), self.path, "exec", dont_inherit=True)
        return super().get_code(name)


def _add_moved_names(module: ModuleType) -> None:
    name = module.__name__.removeprefix("decap.")
    if not name.startswith("review."):
        name = name.rpartition(".")[2]
    if name in MOVED:
        vars(module)["__getattr__"] = forward(name)


class Finder:
    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if not _is_ours(name):
            return None
        home = _home_of(name)
        if home != name:
            alias: Any = _Alias(home)
            return ModuleSpec(name, alias, origin=home)
        spec = PathFinder.find_spec(name, [str(_ROOT)] if name.removeprefix("decap.") in SCRIPTS else path)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


def install() -> None:
    sys.meta_path.insert(0, Finder())
    for name in SCRIPTS:  # one of them may be what is importing the package
        if name in sys.modules and _leads_here(name):
            _add_moved_names(sys.modules[name])


def stand_for(name: str, home: str) -> None:
    """For a script whose code has moved: run the `main` of `home`, or be that module when imported."""
    if name == "__main__":
        import_module("decap.cli").run(import_module(home).main)
    else:
        sys.modules[name] = import_module(home)
