"""A pytest plugin for .ci/run, whose second run takes the tests that its first one skipped."""

import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest
from filelock import FileLock


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--list-skipped", metavar="FILE", type=Path, help="write the skipped tests, for `pytest @FILE`")


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    file = config.getoption("list_skipped")
    if file and not hasattr(config, "workerinput"):
        skipped = {report.nodeid for report in terminalreporter.stats.get("skipped", [])}
        file.write_text("".join(f"{test}\n" for test in sorted(skipped)))


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef: Any) -> Generator[None, object, object]:
    """All processes of both runs share one toy model. The first to need it trains it."""
    if fixturedef.argname != "shapes":
        return (yield)
    with FileLock(os.environ["DECAP_TEST_SHAPES"] + ".lock", is_singleton=True):
        return (yield)
