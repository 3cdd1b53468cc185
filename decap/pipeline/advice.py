"""What to do next with a checked data set, from its suspicions and confidences. It changes no row's result.

A suspicion supposes that half of all captions are wrong, and a confidence that one in ten is. Bayes' rule moves each to
the share that this data set seems to have.
"""

from collections.abc import Mapping
from typing import NamedTuple

FEWEST = 30  # checked captions, for an estimate
WORTH_READING = 0.2  # the chance of being wrong, down to which a row repays a look
RIGHT = 0.8  # the share of right edits, among those that a lower --caution adds
CAUTIONS = [step / 20 for step in range(16, 5, -1)]  # 0.8 to 0.3. Below that, a person's gender or age would be changed

Counts = Mapping[float, int]  # how many rows have each value


class Advice(NamedTuple):
    wrong_share: float
    caution: float | None  # None if no lower one suits
    more_fixed: int  # rows that it would change
    worth_reading: int  # the most suspect rows
    share_in_those: float  # of the wrong captions


def _moved(chance: float, supposed: float, share: float) -> float:
    if_wrong = chance * share / supposed
    return if_wrong / (if_wrong + (1 - chance) * (1 - share) / (1 - supposed))


def wrong_share(suspicions: Counts) -> float:
    """By expectation maximisation (Saerens et al., 2002). Ten made-up rows, one of them wrong, keep it from 0 and 1."""
    share = 0.1
    for _ in range(100):
        wrong = sum(count * _moved(suspicion, 0.5, share) for suspicion, count in sorted(suspicions.items()))
        share = (wrong + 1) / (sum(suspicions.values()) + 10)
    return share


def advice(suspicions: Counts, confidences: Counts) -> Advice | None:
    if sum(suspicions.values()) < FEWEST:
        return None
    share = wrong_share(suspicions)

    caution, more_fixed = None, 0
    for lower in CAUTIONS:
        added = [(_moved(each, 0.1, share), count) for each, count in sorted(confidences.items()) if each > lower]
        rows = sum(count for _, count in added)
        if rows > more_fixed and sum(chance * count for chance, count in added) >= RIGHT * rows:
            caution, more_fixed = lower, rows

    chances = [(_moved(suspicion, 0.5, share), count) for suspicion, count in sorted(suspicions.items())]
    worth = [(chance, count) for chance, count in chances if chance >= WORTH_READING]
    found, wrong = (sum(chance * count for chance, count in rows) for rows in (worth, chances))
    return Advice(round(share, 3), caution, more_fixed, sum(count for _, count in worth), round(found / wrong, 2))


def lines(advised: Advice, held_back: int) -> list[str]:
    """The page also ranks the `held_back` captions by their suspicion."""
    share = f"about {advised.wrong_share:.0%} of the checked captions seem wrong"
    if advised.caution:
        said = [f"{share}. That suits --caution {advised.caution}, which would fix about {advised.more_fixed} more"]
    else:
        said = [f"{share}. A lower --caution would add no edits that are sure enough"]
    if advised.worth_reading:
        rows = advised.worth_reading + held_back
        holding = f"they hold about {advised.share_in_those:.0%} of the wrong captions"
        said.append(f"worth reading: the {rows} most suspect {'row' if rows == 1 else 'rows'}, as {holding}")
    return said
