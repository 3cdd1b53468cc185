"""Builds the flat scripts into the one package `decap`. pyproject.toml has the rest of the packaging.

In a checkout they find each other with `import model`. Installed, that would find a user's own data.py or model.py, so
the installed copies say `from decap import model` instead. Nothing else in them changes.
"""

import re
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
SCRIPTS = "data", "evaluate", "model", "noise", "sample", "train"


def shipped_modules() -> list[Path]:
    return [ROOT / f"{name}.py" for name in SCRIPTS] + list(ROOT.glob("decap/**/*.py"))


def inside_package(source: str) -> str:
    """The source, with each import of one of our own modules going through `decap`."""
    ours = "|".join(SCRIPTS)
    source = re.sub(rf"(?m)^( *)from ({ours})\b", r"\1from decap.\2", source)
    return re.sub(rf"(?m)^( *)import ({ours})\b", r"\1from decap import \2", source)


def write_package(folder: Path) -> None:
    for path in shipped_modules():
        copy = folder / path.relative_to(ROOT if path.parent == ROOT else ROOT / "decap")
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(inside_package(path.read_text("utf-8")), "utf-8")


class Build(build_py):
    def build_packages(self) -> None:
        write_package(Path(self.build_lib, "decap"))


if __name__ == "__main__":
    setup(cmdclass={"build_py": Build})
