"""Builds the one package `decap`, with the scripts and assets/ inside it. pyproject.toml has the rest of the packaging.

In a checkout the scripts are found with `import model`. Installed, that would find a user's own model.py, so the
installed copies say `from decap import model` instead. Nothing else in them changes.
"""

import re
import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
SCRIPTS = "data", "evaluate", "model", "noise", "sample", "train"


def inside_package(source: str) -> str:
    """The source, with each import of a script going through `decap`."""
    scripts = "|".join(SCRIPTS)
    source = re.sub(rf"(?m)^( *)from ({scripts})\b", r"\1from decap.\2", source)
    return re.sub(rf"(?m)^( *)import ({scripts})\b", r"\1from decap import \2", source)


def requirements() -> list[str]:
    lines = (ROOT / "requirements.txt").read_text("utf-8").splitlines()
    return [line.partition("#")[0].strip() for line in lines if line[:1].isalpha()]


def shipped_files() -> list[Path]:
    files = [ROOT / f"{name}.py" for name in SCRIPTS] + list(ROOT.glob("assets/*.*"))
    for suffix in "py", "html", "css", "js":
        files += ROOT.glob(f"decap/**/*.{suffix}")
    return [file.relative_to(ROOT) for file in files]


def write_package(site: Path) -> None:
    shutil.rmtree(site / "decap", ignore_errors=True)  # an earlier build's files would be shipped too
    for file in shipped_files():
        copy = site / file if file.parts[0] == "decap" else site / "decap" / file
        copy.parent.mkdir(parents=True, exist_ok=True)
        if file.suffix == ".py":
            copy.write_text(inside_package((ROOT / file).read_text("utf-8")), "utf-8")
        else:
            shutil.copyfile(ROOT / file, copy)


class Build(build_py):
    def run(self) -> None:
        if not self.editable_mode:
            write_package(Path(self.build_lib))

    def get_source_files(self) -> list[str]:
        return ["requirements.txt", *(file.as_posix() for file in shipped_files())]


if __name__ == "__main__":
    setup(packages=["decap"], install_requires=requirements(), cmdclass={"build_py": Build})
