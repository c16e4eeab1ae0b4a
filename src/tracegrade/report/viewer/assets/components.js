// Components that several views share. Each status has a sign as well as a colour.

import { href, route } from "./address.js";
import { h } from "./dom.js";
import { number, spaced } from "./format.js";
import { isLeftOut, server } from "./source.js";

export const SIGNS = { good: "✓", bad: "✕", warn: "!", plain: "?" };
export const PASSING = ["useful", "valid", "recovered"];
export const FAULTS = ["wrong_tool", "wrong_arguments", "policy", "redundant", "unneeded", "skipped_tool"];

export function toneOf(word) {
  if ([...PASSING, "passed", "pass", "met", "better"].includes(word)) return "good";
  if ([...FAULTS, "wrong", "failed", "fail", "unmet", "worse"].includes(word)) return "bad";
  return [null, "unscored", "ungraded"].includes(word) ? "plain" : "warn";
}

export const badge = (word, tone = toneOf(word)) =>
  h(`span.badge.${tone}`, h("span", { "aria-hidden": "true" }, SIGNS[tone]), spaced(word));
export const provisionalMark = (isProvisional) => Boolean(isProvisional) && badge("provisional");
export const note = (...content) => h("p.muted", content);
export const heading = (title, ...detail) => h("div.heading", h("h1", title), h("p.muted", detail));
export const button = (content, onclick, spec = "button") => h(spec, { type: "button", onclick }, content);
export const withKey = (text, key) => [text, " ", h("kbd", key)];

// The first part of the title tells a card from its neighbours.
export const card = (title, ...content) => h("section.card", { key: [title].flat()[0] }, title && h("h2", title), content);
export const banner = (tone, title, ...content) => h(`section.banner.card.${tone}`, title && h("h2.verdict", title), content);

// One of tracegrade's own messages, in which backticks enclose a command.
export const sentence = (text) => text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? h("code.inline", part) : part));

export const waiting = (text) => (server.lostAt ? note("This was not loaded before the server stopped.") : h("p.waiting.muted", { "aria-busy": "true" }, text));

// Marks what was computed from an earlier state of its run. `document` is a result of `use`.
export const staleMark = (document) => document.isStale && h("span.stale", "out of date", !server.lostAt && ", updating");

// A row is a list of cells, or {key, cells} where rows may come and go.
export function table(columns, rows, numeric = [], spec = "table") {
  const line = (tag, { key, cells }) => h("tr", { key }, cells.map((cell, at) => h(numeric.includes(at) ? `${tag}.numeric` : tag, cell)));
  const body = h("tbody", rows.map((row) => line("td", Array.isArray(row) ? { cells: row } : row)));
  return h("div.scroll", h(spec, columns && h("thead", line("th", { cells: columns })), body));
}

export const diffLines = (lines) => lines.map((line) => h(`div.diff.${{ "- ": "removed", "+ ": "added" }[line.slice(0, 2)] ?? "muted"}`, line));

// A table or a list of notes, as the terminal prints it.
export function block(each) {
  if (each.kind === "Table") {
    return card(each.title, table(each.labelled && each.columns, each.rows, each.numeric, "table.named-rows"), each.footer && note(sentence(each.footer)));
  }
  if (each.kind === "Diff") return card(each.title, diffLines(each.lines));
  const items = h("ul", each.items.map((item) => h("li", sentence(item))));
  return h(each.warn ? "section.card.banner.warn" : "section.card", { key: each.title }, each.title && h("h2", each.title), items);
}

// One attempt as a square that leads to its trace.
export function cell(run, task, trial, status, { dimmed = false, current = false, find, within = route().values.within } = {}) {
  if (!status) return h("span.cell.missing", { title: `trial ${trial}: missing` }, "·");
  const leftOut = isLeftOut(run, task, trial);
  const label = `${task}, trial ${trial}: ${status}${leftOut ? ", trace left out" : ""}`;
  const attributes = { key: trial, href: href("trace", { run, task, trial, find, within }), title: label, "aria-label": label };
  const spec = `a.cell.${toneOf(status)}${dimmed ? ".dimmed" : ""}${leftOut ? ".left-out" : ""}`;
  return h(spec, { ...attributes, "aria-current": current && "page" }, SIGNS[toneOf(status)]);
}

export const cells = (run, { task, statuses }) =>
  h("span.cells", statuses.map((status, trial) => cell(run, task, trial, status)));

// The first items of a long list, and a button for the next ones. `around` puts those that are shown in a frame.
export function inPortions(items, first, render, { further = 50, around = (shown) => shown } = {}) {
  return h("div.portions", (state) => {
    const shown = first + (state.more ?? 0);
    const extend = () => { state.more = (state.more ?? 0) + further; };
    return [around(items.slice(0, shown).map((each) => render(each))),
      shown < items.length && button(`Show more (${number(items.length - shown)} left)`, extend, "button.more")];
  });
}

// A <details> whose content is built only while it is open. The reader's choice holds while `open` is as it was then.
export function folded(summary, content, { open = false, key } = {}) {
  return h("details", { key }, (choices) => {
    const isOpen = choices[open] ?? open;
    const toggle = (event) => {
      event.preventDefault();
      choices[open] = !isOpen;
    };
    return [{ open: isOpen && "" }, h("summary", { onclick: toggle }, typeof summary === "function" ? summary(isOpen) : summary), isOpen && h("div", content())];
  });
}

export const searchBox = (attributes, value, change) =>
  h("input", { type: "search", ...attributes, value: value ?? "", oninput: (event) => change(event.target.value) });

// Each choice is a value and its text.
export const select = (attributes, choices, chosen, change) =>
  h("select", { ...attributes, value: chosen ?? "", onchange: (event) => change(event.target.value) },
    choices.map(([value, text]) => h("option", { key: value, value }, text)));
