"""A proposal in each output but the page. The results are made up."""

import json
from functools import reduce
from pathlib import Path

import pytest
from made_up import proposing, replaced

from decap.commands import terminal
from decap.english import prefix
from decap.english.text import words
from decap.files.records import Record
from decap.review import outputs, show
from noise import Edit, apply

RESULT = proposing("A red cat naps.", replaced(3, "owl"), replaced(2, "tan"))


def test_one_photos_proposal_is_told_on_standard_error_and_traced(capsys):
    terminal.warn_of_status(RESULT, "A red cat naps.")
    printed, errors = capsys.readouterr()
    assert not printed and errors.endswith("proposal: A tan owl naps.\n")
    lines = show.trace(RESULT).splitlines()
    assert "offered a [red>tan] [cat>owl] naps" in lines and "proposal A tan owl naps." in lines


@pytest.mark.parametrize("head", ["", "OHWX, "])
def test_the_offered_edits_of_json_replay_to_the_proposal_which_gains_no_prefix(head):
    whole, _ = prefix.restore(RESULT, f"{head}A red cat naps.", "ohwx,")
    line = json.loads(outputs.as_json(Path("a.jpg"), whole, 1, Record("a.jpg")))
    passes = [[Edit(**edit) for edit in edits] for edits in line["offered"]]
    assert line["proposal"] == f"{head}A tan owl naps."
    assert reduce(apply, passes, line["start"]) == words(line["proposal"])
