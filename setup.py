"""Builds the flat scripts into the one package `decap`. pyproject.toml has the rest of the packaging.

In a checkout they find each other with `import cli`. Installed, that would find a user's own cli.py or model.py, so
the installed copies say `from decap import cli` instead. Nothing else in them changes.
"""

import re
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent


def shipped_modules() -> list[Path]:
    scripts = [path for path in ROOT.glob("*.py") if not re.fullmatch(r"setup|conftest|test_\w+", path.stem)]
    return scripts + list(ROOT.glob("review/*.py"))


def inside_package(source: str) -> str:
    """The source, with each import of one of our own modules going through `decap`."""
    ours = "|".join({path.relative_to(ROOT).with_suffix("").parts[0] for path in shipped_modules()})
    source = re.sub(rf"(?m)^( *)from ({ours})\b", r"\1from decap.\2", source)
    source = re.sub(rf"(?m)^( *)import ({ours})((?:\.\w+)+ as )", r"\1import decap.\2\3", source)
    source = re.sub(rf"(?m)^( *)import ({ours})((?:\.\w+)+)", r"\1import decap.\2\3; from decap import \2", source)
    return re.sub(rf"(?m)^( *)import ({ours})\b", r"\1from decap import \2", source)


def write_package(folder: Path) -> None:
    for path in shipped_modules():
        copy = folder / path.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(inside_package(path.read_text("utf-8")), "utf-8")
    (folder / "__init__.py").write_text('"""Write and correct image captions: from decap import sample."""\n')


class Build(build_py):
    def build_packages(self) -> None:
        write_package(Path(self.build_lib, "decap"))


if __name__ == "__main__":
    setup(cmdclass={"build_py": Build})
