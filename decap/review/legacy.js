// Decisions as earlier releases exported or stored them. Stored ones don't say which data set they are of, so they are
// offered. They also stay where they are, for the old pages.

const KEY_OF_0_2 = "decap-review-";
const KEY_OF_0_3 = "decap ";

function oldOffers(isNear) {
  const records = storedKeys().filter((key) => key.startsWith(KEY_OF_0_3)).flatMap(parsedAsOf03).filter(isNear);
  const found = [];
  for (const [place, ofOnePlace] of groupedBy((record) => record.place, latestFirst(records))) {
    const from = `with DECap 0.3, for ${place === data.place ? "this data set" : "a data set in another place"}`;
    found.push({ from, found: match(ofOnePlace, inOrder, mayFit) });
    addLinesOf03(found.at(-1).found, ofOnePlace);
  }
  return [...found, { from: "with DECap 0.2", found: storedBy02() }];
}

/** As a stored record has it, from a caption for the whole row. */
function recordFor(row, caption, typed = caption !== row.suggestion && !choicesIn(row, caption)) {
  return { caption, typed, known: union([row.fingerprint, fingerprint(caption)]) };
}

// Release 0.3 stored today's records with fewer fields, and took each line of a wrapped caption for a row.

function parsedAsOf03(key) {
  const records = parsed(key, ["time", "place", "known", "caption", "typed", "exported"]);
  return records.map((record) => ({ ...record, isOurs: record.place === data.place }));
}

function linesOf(siblings) {
  const lines = siblings.flatMap((row) => [...row.original.matchAll(/\S(?:.*\S)?/g)].map((line) => {
    const start = [...row.original.slice(0, line.index)].length;
    return { row, original: line[0], start, end: start + [...line[0]].length, lead: "", tail: "" };
  }));
  return lines.map((line, i) => {
    const captions = [fingerprint(line.original)];
    return { ...line, photo: line.row.photo, fingerprint: captions[0], identity: { ...line.row.identity, nth: i + 1, captions } };
  });
}

/** Add to `found` the rows whose lines have some of the other records. */
function addLinesOf03(found, records) {
  const matched = new Set(found.values());
  const left = records.filter((record) => !matched.has(record) && record.caption !== null);
  const wrapped = new Set(inOrder.filter((row) => left.length && row.original.includes("\n")).map((row) => row.siblings));
  const inLines = [...match(left, [...wrapped].flatMap(linesOf), mayFit)].filter(([line]) => !found.has(line.row));
  for (const [row, own] of groupedBy(([line]) => line.row, inLines)) {
    const caption = joined(own.map(([line, record]) => [line, decisionFrom(record, line).caption])).get(row);
    const lines = own.map(([, record]) => record);
    found.set(row, { ...recordFor(row, caption, lines.some((record) => record.typed)), lines });
  }
}

// Release 0.2 went by the number of a row. decap/migrations/reviews.py gives data.legacy: the storage `key`, and `places`
// if 0.2 read the input as other rows. A place is [row, start, end, lead, tail]: the old row is those characters of that
// row, between two markers.

function oldRow(number) {
  const place = data.legacy.places ? data.legacy.places[number - 1] : [number, 0, undefined, "", ""];
  const row = place && inOrder[place[0] - 1];
  if (!row) return null;
  const [, start, end, lead, tail] = place;
  return { row, start, end, lead, tail, given: lead + [...row.original].slice(start, end).join("") + tail };
}

/** Today's captions, as {row: caption}, from a list of [old row, caption]. */
function joined(decided) {
  const captions = new Map();
  for (const [{ row, start, end, lead, tail }, caption] of decided.sort(([a], [b]) => b.start - a.start)) {
    let inner = caption.startsWith(lead) ? caption.slice(lead.length) : caption;
    if (inner.endsWith(tail)) inner = inner.slice(0, inner.length - tail.length);
    const letters = [...(captions.get(row) ?? row.original)];
    letters.splice(start, (end ?? letters.length) - start, inner);
    captions.set(row, letters.join(""));
  }
  return captions;
}

/** An old export's entries as today's. One whose row has moved, or has been written back, is left to find it by name. */
function upgraded(entries) {
  const columns = new Map(rows.map((row) => [row.image, row.column]));
  const placed = [];
  const loose = [];
  for (const entry of entries) {
    const old = oldRow(entry.row);
    const image = String(entry.image ?? old?.row.image);
    const namesake = old?.row.image === image ? old.row : { column: columns.get(image) ?? "", nth: 0 };
    if (old?.row === namesake && old.given === entry.original) placed.push([old, entry.caption]);
    else loose.push({ ...entry, image, photo: null, column: namesake.column, nth: namesake.nth, earlier: [] });
  }
  const whole = [...joined(placed)].map(([row, caption]) => {
    const { image, original, photo, column, nth } = row;
    return { row: row.row, image, original, caption, photo, column, nth, earlier: [], typed: recordFor(row, caption).typed };
  });
  return [...whole, ...loose];
}

function storedBy02() {
  let stored;
  try {
    stored = Object.entries(JSON.parse(localStorage.getItem(data.legacy.key)) ?? {});
  } catch {
    return new Map();
  }
  const decided = stored.map(([number, decision]) => [oldRow(Number(number)), decision?.caption]);
  const captions = joined(decided.filter(([old, caption]) => old && typeof caption === "string"));
  return new Map([...captions].map(([row, caption]) => [row, recordFor(row, caption)]));
}
