// The review page. page.py gives it the rows, the most suspect first:
//
//   row, image, status   as in the export; `photo` numbers its photo; `problem` says why it failed
//   before, after        the original and the suggestion (if any) as parts: word n is part 2n - 1
//   gone, fresh          the words that only the one or the other has; the first `fixed` words are a prefix
//   doubts               [{at, suspicion, choices: [{word, patch}]}]; a patch is {part: text}, to lay over row[row.base]
//   passes               [[number, words, [[op, at, word]]]]
//
// Users' text only ever becomes text nodes: nothing here parses HTML.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const rows = data.rows;
const rowByNumber = new Map();
for (const row of rows) {
  row.original = row.before.join("");
  row.suggestion = (row.after ?? row.before).join("");
  row.doubts ??= [];
  row.activeDoubt = row.doubts.reduce((most, doubt) => (doubt.suspicion > most.suspicion ? doubt : most), row.doubts[0]);
  rowByNumber.set(row.row, row);
}

const STORE = `decap-review-${data.id}`;
const BLOCK = 10; // rows that are drawn or dropped together
const ROW_HEIGHT = 336; // pixels, until a row is drawn
const LIST_HEIGHT = 8e6; // pixels at most, as browsers can't lay out a much longer page
const SLIGHT = 0.25; // a word under this suspicion is underlined, and not highlighted
const STATUSES = {
  changed: "",
  mismatch: "This caption seems to be about another photo.",
  kept: "",
  written: "",
  unjudged: "DECap did not judge this caption.",
  failed: "DECap could not check this row.",
};
const DECISIONS = {
  undecided: "Undecided",
  accepted: "Suggestion accepted",
  rejected: "Original kept",
  edited: "Edited",
};

let decisions = {}; // row number: {caption, picks}. `picks` is {doubted word: choice}, where they made the caption.
let undoSteps = []; // each is a list of [row, its decision before]
let shown = []; // the rows that passed the filters when those were last set, so deciding never moves a row
let current = null;
let typing = null; // {row, start, changed} while a caption is being typed
let messageTimer = null;

// Decisions

function captionOf(row) {
  return decisions[row.row]?.caption ?? row.original;
}

function decisionOf(row) {
  const caption = decisions[row.row]?.caption;
  if (caption === undefined) return "undecided";
  if (caption === row.original) return "rejected";
  return caption === row.suggestion ? "accepted" : "edited";
}

/** The caption in bold, which Accept takes. */
function offerOf(row) {
  return decisionOf(row) === "edited" ? captionOf(row) : row.suggestion;
}

function patched(row, picks) {
  const parts = [...row[row.base]];
  for (const doubt of [...row.doubts].reverse()) { // from the right, so that a picked article wins over a mended one
    const choice = doubt.choices.find((choice) => choice.word === picks[doubt.at]);
    Object.assign(parts, choice?.patch);
  }
  return parts;
}

/** The picks behind a row's caption. Those made on an earlier page of this data set may no longer give it. */
function picksOf(row) {
  const picks = decisions[row.row]?.picks;
  return picks && row.base && patched(row, picks).join("") === captionOf(row) ? picks : null;
}

function load() {
  try {
    decisions = JSON.parse(localStorage.getItem(STORE)) ?? {};
  } catch {
    byId("unsaved").hidden = false;
  }
}

function save() {
  try {
    localStorage.setItem(STORE, JSON.stringify(decisions));
    byId("unsaved").hidden = true;
  } catch { // storage is forbidden, or full
    byId("unsaved").hidden = false;
  }
}

function store(changes) {
  for (const [row, decision] of changes) {
    if (decision) decisions[row.row] = decision;
    else delete decisions[row.row];
  }
  save();
  drawCounts();
}

function remember(changedRows) {
  undoSteps.push(changedRows.map((row) => [row, decisions[row.row]]));
}

/** Make a list of [row, decision] as one step of Undo. */
function decide(changes) {
  if (data.readOnly) return;
  stopTyping();
  const real = changes.filter(([row, decision]) => JSON.stringify(decision) !== JSON.stringify(decisions[row.row]));
  if (real.length === 0) return;
  remember(real.map(([row]) => row));
  store(real);
  for (const [row] of real) redraw(row);
}

function accept(row) {
  stopTyping();
  if (decisionOf(row) !== "edited") decide([[row, { caption: row.suggestion }]]);
}

function reject(row) {
  decide([[row, { caption: row.original }]]);
}

function clear(row) {
  decide([[row, undefined]]);
}

function pick(row, choice) {
  if (!choice) return;
  const picks = { ...picksOf(row), [row.activeDoubt.at]: choice.word };
  decide([[row, { caption: patched(row, picks).join(""), picks }]]);
}

/** All that is shown, but never a row that is already decided, unless the filter asks for such rows. */
function bulkRows() {
  const wanted = byId("decision").value || "undecided";
  return shown.filter((row) => decisionOf(row) === wanted);
}

function decideAll(field, verb) {
  const targets = bulkRows();
  decide(targets.map((row) => [row, { caption: row[field] }]));
  say(`${verb} ${plural(targets.length, "row")}.`);
}

function undo() {
  stopTyping();
  const step = undoSteps.pop();
  if (!step) return;
  store(step);
  for (const [row] of step) redraw(row);
  const [first] = step[0];
  if (step.length === 1 && shown.includes(first)) goTo(first);
  say(step.length === 1 ? `Undone: row ${first.row}.` : `Undone: ${plural(step.length, "row")}.`);
}

// Typing. Each key is saved, so that neither a click elsewhere nor a reload loses it.

function startTyping(row) {
  if (data.readOnly) return;
  stopTyping();
  typing = { row, start: offerOf(row), changed: false };
  redraw(row);
  const box = row.card.querySelector("textarea");
  box.focus();
  box.setSelectionRange(box.value.length, box.value.length);
}

function typed(text) {
  const row = typing.row;
  if (!typing.changed) remember([row]);
  typing.changed = true;
  const [[, earlier]] = undoSteps.at(-1);
  store([[row, text.trim() ? { caption: text.trim() } : earlier]]); // an empty box erases no caption
}

function stopTyping() {
  const row = typing?.row;
  typing = null;
  if (row) redraw(row);
}

function cancelTyping() {
  if (typing.changed) store(undoSteps.pop());
  stopTyping();
}

function finishTyping() {
  const { row, changed } = typing;
  if (!row.card.querySelector("textarea").value.trim()) {
    say("Type a caption, or press Esc to cancel.");
    return false;
  }
  if (changed) stopTyping();
  else accept(row);
  return true;
}

function typingKey(event) {
  if (event.isComposing) return;
  if (event.key === "Escape") cancelTyping();
  if (event.key === "Enter" && !event.shiftKey) {
    event.preventDefault();
    if (finishTyping()) move(1);
  }
}

// Export and import

function exportDecisions() {
  if (data.readOnly) return;
  stopTyping();
  const decided = rows.filter((row) => decisions[row.row]).sort((a, b) => a.row - b.row);
  const lines = decided.map((row) =>
    JSON.stringify({ row: row.row, image: row.image, original: row.original, caption: captionOf(row) }));
  const file = new Blob([`[\n${lines.join(",\n")}\n]\n`], { type: "application/json" });
  element("a", { href: URL.createObjectURL(file), download: "decisions.json" }).click();

  const changed = decided.filter((row) => captionOf(row) !== row.original).length;
  const passedOver = rows.filter((row) => row.after && !decisions[row.row]).length;
  let summary = `It changes ${plural(changed, "caption")} of ${count(rows.length)}.`;
  if (passedOver) summary += ` It leaves out ${plural(passedOver, "suggestion")} that you have not decided on.`;
  byId("summary").textContent = summary;
  byId("exported").showModal();
}

function readDecisions(text) {
  const list = JSON.parse(text);
  if (!Array.isArray(list)) throw new Error("it is not a list of decisions");
  return list.map((item, index) => {
    if (!Number.isInteger(item?.row) || typeof item.caption !== "string") {
      throw new Error(`entry ${index + 1} is not a decision`);
    }
    const row = rowByNumber.get(item.row);
    if (!row || item.original !== row.original || item.image !== row.image) {
      throw new Error(`its row ${item.row} is not this page's, so it belongs to other captions`);
    }
    return [row, { caption: item.caption }];
  });
}

async function importDecisions() {
  const [file] = byId("file").files;
  try {
    const changes = readDecisions(await file.text());
    decide(changes);
    say(`Imported ${plural(changes.length, "decision")}.`);
  } catch (error) {
    say(`Nothing imported from ${file.name}: ${error instanceof SyntaxError ? "it is not JSON" : error.message}.`, 12);
  }
  byId("file").value = ""; // or choosing the same file again would do nothing
}

// Drawing a row

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

function span(className, ...children) {
  return element("span", { className }, ...children);
}

function button(label, key, onclick, pressed) {
  const made = element("button", { onclick }, element("bdi", {}, label), " ", key && element("kbd", { ariaHidden: true }, key));
  if (pressed !== undefined) made.setAttribute("aria-pressed", pressed);
  return made;
}

function count(n) {
  return n.toLocaleString("en");
}

function plural(n, noun) {
  return `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
}

function percent(chance) {
  return `${Math.round(100 * chance)}%`;
}

/** A caption's parts, with each word passed through `dress(word, at)`. */
function dressed(row, parts, dress) {
  return parts.map((part, i) => {
    if (i % 2 === 0) return part;
    const at = (i + 1) / 2;
    return at <= row.fixed ? span("fixed", part) : dress(part, at);
  });
}

function captionLine(label, className, children) {
  const caption = element("p", { className: `caption ${className}`, dir: "auto" }, ...children);
  return element("div", {}, span("label", label), caption);
}

function originalLine(row) {
  if (!row.original) return element("p", { className: "note" }, "This photo has no caption yet.");
  const decision = decisionOf(row);
  const suggested = decision === "undecided" || decision === "accepted";
  const words = dressed(row, row.before, (word, at) => {
    const shownWord = suggested && row.gone?.includes(at) ? span("gone", word) : word;
    const doubt = row.doubts.find((doubt) => doubt.at === at);
    if (!doubt) return shownWord;
    const title = `${percent(doubt.suspicion)} likely to be wrong`;
    const mark = element("mark", { title, onclick: () => activate(row, doubt) }, shownWord);
    mark.classList.toggle("slight", doubt.suspicion < SLIGHT);
    mark.classList.toggle("active", doubt === row.activeDoubt);
    return mark;
  });
  const stands = decision === "rejected" || (decision === "undecided" && !row.after);
  const replaced = decision === "accepted" || decision === "edited";
  return captionLine("Original", `original ${stands ? "offered" : ""} ${replaced ? "dropped" : ""}`, words);
}

function offerLine(row) {
  if (typing?.row === row) {
    const box = element("textarea", { value: typing.start, dir: "auto", ariaLabel: "Your caption", onkeydown: typingKey });
    box.oninput = () => typed(box.value);
    return element("div", {}, span("label", "Your caption: Enter saves, Esc cancels"), box);
  }
  if (decisionOf(row) === "edited") {
    const picks = picksOf(row);
    if (!picks) return captionLine("Your caption", "offered", [captionOf(row)]);
    const old = new Set(row.before);
    const words = dressed(row, patched(row, picks), (word) => (old.has(word) ? word : span("fresh", word)));
    return captionLine("Your caption", "offered", words);
  }
  if (!row.after) return null;
  const words = dressed(row, row.after, (word, at) => (row.fresh?.includes(at) ? span("fresh", word) : word));
  return captionLine("Suggestion", decisionOf(row) === "rejected" ? "dropped" : "offered", words);
}

function choicesLine(row) {
  const doubt = row.activeDoubt;
  if (!doubt || typing?.row === row) return null;
  const word = row.before[2 * doubt.at - 1];
  const label = doubt.choices.length ? `In place of “${word}”` : `No alternative for “${word}”`;
  const line = element("div", { className: "choices" }, span("note", label));
  const picked = picksOf(row)?.[doubt.at];
  doubt.choices.forEach((choice, i) => {
    line.append(button(choice.word, i < 9 && `${i + 1}`, () => pick(row, choice), choice.word === picked));
  });
  if (row.doubts.length > 1) {
    const next = button(`word ${row.doubts.indexOf(doubt) + 1} of ${row.doubts.length}`, "→", () => nextDoubt(row, 1));
    line.append(Object.assign(next, { className: "note" }));
  }
  return line;
}

function actionsLine(row) {
  const decision = decisionOf(row);
  const line = element("div", { className: "actions" });
  if (typing?.row === row) {
    line.append(button("Save", "Enter", finishTyping), button("Cancel", "Esc", cancelTyping));
    return line;
  }
  if (row.after || decision === "edited") {
    line.append(button("Accept", "A", () => accept(row), decision === "accepted" || decision === "edited"));
    line.append(button("Reject", "R", () => reject(row), decision === "rejected"));
  } else { // with nothing suggested, accepting and rejecting are the same
    line.append(button("Keep as it is", "A", () => accept(row), decision === "rejected"));
  }
  line.append(button("Type", "E", () => startTyping(row)));
  if (decision !== "undecided") line.append(button("Clear", "C", () => clear(row)));
  line.append(span("verdict", decision === "undecided" ? "Undecided: stays as it is" : `✓ ${DECISIONS[decision]}`));
  return line;
}

function passLine([number, words, edits]) {
  const line = element("div", { className: "pass" }, span("label", `Step ${number}`));
  ["[START]", ...words.split(" ").filter(Boolean)].forEach((word, at) => {
    const [op, , added] = edits.find((edit) => edit[1] === at) ?? ["KEEP"];
    if (at === 0 && op === "KEEP") return;
    line.append(span(`cell ${op}`, word, element("i", {}, op), element("b", {}, added)));
  });
  return line;
}

function passesLine(row) {
  if (!row.passes?.length) return null;
  const details = element("details", {}, element("summary", {}, `Edits, in ${plural(row.passes.length, "step")}`));
  const fill = () => {
    row.unfolded = details.open;
    if (details.open && details.children.length === 1) details.append(...row.passes.map(passLine));
  };
  details.open = Boolean(row.unfolded);
  details.ontoggle = fill;
  fill();
  return details;
}

function notesLine(row) {
  const notes = [STATUSES[row.status], row.problem];
  if (row.unjudged?.length && row.status !== "unjudged") notes.push(`Not weighed: ${row.unjudged.join(", ")}.`);
  const text = notes.filter(Boolean).join(" ");
  return text && element("p", { className: "note" }, text);
}

function textSide(row) {
  const about = element("p", { className: "about" },
    span(`badge ${row.status}`, row.status),
    typeof row.suspicion === "number" && span("", `${percent(row.suspicion)} suspect`),
    element("bdi", { className: "name" }, row.image),
    span("", `row ${row.row}`));
  const lines = [notesLine, originalLine, offerLine, choicesLine, passesLine, actionsLine];
  return element("section", {}, about, ...lines.map((line) => line(row)));
}

/** The held photos follow this script in the file, so a row may be drawn before the browser has read its photo. */
function showPhoto(figure, row) {
  const held = byId(`photo-${row.photo}`);
  if (row.photo !== null && !data.links && !held?.nextSibling && document.readyState === "loading") {
    setTimeout(() => showPhoto(figure, row), 50);
    return;
  }
  const source = data.links ? data.links[row.photo] : held?.text && `data:image/jpeg;base64,${held.text}`;
  const missing = () => figure.replaceChildren("No photo to show");
  if (source) figure.append(element("img", { src: source, alt: "", onerror: missing }));
  else missing();
}

function card(row) {
  const figure = element("figure");
  showPhoto(figure, row);
  row.card = element("article", { tabIndex: -1 }, figure, element("section"));
  row.card.dataset.row = row.row;
  row.card.addEventListener("click", () => select(row), { capture: true });
  redraw(row);
  return row.card;
}

function redraw(row) {
  if (!row.card) return;
  const focused = row.card.contains(document.activeElement);
  row.card.className = `${decisionOf(row)} ${row === current ? "current" : ""}`;
  row.card.lastChild.replaceWith(textSide(row));
  if (focused) row.card.focus({ preventScroll: true });
}

// The list. Only the blocks of rows near the window are drawn; the others are empty boxes of about their height.

const nearWindow = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) {
    if (!target.isConnected) continue;
    if (isIntersecting) fillBlock(target);
    else emptyBlock(target);
  }
}, { rootMargin: "1200px 0px" });

function fillBlock(block) {
  if (block.firstChild) return;
  block.append(...block.rows.map(card));
  block.style.height = "";
}

function emptyBlock(block) {
  if (!block.firstChild || block.rows.includes(current)) return;
  block.style.height = `${block.getBoundingClientRect().height}px`;
  block.replaceChildren();
  for (const row of block.rows) row.card = null;
}

function folded(text) {
  return text.normalize("NFC").toLowerCase();
}

function filter() {
  stopTyping();
  const status = byId("status").value;
  const decision = byId("decision").value;
  const terms = folded(byId("search").value).split(/\s+/).filter(Boolean);
  shown = rows.filter((row) => {
    if (status && row.status !== status) return false;
    if (decision && decisionOf(row) !== decision) return false;
    return terms.every((term) => folded([row.image, row.original, row.suggestion, captionOf(row)].join("\n")).includes(term));
  });

  nearWindow.disconnect();
  for (const row of rows) row.card = null;
  byId("list").replaceChildren();
  const height = Math.min(ROW_HEIGHT, LIST_HEIGHT / shown.length);
  for (let i = 0; i < shown.length; i += BLOCK) {
    const block = element("div", { className: "block", rows: shown.slice(i, i + BLOCK) });
    block.style.height = `${height * block.rows.length}px`;
    byId("list").append(block);
    nearWindow.observe(block);
  }
  current = shown[0];
  if (current) fillBlock(byId("list").firstChild);
  byId("none").hidden = shown.length > 0;
  scrollTo(0, 0);
  drawCounts();
}

function drawCounts() {
  const tally = { undecided: 0, accepted: 0, rejected: 0, edited: 0 };
  for (const row of rows) tally[decisionOf(row)] += 1;
  for (const option of byId("decision").options) {
    if (option.value) option.text = `${DECISIONS[option.value]} (${count(tally[option.value])})`;
  }
  const suggestions = rows.filter((row) => row.after && !decisions[row.row]).length;
  byId("count").replaceChildren(
    element("b", {}, `${count(tally.undecided)} left`),
    ` of ${count(rows.length)}`,
    suggestions ? `, ${count(suggestions)} with a suggestion` : "");
  Object.assign(byId("progress"), { max: rows.length || 1, value: rows.length - tally.undecided });
  byId("undo").disabled = undoSteps.length === 0;

  const targets = bulkRows().length;
  const which = targets === shown.length ? `all ${count(targets)} shown` : `the ${count(targets)} left`;
  byId("shown").textContent = `${plural(shown.length, "row")} shown, the most suspect first`;
  Object.assign(byId("accept-all"), { textContent: `Accept ${which}`, disabled: !targets });
  Object.assign(byId("reject-all"), { textContent: `Reject ${which}`, disabled: !targets });
}

function say(text, seconds = 4) {
  byId("message").textContent = text;
  clearTimeout(messageTimer);
  messageTimer = setTimeout(() => byId("message").replaceChildren(), 1000 * seconds);
}

// Moving about

function select(row) {
  if (row === current) return;
  stopTyping();
  current?.card?.classList.remove("current");
  current = row;
  row.card.classList.add("current");
}

function headerBottom() {
  return document.querySelector("header").getBoundingClientRect().bottom;
}

/** Put a row just under the header, so that the eyes can stay in one place. */
function goTo(row) {
  const index = Math.floor(shown.indexOf(row) / BLOCK);
  const blocks = byId("list").children;
  for (const block of [blocks[index - 1], blocks[index]]) { // the one above too, or it would push the row down later
    if (block) fillBlock(block);
  }
  select(row);
  row.card.focus({ preventScroll: true });
  scrollBy(0, row.card.getBoundingClientRect().top - headerBottom() - 10);
}

function move(by) {
  const row = shown[shown.indexOf(current) + by];
  if (row) goTo(row);
  else if (by > 0) say("That is the last row shown.");
}

function nextUndecided() {
  const from = shown.indexOf(current) + 1;
  const row = [...shown.slice(from), ...shown.slice(0, from)].find((row) => !decisions[row.row]);
  if (row) goTo(row);
  else say("Every row shown is decided.");
}

function activate(row, doubt) {
  if (typing?.row === row) return;
  row.activeDoubt = doubt;
  redraw(row);
}

function nextDoubt(row, by) {
  const index = row.doubts.indexOf(row.activeDoubt) + by;
  activate(row, row.doubts.at(index % row.doubts.length));
}

function inView(row) {
  const box = row.card?.getBoundingClientRect();
  return box && box.bottom > headerBottom() + 40 && box.top < innerHeight - 40;
}

function nextOption(id) {
  const list = byId(id);
  list.selectedIndex = (list.selectedIndex + 1) % list.length;
  filter();
}

// Keys

const PAGE_KEYS = {
  "u": undo,
  "x": exportDecisions,
  "i": () => byId("file").click(),
  "s": () => nextOption("status"),
  "d": () => nextOption("decision"),
  "/": () => byId("search").select(),
  "?": () => byId("keys").showModal(),
  "n": nextUndecided,
  "shift a": () => byId("accept-all").click(),
  "shift r": () => byId("reject-all").click(),
};
const ROW_KEYS = {
  "a": (row) => { accept(row); move(1); },
  "r": (row) => { reject(row); move(1); },
  "e": startTyping,
  "c": clear,
  "t": (row) => row.card.querySelector("summary")?.click(),
  "j": () => move(1),
  "k": () => move(-1),
  "arrowdown": () => move(1),
  "arrowup": () => move(-1),
  "arrowright": (row) => nextDoubt(row, 1),
  "arrowleft": (row) => nextDoubt(row, -1),
};
for (let n = 1; n <= 9; n++) ROW_KEYS[n] = (row) => pick(row, row.activeDoubt?.choices[n - 1]);

function keyName(event) {
  const key = event.key.toLowerCase(); // Caps Lock is not Shift
  if (event.ctrlKey || event.metaKey) return key === "z" && !event.shiftKey ? "u" : "";
  if (event.altKey) return "";
  return event.shiftKey && /^[a-z]$/.test(key) ? `shift ${key}` : key;
}

function onKey(event) {
  if (event.target.matches("textarea, input") || document.querySelector("dialog[open]")) return;
  if (event.target.matches("select") && event.key.startsWith("Arrow")) return;
  const key = keyName(event);
  if (PAGE_KEYS[key]) {
    event.preventDefault();
    PAGE_KEYS[key]();
  } else if (ROW_KEYS[key] && current) {
    event.preventDefault();
    if (inView(current)) ROW_KEYS[key](current);
    else goTo(shown.find(inView) ?? current); // a key never decides a row that has been scrolled away
  }
}

// Start

function start() {
  byId("about").append(...data.summary.map((line) => element("p", {}, line)));
  document.body.classList.toggle("read-only", data.readOnly);
  byId("status").add(new Option("Any status", ""));
  for (const status in STATUSES) {
    const n = rows.filter((row) => row.status === status).length;
    if (n) byId("status").add(new Option(`${status} (${count(n)})`, status));
  }
  byId("decision").add(new Option("Any decision", ""));
  for (const decision in DECISIONS) byId("decision").add(new Option("", decision));
  for (const part of document.querySelectorAll(".next")) part.hidden = !data.command;
  for (const line of document.querySelectorAll(".command")) {
    const [code, copy] = line.children;
    code.textContent = data.command;
    copy.onclick = async () => {
      getSelection().selectAllChildren(code); // where the clipboard is closed to pages, Ctrl-C is left to do
      await navigator.clipboard?.writeText(data.command);
    };
  }

  byId("status").onchange = byId("decision").onchange = byId("search").oninput = filter;
  byId("search").onkeydown = (event) => {
    if (event.key === "Enter" || event.key === "Escape") byId("search").blur();
  };
  byId("accept-all").onclick = () => decideAll("suggestion", "Accepted");
  byId("reject-all").onclick = () => decideAll("original", "Rejected");
  byId("undo").onclick = undo;
  byId("export").onclick = exportDecisions;
  byId("import").onclick = PAGE_KEYS.i;
  byId("help").onclick = PAGE_KEYS["?"];
  byId("file").onchange = importDecisions;
  addEventListener("keydown", onKey);
  addEventListener("storage", (event) => { // the same page in another tab
    if (event.key !== STORE) return;
    stopTyping();
    load();
    rows.forEach(redraw);
    drawCounts();
  });
  addEventListener("beforeunload", (event) => {
    if (!byId("unsaved").hidden && undoSteps.length) event.preventDefault();
  });

  history.scrollRestoration = "manual";
  load();
  filter();
  if (current && decisions[current.row]) nextUndecided(); // go on where the last visit stopped
}

start();
