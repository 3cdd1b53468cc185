"""What the releases wrote, and how today's values are compared with it."""

import json
from pathlib import Path

import pytest

_HERE = Path(__file__).resolve().parent
FOLDERS = {"0.1": _HERE, "0.2": _HERE / "0.2"}


def frozen(version, name):
    return json.loads((FOLDERS[version] / f"{name}.json").read_text())


def near(expected, tolerance=1e-3):
    """Equal to this, but for the last digits of its floats, which differ between CPUs."""
    if isinstance(expected, float):
        return pytest.approx(expected, abs=tolerance)
    if isinstance(expected, list):
        return [near(each, tolerance) for each in expected]
    if isinstance(expected, dict):
        return {key: near(each, tolerance) for key, each in expected.items()}
    return expected
