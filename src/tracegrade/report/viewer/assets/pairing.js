// Aligns two attempts by their calls, whatever was said between them and however the calls were grouped into steps.

import { memoized } from "./dom.js";
import { canonical } from "./format.js";
import { aligned } from "./sequences.js";
import { messagesAfter } from "./steps.js";

const keyOf = memoized((call) => canonical([call.tool, call.raw_arguments ?? call.arguments, call.injected]));

// Each call with its step. Parallel calls have no order, so they take the one that they have in `model`.
function callsOf(attempt, model) {
  const keys = model.map(({ key }) => key);
  let reached = 0;
  return attempt.steps.flatMap((step) => {
    const placeOf = ({ key }) => (keys.includes(key, reached) ? keys.indexOf(key, reached) : keys.length);
    const calls = step.calls.map((call) => ({ call, step, key: keyOf(call) })).sort((a, b) => placeOf(a) - placeOf(b));
    for (const { key } of calls) reached += keys[reached] === key ? 1 : 0;
    return calls;
  });
}

// The calls to set side by side: equal ones and, between those, calls to the same tool.
// `differences` gets each call that has no equal.
function pairedCalls(attempts, differences) {
  const left = callsOf(attempts[0], callsOf(attempts[1], []));
  const right = callsOf(attempts[1], left);
  const parts = aligned(left, right, ({ key }) => key).flatMap((part) => (part.isSame ? part : aligned(part.left, part.right, ({ call }) => call.tool)));
  const pairs = parts.filter((part) => part.isSame).map((part) => [part.left[0], part.right[0]]);
  for (const [one, two] of pairs.filter(([one, two]) => one.key !== two.key)) {
    for (const [{ call }, other] of [[one, two], [two, one]]) {
      const how = call.injected === other.call.injected ? `other arguments than step ${other.step.index} of the other trial` : "an injected fault in one trial";
      differences.set(call, { how, other: other.call });
    }
  }
  const alone = ["left", "right"].map((side) => parts.flatMap((part) => (part.isSame ? [] : part[side])));
  for (const [side, calls] of alone.entries()) {
    const theirs = new Set(alone[1 - side].map(({ key }) => key));
    for (const { call, key } of calls) differences.set(call, { how: theirs.has(key) ? "in another order" : "only in this trial" });
  }
  // Where both sides first do something else, those two calls are shown together, whatever their tools.
  const first = left.findIndex(({ call }) => differences.has(call));
  const isFork = first >= 0 && first === right.findIndex(({ call }) => differences.has(call));
  return isFork ? pairs.toSpliced(first, 0, [left[first], right[first]]) : pairs;
}

// `rows` are pairs of steps, of which one may be missing. `parting` is the first row with a call that has no equal.
// `differences` has, for a call, `how` it differs; and for a call, a step or a message, the `other` to mark it against.
export const pairing = memoized((one, two) => {
  const differences = new Map();
  const anchors = new Map();
  for (const [left, right] of pairedCalls([one, two], differences)) {
    if (!anchors.has(left.step) && !anchors.has(right.step)) anchors.set(left.step, left.step).set(right.step, left.step);
  }
  const zip = (left, right) => (left.length > right.length ? left : right).map((_, at) => [left[at], right[at]]);
  const kindOf = (step) => (!step.calls.length ? "message" : step.calls.every((call) => differences.has(call)) ? "unlike" : step);
  const rows = aligned(one.steps, two.steps, (step) => anchors.get(step) ?? step)
    .flatMap((part) => (part.isSame ? part : aligned(part.left, part.right, kindOf)))
    .flatMap(({ isSame, left, right }) => (isSame ? zip(left, right) : [...zip(left, []), ...zip([], right)]));
  for (const [left, right] of [[{ index: 0 }, { index: 0 }], ...rows].filter((row) => row.every(Boolean))) {
    const said = (attempt, step, role) => messagesAfter(attempt, step.index).filter((message) => message.text && message.role === role);
    const messages = ["system", "user"].flatMap((role) => zip(said(one, left, role), said(two, right, role)));
    for (const [mine, theirs] of [[left, right], ...messages].filter((pair) => pair.every(Boolean))) {
      differences.set(mine, { other: theirs }).set(theirs, { other: mine });
    }
  }
  return { rows, differences, parting: rows.find((row) => row.some((step) => step?.calls.some((call) => differences.has(call)))) };
});
