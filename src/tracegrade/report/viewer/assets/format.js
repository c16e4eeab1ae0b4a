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
export const isMarker = (key) => key === "$py:keys" || key === "$py:class";
export function untagged(value) {
  const keys = typeof value === "object" && value !== null && !Array.isArray(value) ? Object.keys(value) : [];
  if (keys.length !== 1 || !keys[0].startsWith("$py:") || isMarker(keys[0])) return value;
  return keys[0] === "$py:enum" ? untagged(value[keys[0]][1]) : value[keys[0]];
}
export const json = (value, indent) => JSON.stringify(value, (key, item) => (isMarker(key) ? undefined : untagged(item)), indent) ?? "null";
