// A tool call: its arguments, its reply and what it changed.

import { badge, toneOf } from "./components.js";
import { h } from "./dom.js";
import { canonical, childOf, isBranch, json, seconds, shorten, spaced } from "./format.js";
import { marked } from "./search.js";
import { changesBox } from "./state.js";
import { hasLines, isLongText, lines, reply, SHORT, tree } from "./values.js";

// Arguments that differ from those of `other` are marked. `show` turns a value into text.
export function signature({ tool, arguments: given, raw_arguments: raw }, { other, words = [], show = json } = {}) {
  const name = h("b", marked(tool, words));
  if (raw) return [h("code", name), reply(raw, { words, isRaw: true })];
  const entries = Object.entries(given ?? {});
  const isLong = json(given ?? {}).length > SHORT || hasLines(given);
  const listed = entries.map(([key, value], at) => {
    const differs = other?.tool === tool && (childOf(other.arguments, key) === undefined || canonical(other.arguments[key]) !== canonical(value));
    const label = h("span.muted", marked(key, words), "=");
    const isBlock = isLongText(value) || hasLines(value) || (isBranch(value) && json(value).length > 2 * SHORT);
    if (isBlock) return h("div.argument", { key }, differs ? h("mark", label) : label, typeof value === "string" ? lines(value, { words }) : tree(value, { words }));
    const short = [label, h(differs ? "mark" : "span", marked(show(value), words))];
    return isLong ? h("div.argument", { key }, short) : [at > 0 && ", ", short];
  });
  return h("div.signature", name, isLong ? listed : ["(", listed, ")"]);
}

// A label does not hide the grade that it replaced.
export function reasonOf({ verdict, reason, source, overruled }) {
  const own = [reason, source === "judge" && " (judge)"];
  if (!overruled?.verdict || overruled.verdict === "ungraded") return own;
  return [own, overruled.verdict === verdict ? ": " : `; it was graded ${spaced(overruled.verdict)}: `, reasonOf(overruled)];
}

export const hasFailed = (call) => Boolean(call.error || call.failure);
export const failureBadges = (call) => [call.error && badge(call.error), call.failure && badge(call.failure), call.injected && badge(`injected ${call.injected}`)];
export const callInBrief = (call) => h("code", h("b", call.tool), " ", shorten(Object.values(call.arguments).map((value) => (typeof value === "string" ? value : json(value))).join(", ").replace(/\s+/g, " "), 70));

// Marks the step, message or reply with this number, if the failure began there.
export function rootMark(number, { root }) {
  return root && root.message === number && h("div.root.line", h("span.badge.root", `Began here, with the ${root.party}`), h("span.grow", root.reason));
}

export function replyBox(call, view) {
  const { words, isRaw } = view;
  return [
    h("div.result", h("span", { "aria-label": "result" }, "↳"), h("div.grow", failureBadges(call),
      call.result ? reply(call.result, { words, isRaw, withEnd: hasFailed(call) }) : call.result === null ? "no reply" : "(empty)")),
    rootMark(call.number, view),
    changesBox(call, view.attempt, view.base),
  ];
}

// `view` is described at `conversation`. `rest` takes the place of the reply.
export function callBox(call, view, { showsGrade = false, rest } = {}) {
  const { words } = view;
  const unlike = view.differences?.get(call);
  return h(`div.call${hasFailed(call) ? ".failed" : ""}`, { "data-call": call.id },
    unlike && h("div.how-unlike", `≠ ${unlike.how}`),
    h("div.line.top", h("div.grow", signature(call, { words, other: unlike?.other })), showsGrade && call.verdict && badge(call.verdict),
      call.seconds !== null && h("span.facts", seconds(call.seconds))),
    showsGrade && call.reason && h(`div.reason.${toneOf(call.verdict)}`, reasonOf(call)),
    rest || replyBox(call, view));
}
