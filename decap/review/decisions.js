// Decisions: making and undoing them. storage.js keeps them.

const undoSteps = []; // each is a list of {row, before, after}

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

function propose(row) {
  return Boolean(row.proposal) && choose(row, row.proposal);
}

/** The choices that make the caption in bold. Null where it is typed or new, and so takes no others. */
function choicesOf(row) {
  return isTyped(row) ? null : choicesIn(row, offerOf(row));
}

function pick(row, number) {
  const choices = choicesOf(row);
  const picked = row.stop?.doubt?.words[number - 1]?.[1];
  if (choices && picked?.length) choose(row, withChoices(row, choices, picked));
}

function areTaken(row, these) {
  const taken = choicesIn(row, captionOf(row)) ?? [];
  return these.every((choice) => taken.includes(choice));
}

/** Take these choices, or leave them again. With `alone`, an undecided row doesn't get the suggestion's edits too. */
function flip(row, these, alone = false) {
  const choices = choicesOf(row);
  if (!choices || !these?.length) return;
  if (areTaken(row, these)) choose(row, withoutChoices(row, choices, these));
  else choose(row, withChoices(row, alone && !row.decision ? [] : choices, these));
}

function flipEdit(row, stop) {
  if (!stop?.edit) return;
  row.stop = stop;
  flip(row, [stop.edit.choice], stop.edit.sure);
}

function takeOut(row) {
  flip(row, row.stop?.doubt?.out);
}

function decideAll(verb) {
  stopTyping();
  const { targets, decision, done } = BULK[verb];
  const decided = targets();
  const passedOver = verb === "Accept" ? bulkRows().length - decided.length : 0;
  decide(decided.map((row) => [row, decision(row)]));
  say(`${done} ${plural(decided.length, "row")}.${passedOver ? ` Too unsure to accept in bulk: ${plural(passedOver, "row")}.` : ""}`);
}

/** Take back a step, but for the rows that another tab has decided since. */
function takeBack(step) {
  const ours = step.filter(({ row, after }) => isSame(row.decision, after));
  for (const change of ours) {
    if (change.exportsMade === exportsMade) change.row.record = change.record; // forget what came with a decision taken in
    set(change.row, change.before);
  }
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
  box.focus({ preventScroll: true });
  box.setSelectionRange(box.value.length, box.value.length);
  for (const part of [box.closest(".captions"), box.parentNode]) { // their scroll margins keep them clear of the photo
    part.scrollIntoView({ block: "nearest" });
  }
  followedTo = scrollY;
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
