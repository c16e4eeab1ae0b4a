// What differs between two values, shown around the place where it does.

import { h } from "./dom.js";
import { canonical, childOf, isBranch, json, keysOf, shorten } from "./format.js";
import { aligned } from "./sequences.js";
import { excerpt, isNear, SHORT } from "./values.js";

const CONTEXT = 30; // characters
const MOST_FIELDS = 20;

export const tokensOf = (text) => text.match(/[\p{L}\p{N}]+(?:[.,'’]\p{N}+)*|\s+|./gsu) ?? [];

// One line, with what was taken out and put in. Long stretches that stay are cut short.
function wordDifference(before, after) {
  const changes = []; // each with the text that was kept before it
  let kept = "";
  for (const { isSame, left, right } of aligned(tokensOf(before), tokensOf(after))) {
    const [taken, put, last] = [left.join(""), right.join(""), changes.at(-1)];
    if (isSame) kept += taken;
    else {
      // Changes with hardly anything between them read better as one.
      if (last && kept.length <= 3) Object.assign(last, { taken: last.taken + kept + taken, put: last.put + kept + put });
      else changes.push({ kept, taken, put });
      kept = "";
    }
  }
  const ends = (text, head, tail) => (text.length > head + tail + 10 ? `${text.slice(0, head)}…${text.slice(text.length - tail)}` : text);
  return [changes.map((each, at) => [ends(each.kept, at ? CONTEXT : 0, CONTEXT), each.taken && h("del", ends(each.taken, SHORT, SHORT)), each.put && h("ins", ends(each.put, SHORT, SHORT))]),
    ends(kept, CONTEXT, 0)];
}

function lineDifference(before, after) {
  const signed = (sign, rows) => rows.map((row) => [sign, row]);
  const rows = aligned(before.split("\n"), after.split("\n"))
    .flatMap(({ isSame, left, right }) => (isSame ? signed(" ", left) : [...signed("-", left), ...signed("+", right)]));
  let changed = 0;
  const isEarly = rows.map(([sign]) => sign !== " " && changed++ < 40);
  return excerpt(rows, (at) => isNear(isEarly, at), ([sign, row], key) => h(`div.row${{ "-": ".removed", "+": ".added", " ": "" }[sign]}`, { key }, `${sign} ${row}`));
}

// For each place in which two branches differ: its path and both values. Items that only moved along do not differ.
function differingFields(before, after, path = "") {
  if (!(isBranch(before) && isBranch(after)) || Array.isArray(before) !== Array.isArray(after)) {
    return before !== undefined && after !== undefined && canonical(before) === canonical(after) ? [] : [[path, before, after]];
  }
  if (!Array.isArray(before)) {
    return [...new Set([...keysOf(before), ...keysOf(after)])].flatMap((key) => differingFields(childOf(before, key), childOf(after, key), `${path}/${key}`));
  }
  return aligned([...before.entries()], [...after.entries()], ([, item]) => canonical(item)).filter((part) => !part.isSame)
    .flatMap(({ left, right }) => (left.length > right.length ? left : right).flatMap(([index], at) => differingFields(left[at]?.[1], right[at]?.[1], `${path}/${index}`)));
}

// `undefined` stands for no value.
export function difference(before, after, show = json) {
  if (before === undefined) return ["added ", h("ins", shorten(show(after), 2 * SHORT))];
  if (after === undefined) return ["removed ", h("del", shorten(show(before), 2 * SHORT))];
  const texts = [show(before), show(after)];
  const areStrings = typeof before === "string" && typeof after === "string";
  if (areStrings && `${before}${after}`.includes("\n")) return lineDifference(before, after);
  const areComparable = areStrings || (isBranch(before) && isBranch(after) && Array.isArray(before) === Array.isArray(after));
  if (texts.some((text) => text.length <= SHORT / 2) || !areComparable) return [h("del", shorten(texts[0], 2 * SHORT)), " → ", h("ins", shorten(texts[1], 2 * SHORT))];
  const fields = areStrings ? [] : differingFields(before, after);
  if (!fields.length) return wordDifference(...texts);
  return excerpt(fields, (at) => at < MOST_FIELDS, ([path, ...both], key) => h("div.row", { key }, path, " ", difference(...both, show)));
}
