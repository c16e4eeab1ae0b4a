// The conversation: messages and steps.
//
// A `view` holds what they are drawn with: the `attempt`, its run's `base` state, the searched `words`, `isRaw`, the
// `selected` step, `select`, the step it `brokeAt`, the `root` if that is elsewhere and, side by side, the `differences`
// from the other attempt.

import { callBox, hasFailed, reasonOf, replyBox, rootMark } from "./calls.js";
import { badge, folded, provisionalMark, toneOf } from "./components.js";
import { h, memoized } from "./dom.js";
import { count, money, seconds, spaced } from "./format.js";
import { prose } from "./markdown.js";
import { holds, isFoundIn } from "./search.js";

export const isFault = (step) => toneOf(step.verdict) === "bad" || step.calls.some(hasFailed);

function messageBox(message, view) {
  const text = () => prose(message, view, view.differences?.get(message)?.other);
  if (message.role === "system") return h("div.policy", folded("Policy prompt", text, { open: holds(message.text, view.words) }));
  return h("div.message", { "data-message": message.number }, h("div.facts", h("b", "User"), ` · turn ${message.turn}`, message.calls.length > 0 && " · the user's own call"),
    message.text && text(), rootMark(message.number, view), message.calls.map((call) => callBox(call, view)));
}

const messagesByStep = memoized((attempt) => Map.groupBy(attempt.messages, (message) => message.after_step));
export const messagesAfter = (attempt, index) => messagesByStep(attempt).get(index) ?? [];
export const messageBoxes = (view, index) => messagesAfter(view.attempt, index).map((message) => messageBox(message, view));

function stepHeader(step, { attempt, brokeAt }) {
  const { verdict, calls, usage } = step;
  const facts = [
    calls.length > 1 && `${calls.length} parallel calls`,
    step.seconds !== null && seconds(step.seconds),
    usage.tokens !== null && count(usage.tokens, "token"),
    usage.cost !== null && money(usage.cost),
    step.reused && "reply reused",
  ];
  const isSaidBelow = step.misstatements?.some((each) => each.reason === step.reason);
  const reason = step.reason && !isSaidBelow && (calls.length < 2 || step.source === "label") && reasonOf(step);
  return h("div.line", h("b", `Step ${step.index}`), step.agent && h("span.tag.agent", step.agent),
    step.index === brokeAt && h("span.badge.solid", "Broke here"), verdict && badge(verdict),
    provisionalMark(step.source === "judge" && attempt.judge?.steps_provisional), step.flags.map((flag) => badge(flag)),
    h(`span.reason.grow.${toneOf(verdict)}`, { title: step.source && `Source: ${step.source}` }, reason),
    h("span.facts", facts.filter(Boolean).join(" · ")));
}

const misstated = (kind) => (kind.includes("_") ? spaced(kind) : `wrong ${kind}`);

function stepContent(step, view, within) {
  const { calls } = step;
  const graded = step.overruled ?? step;
  const showsGrade = calls.length > 1 || (calls[0]?.overruled ?? calls[0])?.reason !== graded.reason;
  const isUnsaid = Boolean(step.agent && step.reasoning && !step.text && !calls.length);
  const reasoning = () => prose({ text: step.reasoning }, view);
  return [
    stepHeader(step, view),
    isUnsaid && [h("div.facts", "Not said to the user"), reasoning()],
    !isUnsaid && step.reasoning && folded("Reasoning", reasoning, { open: holds(step.reasoning, view.words) }),
    step.text.trim() ? prose(step, view, view.differences?.get(step)?.other) : !step.reasoning && !calls.length && h("div.muted", "(an empty reply)"),
    step.misstatements?.map(({ kind, reason }) => h("div.misstatement.line", badge(misstated(kind), "bad"), h("span.reason.bad.grow", reason))),
    rootMark(step.number, view),
    calls.map((call) => callBox(call, view, { showsGrade, rest: within?.(call) })),
  ];
}

// `within` gives what to show in place of a call's reply, if anything.
export function stepBox(step, view, within) {
  const { index } = step;
  const words = isFoundIn(step, view.words) ? view.words : [];
  const [isSelected, isBroken] = [index === view.selected, index === view.brokeAt];
  const inputs = within ? undefined : [step, isSelected, isBroken, view.root?.message, view.root?.reason, words.join("\n"), view.isRaw, view.base.value, view.differences];
  // A click on a sub-agent's step also reaches the step that holds it.
  const onclick = ({ target, currentTarget }) => (target.closest(".step") ?? currentTarget) === currentTarget && view.select(index);
  return h(`article.step.${toneOf(step.verdict)}${isBroken ? ".broken" : ""}`,
    { key: index, inputs, tabindex: -1, "data-step": index, "aria-current": isSelected && "step", onclick },
    () => stepContent(step, { ...view, words }, within));
}

// The steps that each call waited for. Those of no call are under `undefined`. A call's id may be used again later.
export const stepsByCall = memoized(({ steps }) => {
  const latest = new Map();
  return Map.groupBy(steps, (step) => {
    const caller = latest.get(step.nested_in);
    for (const call of step.calls) latest.set(call.id, call);
    return caller;
  });
});

// The whole conversation, with each sub-agent's steps in the call that waited for them.
export function conversation(view) {
  const nested = stepsByCall(view.attempt);
  const box = (step) => stepBox(step, view, step.calls.some((call) => nested.has(call)) ? within : undefined);
  function within(call) {
    const steps = nested.get(call);
    return steps && [h("div.sub-agent", h("div.facts", `Sub-agent, ${count(steps.length, "step")}`), steps.map(box)), replyBox(call, view)];
  }
  const outer = new Set(nested.get(undefined));
  return [messageBoxes(view, 0), view.attempt.steps.map((step) => [outer.has(step) && box(step), messageBoxes(view, step.index)])];
}
