"""Every name and flag of each release is there, and takes what it took. release/ has the scripts that listed them."""

from importlib import import_module

import pytest
from release import observe
from release.expected import FOLDERS, frozen

import sample

NEEDS = {"experiments.peers": "transformers"}


def in_each_release(name):
    entries = [(version, key, old) for version in FOLDERS for key, old in frozen(version, name).items()]
    return [pytest.param(key, old, id=f"{version}-{key}") for version, key, old in entries]


def has(home, member):
    fields = [name for base in getattr(home, "__mro__", ()) for name in getattr(base, "__annotations__", ())]
    return hasattr(home, member) or member in fields


def takes_the_old_arguments(new, old):
    """Whether each call that fitted the `old` parameters, by position or by name, fits the `new` ones."""
    for i, (name, kind, optional) in enumerate(old):
        if kind.startswith("VAR_"):
            continue  # what it passed on is tested by calling it
        if i >= len(new) or new[i][:2] != [name, kind] or (optional and not new[i][2]):
            return False
    old_names = [name for name, _, _ in old]
    return all(optional or name in old_names for name, _, optional in new)


def test_a_renamed_moved_or_newly_required_parameter_is_noticed():
    old = observe.parameters(lambda a, b=1: None)
    assert takes_the_old_arguments(observe.parameters(lambda a=0, b=2, c=3, *, d=4: None), old)
    for new in lambda a: 0, lambda x, b=1: 0, lambda a, c=0, b=1: 0, lambda a, b: 0, lambda a, b=1, *, c: 0:
        assert not takes_the_old_arguments(observe.parameters(new), old)


@pytest.mark.parametrize(("module", "names"), in_each_release("names"))
def test_every_name_is_there_and_takes_its_old_arguments(module, names):
    if module in NEEDS:
        pytest.importorskip(NEEDS[module])
    broken = []
    for name, old in names.items():
        owner, _, member = name.rpartition(".")
        home = getattr(import_module(module), owner, None) if owner else import_module(module)
        if not has(home, member):
            broken.append(f"{name} is gone")
        elif old is not None and not takes_the_old_arguments(observe.parameters(getattr(home, member)), old):
            broken.append(f"{name} took {[parameter[0] for parameter in old]}")
    assert broken == []


@pytest.mark.parametrize("version", FOLDERS)
def test_objects_keep_their_attributes_and_an_edit_unpacks_into_four(version):
    attributes = frozen(version, "runs")["attributes"]
    for name, instance in observe.instances().items():
        assert [each for each in attributes[name] if not hasattr(instance, each)] == [], name
    assert tuple(sample.Edit("DELETE", 1)) == ("DELETE", 1, None, 1.0)


@pytest.mark.parametrize(("script", "old"), in_each_release("flags"))
def test_every_flag_is_there_and_takes_its_old_values(script, old):
    new = observe.flags(script)
    assert [flag for flag in old if flag not in new] == []
    for flag, (count, choices, required) in new.items():
        if flag not in old:
            assert not required, flag
            continue
        old_count, old_choices, was_required = old[flag]
        assert count == old_count or (old_count is None and count in ("?", "+", "*")), flag
        assert not choices or (old_choices and set(old_choices) <= set(choices)), flag
        assert was_required or not required, flag
