// Drawing one row. Users' text only ever becomes text nodes: nothing here parses HTML.

const SLIGHT = 0.25; // a word under this suspicion is underlined, and not highlighted
const STATUSES = {
  changed: "",
  mismatch: "This caption seems to be about another photo.",
  kept: "",
  written: "",
  unjudged: "DECap did not judge this caption.",
  failed: "DECap could not check this row.",
};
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
  const stop = i % 2 && row.stops.find(({ doubt }) => doubt?.at === (i + 1) / 2);
  if (!stop) return part;
  const title = `${percent(stop.doubt.suspicion)} likely to be wrong`;
  const mark = element("mark", { title, onclick: () => activate(row, stop) }, part);
  mark.classList.toggle("slight", stop.doubt.suspicion < SLIGHT);
  mark.classList.toggle("active", stop === row.stop);
  return mark;
}

/** The original, with what the caption in bold takes out of it struck through, a whole phrase at a time. */
function originalLine(row) {
  if (!row.original) return element("p", { className: "note" }, "This photo has no caption yet.");
  const parts = row.before.map((part, i) => markedPart(row, part, i));
  const choices = choicesIn(row, offerOf(row)) ?? [];
  for (const [index, choice] of [...choices.entries()].reverse()) {
    const [start, end] = difference(row, row.spots[index], outcomeOf(row.spots[index], choice)).gone;
    if (start < end) parts.splice(start, end - start, element("del", {}, ...parts.slice(start, end)));
  }
  const stands = offerOf(row) === row.original;
  const label = stateOf(row) === "written" ? "Your caption, written back" : "Original";
  return captionLine(label, `original ${stands ? "offered" : row.decision ? "dropped" : ""}`, parts);
}

/** A caption with its new words highlighted, and a sign where words are gone. */
function highlighted(row, caption) {
  const choices = choicesIn(row, caption);
  if (!choices) return [caption];
  const parts = [...row.before];
  for (const [index, spot] of [...row.spots.entries()].reverse()) {
    const outcome = [...outcomeOf(spot, choices[index])];
    const { gone, fresh: [start, end] } = difference(row, spot, outcome);
    if (start < end) outcome.splice(start, end - start, element("ins", {}, outcome.slice(start, end).join("")));
    else if (gone[0] < gone[1]) outcome.splice(start, 0, element("span", { className: "cut", title: "Words are deleted here" }));
    parts.splice(spot.start, spot.end - spot.start, ...outcome);
  }
  return parts;
}

function offerLine(row) {
  if (typing?.row === row) {
    return element("div", {}, span("label", "Your caption. Shift Enter starts a new line"), typing.box);
  }
  if (stateOf(row) === "edited") return captionLine("Your caption", "offer offered", highlighted(row, captionOf(row)));
  if (row.suggestion === row.original) return null;
  if (offerOf(row) === row.original) return captionLine("Suggestion, not taken", "offer dropped", [row.suggestion]);
  return captionLine("Suggestion", "offer offered", highlighted(row, row.suggestion));
}

// The choices

function editLabel(row, { spot, edit }) {
  const alone = [...spot.edits.map((each) => +(each === edit)), ...spot.doubts.map(() => 0)];
  const outcome = outcomeOf(spot, alone.join());
  const { gone, fresh } = difference(row, spot, outcome);
  const [old, added] = [row.before.slice(...gone), outcome.slice(...fresh)]
    .map((parts) => parts.join("").replace(/^[\s,;]+|[\s,;]+$/g, "") || parts.join(""));
  const verb = !added ? "Delete " : !old ? "Add " : "";
  return [verb, old && element("del", {}, old), old && added && " → ", added && element("ins", {}, added)];
}

function editsLine(row) {
  const stops = row.stops.filter(({ edit }, i) => edit && row.stops.findIndex((stop) => stop.edit === edit) === i);
  const choices = !isTyped(row) && choicesIn(row, captionOf(row));
  if (stops.length < 2 || !choices || data.readOnly) return null;
  const ticks = stops.map((stop) =>
    button(editLabel(row, stop), stop.edit === row.stop.edit && "W", () => flip(row, stop), isTaken(row, choices, stop)));
  return element("div", { className: "choices edits" }, span("note", "Or take only"), ...ticks);
}

function wordsLine(row) {
  const choices = choicesOf(row);
  if (!row.stop || !choices) return null;
  const line = element("div", { className: "choices words" });
  const doubt = row.stop.doubt;
  if (doubt) {
    line.append(span("note", `${doubt.words.length ? "In place of" : "No alternative for"} “${row.before[2 * doubt.at - 1]}”`));
    doubt.words.forEach((word, i) => {
      const caption = withWord(row, choices, row.stop, i + 1);
      const made = button(word, i < 9 && `${i + 1}`, () => pick(row, i + 1), caption === row.decision?.caption);
      line.append(Object.assign(made, { disabled: data.readOnly || caption === null }));
    });
  }
  if (row.stops.length > 1) {
    const next = button(`place ${row.stops.indexOf(row.stop) + 1} of ${row.stops.length}`, "→", () => nextStop(row, 1));
    line.append(Object.assign(next, { className: "note again" }));
  }
  return line.firstChild && line;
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
  line.append(span("verdict", row.decision ? `✓ ${STATES[state]}` : "Undecided: stays as it is"));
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
    span(`badge ${row.status}`, row.status),
    typeof row.suspicion === "number" && span("", `${percent(row.suspicion)} suspect`),
    element("bdi", { className: "name" }, row.image),
    span("", `row ${row.row}`));
  const captions = element("div", { className: "captions" }, originalLine(row), offerLine(row));
  const choices = typing?.row === row ? [] : [editsLine(row), wordsLine(row)];
  return element("section", {}, about, notesLine(row), captions, ...choices, passesLine(row), actionsLine(row));
}

// The photo

/** The held photos follow the script in the file, so a row may be drawn before the browser has read its photo. */
function showPhoto(figure, row) {
  const held = byId(`photo-${row.picture}`);
  if (row.picture !== null && data.held && !held?.nextSibling && document.readyState === "loading") {
    setTimeout(() => showPhoto(figure, row), 50);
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
    const weight = ({ doubt, edit }) => (doubt?.words.length ? 2 : 0) + (edit ? 1 : 0) + (doubt?.suspicion ?? 0);
    row.stop = row.stops.reduce((most, stop) => (weight(stop) > weight(most) ? stop : most), row.stops[0]);
  }
  const figure = element("figure");
  showPhoto(figure, row);
  row.card = element("article", { tabIndex: -1 }, figure, element("section"));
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
