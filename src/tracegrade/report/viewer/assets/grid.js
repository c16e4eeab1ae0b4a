// The task-by-trial grid, with its filters. Only one page of rows is ever in the document.

import { card, cell, note, table } from "./components.js";
import { byId, fill, h, href, route } from "./dom.js";
import { count, fraction, shorten } from "./format.js";
import { runHeading } from "./overview.js";
import { queueCard } from "./queue.js";
import { isLeftOut, isServed, load } from "./source.js";

const CELLS_A_PAGE = 1000;
const MOST_ROWS = 100;
const slotKey = (task, trial) => `${trial} ${task}`;

export async function attemptsView({ run }) {
  const index = await load("run", run);
  const filters = Object.fromEntries(route().query); // as they are now, if the reader has typed meanwhile
  const results = h("div");
  const members = { tool: null, cause: null }; // for each choice, its attempts; they arrive after the grid

  function change(update) {
    Object.assign(filters, { page: null }, update);
    history.replaceState(null, "", href("attempts", filters));
    draw();
  }
  function draw() {
    const isWaiting = Object.keys(members).some((name) => filters[name] && !members[name]);
    fill(results, isWaiting ? note("Loading…") : gridPage(run, matching(run, index, filters, members), filters, change));
  }
  const options = (name, choices) =>
    ["", ...new Set([...choices, filters[name]].filter(Boolean))].map((choice) =>
      h("option", { value: choice, selected: choice === filters[name] && "" }, choice || `Any ${name}`));
  const select = (name, choices) =>
    h("select", { id: `filter-${name}`, "aria-label": name, onchange: (event) => change({ [name]: event.target.value }) }, options(name, choices));
  function lateSelect(name, promise) {
    const element = select(name, []);
    promise.catch(() => []).then((groups) => {
      members[name] = new Map(groups.map(([choice, slots]) => [choice, new Set(slots.map((slot) => slotKey(...slot)))]));
      fill(element, options(name, members[name].keys()));
      if (filters[name]) draw();
    });
    return element;
  }

  const causes = index.summary.attempts.failed ? load("explain", run) : Promise.resolve({});
  const controls = h("div.controls",
    h("input", { id: "search", type: "search", placeholder: "Search tasks, tags and first faults  ( / )", "aria-label": "Search",
      value: filters.q, oninput: (event) => change({ q: event.target.value }) }),
    select("status", ["passed", "failed", "flaky", "errored", "unscored", "missing", !isServed && "left out"]),
    select("tag", index.tasks.flatMap((task) => task.tags).sort()),
    lateSelect("tool", load("tools", run).then(Object.entries)),
    lateSelect("cause", causes.then(({ queue = [] }) =>
      queue.map((group) => [group.cause, group.attempts.map(({ task, trial }) => [task, trial])]))));
  draw();
  const sections = [card(null, controls, results), queueCard(run, index, filters.queue ? 1000 : 10)];
  return [runHeading(index), filters.queue ? sections.reverse() : sections];
}

function matching(run, index, filters, members) {
  const words = (filters.q ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  function hasStatus({ task, statuses }, trial) {
    if (filters.status === "flaky") return statuses.includes("passed") && statuses.includes("failed");
    if (filters.status === "left out") return Boolean(statuses[trial]) && isLeftOut(run, task, trial);
    return !filters.status || (statuses[trial] ?? "missing") === filters.status;
  }
  const isMember = (task, trial) =>
    Object.keys(members).every((name) => !filters[name] || members[name].get(filters[name])?.has(slotKey(task, trial)));
  return index.tasks
    .filter((task) => !filters.tag || task.tags.includes(filters.tag))
    .filter((task) => words.every((word) => `${task.task} ${task.tags} ${task.reason ?? ""}`.toLowerCase().includes(word)))
    .map((task) => ({ ...task, matches: task.statuses.map((_, trial) => hasStatus(task, trial) && isMember(task.task, trial)) }))
    .filter((task) => task.matches.includes(true));
}

function gridPage(run, tasks, filters, change) {
  if (!tasks.length) return note("No attempt matches.");
  const size = Math.max(1, Math.min(MOST_ROWS, Math.floor(CELLS_A_PAGE / tasks[0].statuses.length)));
  const pages = Math.ceil(tasks.length / size);
  const page = Math.min(Math.max(parseInt(filters.page, 10) || 1, 1), pages);
  const rows = tasks.slice((page - 1) * size, page * size).map(({ task, tags, statuses, matches, success_rate: rate, reason }) => [
    h("b", task),
    h("span.cells", statuses.map((status, trial) => cell(run, task, trial, status, { dimmed: !matches[trial] }))),
    fraction(rate),
    tags.map((tag) => h("span.tag", tag)),
    h("span.muted", shorten(reason ?? "", 160)),
  ]);
  const turn = (name, to) => h("button", { type: "button", id: name, disabled: (to < 1 || to > pages) && "",
    onclick: () => { change({ page: to }); byId(name).focus(); } }, name);
  const attempts = tasks.reduce((sum, task) => sum + task.matches.filter(Boolean).length, 0);
  return [
    h("div.controls", h("span.grow", { id: "matches", role: "status" }, `${count(attempts, "attempt")} at ${count(tasks.length, "task")}`),
      h("span.muted", "✓ passed  ✕ failed  ! errored  ? unscored  · missing"),
      pages > 1 && [turn("Previous", page - 1), `Page ${page} of ${pages}`, turn("Next", page + 1)]),
    h("div.grid", { onkeydown: moveInGrid }, table(["Task", "Trials", "Passed", "Tags", "First fault"], rows, [2])),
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
