// Drawing one row. Users' text only ever becomes text nodes: nothing here parses HTML.

const SLIGHT = 0.25; // a word under this suspicion is underlined, and not highlighted
const STATUSES = {
  changed: "",
  mismatch: "This caption seems to be about another photo.",
  kept: "",
  written: "",
  doubtful: "The caption that DECap wrote is probably wrong.",
  unjudged: "DECap did not judge this caption.",
  failed: "DECap could not check this row.",
};
const STATUS_NAMES = { proposal: "with a proposal", doubtful: "written, in doubt" };
const FROM_SCRATCH = ["mismatch", "written", "doubtful"]; // the statuses whose suggestion is a new caption
const STATES = {
  undecided: "Undecided",
  accepted: "Suggestion accepted",
  rejected: "Original kept",
  edited: "Edited",
  written: "Written back",
};

function byId(id) {
  return document.getElementById(id);
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

function span(className, ...children) {
  return element("span", { className }, ...children);
}

function button(label, key, onclick, pressed) {
  const hint = key && !data.readOnly && element("kbd", { ariaHidden: true }, key);
  const made = element("button", { onclick }, element("bdi", {}, ...[label].flat()), " ", hint);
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

// The captions

function captionLine(label, className, children) {
  const caption = element("p", { className: `caption ${className}`, dir: "auto" }, ...children);
  return element("div", {}, span("label", label), caption);
}

function markedPart(row, part, i) {
  if (i < 2 * row.fixed) return span("fixed", part);
  if (i % 2 === 0) return part;
  const stop = row.stops.find(({ doubt }) => doubt?.at === (i + 1) / 2)
    ?? row.stops.find(({ doubt, edit }) => !doubt && !edit.sure && edit.start <= i && i < edit.end);
  if (!stop) return part;
  const title = stop.doubt ? `${percent(stop.doubt.suspicion)} likely to be wrong` : "The proposal changes this";
  const mark = element("mark", { title, onclick: () => activate(row, stop) }, part);
  mark.classList.toggle("slight", (stop.doubt?.suspicion ?? 0) < SLIGHT);
  mark.classList.toggle("active", stop === row.stop);
  return mark;
}

/** The original, with what the caption in bold takes out of it struck through, a whole phrase at a time. */
function originalLine(row) {
  if (!row.original) return element("p", { className: "note" }, "This photo has no caption yet.");
  const parts = row.before.map((part, i) => markedPart(row, part, i));
  for (const [start, end] of (piecesIn(row, offerOf(row)) ?? []).reverse()) {
    const [first, stop] = [start | 1, end & ~1]; // from word to word
    if (first < stop) parts.splice(first, stop - first, element("del", {}, ...parts.slice(first, stop)));
  }
  const stands = offerOf(row) === row.original;
  const label = stateOf(row) === "written" ? "Your caption, written back" : "Original";
  return captionLine(label, `original ${stands ? "offered" : row.decision ? "dropped" : ""}`, parts);
}

/** A text as the gap before its first word, its words, and the gap after them. */
function aroundWords(text) {
  return text.match(/^([^\p{L}\p{N}]*)(.*[\p{L}\p{N}\p{M}]|)(.*)$/su).slice(1);
}

/** A caption with its new words highlighted, and a sign where words are gone. */
function highlighted(row, caption) {
  const pieces = piecesIn(row, caption);
  if (!pieces) return [caption];
  const sure = (piecesIn(row, row.suggestion) ?? []).map(String);
  const parts = [...row.before];
  for (const [start, end, text] of pieces.reverse()) {
    const className = sure.includes(String([start, end, text])) ? "sure" : "";
    const [lead, words, tail] = aroundWords(text);
    const cut = (start | 1) < end && element("span", { className: "cut", title: "Words are deleted here" });
    parts.splice(start, end - start, ...(words ? [lead, element("ins", { className }, words), tail] : [cut, text]));
  }
  return parts;
}

function offerLine(row) {
  if (typing?.row === row) {
    return element("div", { className: "typing" }, span("label", "Your caption. Shift Enter starts a new line"), typing.box);
  }
  if (stateOf(row) === "edited") {
    const label = captionOf(row) === row.proposal ? "Proposal" : "Your caption";
    return captionLine(label, "offer offered", highlighted(row, captionOf(row)));
  }
  if (row.suggestion === row.original) return null;
  if (offerOf(row) === row.original) return captionLine("Suggestion, not taken", "offer dropped", [row.suggestion]);
  return captionLine("Suggestion", "offer offered", highlighted(row, row.suggestion));
}

function firstLine(row) {
  if (!isWithdrawn(row) || row.record.first === row.held) return null;
  return captionLine("Goes back to", "", [row.record.first || span("note", "no caption")]);
}

// The choices

function editLabel(edit) {
  const [gone, added] = [edit.gone, edit.added].map((text) => aroundWords(text)[1]);
  if (!gone && !added) return `“${edit.gone}” → “${edit.added}”`;
  const verb = !added ? "Delete " : !gone ? "Add " : "";
  return [verb, gone && element("del", {}, gone), gone && added && " → ", added && element("ins", {}, added)];
}

function tick(row, label, key, choices, onclick) {
  const made = button(label, key, onclick, areTaken(row, choices));
  return Object.assign(made, { className: "tick", disabled: data.readOnly });
}

function ticksOf(row, sure) {
  if (!choicesOf(row)) return [];
  return row.edits.filter((edit) => edit.sure === sure).map((edit) => {
    const stop = row.stops.find((stop) => stop.edit === edit);
    return tick(row, editLabel(edit), edit === row.stop.edit && "W", [edit.choice], () => flipEdit(row, stop));
  });
}

function editsLine(row) {
  const ticks = ticksOf(row, true);
  if (ticks.length < (stateOf(row) === "edited" ? 1 : 2) || data.readOnly) return null;
  return element("div", { className: "choices edits" }, span("note", row.decision ? "Edits" : "Or take only"), ...ticks);
}

/** A long caption is not shown a third time where its ticks say what would change. */
function proposalBox(row) {
  if (!row.proposal || isTyped(row)) return null;
  const ticks = ticksOf(row, false);
  const whole = button("Take the proposal", "P", () => propose(row), captionOf(row) === row.proposal);
  const isShown = captionOf(row) !== row.proposal && (row.proposal.length <= 200 || ticks.length === 0);
  return element("div", { className: "proposal" },
    span("label", "Proposal: less sure, so check it against the photo"),
    isShown && element("p", { className: "caption", dir: "auto" }, ...highlighted(row, row.proposal)),
    element("div", { className: "choices" }, ...ticks, !data.readOnly && whole));
}

function wordsLine(row) {
  const choices = choicesOf(row);
  if (!row.stop || isTyped(row)) return null;
  if (!choices) return !data.readOnly && span("note", "To change a word of the original instead, reject the caption in bold.");
  const line = element("div", { className: "choices words" });
  const doubt = row.stop.doubt;
  if (doubt) {
    const word = row.before[2 * doubt.at - 1];
    line.append(span("note", `${doubt.words.length || doubt.out.length ? "In place of" : "No alternative for"} “${word}”`));
    doubt.words.forEach(([word, picked], i) => {
      const isPicked = picked.length > 0 && withChoices(row, choices, picked) === row.decision?.caption;
      const made = button(word, i < 9 && `${i + 1}`, () => pick(row, i + 1), isPicked);
      line.append(Object.assign(made, { disabled: data.readOnly || picked.length === 0 }));
    });
    if (doubt.out.length && !data.readOnly) line.append(tick(row, "Take it out", "O", doubt.out, () => takeOut(row)));
  }
  if (row.stops.length > 1) {
    const next = button(`place ${row.stops.indexOf(row.stop) + 1} of ${row.stops.length}`, "→", () => nextStop(row, 1));
    line.append(Object.assign(next, { className: "note again" }));
  }
  return line.firstChild && line;
}

function verdictOf(row) {
  if (row.decision) return `✓ ${captionOf(row) === row.proposal ? "Proposal accepted" : STATES[stateOf(row)]}`;
  if (isWithdrawn(row)) return "Withdrawn: the next export undoes it";
  return row.applied ? "Undecided: the suggestion stays written" : "Undecided: stays as it is";
}

function actionsLine(row) {
  if (data.readOnly) return null;
  const state = stateOf(row);
  const line = element("div", { className: "actions" });
  if (typing?.row === row) {
    line.append(button("Save", "Enter", finishTyping), button("Cancel", "Esc", cancelTyping));
    line.append(button("Start from the original", "", typeOriginal));
    return line;
  }
  const isKept = state === "rejected" || state === "written";
  if (row.suggestion !== row.original || state === "edited") {
    line.append(button("Accept", "A", () => accept(row), state === "accepted" || state === "edited"));
    line.append(Object.assign(button("Reject", "R", () => reject(row), isKept), { disabled: isTyped(row) }));
  } else { // with nothing suggested, accepting and rejecting are the same
    line.append(button("Keep as it is", "A", () => accept(row), isKept));
  }
  line.append(button("Type", "E", () => startTyping(row)));
  if (row.decision && !isTyped(row)) line.append(button("Clear", "C", () => choose(row, null)));
  line.append(span("verdict", verdictOf(row)));
  return line;
}

function activate(row, stop) {
  if (typing) return;
  row.stop = stop;
  redraw(row);
}

function nextStop(row, by) {
  if (row.stop) activate(row, row.stops.at((row.stops.indexOf(row.stop) + by) % row.stops.length));
}

// The rest of a row's text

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
    span(`badge ${row.status}`, STATUS_NAMES[row.status] ?? row.status),
    row.proposal && span("badge unsure", "proposal"),
    typeof row.suspicion === "number" && span("", `${percent(row.suspicion)} suspect`),
    element("bdi", { className: "name" }, row.image),
    span("", `row ${row.row}`));
  const captions = element("div", { className: "captions" }, originalLine(row), offerLine(row), firstLine(row));
  const choices = typing?.row === row ? [] : [editsLine(row), proposalBox(row), wordsLine(row)];
  return element("section", {}, about, notesLine(row), captions, ...choices, passesLine(row), actionsLine(row));
}

// The photo

const allRead = new Promise((resolve) => document.addEventListener("DOMContentLoaded", resolve));

/** The held photos follow the script in the file, so a row may be drawn before the browser has read its photo. */
function showPhoto(figure, row) {
  const held = byId(`photo-${row.picture}`);
  if (row.picture !== null && data.held && !held?.nextSibling && document.readyState === "loading") {
    const soon = new Promise((resolve) => setTimeout(resolve, 50));
    Promise.race([soon, allRead]).then(() => showPhoto(figure, row)); // so a page that has loaded lacks no photo
    return;
  }
  const source = data.held ? held?.text && `data:image/jpeg;base64,${held.text}` : data.links[row.picture];
  const missing = () => figure.replaceChildren("No photo to show");
  if (source) figure.append(element("img", { src: source, alt: "", title: "Enlarge", onerror: missing, onclick: () => enlarge(row) }));
  else missing();
}

/** Fill the window with the photo. Where the page holds only a small copy, the file takes its place if it is there. */
function enlarge(row) {
  const small = row.card.querySelector("img");
  if (!small) return;
  const image = element("img", { src: small.src, alt: "" });
  const link = data.links?.[row.picture];
  if (link) element("img", { onload: () => (image.src = link), src: link });
  byId("zoom").replaceChildren(image, element("p", { dir: "auto" }, offerOf(row)));
  byId("zoom").showModal();
}

// The card

function card(row) {
  if (!row.stops) {
    row.stops = stopsOf(row);
    const weight = ({ doubt, edit }) => (doubt?.words.length || doubt?.out.length ? 2 : 0) + (edit ? 1 : 0) + (doubt?.suspicion ?? 0);
    row.stop = row.stops.reduce((most, stop) => (weight(stop) > weight(most) ? stop : most), row.stops[0]);
  }
  const figure = element("figure");
  showPhoto(figure, row);
  row.card = element("article", { tabIndex: -1, row }, figure, element("section"));
  row.card.dataset.row = row.row;
  row.card.addEventListener("click", (event) => (!typing || event.target.closest("button")) && select(row), { capture: true });
  redraw(row);
  return row.card;
}

function redraw(row) {
  if (!row.card) return;
  const focused = row.card.contains(document.activeElement);
  row.card.className = `${stateOf(row)} ${row === current ? "current" : ""}`;
  row.card.lastChild.replaceWith(textSide(row));
  if (focused) (typing?.row === row ? typing.box : row.card).focus({ preventScroll: true });
}
