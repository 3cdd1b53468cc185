// Keeping decisions in the browser. All local pages may share one storage, so each key names its data set.
//
// A row's `decision` is {caption, typed}, or null. Its `record` is stored with it, under a key of its own, so that no tab
// writes over another's. A record outlives a cleared decision:
//
//   known      the fingerprints of the captions that the row may hold, the earliest first
//   exported   what the last export said of the row: see `listedAs`
//   first      what the row held before an export changed it, or null. It returns if the decision is withdrawn
//   prefix     that the decided caption was written with
//   photo      its content, also while the file is missing

const KEY = "decap:"; // then the data set, and the record's identity
const LABEL_KEY = "decap-label:"; // then the data set
const SAME = true; // stands for the caption in a record that knows no other, which most don't: storage is scarce
const NEAR = 20; // how many captions of a photo, to each side of a row, it is told apart from

const unsaved = new Set(); // the rows whose records the browser has not taken
let hasStorage = true;

function storedKeys() {
  try {
    return Object.keys(localStorage);
  } catch { // it is forbidden
    hasStorage = false;
    return [];
  }
}

/** A stored decision, in a list that is empty if it is damaged. `fields` names the items of the stored value. */
function parsed(key, fields = ["time", "known", "caption", "typed", "exported", "first", "beside"]) {
  try {
    const [head, photo, column, image, nth, shown, prefix] = key.split(" ");
    const stored = Object.fromEntries(JSON.parse(localStorage.getItem(key)).map((value, i) => [fields[i], value]));
    const decided = stored.caption === SAME ? null : (stored.caption ?? stored.first);
    const captions = [shown, typeof decided === "string" ? fingerprint(decided) : shown, ...stored.known];
    const identity = { photo: photo || null, column, image, nth: Number(nth), captions, beside: stored.beside };
    return [{ ...stored, key, dataSet: head.slice(KEY.length), identity, prefix, photo: identity.photo }];
  } catch {
    return [];
  }
}

/** A caption from scratch waits for a page with the same prefix, unless it was written back. */
function fitsPrefix(record, row) {
  return !record.prefix || record.prefix === data.prefix || record.known[0] !== row.fingerprint;
}

function latestFirst(records) {
  return records.sort((a, b) => b.time - a.time);
}

/** A caption that was decided on when the row held another may have been written back with other spacing. */
function decisionFrom({ caption, typed, known }, row) {
  if (caption === null) return null;
  const isDone = caption === SAME || (known[0] !== row.fingerprint && fingerprint(caption) === row.fingerprint);
  return { caption: isDone ? row.original : caption, typed: Boolean(typed) };
}

function load() {
  const records = storedKeys().filter((key) => key.startsWith(KEY)).flatMap((key) => parsed(key));
  const found = match(latestFirst(records.filter((record) => record.dataSet === data.dataSet)), inOrder, fitsPrefix);
  offers = [];
  setAsideOverruled(found);
  for (const row of rows) {
    if (unsaved.has(row)) continue;
    row.record = found.get(row);
    row.storedAs = row.record?.key;
    row.decision = row.record ? decisionFrom(row.record, row) : null;
  }
  findOffers(records.filter((record) => record.dataSet !== data.dataSet));
}

function union(...lists) {
  return [...new Set(lists.flat())];
}

/** Give a row a decision, in memory. A run without a review may write the suggestion, so the record knows that too. */
function set(row, decision) {
  const old = row.record;
  const unreviewed = row.status === "mismatch" ? [] : [fingerprint(row.suggestion)];
  row.decision = decision;
  row.record = {
    known: union(old?.known ?? [], [row.fingerprint], unreviewed),
    exported: old?.exported ?? "",
    first: old?.first ?? null,
    prefix: FROM_SCRATCH.includes(row.status) ? data.prefix : (old?.prefix ?? ""),
    photo: row.photo ?? old?.photo ?? null,
  };
  if (!decision && !row.ours && row.record.first !== null) row.record.first = row.held; // the user's own caption stays
  unsaved.add(row);
}

/** The other captions of a row's photo that could be taken for this one, as [nth, fingerprint]. */
function besideOf(row) {
  const known = [...row.record.known, fingerprint(captionOf(row))];
  const near = row.siblings.slice(Math.max(row.nth - 1 - NEAR, 0), row.nth + NEAR).filter((other) => other !== row);
  return near.map((other) => [other.nth, fingerprint(other.held)]).filter(([, caption]) => known.includes(caption));
}

function keyOf(row) {
  const { column, image, nth } = row.identity;
  return [KEY + data.dataSet, row.record.photo, column, image, nth, row.fingerprint, row.record.prefix].join(" ");
}

function storedValue(row) {
  const { known, exported, first } = row.record;
  const caption = row.decision?.caption === row.original && known.length === 1 ? SAME : row.decision?.caption;
  const time = Math.round(Date.now() / 1000);
  return JSON.stringify([time, known, caption, row.decision?.typed ? 1 : 0, exported, first, besideOf(row)]);
}

/** A photo's captions may have changed places since they were stored, so their records move together. */
function save() {
  for (const siblings of new Set([...unsaved].map((row) => row.siblings))) {
    for (const row of siblings) {
      if (row.record && row.storedAs !== keyOf(row)) unsaved.add(row);
    }
  }
  const outdated = new Set();
  try {
    if (unsaved.size) localStorage.setItem(LABEL_KEY + data.dataSet, data.title);
    for (const row of unsaved) {
      localStorage.setItem(keyOf(row), storedValue(row));
      if (row.storedAs && row.storedAs !== keyOf(row)) outdated.add(row.storedAs);
      row.storedAs = keyOf(row);
      unsaved.delete(row);
    }
  } catch {
    // Storage is forbidden, or full. The header says so, and the next decision tries again.
  }
  if (outdated.size) rows.forEach((row) => outdated.delete(row.storedAs));
  for (const key of outdated) localStorage.removeItem(key);
  drawCounts();
}

// Making room

function otherReviews() {
  const ours = new Set([LABEL_KEY + data.dataSet, ...rows.map((row) => row.storedAs)]);
  return storedKeys().filter((key) => [KEY, KEY_OF_0_3, KEY_OF_0_2].some((start) => key.startsWith(start)) && !ours.has(key));
}

function isInAnExport(key) {
  if (key.startsWith(KEY_OF_0_3)) return parsedAsOf03(key)[0]?.exported;
  const [record] = parsed(key);
  return key.startsWith(KEY) && record?.exported === record?.identity.captions[1];
}

/** Those that an export holds go first, so that nothing is lost while there is another way. */
function forgetOtherReviews() {
  const others = otherReviews();
  const exported = others.filter(isInAnExport);
  const question = exported.length
    ? `Forget ${plural(exported.length, "decision")} of other reviews? They were exported, and can be imported again.`
    : "The other reviews in this browser may never have been exported. Forget them for good?";
  if (!confirm(question)) return;
  for (const key of exported.length ? exported : others) localStorage.removeItem(key);
  byId("unsaved").hidden = true;
  save();
}
