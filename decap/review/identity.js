// Which row a decision belongs to. identity.py has the same rules for --reviewed, and explains them.
"use strict";

const CRC_TABLE = Array.from({ length: 256 }, (_, crc) => {
  for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  return crc;
});
const READINGS = [[0, 2, true], [1, 2, false], [0, 1, false]]; // which of a decision's captions, and whether in its place
const FOR_THE_REST = [[0, Infinity, true], [0, Infinity, false]];

function fingerprint(text) {
  const spaced = text.replace(/[\t-\r ]+/g, " ").replace(/^ | $/g, "");
  let crc = -1;
  for (let i = 0; i < spaced.length; i++) {
    const unit = spaced.charCodeAt(i);
    crc = (crc >>> 8) ^ CRC_TABLE[(crc ^ unit) & 255];
    crc = (crc >>> 8) ^ CRC_TABLE[(crc ^ (unit >>> 8)) & 255];
  }
  return (~crc >>> 0).toString(16).padStart(8, "0");
}

/** Names are only ever compared, so their fingerprints do, and take less storage. */
function identityOf({ photo, column, image, nth, beside }, captions) {
  return { photo: photo || null, column: fingerprint(column), image: fingerprint(image), nth, captions, beside };
}

/** The decision of each row that has one. Both kinds have an `identity`, and the rows come in the input's order. */
function match(decisions, rows, fits = () => true) {
  const found = matchBy("image", decisions, rows, fits);
  const named = groupedBy(({ identity }) => alikeIn("image", identity), rows);
  const renamed = decisions.filter(({ identity }) =>
    identity.photo && (named.get(alikeIn("image", identity)) ?? []).every((row) => differ(identity, row.identity)));
  return new Map([...found, ...matchBy("photo", renamed, rows.filter((row) => !found.has(row)), fits)]);
}

function groupedBy(keyOf, list) {
  const groups = new Map();
  for (const item of list) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

function alikeIn(field, identity) {
  return `${identity[field]} ${identity.column}`;
}

function matchBy(field, decisions, rows, fits) {
  const alike = groupedBy(({ identity }) => alikeIn(field, identity), rows);
  const found = new Map();
  for (const [key, group] of groupedBy(({ identity }) => alikeIn(field, identity), decisions)) {
    const wanted = [...group, ...undecided(group)].sort((a, b) => a.identity.nth - b.identity.nth);
    const place = (placed, reading) => placedBy(reading, wanted, alike.get(key) ?? [], placed, fits);
    const best = READINGS.map((reading) => place([], reading)).reduce((a, b) => (b.size > a.size ? b : a));
    for (const [row, decision] of FOR_THE_REST.reduce(place, best)) {
      if (!decision.isStandIn) found.set(row, decision);
    }
  }
  return found;
}

function undecided(group) {
  const decided = new Set(group.map(({ identity }) => identity.nth));
  const standIns = new Map();
  for (const { identity } of group) {
    for (const [nth, caption] of identity.beside ?? []) {
      if (!decided.has(nth)) standIns.set(nth, { isStandIn: true, identity: { ...identity, captions: [caption, caption], nth } });
    }
  }
  return standIns.values();
}

function placedBy([from, to, inPlace], wanted, rows, earlier, fits) {
  const placed = new Map(earlier);
  const done = new Set(placed.values());
  const free = rows.filter((row) => !placed.has(row));
  for (const decision of wanted.filter((decision) => !done.has(decision))) {
    const held = decision.identity.captions.slice(from, to);
    const index = free.findIndex((row) => held.includes(row.identity.captions[0]) && !differ(decision.identity, row.identity)
      && (row.identity.nth === decision.identity.nth || !inPlace) && (decision.isStandIn || fits(decision, row)));
    if (index >= 0) placed.set(...free.splice(index, 1), decision);
  }
  return placed;
}

function differ(one, other) {
  return one.photo && other.photo && one.photo !== other.photo;
}
