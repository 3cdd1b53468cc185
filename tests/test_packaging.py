"""The package as setup.py installs it. .ci/run builds a wheel."""

import ast
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import setup
from setup import ROOT


class Environment:
    """A Python with the tests' libraries, and with DECap installed."""

    def __init__(self, folder):
        venv.create(folder, symlinks=os.name != "nt")
        places = dict(base=folder, platbase=folder)
        self.site, scripts = (Path(sysconfig.get_path(name, vars=places)) for name in ("purelib", "scripts"))
        self.python = scripts / "python"
        (self.site / "libraries.pth").write_text("\n".join(entry for entry in sys.path if entry.endswith("-packages")))
        setup.write_package(self.site)

    def run(self, folder, *args):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run([self.python, *args], cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("wheel"))


@pytest.fixture
def own_modules(tmp_path):
    """A user's folder that has a module of its own under each of our names."""
    for name in setup.SCRIPTS:
        (tmp_path / f"{name}.py").write_text("MINE = True")
    return tmp_path


@pytest.mark.parametrize(
    ("flat", "inside"),
    [
        ("from noise import Edit", "from decap.noise import Edit"),
        ("    import sample  # late", "    from decap import sample  # late"),
        ("import model as m", "from decap import model as m"),
        ("from dataclasses import replace\nimport datasets", "from dataclasses import replace\nimport datasets"),
    ],
)
def test_only_imports_of_our_own_modules_change(flat, inside):
    assert setup.inside_package(flat) == inside


def test_the_package_has_every_file_of_decap_and_no_tests(wheel):
    def files(folder):
        found = [path for path in folder.rglob("[!.]*") if path.is_file() and path.suffix != ".pyc"]
        return {path.relative_to(folder).as_posix() for path in found}

    added = {f"{name}.py" for name in setup.SCRIPTS} | {f"assets/{name}" for name in files(ROOT / "assets")}
    assert files(wheel.site / "decap") == files(ROOT / "decap") | added


def test_the_package_imports_nothing_of_ours_by_a_bare_name(wheel):
    ours = {*setup.SCRIPTS, "experiments"}
    for path in (wheel.site / "decap").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else [node.module]
                assert not {str(module).split(".")[0] for module in modules} & ours, f"{path}:{node.lineno}"


def test_its_dependencies_are_the_requirements():
    assert "torch>=2.6" in setup.requirements() and "" not in setup.requirements()


def test_the_package_leaves_a_users_own_modules_alone(wheel, own_modules):
    code = """
import sys, model
import decap.model, decap.pipeline
from decap import evaluate, sample, train
assert isinstance(sample.load(sys.argv[1], "cpu").model, decap.model.DECap) and sample.Decoding().drafts == 1
print([name for name, module in list(sys.modules.items()) if vars(module).get("MINE")])
"""
    assert wheel.run(own_modules, "-c", code, ROOT / "tests/release/0.1/last_default.pt") == "['model']"


def test_the_command_runs_a_script(wheel, own_modules):
    assert "evaluate" in wheel.run(own_modules, "-m", "decap", "--help")
    (own_modules / "x.csv").write_text("image,caption\na.jpg,a dog\nb.jpg,a cat\n")
    flags = "--predictions", "x.csv", "--references", "x.csv"
    assert "100.00" in wheel.run(own_modules, "-m", "decap", "evaluate", *flags)
    assert "--data-dir" in wheel.run(own_modules, "-m", "decap.data", "--help")


def test_from_a_checkout_the_package_gives_the_scripts_or_says_which_file_hides_one(tmp_path):
    code = f"import sys; sys.path.append({str(ROOT)!r}); from decap import noise; print(noise.__file__)"
    command = [sys.executable, "-c", code]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == str(ROOT / "noise.py")
    (tmp_path / "model.py").touch()
    assert "model.py hides DECap's" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
