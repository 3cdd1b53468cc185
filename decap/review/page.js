// The review page's header, keys and start. page.py gives it the rows, the most suspect first:
//
//   row, image, column, nth   as in the export
//   status, problem           and why it failed
//   picture                   numbers its photo, in data.contents, data.links and the held copies
//   before                    the original as parts: word n is part 2n - 1. The first `fixed` words are a prefix
//   suggestion, proposal      the caption with the sure edits, or a new one; and that with the less sure edits too
//   applied                   whether the run that made the page has written the suggestion into the input
//   ours                      whether an earlier write-back put the original there
//   edits, doubts, patches    see choices.js
//   passes                    [[number, words, [[op, at, word]]]]

const data = JSON.parse(byId("data").textContent);
const rows = data.rows;
for (const row of rows) {
  row.original = row.before.join("");
  row.suggestion ??= row.original;
  row.held = row.applied ? row.suggestion : row.original; // by the user's file
  for (const list of ["edits", "doubts", "patches"]) row[list] ??= [];
  row.decision = null;
  row.photo = data.contents[row.picture] ?? null;
  row.fingerprint = fingerprint(row.original);
  row.identity = identityOf(row, [row.fingerprint]);
}
const inOrder = [...rows].sort((a, b) => a.row - b.row);
for (const siblings of groupedBy(({ identity }) => alikeIn("image", identity), inOrder).values()) {
  for (const row of siblings) row.siblings = siblings;
}

// The header

let messageTimer = null;

function say(text, seconds = 4) {
  byId("message").textContent = text;
  clearTimeout(messageTimer);
  messageTimer = setTimeout(() => byId("message").replaceChildren(), 1000 * seconds);
}

/** How an export would differ from the last one, in words. */
function unexported() {
  const differing = rows.filter((row) => row.record && row.record.exported !== listedAs(row)).length;
  if (!differing) return "";
  if (!rows.some((row) => row.record?.exported)) return `${plural(differing, "decision")} not exported`;
  return `Export out of date: ${plural(differing, "row")} changed`;
}

/** What the undecided rows have on offer, for the header and the export. */
function kindsLeft() {
  const left = rows.filter((row) => !row.decision);
  const suggestions = left.filter((row) => row.suggestion !== row.original).length;
  const proposals = left.filter((row) => row.proposal).length;
  return (suggestions ? `, ${count(suggestions)} with a suggestion` : "") + (proposals ? `, ${count(proposals)} with a proposal` : "");
}

function drawCounts() {
  const tally = Object.fromEntries(Object.keys(STATES).map((state) => [state, 0]));
  for (const row of rows) tally[stateOf(row)] += 1;
  for (const option of byId("decision").options) {
    if (option.value) option.text = `${STATES[option.value]} (${count(tally[option.value])})`;
  }
  byId("count").replaceChildren(
    element("b", {}, tally.undecided ? `${count(tally.undecided)} left` : "No row is left"),
    ` of ${count(rows.length)}${kindsLeft()}`);
  Object.assign(byId("progress"), { max: rows.length || 1, value: rows.length - tally.undecided });
  byId("unexported").textContent = unexported();
  byId("stale").hidden = !byId("unexported").textContent.startsWith("Export");
  byId("undo").disabled = undoSteps.length === 0;
  const isSaved = hasStorage && unsaved.size === 0;
  if (byId("unsaved").hidden && !isSaved) byId("forget").hidden = otherReviews().length === 0; // once, as it is slow
  byId("unsaved").hidden = isSaved;

  byId("shown").textContent = `${plural(shown.length, "row")} shown${shownNote || ", the most suspect first"}`;
  for (const verb in BULK) {
    const targets = BULK[verb].targets().length;
    const which = targets === shown.length || !targets ? "all shown" : `all shown (${count(targets)})`;
    Object.assign(byId(`${verb.toLowerCase()}-all`), { textContent: `${verb} ${which}`, disabled: !targets });
  }
  drawOffers();
  byId("fresh").hidden = rows.some((row) => row.record) || byId("offers").hasChildNodes();
}

function nextOption(id) {
  const list = byId(id);
  list.selectedIndex = (list.selectedIndex + 1) % list.length;
  filter();
}

// Keys

const MOVING_KEYS = { // the only ones that repeat when held
  "j": () => move(1),
  "k": () => move(-1),
  "arrowdown": () => move(1),
  "arrowup": () => move(-1),
  "pagedown": () => turnPage(1),
  "pageup": () => turnPage(-1),
};
const PAGE_KEYS = {
  "s": () => nextOption("status"),
  "home": () => shown.length && goTo(shown[0]),
  "end": () => shown.length && goTo(shown.at(-1)), // the browser's own stops short, as rows grow when they are drawn
  "/": () => byId("search").select(),
};
const ROW_KEYS = {
  "z": enlarge,
  "t": (row) => row.card.querySelector("summary")?.click(),
  "arrowright": (row) => nextStop(row, 1),
  "arrowleft": (row) => nextStop(row, -1),
};
if (!data.readOnly) {
  Object.assign(PAGE_KEYS, {
    "u": undo,
    "x": exportDecisions,
    "i": () => byId("file").click(),
    "d": () => nextOption("decision"),
    "?": () => byId("keys").showModal(),
    "n": nextUndecided,
    "shift a": () => byId("accept-all").click(),
    "shift r": () => byId("reject-all").click(),
    "shift c": () => byId("clear-all").click(),
  });
  Object.assign(ROW_KEYS, {
    "a": (row) => accept(row) && goOn(),
    "r": (row) => reject(row) && goOn(),
    "e": startTyping,
    "c": (row) => choose(row, null),
    "p": (row) => propose(row) && goOn(),
    "w": (row) => flipEdit(row, row.stop),
    "o": takeOut,
  });
  for (let n = 1; n <= 9; n++) ROW_KEYS[n] = (row) => pick(row, n);
}

let spentKey = null; // one that has done its work, and means nothing more until it is pressed again

function keyName(event) {
  const key = event.key.toLowerCase(); // Caps Lock is not Shift
  if (event.ctrlKey || event.metaKey) return key === "z" && !event.shiftKey ? "u" : "";
  if (event.altKey) return "";
  if (key === " " && !event.target.matches("button, summary")) return event.shiftKey ? "pageup" : "pagedown";
  return event.shiftKey && /^[a-z]$/.test(key) ? `shift ${key}` : key;
}

function onKey(event) {
  if (event.repeat && event.code === spentKey) return event.preventDefault();
  spentKey = null;
  if (event.isComposing) return;
  if (event.target.matches("select") && /^\S$/.test(event.key)) { // or the list would jump to an option with that letter
    event.target.blur();
  }
  if (document.activeElement.matches("input, select")) {
    if (event.key === "Escape") event.preventDefault(); // or the browser would empty the box, and leave the rows filtered
    if (event.key === "Escape" || (event.key === "Enter" && event.target.matches("input"))) event.target.blur();
  } else if (typing) {
    onKeyWhileTyping(event);
  } else if (!document.querySelector("dialog[open]")) {
    onShortcut(event);
  }
}

/** While a box is open, it gets what is typed, wherever a click has left the focus. */
function onKeyWhileTyping(event) {
  const dialog = document.querySelector("dialog[open]");
  const isText = (event.key.length === 1 || event.key === "Backspace") && !event.ctrlKey && !event.metaKey;
  if (event.target.matches("button") && (event.key === "Enter" || event.key === " ")) return;
  if (isText) {
    dialog?.close();
    typing.box.focus();
  } else if (!dialog && (event.key === "Escape" || (event.key === "Enter" && !event.shiftKey))) {
    event.preventDefault();
    spentKey = event.code;
    if (event.key === "Escape") cancelTyping();
    else if (finishTyping()) goOn();
  }
}

function onShortcut(event) {
  const key = keyName(event);
  if (!(MOVING_KEYS[key] || PAGE_KEYS[key] || ROW_KEYS[key])) return;
  event.preventDefault();
  follow();
  if (MOVING_KEYS[key]) return MOVING_KEYS[key]();
  spentKey = event.code;
  if (event.repeat) return;
  if (PAGE_KEYS[key]) PAGE_KEYS[key]();
  else if (isInView(current, ".captions, .proposal, .choices, .actions")) ROW_KEYS[key](current);
  else if (current && scrollY === followedTo) goTo(current); // a key never decides a row that is out of sight
}

/** A click redraws what it lands on, so the second of a double click would land on something else. */
function ignoreSecondClick(event) {
  if (event.detail < 2 || event.target.closest(".again")) return;
  if (!event.target.closest("button, img, dialog, .actions, .choices") || event.target.closest("code")) return;
  event.preventDefault();
  event.stopPropagation();
}

// Start

let reloadTimer = null;

/** Another tab, or a later visit, may have decided rows. */
function reload() {
  if (data.readOnly) return;
  load();
  for (const row of rows) {
    if (row !== typing?.row) redraw(row);
  }
  drawCounts();
}

function drawFrame() {
  if (data.title) document.title = `${data.title} – DECap review`;
  byId("title").textContent = data.title || document.title;
  document.body.classList.toggle("read-only", data.readOnly);
  byId("about").append(...data.summary.map((line) => element("p", {}, line)));
  byId("status").add(new Option("Any status", ""));
  for (const status of ["proposal", ...Object.keys(STATUSES)]) {
    const n = rows.filter((row) => hasStatus(row, status)).length;
    if (n) byId("status").add(new Option(`${STATUS_NAMES[status] ?? status} (${count(n)})`, status));
  }
  byId(rows.some((row) => row.applied) ? "unapplied" : "applied").hidden = true;
  byId("decision").add(new Option("Any decision", ""));
  for (const state in STATES) byId("decision").add(new Option("", state));
  for (const name of document.querySelectorAll(".file")) name.textContent = data.file;
  for (const part of document.querySelectorAll(".next")) part.hidden = !data.command;
  for (const line of document.querySelectorAll(".command")) {
    const [code, copy] = line.children;
    code.textContent = data.command;
    copy.onclick = async () => {
      getSelection().selectAllChildren(code); // where the clipboard is closed to pages, Ctrl-C is left to do
      await navigator.clipboard?.writeText(data.command);
    };
  }
  const header = document.querySelector("header");
  new ResizeObserver(() => document.body.style.setProperty("--header", `${header.offsetHeight}px`)).observe(header);
}

function listen() {
  byId("status").onchange = byId("decision").onchange = byId("search").oninput = filter;
  for (const verb in BULK) byId(`${verb.toLowerCase()}-all`).onclick = () => decideAll(verb);
  byId("undo").onclick = undo;
  byId("export").onclick = exportDecisions;
  byId("import").onclick = PAGE_KEYS.i;
  byId("help").onclick = PAGE_KEYS["?"];
  byId("forget").onclick = forgetOtherReviews;
  byId("file").onchange = importDecisions;
  byId("zoom").onclick = () => byId("zoom").close();
  addEventListener("keydown", onKey);
  addEventListener("mousedown", ignoreSecondClick, { capture: true });
  addEventListener("click", ignoreSecondClick, { capture: true });
  addEventListener("scroll", follow);
  addEventListener("storage", () => { // one for each row, so wait for the last
    clearTimeout(reloadTimer);
    reloadTimer = setTimeout(reload, 20);
  });
  addEventListener("pageshow", (event) => event.persisted && reload());
  addEventListener("beforeunload", (event) => {
    if ([...unsaved].some((row) => !row.record.exported)) event.preventDefault();
  });
}

function start() {
  drawFrame();
  listen();
  history.scrollRestoration = "manual";
  if (!data.readOnly) load();
  filter();
  if (current?.decision) goToFirstUndecided(); // go on where the last visit stopped
}

start();
