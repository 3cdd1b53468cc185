"""The second look: the reader weighs each word again, and tries out changes of the most doubted ones.

Its weights are blend.py's, and docs/careful-edit.md has the method.
"""

import math
from statistics import fmean
from typing import NamedTuple

import torch

from decap.checking.blend import Blend, Clues, weighed
from decap.checking.clues import names_several_things, places_to_weigh
from decap.checking.looks import ONE_IN_TEN, Look, Suspect, logit, sigmoid
from decap.checking.mending import change_for, targets
from decap.checking.passages import Passage, passages, up_to
from decap.checking.reader import Reader, Word
from decap.checking.vlm import Prompt
from decap.english.changes import Change, thing_at, typed
from decap.english.claims import marks
from decap.english.forms import COLOURS, COUNTS, lemma
from decap.english.starts import Start
from decap.english.text import FUNCTION_WORDS, sentences
from noise import DELETE, REPLACE, Edit, apply

TRIED = 4  # new words from the edit model, and as many from the reader
AFTER = 2  # words that are read after a change, to see that the sentence goes on from it
RAREST = -15.0  # the lowest log-chance that counts: a name may have any
PLAIN_NO = 2.0  # the most log-odds of "No" that count, as SmolVLM misses small things
DISBELIEVED = 5.0  # the head's log-odds from which a new word is wrong too
CLUMSY = -8.0  # the gain in log-chance under which what a deletion leaves doesn't read. No label tells that

Words = dict[int, Word]


def looks(reader: Reader, prompts: list[Prompt], firsts: list[Look], blend: Blend) -> list[Look]:
    """Revise the first looks, each beside its photo's prompt. Without a judge, those are empty."""
    read = words_of(reader, prompts, firsts)
    seconds = [revised(first, words, blend) for first, words in zip(firsts, read, strict=True)]
    for look, tried in zip(seconds, trials(reader, prompts, seconds, read), strict=True):
        for at, own in tried.items():
            look.suspects[at].edits, clues = ranked(look, at, own, blend)
            look.suspects[at].confidence = sigmoid(weighed(blend["confidence"], clues))
    return seconds


# Which word is wrong, or is it another photo's caption?


def words_of(reader: Reader, prompts: list[Prompt], firsts: list[Look]) -> list[Words]:
    """Each caption is read. In a detailed one, SmolVLM is also asked outright whether each noun's thing is there.

    A thing that another model invented suits its sentence, and the head has seen few of those.
    """
    texts = [passages(look.start.text) for look in firsts]
    read = [{at: word for passage in own for at, word in passage.items()} for own in reader.read(prompts, texts)]
    things = []
    for look in firsts:
        places = _places(look.start) if len(sentences(look.start.text)) > 1 else []
        things.append({at: thing for at in places if (thing := thing_at(look.start, at))})
    answers = reader.lacks(prompts, [list(own.values()) for own in things])
    for words, asked, own in zip(read, things, answers, strict=True):
        for at, answer in zip(asked, own, strict=True):
            words[at] = words[at]._replace(denied=answer)
    return read


def _places(start: Start) -> list[int]:
    """The words to weigh. Names and quotations are among them: they are never edited, but may be doubted."""
    return places_to_weigh(start.words, start.pinned - start.held | start.aside)


def word_clues(first: Look, words: Words) -> dict[int, Clues]:
    start = first.start
    places = _places(start)
    share = math.log(max(1, len(first.by_sentence())))  # which the judge took off
    found = {}
    for at in places:
        word = words[at]
        clues = dict(bias=1.0, length=math.log(len(places)), count=start.words[at - 1] in COUNTS)
        if word.denied is None:
            clues |= dict(head=word.wrong, chance=max(word.log_chance, RAREST), colour=start.words[at - 1] in COLOURS)
        else:
            clues |= dict(asked=1.0, head_if_asked=word.wrong, denied=min(word.denied, PLAIN_NO))
        if at in first.suspects and at not in marks(start.text).quoted:  # the judge can't read a sign
            clues |= dict(judged=1.0, judge=first.suspects[at].log_odds - first.prior + share)
        found[at] = clues
    return found


def photo_clues(first: Look, words: Words) -> Clues | None:
    """For want of a judge, whose backbone tells a mismatch better. None for a caption that is never one."""
    places = _places(first.start)
    if not names_several_things([first.start.words[at - 1] for at in places]):
        return None
    wrong = [words[at].wrong for at in places]
    return dict(bias=1.0, mean=fmean(wrong), next_worst=sorted(wrong)[-2], length=math.log(len(places)))


def revised(first: Look, words: Words, blend: Blend) -> Look:
    start = first.start
    suspects = {}
    for at, clues in word_clues(first, words).items():
        edits = first.suspects[at].edits if at in first.suspects else []
        suspects[at] = Suspect(weighed(blend["word"], clues), edits, confidence=0.0)  # none is made untried
    of_photo = photo_clues(first, words) if "photo" in blend else None
    mismatch = weighed(blend["photo"], of_photo) if of_photo else first.mismatch
    read = {start.words[at - 1] for at in suspects if at not in start.held}
    return Look(start, suspects, [word for word in first.unjudged if word not in read], mismatch)


# What belongs in its place?


class Trial(NamedTuple):
    """A change, as the reader found it."""

    edit: Edit
    change: Change
    clues: Clues


class _Rewrite(NamedTuple):
    edit: Edit  # with the first look's confidence
    change: Change
    passage: Passage
    origins: dict[int, int]  # the words around the change: where each stands, and stood. Negative for a new one


def trials(
    reader: Reader, prompts: list[Prompt], seconds: list[Look], read: list[Words]
) -> list[dict[int, list[Trial]]]:
    """For each caption, those of each word that is worth changing."""
    proposed = [_proposed(look, words) for look, words in zip(seconds, read, strict=True)]
    doubted = [i for i, own in enumerate(proposed) if own]
    texts = [[rewrite.passage for rewrite in proposed[i]] for i in doubted]
    found: list[dict[int, list[Trial]]] = [{} for _ in seconds]
    for i, reread in zip(doubted, reader.read([prompts[i] for i in doubted], texts), strict=True):
        for rewrite, new in zip(proposed[i], reread, strict=True):
            clues = _trial_clues(seconds[i].start, rewrite, read[i], new)
            if clues.get("gain_by_deleting", 0.0) > CLUMSY and clues.get("head", 0.0) < DISBELIEVED:
                found[i].setdefault(rewrite.edit.at, []).append(Trial(rewrite.edit, rewrite.change, clues))
    return found


def _proposed(look: Look, words: Words) -> list[_Rewrite]:
    rewrites = []
    for at in targets(look):
        theirs = look.suspects[at].edits
        guesses = [Edit(REPLACE, at, word, 0.0) for word in words[at].guesses if word not in FUNCTION_WORDS]
        removal = next((edit for edit in theirs if edit.op == DELETE), Edit(DELETE, at, None, 0.0))
        changes: dict[Change, Edit] = {}
        for edit in [removal, *[edit for edit in theirs if edit.op == REPLACE][:TRIED], *guesses[:TRIED]]:
            change = change_for(look.start, edit)
            if change:
                changes.setdefault(change, edit)
        rewrites += [_rewrite(look.start, edit, change) for change, edit in changes.items()]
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
    return _Rewrite(edit, change, passage, {place: stood[place - 1] for place in around})


def _trial_clues(start: Start, rewrite: _Rewrite, old: Words, new: Words) -> Clues:
    edit = rewrite.edit
    gain = sum(new[place].log_chance for place in rewrite.origins)
    gain -= sum(old[at].log_chance for at in set(map(abs, rewrite.origins.values())) if at in old)
    by_judge = math.log(edit.confidence + 0.01)
    added = logit(old[edit.at].added)
    if edit.op == DELETE:
        return dict(deletes=1.0, gain_by_deleting=gain, added=added)
    written = [new[place] for place, at in rewrite.origins.items() if at < 0] or [old[edit.at]]
    clues = dict(replaces=1.0, gain=gain, judge=by_judge, head=max(word.wrong for word in written))
    return clues | dict(said=lemma(edit.word) in map(lemma, start.words), chance=written[0].log_chance)


def ranked(look: Look, at: int, tried: list[Trial], blend: Blend) -> tuple[list[Edit], Clues]:
    """The edits of one word, the likeliest first; and the clues that the first makes a wrong caption right."""
    scores = [weighed(blend["rank"], trial.clues) for trial in tried]
    *restores, _ = torch.tensor([*scores, 0.0]).softmax(0).tolist()  # the last: that none of them does
    order = sorted(range(len(tried)), key=lambda i: -restores[i])
    clues = dict(wrong=logit(look.chances(ONE_IN_TEN)[at]), restores=logit(restores[order[0]]))
    clues |= dict(bias=1.0, deletes=tried[order[0]].edit.op == DELETE)
    return [tried[i].edit._replace(confidence=restores[i]) for i in order], clues
