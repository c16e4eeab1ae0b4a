// Components that several views share. Each status has a sign as well as a colour.

import { fill, h, href } from "./dom.js";
import { number, spaced } from "./format.js";
import { isLeftOut } from "./source.js";

export const SIGNS = { good: "✓", bad: "✕", warn: "!", plain: "?" };
export const PASSING = ["useful", "valid", "recovered"];
export const FAULTS = ["wrong_tool", "wrong_arguments", "policy", "redundant", "unneeded", "skipped_tool"];

export function toneOf(word) {
  if ([...PASSING, "passed", "pass", "met", "better"].includes(word)) return "good";
  if ([...FAULTS, "wrong", "failed", "fail", "unmet", "worse"].includes(word)) return "bad";
  return ["unscored", "ungraded"].includes(word) ? "plain" : "warn";
}

export const badge = (word, tone = toneOf(word)) =>
  h(`span.badge.${tone}`, h("span", { "aria-hidden": "true" }, SIGNS[tone]), spaced(word));
export const provisionalMark = (isProvisional) => Boolean(isProvisional) && badge("provisional");
export const card = (title, ...content) => h("section.card", title && h("h2", title), content);
export const note = (...content) => h("p.muted", content);
export const heading = (title, ...detail) => h("div.heading", h("h1", title), h("p.muted", detail));

export function table(columns, rows, numeric = []) {
  const cells = (tag, row) => h("tr", row.map((cell, at) => h(numeric.includes(at) ? `${tag}.numeric` : tag, cell)));
  const body = h("tbody", rows.map((row) => cells("td", row)));
  return h("div.scroll", h("table", columns && h("thead", cells("th", columns)), body));
}

// A table or a list of notes, as the terminal prints it.
export function block(each) {
  if (each.kind === "Table") {
    const rows = table(each.labelled && each.columns, each.rows, each.numeric);
    rows.classList.add("named-rows");
    return card(each.title, rows, each.footer && note(each.footer));
  }
  if (each.kind === "Diff") {
    const tones = { "-": "removed", "+": "added" };
    return card(each.title, each.lines.map((line) => h(`div.diff.${tones[line[0]] ?? "muted"}`, line)));
  }
  const items = h("ul", each.items.map((item) => h("li", item)));
  return h(each.warn ? "section.card.banner.warn" : "section.card", each.title && h("h2", each.title), items);
}

// One attempt as a square that leads to its trace.
export function cell(run, task, trial, status, { dimmed = false, current = false } = {}) {
  if (!status) return h("span.cell.missing", { title: `trial ${trial}: missing` }, "·");
  const leftOut = isLeftOut(run, task, trial);
  const label = `${task}, trial ${trial}: ${status}${leftOut ? ", trace left out" : ""}`;
  const attributes = { href: href("trace", { run, task, trial }), title: label, "aria-label": label };
  const spec = `a.cell.${toneOf(status)}${dimmed ? ".dimmed" : ""}${leftOut ? ".left-out" : ""}`;
  return h(spec, { ...attributes, "aria-current": current && "page" }, SIGNS[toneOf(status)]);
}

export const cells = (run, { task, statuses }) =>
  h("span.cells", statuses.map((status, trial) => cell(run, task, trial, status)));

// The first items of a long list, and a button for the next ones.
export function inPortions(items, first, render, further = 50) {
  const list = h("div");
  let shown = 0;
  const more = h("button.more", { type: "button", onclick: extend });
  function extend() {
    const start = shown;
    shown += shown ? further : first;
    list.append(...items.slice(start, shown).map(render));
    fill(more, `Show more (${number(Math.max(items.length - shown, 0))} left)`).hidden = shown >= items.length;
  }
  extend();
  return [list, more];
}

// A placeholder for content that is still loading.
export function later(promise, waiting) {
  const holder = h("div", { "aria-busy": "true" }, note(waiting));
  promise.catch((error) => note(error.message)).then((content) => fill(holder, content).removeAttribute("aria-busy"));
  return holder;
}
