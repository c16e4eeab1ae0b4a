// The task-by-trial grid, with its filters. Only one page of rows is ever in the document.

import { amend, href } from "./address.js";
import { button, card, cell, note, searchBox, select, sentence, staleMark, table, waiting } from "./components.js";
import { h, memoized } from "./dom.js";
import { count, fraction, shorten } from "./format.js";
import { runHeading } from "./progress.js";
import { hasCauses } from "./queue.js";
import { marked, searchTraces, wordsOf } from "./search.js";
import { isLeftOut, isServed, need, use } from "./source.js";

const CELLS_A_PAGE = 1000;
const MOST_ROWS = 100;
const FILTERS = ["q", "status", "tag", "tool", "cause", "detail", "rule", "day", "broken"];

const slotKey = (task, trial) => `${trial} ${task}`;
const bySlot = memoized((slots) => new Map(slots.map(([task, trial, text]) => [slotKey(task, trial), text])));
const slotsOf = (groups) => groups.flatMap((group) => group.attempts.map(({ task, trial }) => [task, trial]));
const causesOf = memoized(({ queue }, cause, detail) => new Map(queue.map((group) =>
  [group.cause, slotsOf(detail && group.cause === cause ? group.details.filter((each) => each.detail === detail) : [group])])));
const change = (name) => (value) => amend({ page: null, ...(name === "cause" && { detail: null }), [name]: value });

// What the filters read. Without `forMenus`, only the documents of those that are in use are loaded.
function sourcesOf(index, filters, forMenus) {
  const { run } = filters;
  const words = wordsOf(filters.q);
  const searches = words.map((word) => searchTraces(run, index, word));
  const documents = {
    tool: forMenus || filters.tool ? use("tools", run) : {},
    cause: hasCauses(index) && (forMenus || filters.cause) ? use("explain", run) : { value: { queue: [] } },
  };
  // For each tool, cause, day and broken rule, its attempts.
  const members = {
    tool: new Map(Object.entries(documents.tool.value?.tools ?? {})), day: new Map(index.groups.day), broken: new Map(index.groups.broken),
    cause: documents.cause.value ? causesOf(documents.cause.value, filters.cause, filters.detail) : new Map(),
  };
  const inUse = Object.keys(documents).filter((name) => filters[name]).map((name) => documents[name]);
  return { words, searches, members, inUse };
}

// The filters as a trace's address carries them, so that labelling goes on within them.
const withinOf = (filters) => String(new URLSearchParams(FILTERS.filter((name) => filters[name]).map((name) => [name, filters[name]])));

const slotsIn = (tasks, { q }) => tasks.flatMap(({ task, matches, unlabelled }) =>
  matches.flatMap((each, trial) => (each ? [{ task, trial, isUnlabelled: unlabelled.includes(trial), find: each.excerpt && q }] : [])));
const unfiltered = memoized((index) => slotsIn(matching(index, {}, {}, [], []), {}));

// The attempts that pass the filters in `within`, or null while these are loading.
export function attemptsWithin(run, within) {
  const [index] = need(["run", run]);
  if (!within) return unfiltered(index);
  const filters = { ...Object.fromEntries(new URLSearchParams(within)), run };
  const { words, searches, members, inUse } = sourcesOf(index, filters, false);
  return [...inUse, ...searches].every((each) => each.value || each.error) ? slotsIn(matching(index, filters, members, words, searches), filters) : null;
}

export function attemptsView(filters) {
  const [index] = need(["run", filters.run]);
  const { words, searches, members, inUse } = sourcesOf(index, filters, true);
  const menu = (name, choices, noun = name) => (choices.length > 0 || Boolean(filters[name])) && select({ id: `filter-${name}`, "aria-label": noun },
    [["", `Any ${noun}`], ...[...new Set([...choices, filters[name]].filter(Boolean))].map((choice) => [choice, choice])], filters[name], change(name));
  const controls = h("div.controls",
    searchBox({ id: "search", placeholder: "Search tasks, tags, faults and traces  ( / )", "aria-label": "Search" }, filters.q, change("q")),
    menu("status", ["passed", "failed", "flaky", "errored", "unscored", "missing", "labelled", "unlabelled", !isServed && "left out"]),
    menu("tag", index.tasks.flatMap((task) => task.tags).sort()),
    menu("tool", [...members.tool.keys()]), menu("cause", [...members.cause.keys()]),
    menu("day", members.day.size > 1 ? [...members.day.keys()] : []), menu("broken", [...members.broken.keys()], "broken rule"),
    filters.detail && button(`Only ${filters.detail} ✕`, () => change("detail")(null)),
    filters.rule && button(`Only the tasks at fault in ${filters.rule} ✕`, () => change("rule")(null)));
  const needed = [...inUse, ...searches];
  const isSearching = searches.some((each) => !each.value && !each.error);
  const status = [isSearching && waiting("Searching the traces…"), inUse.some((each) => each.value?.is_partial) && waiting("More failures are being explained…"),
    staleMark({ isStale: needed.some((each) => each.isStale) }), needed.map((each) => each.error && note(sentence(each.error)))];
  const isWaiting = inUse.some((each) => !each.value && !each.error);
  return [runHeading(index), card(null, controls, isWaiting ? waiting("Loading…") : gridPage(matching(index, filters, members, words, searches), filters, words, status))];
}

// The tasks with an attempt that passes every filter. `matches` has, for each trial, null or {excerpt}.
function matching(index, filters, members, words, searches) {
  const { run, status } = filters;
  const ofRule = filters.rule && new Set(index.gate?.rules.find((each) => each.rule === filters.rule)?.tasks);
  function hasStatus({ task, statuses, ...labels }, trial) {
    if (["labelled", "unlabelled"].includes(status)) return labels[status].includes(trial);
    if (status === "flaky") return statuses.includes("passed") && statuses.includes("failed");
    if (status === "left out") return Boolean(statuses[trial]) && isLeftOut(run, task, trial);
    return !status || (statuses[trial] ?? "missing") === status;
  }
  function match(task, trial) {
    const slot = slotKey(task.task, trial);
    const isMember = Object.keys(members).every((name) => !filters[name] || bySlot(members[name].get(filters[name]) ?? []).has(slot));
    if (!isMember || !hasStatus(task, trial)) return null;
    const listed = `${task.task} ${task.tags} ${task.faults[trial] ?? ""}`.toLowerCase();
    const excerpts = words.flatMap((word, at) => (listed.includes(word) ? [] : [bySlot(searches[at].value ?? []).get(slot)]));
    return excerpts.includes(undefined) ? null : { excerpt: excerpts[0] };
  }
  const rank = ({ task, matches }) => (words.includes(task.toLowerCase()) ? 0 : matches.some((each) => each && !each.excerpt) ? 1 : 2);
  return index.tasks
    .filter((task) => (!filters.tag || task.tags.includes(filters.tag)) && (!ofRule || ofRule.has(task.task)))
    .map((task) => ({ ...task, matches: task.statuses.map((_, trial) => match(task, trial)) }))
    .filter((task) => task.matches.some(Boolean))
    .sort((a, b) => rank(a) - rank(b));
}

function gridRow({ task, tags, statuses, faults, matches, success_rate: rate }, filters, words) {
  const { run, q } = filters;
  const within = withinOf(filters);
  const faulty = matches.findIndex((each, trial) => each && faults[trial]);
  const first = faulty >= 0 ? faulty : matches.findIndex((each, trial) => each && statuses[trial]);
  const found = matches.findIndex((each) => each?.excerpt);
  return { key: task, cells: [
    first >= 0 ? h("a.name", { href: href("trace", { run, task, trial: first, within }), tabindex: -1 }, task) : h("b", task),
    h("span.cells", statuses.map((status, trial) => cell(run, task, trial, status, { within, dimmed: !matches[trial], find: matches[trial]?.excerpt && q }))),
    rate.denominator > 0 && fraction(rate),
    tags.map((tag) => h("span.tag", tag)),
    [h("div.muted", shorten(faults[faulty] ?? "", 160)),
      found >= 0 && h("a.excerpt", { href: href("trace", { run, task, trial: found, find: q, within }) }, "…", marked(matches[found].excerpt, words), "…")],
  ] };
}

function gridPage(tasks, filters, words, status) {
  const size = Math.max(1, Math.min(MOST_ROWS, Math.floor(CELLS_A_PAGE / (tasks[0]?.statuses.length ?? 1))));
  const pages = Math.max(1, Math.ceil(tasks.length / size));
  const page = Math.min(Math.max(parseInt(filters.page, 10) || 1, 1), pages);
  const rows = tasks.slice((page - 1) * size, page * size).map((task) => gridRow(task, filters, words));
  const turn = (name, to) => h("button", { type: "button", id: name, disabled: (to < 1 || to > pages) && "", onclick: () => amend({ page: to }) }, name);
  const attempts = tasks.reduce((sum, task) => sum + task.matches.filter(Boolean).length, 0);
  const toLabel = isServed && slotsIn(tasks, filters).find((slot) => slot.isUnlabelled);
  return [
    h("div.controls", h("span", { id: "matches", role: "status" }, tasks.length ? `${count(attempts, "attempt")} at ${count(tasks.length, "task")}` : "No attempt matches"),
      toLabel && h("a.button", { href: href("trace", { run: filters.run, task: toLabel.task, trial: toLabel.trial, find: toLabel.find, within: withinOf(filters) }) }, "Label outcomes"),
      h("div.line.grow", status), h("span.muted", "✓ passed  ✕ failed  ! errored  ? unscored  · missing"),
      pages > 1 && [turn("Previous", page - 1), `Page ${page} of ${pages}`, turn("Next", page + 1)]),
    tasks.length > 0 && h("div.grid", { onkeydown: moveInGrid }, table(["Task", "Trials", "Passed", "Tags", "First fault"], rows, [2], "table.stacked")),
  ];
}

function moveInGrid(event) {
  const [down, across] = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key] ?? [];
  if (down === undefined || event.altKey || event.metaKey || !event.target.matches(".cell")) return;
  event.preventDefault();
  const row = event.target.closest("tr");
  const trial = [...event.target.parentNode.children].indexOf(event.target);
  row.parentNode.rows[row.sectionRowIndex + down]?.querySelectorAll(".cell")[trial + across]?.focus();
}
