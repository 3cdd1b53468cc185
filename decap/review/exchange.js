// Decisions that go out, as an export in the format that decisions.py reads; and those that come in, from an export or
// from another review in this browser. None comes in unless the user asks.

const WITHDRAWN = "-";

let exportsMade = 0;
let offers = []; // [{about, found}]: decisions that wait to be asked for, as [row, record]

// Export

/** An export may have written a decision that is now cleared, so the next one must put the row back. */
function isWithdrawn(row) {
  return !row.decision && typeof row.record?.first === "string";
}

/** What an export would now say of the row: its caption's fingerprint, WITHDRAWN, or nothing. */
function listedAs(row) {
  if (row.decision) return (row.decision.fingerprint ??= fingerprint(row.decision.caption)); // asked for at every key
  return isWithdrawn(row) ? WITHDRAWN : "";
}

function entryOf(row) {
  const { photo, known, first } = row.record;
  const caption = row.decision?.caption ?? first;
  const listed = [row.fingerprint, fingerprint(caption)];
  const beside = besideOf(row);
  return {
    row: row.row,
    image: row.image,
    original: row.original,
    caption,
    photo,
    column: row.column,
    nth: row.nth,
    earlier: known.every((each) => listed.includes(each)) ? [] : known,
    data_set: data.dataSet,
    beside: beside.length ? beside : undefined,
    typed: row.decision?.typed || undefined,
    first: first === null || first === row.original ? undefined : first,
    withdrawn: !row.decision || undefined,
  };
}

function exportDecisions() {
  stopTyping();
  exportsMade += 1;
  for (const row of rows.filter((row) => row.record)) {
    set(row, row.decision);
    row.record.exported = listedAs(row);
    if (!row.decision) continue;
    row.record.known = union(row.record.known, [listedAs(row)]); // from now on, the user's file may hold this caption
    if (captionOf(row) !== row.held) row.record.first ??= row.held;
  }
  const listed = inOrder.filter(listedAs);
  const lines = listed.map((row) => JSON.stringify(entryOf(row)));
  const file = new Blob([`[\n${lines.join(",\n")}\n]\n`], { type: "application/json" });
  element("a", { href: URL.createObjectURL(file), download: data.file }).click();
  save();

  const changed = listed.filter((row) => row.decision && captionOf(row) !== row.held).length;
  const withdrawn = listed.filter(isWithdrawn).length;
  const left = rows.filter((row) => !row.decision).length;
  const said = [`It changes ${plural(changed, "caption")} of ${count(rows.length)}.`];
  if (withdrawn) said.push(`It undoes ${plural(withdrawn, "edit")} that you have withdrawn, if written back.`);
  if (left) said.push(`It leaves ${plural(left, "row")} undecided${kindsLeft()}.`);
  byId("summary").textContent = said.join(" ");
  byId("exported").showModal();
}

// Taking decisions in

/** Of another data set, a photo's name with no caption says too little. */
function mayFit(record, row) {
  const hasOnlyItsName = !(record.identity.photo && row.photo) && !row.original.trim();
  return fitsPrefix(record, row) && (!hasOnlyItsName || record.isOurs);
}

/** Whether a record would replace a caption that no write-back put there, and that was never decided against. */
function isOverruled([row, record]) {
  const [shown, decided] = record.identity?.captions ?? []; // one that legacy.js has put together has none
  const seen = record.caption === null ? [decided] : [shown, decided, record.known[0]];
  return !row.ours && !seen.includes(row.fingerprint);
}

/** Take out of `found` what would undo the user's own change of a caption, and offer it apart. */
function setAsideOverruled(found) {
  const overruled = [...found].filter(isOverruled);
  for (const [row] of overruled) found.delete(row);
  const decided = overruled.map(([row, record]) => [row, { ...record, caption: record.caption ?? record.first ?? null }]);
  offers.push({ about: "from before the captions were changed, which DECap has no note of having done", found: decided });
  return overruled.length;
}

/** Take in a list of [row, record], as one step of Undo. */
function adopt(found, isExported) {
  const step = found.map(([row, record]) => {
    const change = { row, before: row.decision, after: decisionFrom(record, row), record: row.record, exportsMade };
    set(row, change.after);
    row.record.known = union(record.known, row.record.known);
    row.record.first ??= record.first ?? null;
    if (isExported) row.record.exported = listedAs(row);
    return change;
  });
  if (step.length) undoSteps.push(step);
  save();
  for (const { row } of step) redraw(row);
  if (step.length) goToFirstUndecided();
}

/** `others` are the records of other data sets. One that was renamed or moved finds its own among them. */
function findOffers(others) {
  const here = new Set(rows.flatMap(({ identity }) => [identity.photo, identity.image]));
  const isNear = ({ identity }) => here.has(identity.image) || (identity.photo && here.has(identity.photo));
  const near = oldOffers(isNear);
  for (const [dataSet, records] of groupedBy((record) => record.dataSet, latestFirst(others.filter(isNear)))) {
    const from = `for “${localStorage.getItem(LABEL_KEY + dataSet) ?? "?"}”, a data set in another place`;
    near.push({ from, found: match(records, inOrder, mayFit) });
  }
  for (const { from, found } of near) {
    offers.push({ about: `on these photos and captions, made ${from}`, found });
    setAsideOverruled(found);
  }
}

function drawOffers() {
  byId("offers").replaceChildren();
  for (const { about, found } of offers) {
    const open = [...found].filter(([row, record]) => !row.decision && record.caption !== null);
    if (open.length === 0) continue;
    const take = () => {
      stopTyping();
      adopt(open, false);
      say(`Took ${plural(open.length, "decision")}.`);
    };
    const example = open.find(([row, record]) => decisionFrom(record, row).caption !== row.original);
    byId("offers").append(element("p", {},
      span("", `This browser has ${plural(open.length, "decision")} ${about}.`,
        example && element("bdi", { className: "example" }, `Row ${example[0].row}: ${example[1].caption}`)),
      button(open.length === 1 ? "Take it" : "Take them", "", take)));
  }
}

// Import

function isEntry(entry) {
  const isText = (value) => typeof value === "string";
  if (!Number.isInteger(entry?.row) || !isText(entry.original) || !isText(entry.caption)) return false;
  if (!("column" in entry)) return true;
  const texts = [entry.image, entry.column, entry.photo ?? "", entry.first ?? ""];
  const hasLists = Array.isArray(entry.earlier) && Array.isArray(entry.beside ?? []) && (entry.beside ?? []).every(Array.isArray);
  return Number.isInteger(entry.nth) && hasLists && [...texts, ...entry.earlier].every(isText);
}

function recordOf(entry) {
  const listed = [fingerprint(entry.original), fingerprint(entry.caption)];
  const first = entry.first ?? (entry.caption === entry.original ? null : entry.original);
  return {
    entry,
    identity: identityOf(entry, [...listed, ...entry.earlier]),
    known: union(entry.earlier, listed),
    caption: entry.withdrawn ? null : entry.caption,
    typed: entry.typed,
    first: entry.withdrawn ? entry.caption : first,
    isOurs: (entry.data_set ?? data.dataSet) === data.dataSet,
  };
}

function recordsIn(text) {
  const list = JSON.parse(text);
  if (!Array.isArray(list)) throw new Error("it is not a list of decisions");
  const bad = list.findIndex((entry) => !isEntry(entry));
  if (bad >= 0) throw new Error(`entry ${bad + 1} is not a decision`);
  return [...list.filter((entry) => "column" in entry), ...upgraded(list.filter((entry) => !("column" in entry)))].map(recordOf);
}

/** Take in the entries that have a row here, and say what came of them. */
function takeIn(records) {
  const found = match(records, inOrder, mayFit);
  addLinesOf03(found, records.filter(({ entry }) => !entry.data_set));
  const matched = new Set([...found.values()].flatMap((record) => record.lines ?? record));
  const skipped = records.filter((record) => !matched.has(record)).map(({ entry }) => `row ${entry.row} (${entry.image})`);
  if (skipped.length && found.size === 0) throw new Error("none of its decisions is about these photos and captions");

  const isOurs = records.every((record) => record.isOurs);
  const question = "This export is of another data set, or of this one before it was moved. Import it all the same?";
  if (!isOurs && !confirm(question)) throw new Error("it is of another data set");

  const overruled = setAsideOverruled(found);
  const taken = [...found].filter(([row, record]) => !isTyped(row) || record.known.includes(listedAs(row)));
  adopt(taken, isOurs);

  const said = [`Imported ${plural(taken.length, "decision")}.`];
  if (overruled) said.push(`Left out ${plural(overruled, "row")} whose caption was changed since: see the top of the page.`);
  if (found.size > taken.length) said.push(`Kept ${plural(found.size - taken.length, "caption")} that you typed here.`);
  const more = skipped.length > 5 ? ` and ${count(skipped.length - 5)} more` : "";
  if (skipped.length) said.push(`Skipped, as no row here matches: ${skipped.slice(0, 5).join(", ")}${more}.`);
  return said.join(" ");
}

async function importDecisions() {
  const [file] = byId("file").files;
  try {
    const records = recordsIn(await file.text());
    stopTyping();
    say(takeIn(records), 12);
  } catch (error) {
    say(`Nothing imported from ${file.name}: ${error instanceof SyntaxError ? "it is not JSON" : error.message}.`, 12);
  }
  byId("file").value = ""; // or choosing the same file again would do nothing
}
