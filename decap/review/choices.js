// Taking single edits, picking words and taking words out. choices.py numbers these choices, and gives a row:
//
//   edits     [{choice, sure, start, end, gone, added}]: the model's, each in parts `start` to `end` of row.before
//   doubts    [{at, suspicion, words: [[word, choices]], out: choices}]: one choice for each mention, or none
//   patches   [{choices, start, end, pieces: [[start, end, text]]}]: what choices do. Patches that don't touch add up
//
// No choice is stored. They are read off the caption, so they come back wherever that does.

function patched(row, pieces, start = 0, end = row.before.length) {
  const parts = row.before.slice(start, end);
  for (const [from, to, text] of [...pieces].reverse()) parts.splice(from - start, to - from, text);
  return parts.join("");
}

/** The patches that give this caption, in order, or null if none do. */
function patchesIn(row, caption) {
  const deadEnds = new Set();
  function from(part, offset) {
    const key = `${part} ${offset}`;
    if (deadEnds.has(key)) return null;
    const offsets = new Map([[part, offset]]); // of each part that the caption reaches unchanged
    let reached = part;
    while (reached < row.before.length && caption.startsWith(row.before[reached], offsets.get(reached))) {
      offsets.set(reached + 1, offsets.get(reached) + row.before[reached].length);
      reached += 1;
    }
    if (offsets.get(row.before.length) === caption.length) return [];
    for (const patch of row.patches) {
      if (!offsets.has(patch.start) || (part && patch.start === part)) continue;
      const text = patched(row, patch.pieces, patch.start, patch.end);
      const start = offsets.get(patch.start);
      const rest = caption.startsWith(text, start) && from(patch.end, start + text.length);
      if (rest) return [patch, ...rest];
    }
    deadEnds.add(key);
    return null;
  }
  return from(0, 0);
}

function choicesIn(row, caption) {
  return patchesIn(row, caption)?.flatMap((patch) => patch.choices) ?? null;
}

/** Where a caption differs from the original, or null if it is not made of this row's choices. */
function piecesIn(row, caption) {
  return patchesIn(row, caption)?.flatMap((patch) => patch.pieces) ?? null;
}

/** The patches that make these choices together, in order, or null if they clash. */
function patchesFor(row, choices) {
  const fitting = row.patches.filter((patch) => patch.choices.every((choice) => choices.includes(choice)));
  const taken = [];
  for (const patch of fitting.sort((a, b) => b.choices.length - a.choices.length)) {
    if (taken.every((other) => patch.start > other.end || other.start > patch.end)) taken.push(patch);
  }
  const isWhole = taken.flatMap((patch) => patch.choices).length === choices.length;
  return isWhole ? taken.sort((a, b) => a.start - b.start) : null;
}

/** The caption with these choices. Of two that clash, the earlier one wins. */
function captionWith(row, choices) {
  const kept = [];
  for (const choice of new Set(choices)) {
    if (patchesFor(row, [...kept, choice])) kept.push(choice);
  }
  return patched(row, patchesFor(row, kept).flatMap((patch) => patch.pieces));
}

function covers(edit, doubt) {
  return edit.start < 2 * doubt.at && 2 * doubt.at <= edit.end;
}

/** Without the words that were picked within an edit among those that are `changing`. */
function withoutPicksIn(row, choices, changing) {
  const edits = row.edits.filter((edit) => changing.includes(edit.choice));
  const within = row.doubts.filter((doubt) => edits.some((edit) => covers(edit, doubt)));
  const picks = within.flatMap((doubt) => doubt.words.flatMap(([, pick]) => pick));
  return choices.filter((choice) => !picks.includes(choice) || row.edits.some((edit) => edit.choice === choice));
}

function withChoices(row, choices, added) {
  return captionWith(row, [...added, ...withoutPicksIn(row, choices, added)]);
}

function withoutChoices(row, choices, left) {
  return captionWith(row, withoutPicksIn(row, choices, left).filter((choice) => !left.includes(choice)));
}

/** The places that the arrow keys go through: {doubt, edit}, with one of the two or both. */
function stopsOf(row) {
  const stops = row.doubts
    .map((doubt) => ({ doubt, edit: row.edits.find((edit) => covers(edit, doubt)) }))
    .filter(({ doubt, edit }) => !edit || doubt.words.length || doubt.out.some((choice) => choice !== edit.choice));
  for (const edit of row.edits) {
    if (!stops.some((stop) => stop.edit === edit)) stops.push({ edit });
  }
  const place = ({ doubt, edit }) => (doubt ? 2 * doubt.at - 1 : edit.start);
  return stops.sort((a, b) => place(a) - place(b));
}
