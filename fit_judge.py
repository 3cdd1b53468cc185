"""Fit a checkpoint's judge again. The code is in decap/ours/fit_judge.py."""

from decap.legacy.finder import stand_for

stand_for(__name__, "decap.ours.fit_judge")
