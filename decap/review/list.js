// The list of rows: which are shown, which of those are drawn, and which one the keys act on.

const BLOCK = 10; // rows that are drawn or dropped together
const ROW_HEIGHT = 440; // pixels, until a row is drawn
const LIST_HEIGHT = 8e6; // pixels at most, as browsers can't lay out a much longer page

let shown = []; // the rows that passed the filters when those were last set, so deciding never moves a row
let shownState = ""; // what the decision filter then asked for
let shownStatus = "";
let shownNote = "";
let current = null;
let followedTo = 0; // how far the page was scrolled when `current` last followed it

// Only the blocks of rows near the window are drawn. The others are empty boxes of about their height.

const nearWindow = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) {
    if (!target.isConnected) continue;
    if (isIntersecting) fillBlock(target);
    else emptyBlock(target);
  }
  follow();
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

// Filters

function folded(text) {
  return text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
}

function searchedText(row) {
  row.folded ??= folded([row.image, row.original, row.suggestion, row.proposal].join("\n"));
  return stateOf(row) === "edited" ? `${row.folded}\n${folded(captionOf(row))}` : row.folded;
}

/** The row of that number, and those with each term as a whole word. Failing both, those with each as part of one. */
function search(among, query) {
  const terms = folded(query).split(/\s+/).filter(Boolean);
  if (terms.length === 0) return [among, ""];
  const number = Number(terms.join(" ").match(/^(?:row |#)?(\d+)$/)?.[1]);
  const escaped = terms.map((term) => term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const words = escaped.map((term) => new RegExp(`(?<![\\p{L}\\p{N}])${term}(?![\\p{L}\\p{N}])`, "u"));
  const partly = among.filter((row) => row.row !== number && terms.every((term) => searchedText(row).includes(term)));
  const whole = partly.filter((row) => words.every((word) => word.test(searchedText(row))));
  whole.unshift(...among.filter((row) => row.row === number));
  return whole.length || !partly.length ? [whole, ""] : [partly, ", found by parts of words"];
}

function hasStatus(row, status) {
  return !status || (status === "proposal" ? Boolean(row.proposal) : row.status === status);
}

function filter() {
  stopTyping();
  shownStatus = byId("status").value;
  shownState = byId("decision").value;
  const passed = rows.filter((row) => hasStatus(row, shownStatus) && (!shownState || stateOf(row) === shownState));
  [shown, shownNote] = search(passed, byId("search").value);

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
  followedTo = 0;
  drawCounts();
}

/** What Accept all and Reject all act on. A decided row only if the filter asks for such, and never the user's own work. */
function bulkRows() {
  const wanted = shownState || "undecided";
  return wanted === "edited" || wanted === "written" ? [] : shown.filter((row) => stateOf(row) === wanted);
}

/** A less sure proposal is never accepted in bulk. A new caption that is in doubt is, if the filter asks for such. */
function needsALook(row) {
  if (row.status === "mismatch" || row.status === "doubtful") return row.status !== shownStatus;
  return Boolean(row.proposal) && row.suggestion === row.original;
}

const BULK = {
  Accept: {
    targets: () => bulkRows().filter((row) => !needsALook(row)),
    decision: (row) => ({ caption: row.suggestion }),
    done: "Accepted",
  },
  Reject: { targets: bulkRows, decision: (row) => ({ caption: row.original }), done: "Rejected" },
  Clear: {
    targets: () => shown.filter((row) => row.decision && !isTyped(row) && stateOf(row) !== "written"),
    decision: () => null,
    done: "Cleared",
  },
};

// The current row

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

/** Where a row's text comes out from under the header, and in a narrow window from under its photo. */
function textTop(row) {
  const [photo, text] = [...row.card.children].map((side) => side.getBoundingClientRect());
  return headerBottom() + (photo.right > text.left ? photo.height : 0);
}

/** Whether one of these parts of a row can be read: all of it, or as much as fills a third of the room. */
function isInView(row, parts = ".captions, .proposal") {
  if (!row?.card) return false;
  const boxes = [...row.card.querySelectorAll(parts)].map((part) => part.getBoundingClientRect());
  const top = Math.max(headerBottom(), Math.min(textTop(row), row.card.firstChild.getBoundingClientRect().bottom));
  const visible = Math.min(boxes.at(-1).bottom, innerHeight) - Math.max(boxes[0].top, top); // of them together
  return visible > 0 && visible + 1 >= Math.min(...boxes.map((box) => box.height), (innerHeight - top) / 3);
}

/** The browser's own step takes no account of what stays on top, and would pass over lines unread. */
function turnPage(by) {
  scrollBy(0, by * 0.85 * (innerHeight - (current ? textTop(current) : 0)));
}

/** After scrolling, make the row in view the current one. */
function follow() {
  if (typing || scrollY === followedTo) return;
  const drawn = [...byId("list").querySelectorAll("article")].map((card) => card.row);
  const middle = (headerBottom() + innerHeight) / 2;
  const isAtTheMiddle = (row) => {
    const box = row.card.getBoundingClientRect();
    return box.top < middle + 20 && box.bottom > middle;
  };
  const row = [current, ...drawn].find((row) => isInView(row)) ?? drawn.find(isAtTheMiddle);
  if (!row) return; // not drawn yet
  select(row);
  followedTo = scrollY;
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
  if (!isInView(row)) row.card.querySelector(".captions").scrollIntoView({ block: "nearest" }); // in a very low window
  followedTo = scrollY;
}

function move(by) {
  const row = shown[shown.indexOf(current) + by];
  if (row) goTo(row);
  else if (by > 0) say("That is the last row shown.");
}

/** After a decision. Decided rows are not asked again, unless the filter asks for them. */
function goOn() {
  const row = shown.slice(shown.indexOf(current) + 1).find((row) => stateOf(row) === (shownState || "undecided"));
  if (row) goTo(row);
  else if (shown.every((row) => row.decision)) say("Every row shown is decided.");
  else say("No row is left below. N goes to those that you passed over.");
}

function goToFirstUndecided() {
  const row = shown.find((row) => !row.decision);
  if (row) goTo(row);
}

function nextUndecided() {
  const from = shown.indexOf(current) + 1;
  const row = [...shown.slice(from), ...shown.slice(0, from)].find((row) => !row.decision);
  if (row) goTo(row);
  else say("Every row shown is decided.");
}
