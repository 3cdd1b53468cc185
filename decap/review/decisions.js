// Decisions: making and undoing them, and keeping them in the browser.
//
// A row's `decision` is {caption, typed}, or null. Its `record` is what the browser stores, each under a key of its own,
// so that no tab writes over another's. A record outlives a cleared decision, for the sake of the captions it knows.

const KEY = "decap "; // and the record's identity
const SAME = true; // stands for the caption in a record that knows no other, which most don't: storage is scarce

const undoSteps = []; // each is a list of {row, before, after}
const unsaved = new Set(); // the rows whose records the browser has not taken
let hasStorage = true;

function captionOf(row) {
  return row.decision?.caption ?? row.original;
}

function stateOf(row) {
  if (!row.decision) return "undecided";
  if (row.decision.caption === row.original) return row.record.known[0] === row.fingerprint ? "rejected" : "written";
  return row.decision.caption === row.suggestion ? "accepted" : "edited";
}

function isTyped(row) {
  return stateOf(row) === "edited" && row.decision.typed;
}

/** The caption in bold. */
function offerOf(row) {
  return row.decision?.caption ?? row.suggestion;
}

/** A caption that was decided on when the row held another may have been written back with other spacing. */
function decisionFor(row, caption, typed, first) {
  const isDone = caption === SAME || (first !== row.fingerprint && fingerprint(caption) === row.fingerprint);
  return { caption: isDone ? row.original : caption, typed: Boolean(typed) };
}

// Storage

function parsed(key) {
  try {
    const [, photo, column, image, nth, , prefix] = key.split(" ");
    const [time, place, known, caption, typed, exported] = JSON.parse(localStorage.getItem(key));
    const captions = typeof caption === "string" ? [...known, fingerprint(caption)] : [...known];
    const identity = { photo: photo || null, column, image, nth: Number(nth), captions };
    return [{ key, identity, prefix, time, place, known, caption, typed, exported }];
  } catch { // another page's, or damaged
    return [];
  }
}

/** All pages may share one storage, so it takes more than an import to be sure that a record is about a row. */
function fits(record, row) {
  if (record.prefix && record.prefix !== data.prefix && record.known[0] === row.fingerprint) return false;
  const hasOnlyItsName = !(record.identity.photo && row.photo) && !row.original.trim();
  return !hasOnlyItsName || record.place === data.place;
}

function storedKeys() {
  try {
    return Object.keys(localStorage);
  } catch { // it is forbidden
    hasStorage = false;
    return [];
  }
}

function load() {
  const records = storedKeys().filter((key) => key.startsWith(KEY)).flatMap(parsed);
  records.sort((a, b) => a.identity.nth - b.identity.nth || b.time - a.time);
  const found = match(records, inOrder, fits);
  for (const row of rows) {
    if (unsaved.has(row)) continue;
    const record = found.get(row);
    row.record = record;
    row.storedAs = record?.key;
    row.decision = record && record.caption !== null ? decisionFor(row, record.caption, record.typed, record.known[0]) : null;
  }
}

/** Give a row a decision, in memory. `known` adds to the captions that the row may hold one day. */
function set(row, decision, exported = false, known = []) {
  const old = row.record;
  const isNew = row.status === "written" || row.status === "mismatch"; // so its suggestion starts with the prefix
  row.decision = decision;
  row.record = {
    identity: { ...row.identity, photo: row.photo ?? old?.identity.photo ?? null },
    prefix: isNew ? data.prefix : (old?.prefix ?? ""),
    known: [...new Set([...(old?.known ?? []), ...known, row.fingerprint])],
    exported,
  };
  unsaved.add(row);
}

function save() {
  try {
    for (const row of unsaved) {
      const { identity: { photo, column, image, nth }, prefix, known, exported } = row.record;
      const key = KEY + [photo, column, image, nth, row.fingerprint, prefix].join(" ");
      const caption = row.decision?.caption === row.original && known.length === 1 ? SAME : row.decision?.caption;
      const time = Math.round(Date.now() / 1000);
      localStorage.setItem(key, JSON.stringify([time, data.place, known, caption, row.decision?.typed ? 1 : 0, +exported]));
      if (row.storedAs && row.storedAs !== key) localStorage.removeItem(row.storedAs);
      row.storedAs = key;
      unsaved.delete(row);
    }
  } catch {
    // Storage is forbidden, or full. The header says so, and the next decision tries again.
  }
  drawCounts();
}

function otherReviews() {
  const ours = new Set([data.legacy.key, ...rows.map((row) => row.storedAs)]);
  return storedKeys().filter((key) => (key.startsWith(KEY) || key.startsWith(LEGACY_KEY)) && !ours.has(key));
}

function forgetOtherReviews() {
  if (!confirm("Forget the decisions on every row that this page doesn't have? Exports are not affected.")) return;
  for (const key of otherReviews()) localStorage.removeItem(key);
  byId("forget").hidden = true;
  save();
}

// Deciding

function isSame(one, other) {
  return one?.caption === other?.caption && Boolean(one?.typed) === Boolean(other?.typed);
}

/** Make a list of [row, decision] as one step of Undo. */
function decide(changes) {
  const step = changes.map(([row, after]) => ({ row, before: row.decision, after }))
    .filter(({ before, after }) => !isSame(before, after));
  if (step.length) undoSteps.push(step);
  for (const { row, after } of step) set(row, after);
  save();
  for (const { row } of step) redraw(row);
}

/** For everything but typing and undo, which alone replace typed work. A null caption clears the decision. */
function choose(row, caption) {
  stopTyping();
  if (isTyped(row) && caption !== captionOf(row)) {
    say("You typed this caption, so only typing or Undo replaces it.");
    return false;
  }
  if (caption !== row.decision?.caption) decide([[row, caption === null ? null : { caption }]]);
  return true;
}

function accept(row) {
  return choose(row, stateOf(row) === "edited" ? captionOf(row) : row.suggestion);
}

function reject(row) {
  return choose(row, row.original);
}

/** The choices that a picked word adds to. Null where the caption is typed, or is not made of this page's choices. */
function choicesOf(row) {
  if (isTyped(row)) return null;
  return choicesIn(row, offerOf(row)) ?? (row.decision ? null : choicesIn(row, row.original));
}

function pick(row, number) {
  const choices = choicesOf(row);
  const caption = choices && row.stop?.doubt?.words[number - 1] && withWord(row, choices, row.stop, number);
  if (caption) choose(row, caption);
}

/** An undecided row has taken no edit yet, so the first one that is ticked is taken alone. */
function flip(row, stop) {
  const choices = !isTyped(row) && choicesIn(row, captionOf(row));
  if (!choices || !stop?.edit) return;
  row.stop = stop;
  const caption = withEditFlipped(row, choices, stop);
  if (caption !== null) choose(row, caption);
}

function decideAll(targets, field, verb) {
  stopTyping();
  decide(targets.map((row) => [row, { caption: row[field] }]));
  say(`${verb} ${plural(targets.length, "row")}.`);
}

/** Take back a step, but for the rows that another tab has decided since. */
function takeBack(step) {
  const ours = step.filter(({ row, after }) => isSame(row.decision, after));
  for (const { row, before } of ours) set(row, before);
  save();
  for (const { row } of ours) redraw(row);
  return ours.map(({ row }) => row);
}

function undo() {
  stopTyping();
  const step = undoSteps.pop();
  if (!step) return;
  const undone = takeBack(step);
  if (undone.length === 1 && shown.includes(undone[0])) goTo(undone[0]);
  const done = undone.length === 1 ? `row ${undone[0].row}` : plural(undone.length, "row");
  const newer = step.length - undone.length;
  say(`Undone: ${done}.${newer ? ` Left as another tab has decided since: ${plural(newer, "row")}.` : ""}`);
}

// Typing. Each key is saved, so that neither a click elsewhere nor a reload loses it.

let typing = null; // {row, box, change} while a caption box is open

function startTyping(row) {
  stopTyping();
  select(row);
  const box = element("textarea", { value: offerOf(row), dir: "auto", ariaLabel: "Your caption", oninput: onInput });
  typing = { row, box, change: null };
  redraw(row);
  box.focus();
  box.setSelectionRange(box.value.length, box.value.length);
}

function onInput() {
  const { row, box } = typing;
  if (!typing.change) {
    typing.change = { row, before: row.decision };
    undoSteps.push([typing.change]);
  }
  let caption = box.value.trim();
  if (row.original.includes("\r\n")) caption = caption.replaceAll("\n", "\r\n"); // a box has only the one kind
  if (caption === row.original.trim()) caption = row.original;
  typing.change.after = caption.trim() ? { caption, typed: true } : typing.change.before; // an empty box erases nothing
  set(row, typing.change.after);
  save();
}

function typeOriginal() {
  typing.box.value = typing.row.original;
  typing.box.focus();
  onInput();
}

function stopTyping() {
  const row = typing?.row;
  typing = null;
  if (row) redraw(row);
}

function cancelTyping() {
  if (typing.change) takeBack(undoSteps.pop());
  stopTyping();
}

function finishTyping() {
  const { row, box, change } = typing;
  if (!box.value.trim() && row.original.trim()) {
    say("Type a caption, or press Esc to cancel.");
    return false;
  }
  if (!box.value.trim()) decide([[row, { caption: row.original }]]);
  else if (!change) choose(row, offerOf(row));
  stopTyping();
  return true;
}
