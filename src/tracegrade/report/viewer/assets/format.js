// Numbers and values as text, by the same rules as in the terminal. Unknown is never 0.

// Ties go to the even digit, as in Python, so that a figure reads the same here and there.
function fixed(value, digits) {
  const [whole, decimals] = value.toFixed(digits + 30).split(".");
  const isTie = /^50*$/.test(decimals?.slice(digits) ?? "");
  const kept = whole + (digits ? `.${decimals?.slice(0, digits)}` : "");
  const rounded = isTie && kept.at(-1) % 2 === 0 ? kept : value.toFixed(digits);
  return rounded.replace(/\d+/, (figures) => figures.replace(/\B(?=(\d{3})+$)/g, ","));
}

export function percent(value, digits = 1) {
  if (value === null) return "n/a";
  const text = fixed(value * 100, digits);
  const least = 10 ** -digits;
  if (value > 0 && Number(text) === 0) return `<${fixed(least, digits)}%`;
  return value < 1 && Number(text) === 100 ? `>${fixed(100 - least, digits)}%` : `${text}%`;
}

export function money(value) {
  if (value === null) return "unknown";
  return `$${fixed(value, value >= 1 || value === 0 ? 2 : value >= 0.001 ? 4 : 6)}`;
}

export function number(value) {
  if (value === null) return "unknown";
  if (value >= 100 || Number.isInteger(value)) return fixed(value, 0);
  return value >= 1 ? fixed(value, 1) : String(Number(value.toPrecision(2)));
}

export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
export const fraction = (ratio) => `${number(ratio.numerator)}/${number(ratio.denominator)}`;
export const seconds = (value) => (value < 1 ? `${number(value * 1000)} ms` : `${number(value)} s`);
export const points = (value) => (value === null ? "n/a" : `${value < 0 ? "" : "+"}${fixed(value * 100, 1)}`);
export const scoreText = (value) => (value === null ? "unknown" : value.toFixed(3));
export const interval = (rate) => (rate.value === null ? "nothing is scored" : `${percent(rate.low)} to ${percent(rate.high)}`);
export const spread = (trials) =>
  trials.complete_trials < 2 ? "n/a" : `${percent(trials.min).slice(0, -1)}–${percent(trials.max)}`;
export const perSuccess = (ratio, show = number) => (ratio.denominator ? show(ratio.value) : "n/a");
export const spaced = (name) => name.replaceAll("_", " ");
export const shorten = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

// A value that JSON has no type for is recorded as {"$py:date": "2026-01-05"}, and shown without its tag.
export const isMarker = (key) => ["$py:keys", "$py:class", "$py:order"].includes(key);
const TEXT_TAG = /^\$py:(Decimal|datetime|date|time|timedelta|UUID|Path|bytes|float)$/;
function untagged(value) {
  const keys = typeof value === "object" && value !== null && !Array.isArray(value) ? Object.keys(value) : [];
  if (keys.length !== 1) return value;
  const [tag, content] = [keys[0], value[keys[0]]];
  if (tag === "$py:enum") return Array.isArray(content) && content.length === 2 && typeof content[0] === "string" ? untagged(content[1]) : value;
  return (tag === "$py:set" ? Array.isArray(content) : TEXT_TAG.test(tag) && typeof content === "string") ? content : value;
}
export const json = (value, indent) => JSON.stringify(value, (key, item) => (isMarker(key) ? undefined : untagged(item)), indent) ?? "null";
export const isBranch = (value) => typeof value === "object" && value !== null && untagged(value) === value && !JSON.isRawJSON?.(value);
export const keysOf = (branch) => Object.keys(branch).filter((key) => !isMarker(key));
export const childOf = (branch, key) => (isBranch(branch) && Object.hasOwn(branch, key) ? branch[key] : undefined);

// A whole number past 2^53, such as an id, would otherwise be shown as another number.
export function parse(text) {
  if (!JSON.rawJSON || !/(?<![.\d])\d{16}/.test(text)) return JSON.parse(text);
  const isInexact = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);
  return JSON.parse(text, (_, value, context) => (isInexact(value) ? JSON.rawJSON(context.source) : value));
}

// The object, list or string that a text holds as JSON, if it does. Its numbers stay as they were written.
export function parsed(text) {
  const asWritten = (_, value, context) => (typeof value === "number" && context && context.source !== String(value) ? JSON.rawJSON(context.source) : value);
  try {
    return /^\s*[[{"]/.test(text) ? JSON.parse(text, asWritten) : undefined;
  } catch {
    return undefined;
  }
}

// Equal for values that differ only in the order of their keys.
export function canonical(value) {
  if (Array.isArray(value)) return `[${value.map(canonical)}]`;
  return isBranch(value) ? `{${keysOf(value).sort().map((key) => `${json(key)}:${canonical(value[key])}`)}}` : json(value);
}

const MATCHERS = new Map(Object.entries({
  $absent: () => "(absent)",
  $any_of: (options) => options.map(expectation).join(" or "),
  $accepted: (options) => options.map(expectation).join(" or "),
  $approx: (value, { tolerance }) => `${json(value)} (within ${tolerance})`,
  $regex: (pattern) => `text that matches /${pattern}/`,
  $unordered: (items) => `${expectation(items)} in any order`,
  $added: (fields, { count: times }) => `${times ?? 1} added, with ${expectation(fields)}`,
  $returned: (call, { at }) => `what call ${json(call)} returned${at ? ` at ${at}` : ""}`,
}));

// An expected value, with its matchers in words.
export function expectation(value) {
  if (Array.isArray(value)) return `[${value.map(expectation)}]`;
  if (!isBranch(value)) return json(value);
  const matcher = keysOf(value).find((key) => MATCHERS.has(key));
  return matcher ? MATCHERS.get(matcher)(value[matcher], value) : `{${keysOf(value).map((key) => `${json(key)}:${expectation(value[key])}`)}}`;
}
