"""The package as setup.py installs it, and the old module names there and in a checkout. .ci/run builds a wheel."""

import ast
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from release.expected import FOLDERS, frozen

import setup
from decap.legacy import startup
from setup import ROOT

OLD = [name for name in frozen("0.2", "names") if not name.startswith("experiments")]


class Environment:
    """A Python with the tests' libraries, and with DECap installed from a wheel or as editable."""

    def __init__(self, folder, editable):
        venv.create(folder, symlinks=os.name != "nt")
        places = dict(base=folder, platbase=folder)
        self.site, scripts = (Path(sysconfig.get_path(name, vars=places)) for name in ("purelib", "scripts"))
        self.python = scripts / "python"
        (self.site / "libraries.pth").write_text("\n".join(entry for entry in sys.path if entry.endswith("-packages")))
        setup.write_hook(self.site, [str(ROOT)] if editable else [])
        if not editable:
            setup.write_package(self.site)

    def run(self, folder, *args):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run([self.python, *args], cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("wheel"), editable=False)


@pytest.fixture(scope="module")
def editable(tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("editable"), editable=True)


@pytest.fixture(params=["wheel", "editable"])
def installed(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def own_modules(tmp_path):
    """A user's folder that has a module of its own under each of our names."""
    for name in startup.OLD_NAMES:
        (tmp_path / f"{name}.py").write_text("MINE = True")
    return tmp_path


@pytest.fixture
def fork(tmp_path):
    """Another checkout."""
    shutil.copytree(ROOT / "decap", tmp_path / "fork" / "decap")
    for file in ROOT.glob("*.py"):
        shutil.copy(file, tmp_path / "fork")
    return tmp_path / "fork"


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
    ours = {*startup.OLD_NAMES, "experiments"}
    for path in (wheel.site / "decap").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else [node.module]
                assert not {str(module).split(".")[0] for module in modules} & ours, f"{path}:{node.lineno}"


def test_its_dependencies_are_the_requirements_without_itself():
    assert "torch>=2.6" in setup.requirements() and not {"", "-e ."} & set(setup.requirements())


def test_every_old_name_works_in_the_package_and_leaves_a_users_own_modules_alone(installed, own_modules):
    code = f"""
import importlib, pkgutil, sys, model
import decap
from decap import judge, sample
from decap.denoise import Decoding
for name in {OLD}:
    importlib.import_module("decap." + name)
for found in pkgutil.iter_modules(decap.__path__):
    importlib.import_module("decap." + found.name)
assert judge is sys.modules["decap.ours.judge"] and Decoding is sample.Decoding
assert sample.Record is decap.files.records.Record and sample.BUNDLED.exists()
assert isinstance(sample.load(sys.argv[1], "cpu").model, decap.model.DECap)
import cache
print([name for name, module in list(sys.modules.items()) if vars(module).get("MINE")])
"""
    assert installed.run(own_modules, "-c", code, FOLDERS["0.1"] / "last_default.pt") == "['model', 'cache']"


def test_the_command_runs_a_script(installed, own_modules):
    assert "evaluate" in installed.run(own_modules, "-m", "decap", "--help")
    (own_modules / "x.csv").write_text("image,caption\na.jpg,a dog\nb.jpg,a cat\n")
    flags = "--predictions", "x.csv", "--references", "x.csv"
    assert "100.00" in installed.run(own_modules, "-m", "decap", "evaluate", *flags)
    assert "--data-dir" in installed.run(own_modules, "-m", "decap.data", "--help")


def test_away_from_a_checkout_no_bare_name_imports_and_a_folder_named_decap_is_no_package(installed, tmp_path):
    (tmp_path / "decap").mkdir()
    code = """
import sys
from importlib.util import find_spec
assert not find_spec("records") and "decap" not in sys.modules
from decap import noise, records
print(noise.__name__, [name for name in ("noise", "records", "experiments") if find_spec(name)])
"""
    assert installed.run(tmp_path, "-c", code) == "decap.noise []"


def test_the_start_up_hook_knows_every_old_name():
    assert set(startup.OLD_NAMES) == {name.partition(".")[0] for name in OLD}


@pytest.mark.parametrize(
    ("first", "new"),
    [
        ("import records as old", "decap.files.records"),
        ("import cache as old", "decap.images.cache"),
        ("import review.page as old", "decap.review.page"),
        ("from review import compat as old", "decap.legacy.page"),
        ("import noise as old", "decap.noise"),
    ],
)
def test_an_old_name_may_be_a_programs_first_import_and_comes_from_the_checkout_in_use(installed, fork, first, new):
    (fork / "cache").mkdir()
    (fork / "review" / "__pycache__").mkdir(parents=True)  # as `git pull` leaves it
    code = f"{first}; import {new} as new; assert old is new; print(old.__file__)"
    assert Path(installed.run(fork, "-c", code)).is_relative_to(fork)


def test_a_checkout_may_be_put_at_the_end_of_the_path(installed, fork):
    code = "import sys; sys.path.append('fork'); import records, noise; print(records.__file__)"
    assert Path(installed.run(fork.parent, "-c", code)).is_relative_to(fork)


def test_a_script_stays_one_module_when_its_checkout_comes_onto_the_path_later(editable, tmp_path):
    code = "import sys, decap.noise; sys.path.append(sys.argv[1]); import noise; print(noise is decap.noise)"
    assert editable.run(tmp_path, "-c", code, ROOT) == "True"


def test_in_a_checkout_a_users_own_module_keeps_its_name(editable, fork):
    (fork / "text.py").write_text("MINE = True")
    (fork / "review").mkdir()
    (fork / "review" / "page.py").write_text("MINE = True")
    code = "import text, review.page, decap.review.page as ours; print(text.MINE, review.page.MINE, ours.__name__)"
    assert editable.run(fork, "-c", code) == "True True decap.review.page"


@pytest.mark.parametrize("where", [".", ".."])
def test_a_module_that_became_part_of_a_script_is_that_script(editable, fork, where):
    with (fork / "decap" / "legacy" / "moved.py").open("a") as tables:
        tables.write('HOMES["slips"] = "noise"\nMOVED["noise"] = {"records": "Record"}\n')
    (fork.parent / "model.py").touch()  # so from there, the scripts can't go by their bare names
    code = "import sys; sys.path.append('fork'); import slips, noise; from decap import slips as again, records; "
    code += "print(slips is noise is again, slips.Record is records.Record)"
    assert editable.run(fork / where, "-c", code) == "True True"
