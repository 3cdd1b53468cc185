"""The second look: the reader weighs each word again, and tries out the changes that are proposed for the worst.

The constants were fitted on validation photos. docs/careful-edit.md has the method.
"""

import math
from typing import NamedTuple

import torch

from decap.checking.clues import places_to_weigh
from decap.checking.looks import Look, Suspect, logit, sigmoid
from decap.checking.mending import change_for, targets
from decap.checking.passages import Passage, passages, up_to
from decap.checking.reader import Reader, Word
from decap.checking.vlm import Prompt
from decap.english.changes import Change, thing_at, typed
from decap.english.claims import marks
from decap.english.starts import Start
from decap.english.text import FUNCTION_WORDS
from noise import DELETE, REPLACE, Edit, apply

# A word's log-odds of being wrong are a weighted sum of the head's, the judge's, and those of SmolVLM's saying no.
HEAD, JUDGE, NO, BIAS = 0.6, 0.43, 0.4, -0.1
NO_NEWS, PLAIN_NO = -2.0, -1.0  # the answer that changes nothing, and the most that counts: it misses small things
ADDED = 0.7  # from this chance that nothing belongs in its place, a word is deleted or left
TRIED = 4  # new words from the edit model, and as many from the reader
AFTER = 2  # words that are read after a change, to see that the sentence goes on from it
CLUMSY = -8.0  # the gain in log-chance under which what a deletion leaves doesn't read
DISBELIEVED = 5.0  # the head's log-odds from which a new word is wrong too
ALSO_TRUE = 2.4  # from the log-odds that an edit restores the very caption to those that it makes a true one

Words = dict[int, Word]


class Trial(NamedTuple):
    """A change, as the reader found it."""

    edit: Edit  # with the first look's confidence
    gain: float  # in the log-chance of the words around it
    wrong: float  # the head's log-odds for the new word


def looks(reader: Reader, prompts: list[Prompt], firsts: list[Look], caution: float) -> list[Look]:
    """Revise the first looks, each beside its photo's prompt."""
    read = []
    for own in reader.read(prompts, [passages(look.start.text) for look in firsts]):
        read.append({at: word for passage in own for at, word in passage.items()})
    seconds = list(map(_revised, firsts, read, _answers(reader, prompts, firsts)))

    proposed = [_proposed(look, words, caution) for look, words in zip(seconds, read, strict=True)]
    doubted = [i for i, own in enumerate(proposed) if own]
    texts = [[rewrite.passage for rewrite in proposed[i]] for i in doubted]
    for i, reread in zip(doubted, reader.read([prompts[i] for i in doubted], texts), strict=True):
        trials = [_trial(rewrite, read[i], new) for rewrite, new in zip(proposed[i], reread, strict=True)]
        for at in {trial.edit.at for trial in trials}:
            of_word = [trial for trial in trials if trial.edit.at == at]
            seconds[i].suspects[at].edits = ranked(of_word, read[i][at].added)
    return seconds


def _answers(reader: Reader, prompts: list[Prompt], firsts: list[Look]) -> list[dict[int, float]]:
    """For each noun of a detailed caption, the log-odds that SmolVLM, asked outright, says its thing isn't there.

    The head has learned only planted errors. A thing that another model invented suits its sentence too well for it.
    """
    things = []
    for look in firsts:
        places = _places(look.start) if len(look.by_sentence()) > 1 else []
        things.append({at: thing for at in places if (thing := thing_at(look.start, at))})
    answers = reader.network.lacks(prompts, [list(own.values()) for own in things])
    return [dict(zip(places, own, strict=True)) for places, own in zip(things, answers, strict=True)]


def _places(start: Start) -> list[int]:
    """The words to weigh. Names and quotations are among them: they are never edited, but may be doubted."""
    return places_to_weigh(start.words, start.pinned - start.held | start.aside)


def _revised(first: Look, words: Words, answers: dict[int, float]) -> Look:
    start = first.start
    share = math.log(max(1, len(first.by_sentence())))  # so a long caption isn't more suspect for being long
    suspects = {}
    for at in _places(start):
        earlier = first.suspects.get(at, Suspect(first.prior - share))
        log_odds = HEAD * words[at].wrong
        if at not in marks(start.text).quoted:  # the judge can't read a sign
            log_odds += JUDGE * (earlier.log_odds - first.prior + share)
        log_odds += NO * (min(answers.get(at, NO_NEWS), PLAIN_NO) - NO_NEWS)
        suspects[at] = Suspect(log_odds + BIAS - share, earlier.edits)
    weighed = {start.words[at - 1] for at in suspects if at not in start.held}
    return Look(start, suspects, [word for word in first.unjudged if word not in weighed], first.mismatch)


class _Rewrite(NamedTuple):
    edit: Edit
    passage: Passage
    origins: dict[int, int]  # the words around the change: where each stands, and stood. Negative for a new one


def _proposed(look: Look, words: Words, caution: float) -> list[_Rewrite]:
    rewrites = []
    for at in targets(look, caution):
        theirs = look.suspects[at].edits
        guesses = [Edit(REPLACE, at, word, 0.0) for word in words[at].guesses if word not in FUNCTION_WORDS]
        removal = next((edit for edit in theirs if edit.op == DELETE), Edit(DELETE, at, None, 0.0))
        edits = [removal]
        if words[at].added < ADDED:
            edits += [edit for edit in theirs if edit.op == REPLACE][:TRIED] + guesses[:TRIED]
        changes: dict[Change, Edit] = {}
        for edit in edits:
            change = change_for(look.start, edit)
            if change:
                changes.setdefault(change, edit)
        rewrites += [_rewrite(look.start, edit, change) for change, edit in changes.items()]
        look.suspects[at].edits = []  # none is made untried
    return rewrites


def _rewrite(start: Start, edit: Edit, change: Change) -> _Rewrite:
    """The changed caption, as far as a few words after the change."""
    marked = [other._replace(word=-other.at) for other in change.edits]
    stood = apply(range(1, len(start.words) + 1), marked)  # a new word has minus its edit's position
    whole = passages(typed(start, change))
    places = [place for passage in whole for place in passage.spans]
    seam = max([place for place in places if abs(stood[place - 1]) <= edit.at], default=places[0])
    passage = up_to(whole, seam, AFTER)
    around = [place for place in passage.spans if place >= seam - 1]
    origins = {place: stood[place - 1] for place in around}
    return _Rewrite(edit, passage, origins)


def _trial(rewrite: _Rewrite, old: Words, new: Words) -> Trial:
    gain = sum(new[place].log_chance for place in rewrite.origins)
    gain -= sum(old[at].log_chance for at in set(map(abs, rewrite.origins.values())) if at in old)
    written = [new[place].wrong for place, at in rewrite.origins.items() if at < 0]
    return Trial(rewrite.edit, gain, max(written, default=-math.inf))


def ranked(trials: list[Trial], added: float) -> list[Edit]:
    """The edits of one word that the reader allows, the likeliest first. `added` is the chance that it should go."""
    allowed = [trial for trial in trials if trial.wrong < DISBELIEVED and (trial.edit.word or trial.gain > CLUMSY)]
    scores = [_score(trial, added) for trial in allowed]
    *restores, _ = torch.tensor([*scores, 0.0]).softmax(0).tolist()  # the last: that none of them does
    edits = []
    for trial, chance in zip(allowed, restores, strict=True):
        edits.append(trial.edit._replace(confidence=sigmoid(logit(chance) + ALSO_TRUE)))
    return sorted(edits, key=lambda edit: -edit.confidence)


def _score(trial: Trial, added: float) -> float:
    """The log-odds that it restores the caption. A deletion is favoured a little, as it invents nothing."""
    by_judge = math.log(trial.edit.confidence + 0.01)
    if trial.edit.op == DELETE:
        return 1.9 + 0.17 * trial.gain + 0.3 * by_judge + 0.25 * math.log(added + 0.001)
    return -0.6 + 0.18 * trial.gain + 1.1 * by_judge + 0.3 * math.log(1.001 - added) - 0.1 * trial.wrong
