// Export and import, in the format that decisions.py reads.

function entryOf(row) {
  const { caption, typed } = row.decision;
  const { identity, known } = row.record;
  const listed = [row.fingerprint, fingerprint(caption)];
  return {
    row: row.row,
    image: row.image,
    original: row.original,
    caption,
    photo: identity.photo,
    column: row.column,
    nth: row.nth,
    earlier: known.every((each) => listed.includes(each)) ? [] : known,
    typed: typed || undefined,
  };
}

function exportDecisions() {
  stopTyping();
  const decided = inOrder.filter((row) => row.decision);
  for (const row of decided) { // from now on, the user's file may hold this caption
    set(row, row.decision, true, [row.fingerprint, fingerprint(captionOf(row))]);
  }
  const lines = decided.map((row) => JSON.stringify(entryOf(row)));
  const file = new Blob([`[\n${lines.join(",\n")}\n]\n`], { type: "application/json" });
  element("a", { href: URL.createObjectURL(file), download: data.file }).click();
  save();

  const changed = decided.filter((row) => captionOf(row) !== row.original).length;
  let summary = `It changes ${plural(changed, "caption")} of ${count(rows.length)}.`;
  const open = openSuggestions();
  if (open) summary += ` It leaves out ${plural(open, "suggestion")} that you have not decided on.`;
  byId("summary").textContent = summary;
  byId("exported").showModal();
}

function isEntry(entry) {
  const isText = (value) => typeof value === "string";
  if (!Number.isInteger(entry?.row) || !isText(entry.original) || !isText(entry.caption)) return false;
  if (!("column" in entry)) return true;
  const texts = [entry.image, entry.column, entry.photo ?? ""];
  return Number.isInteger(entry.nth) && Array.isArray(entry.earlier) && [...texts, ...entry.earlier].every(isText);
}

function entriesIn(text) {
  const list = JSON.parse(text);
  if (!Array.isArray(list)) throw new Error("it is not a list of decisions");
  const bad = list.findIndex((entry) => !isEntry(entry));
  if (bad >= 0) throw new Error(`entry ${bad + 1} is not a decision`);
  const entries = [...list.filter((entry) => "column" in entry), ...upgraded(list.filter((entry) => !("column" in entry)))];
  for (const entry of entries) {
    entry.identity = identityOf(entry, [...entry.earlier, fingerprint(entry.original), fingerprint(entry.caption)]);
  }
  return entries;
}

/** Take in the entries that have a row here, and say what came of them. */
function takeIn(entries) {
  const found = match(entries, inOrder);
  const matched = new Set(found.values());
  const skipped = entries.filter((entry) => !matched.has(entry)).map((entry) => `row ${entry.row} (${entry.image})`);
  if (skipped.length && found.size === 0) throw new Error("none of its decisions is about these photos and captions");

  const changes = [];
  for (const [row, entry] of found) {
    const isLater = entry.identity.captions.includes(fingerprint(captionOf(row)));
    if (isTyped(row) && !isLater) continue;
    changes.push([row, decisionFor(row, entry.caption, entry.typed, fingerprint(entry.original)), entry]);
  }
  decide(changes);
  for (const [row, decision, entry] of changes) {
    row.record.known = [...new Set([...entry.identity.captions, ...row.record.known])];
    set(row, decision, true);
    redraw(row);
  }
  save();

  const said = [`Imported ${plural(changes.length, "decision")}.`];
  if (found.size > changes.length) said.push(`Kept ${plural(found.size - changes.length, "caption")} that you typed here.`);
  const more = skipped.length > 5 ? ` and ${count(skipped.length - 5)} more` : "";
  if (skipped.length) said.push(`Skipped, as no row here matches: ${skipped.slice(0, 5).join(", ")}${more}.`);
  return said.join(" ");
}

async function importDecisions() {
  const [file] = byId("file").files;
  try {
    const entries = entriesIn(await file.text());
    stopTyping();
    say(takeIn(entries), 12);
  } catch (error) {
    say(`Nothing imported from ${file.name}: ${error instanceof SyntaxError ? "it is not JSON" : error.message}.`, 12);
  }
  byId("file").value = ""; // or choosing the same file again would do nothing
}
