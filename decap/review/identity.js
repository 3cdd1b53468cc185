// Which row a decision belongs to. identity.py has the same rules for --reviewed, and explains them.
"use strict";

const CRC_TABLE = Array.from({ length: 256 }, (_, crc) => {
  for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  return crc;
});
const LIKENESSES = [(it) => `${it.image} ${it.nth}`, (it) => it.image, (it) => it.photo];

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
function identityOf({ photo, column, image, nth }, captions) {
  return { photo: photo || null, column: fingerprint(column), image: fingerprint(image), nth, captions };
}

/** The decision of each row that has one. Both kinds have an `identity`, and the rows come in the input's order. */
function match(decisions, rows, fits = () => true) {
  const found = new Map();
  let left = decisions;
  for (const likeness of LIKENESSES) {
    if (left.length === 0) break;
    const keyOf = (it, caption) => `${likeness(it)} ${it.column} ${caption}`;
    const free = new Map();
    for (const row of rows) {
      if (found.has(row) || likeness(row.identity) === null) continue;
      const key = keyOf(row.identity, row.identity.captions[0]);
      if (!free.has(key)) free.set(key, []);
      free.get(key).push(row);
    }
    left = left.filter((decision) => {
      const isFit = (row) => !differ(decision.identity, row.identity) && fits(decision, row);
      const lists = decision.identity.captions.map((caption) => free.get(keyOf(decision.identity, caption)) ?? []);
      const [first] = lists.flatMap((alike) => alike.find(isFit) ?? []).sort((a, b) => a.row - b.row);
      if (!first) return true;
      const alike = lists.find((alike) => alike.includes(first));
      alike.splice(alike.indexOf(first), 1);
      found.set(first, decision);
      return false;
    });
  }
  return found;
}

function differ(one, other) {
  return one.photo && other.photo && one.photo !== other.photo;
}
