// Taking single edits and picking words. choices.py has worked out every outcome, as a row's spots:
//
//   start, end   the parts of row.before that the spot covers
//   edits        [{start, end}], likewise
//   doubts       [{at, suspicion, words}]: word `at` is part 2 * at - 1
//   outcomes     [[choice, parts]]. A choice is as "1,0,2": 0 or 1 for each edit, then for each doubt 0 or a word's number
//
// No choice is stored. They are read off the caption, so they come back wherever that does.

/** The choice at each spot that gives this caption, or null if none does. */
function choicesIn(row, caption) {
  const deadEnds = new Set();
  function from(index, offset) {
    const spot = row.spots[index];
    const fixed = row.before.slice(row.spots[index - 1]?.end ?? 0, spot?.start).join("");
    if (!caption.startsWith(fixed, offset) || deadEnds.has(`${index} ${offset}`)) return null;
    const start = offset + fixed.length;
    if (!spot) return start === caption.length ? [] : null;
    for (const [choice, parts] of spot.outcomes) {
      const text = parts.join("");
      const rest = caption.startsWith(text, start) && from(index + 1, start + text.length);
      if (rest) return [choice, ...rest];
    }
    deadEnds.add(`${index} ${offset}`);
    return null;
  }
  return from(0, 0);
}

function outcomeOf(spot, choice) {
  return spot.outcomes.find(([each]) => each === choice)?.[1];
}

/** The caption after `change(numbers)` has had its way with one spot's choice. Null if there is no such outcome. */
function captionAfter(row, choices, spot, change) {
  const parts = [...row.before];
  for (const [index, each] of [...row.spots.entries()].reverse()) {
    const numbers = choices[index].split(",").map(Number);
    if (each === spot) change(numbers);
    const outcome = outcomeOf(each, numbers.join());
    if (!outcome) return null;
    parts.splice(each.start, each.end - each.start, ...outcome);
  }
  return parts.join("");
}

function covers(edit, doubt) {
  return edit.start < 2 * doubt.at && 2 * doubt.at < edit.end;
}

/** With a word, counted from 1, in place of a doubted one. An edit that deleted that one is left out. */
function withWord(row, choices, { spot, doubt, edit }, number) {
  const pick = (numbers) => (numbers[spot.edits.length + spot.doubts.indexOf(doubt)] = number);
  return captionAfter(row, choices, spot, pick) ?? captionAfter(row, choices, spot, (numbers) => {
    pick(numbers);
    if (edit) numbers[spot.edits.indexOf(edit)] = 0;
  });
}

/** With an edit taken if it was left, and left if it was taken. Either way, without the words picked within it. */
function withEditFlipped(row, choices, { spot, edit }) {
  return captionAfter(row, choices, spot, (numbers) => {
    numbers[spot.edits.indexOf(edit)] ^= 1;
    spot.doubts.forEach((doubt, i) => covers(edit, doubt) && (numbers[spot.edits.length + i] = 0));
  });
}

function isTaken(row, choices, { spot, edit }) {
  return choices[row.spots.indexOf(spot)].split(",")[spot.edits.indexOf(edit)] === "1";
}

/** The places that the arrow keys go through: {spot, doubt, edit}, with one of the last two or both. */
function stopsOf(row) {
  return row.spots.flatMap((spot) => {
    const stops = spot.doubts
      .map((doubt) => ({ spot, doubt, edit: spot.edits.find((edit) => covers(edit, doubt)) }))
      .filter(({ doubt, edit }) => doubt.words.length || !edit);
    for (const edit of spot.edits) {
      if (!stops.some((stop) => stop.edit === edit)) stops.push({ spot, edit });
    }
    const place = ({ doubt, edit }) => (doubt ? 2 * doubt.at - 1 : edit.start);
    return stops.sort((a, b) => place(a) - place(b));
  });
}

/** Where a spot's outcome differs from the original: `gone` in row.before, and `fresh` in the outcome, as [start, end]. */
function difference(row, spot, outcome) {
  const old = row.before.slice(spot.start, spot.end);
  const shortest = Math.min(old.length, outcome.length);
  let tail = 0;
  while (tail < shortest && old.at(-1 - tail) === outcome.at(-1 - tail)) tail++;
  let head = 0;
  while (head + tail < shortest && old[head] === outcome[head]) head++;
  const withoutSpaces = (parts) => {
    let [start, end] = [head, parts.length - tail];
    while (start < end && !parts[start].trim()) start++;
    while (start < end && !parts[end - 1].trim()) end--;
    return [start, end];
  };
  return { gone: withoutSpaces(old).map((i) => spot.start + i), fresh: withoutSpaces(outcome) };
}
