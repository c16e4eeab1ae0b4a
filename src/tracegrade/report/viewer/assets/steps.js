// The conversation: messages, steps and calls.

import { badge, inPortions, provisionalMark, toneOf } from "./components.js";
import { fill, folded, h } from "./dom.js";
import { count, isMarker, json, money, seconds, shorten } from "./format.js";
import { parse } from "./source.js";

const LONG_TEXT = 600;
const LONG_RESULT = 150;

function prose(text) {
  const element = h("div.prose", shorten(text, LONG_TEXT));
  if (text.length > LONG_TEXT) element.append(" ", h("button.inline", { type: "button", onclick: () => fill(element, text) }, "Show all"));
  return element;
}

function indented(text) {
  try {
    return json(parse(text), 2);
  } catch {
    return text;
  }
}

export function clipped(text, most = LONG_RESULT) {
  return text.length <= most ? h("code", text) : folded(h("code", shorten(text.replace(/\s+/g, " "), most)), () => h("pre", indented(text)));
}

// Arguments that differ from those of `other` are marked.
export function signature({ tool, arguments: given, raw_arguments: raw }, other) {
  const text = raw ?? json(given ?? {});
  const gap = text.length > LONG_RESULT ? "\n  " : ""; // a long call gets a line for each argument
  const listed = Object.entries(given ?? {}).map(([name, value], at) => {
    const differs = other?.tool === tool && json(other.arguments[name]) !== json(value);
    return [at > 0 && ", ", gap, h("span.muted", `${name}=`), h(differs ? "mark" : "span", json(value))];
  });
  if (text.length > 2 * LONG_TEXT) return [h("code", h("b", tool)), clipped(text, LONG_TEXT)];
  return h("code.signature", h("b", tool), "(", raw ?? listed, ")");
}

function changeLine({ op, path, before, after }) {
  const brief = (value) => shorten(json(value), 200);
  const what = { add: ["added ", h("ins", brief(after))], remove: ["removed ", h("del", brief(before))],
    replace: [h("del", brief(before)), " → ", h("ins", brief(after))] }[op];
  return h("div.change", h("code", path, "  ", what));
}

function callBox(call, isAlone) {
  const tone = call.verdict ? toneOf(call.verdict) : "plain";
  return h("div.call", { "data-call": call.id },
    h("div.line", h("div.grow", signature(call)), !isAlone && call.verdict && badge(call.verdict),
      call.seconds !== null && h("span.facts", seconds(call.seconds))),
    !isAlone && call.reason && h(`div.reason.${tone}`, call.reason),
    h("div.result", h("span", { "aria-label": "result" }, "↳"), call.error && badge(call.error), call.injected && badge(`injected ${call.injected}`),
      h("div.grow", call.result === null ? "no reply" : clipped(call.result))),
    call.changes?.length > 0 && h("div.changes", inPortions(call.changes.filter(({ path }) => !isMarker(path.split("/").at(-1))), 8, changeLine)));
}

function messageBox(message) {
  if (message.role === "system") return h("div.policy", folded("Policy prompt", () => h("div.prose", message.text)));
  return h("div.message", h("div.facts", h("b", "User"), ` · turn ${message.turn}`), prose(message.text), message.calls.map((call) => callBox(call, true)));
}

function stepBox(attempt, step) {
  const { verdict, calls, usage } = step;
  const isAlone = calls.length === 1 && calls[0].reason === step.reason;
  const isUnsaid = Boolean(step.agent && step.reasoning && !step.text && !calls.length);
  const facts = [
    calls.length > 1 && `${calls.length} parallel calls`,
    step.seconds !== null && seconds(step.seconds),
    usage.tokens !== null && count(usage.tokens, "token"),
    usage.cost !== null && money(usage.cost),
  ];
  const reason = step.reason && (calls.length < 2 || step.source === "label") && [step.reason, step.source === "judge" && " (judge)"];
  return h(`article.step.${verdict ? toneOf(verdict) : "plain"}`, { tabindex: -1, "data-step": step.index },
    h("div.line", h("b", `Step ${step.index}`), step.agent && h("span.tag.agent", step.agent), h("span.marks"), verdict && badge(verdict),
      provisionalMark(step.source === "judge" && attempt.judge?.steps_provisional), step.flags.map((flag) => badge(flag)),
      h(`span.grow.reason.${verdict ? toneOf(verdict) : "plain"}`, { title: step.source && `Source: ${step.source}` }, reason),
      h("span.facts", facts.filter(Boolean).join(" · "))),
    isUnsaid && [h("div.facts", "Not said to the user"), prose(step.reasoning)],
    !isUnsaid && step.reasoning && folded("Reasoning", () => h("div.prose.muted", step.reasoning)),
    !isUnsaid && (step.text || !calls.length) && prose(step.text || "(an empty reply)"),
    calls.map((call) => callBox(call, isAlone)));
}

// The same conversation, with each sub-agent's steps moved into the call that waited for them.
export function nested(attempt, parts) {
  const calls = new Map();
  return parts.map(([box, messages], at) => {
    if (!box) return messages;
    for (const call of box.querySelectorAll("[data-call]")) calls.set(call.dataset.call, call);
    const result = calls.get(attempt.steps[at - 1].nested_in)?.querySelector(":scope > .result");
    result?.before(box);
    return [!result && box, messages];
  });
}

// For each step from 0, the step and the messages that follow it.
export function conversation(attempt) {
  const told = Map.groupBy(attempt.messages, (message) => message.after_step);
  return [null, ...attempt.steps].map((step, at) => [step && stepBox(attempt, step), (told.get(at) ?? []).map(messageBox)]);
}
