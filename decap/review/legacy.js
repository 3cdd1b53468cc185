// Decisions as release 0.2 exported or stored them, by the number of their row. decap/migrations/reviews.py gives
// data.legacy: the storage `key`, and `places` if 0.2 read the input as other rows. A place is [row, start, end, lead,
// tail]: the old row is those characters of that row, between two markers.

const LEGACY_KEY = "decap-review-";

function oldRow(number) {
  const place = data.legacy.places ? data.legacy.places[number - 1] : [number, 0, undefined, "", ""];
  const row = place && rowByNumber.get(place[0]);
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

function seemsTyped(row, caption) {
  return caption !== row.suggestion && !choicesIn(row, caption);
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
    return { row: row.row, image, original, caption, photo, column, nth, earlier: [], typed: seemsTyped(row, caption) };
  });
  return [...whole, ...loose];
}

/** Copy the decisions that an old page of these rows has stored. They stay there too, for that page. */
function takeOverOldStorage() {
  let stored;
  try {
    stored = Object.entries(JSON.parse(localStorage.getItem(data.legacy.key)) ?? {});
  } catch {
    return;
  }
  const decided = stored.map(([number, decision]) => [oldRow(Number(number)), decision?.caption]);
  for (const [row, caption] of joined(decided.filter(([old, caption]) => old && typeof caption === "string"))) {
    if (!row.record) set(row, { caption, typed: seemsTyped(row, caption) }, false, [row.fingerprint, fingerprint(caption)]);
  }
  save();
}
