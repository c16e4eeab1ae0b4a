// The list of a folder's runs.

import { go, href } from "./address.js";
import { badge, block, button, card, heading, note, provisionalMark, sentence, table } from "./components.js";
import { h, toast } from "./dom.js";
import { count, interval, money, number, percent, perSuccess, spread } from "./format.js";
import { progressBadge } from "./progress.js";
import { isServed, need } from "./source.js";

const picked = new Set();

export function runsView() {
  const [{ runs }] = need(["runs"]);
  const readable = runs.filter((run) => !run.error).sort((a, b) => b.created_at.localeCompare(a.created_at));
  const rows = readable.map((run) => ({ key: run.name, cells: [
    isServed && h("input", { type: "checkbox", id: `pick-${run.name}`, "aria-label": `Compare ${run.name}`,
      checked: picked.has(run.name), onchange: () => picked.delete(run.name) || picked.add(run.name) }),
    [h("a.strong", { href: href("overview", { run: run.name }) }, run.name), " ", run.progress.state !== "finished" && progressBadge(run.progress)],
    [run.agent, h("div.muted", run.suite)],
    run.gate && badge(run.gate),
    [h("b", percent(run.success_rate.value)), " ", provisionalMark(run.provisional), h("div.muted", interval(run.success_rate)),
      h("span.narrow.muted", openAttempts(run))],
    spread(run.consistency),
    perSuccess(run.cost_per_success, money),
    [`${number(run.tasks_planned)} × ${run.trials}`, h("div.muted", openAttempts(run))],
    new Date(run.created_at).toLocaleString(),
  ] }));
  function compare() {
    const run = [...picked].filter((name) => readable.some((each) => each.name === name));
    if (run.length < 2) toast("Tick two runs or more. The first that you tick is the baseline.");
    else go(href("compare", { run }));
  }
  const columns = ["", "Run", "Agent", readable.some((run) => run.gate) && "Gate", "Success", "Consistency", "Cost per success", "Attempts", "Started"];
  const unreadable = runs.filter((run) => run.error).map((run) => run.error);
  return [
    heading("Runs", count(readable.length, "run")),
    rows.length
      ? card(null, table(columns, rows, [4, 5, 6, 7], "table.stacked.runs"), isServed && button("Compare the ticked runs", compare, "button.more"))
      : card("No run here yet", note(sentence("`tracegrade demo` or `tracegrade run` writes one, and it will appear here."))),
    unreadable.length > 0 && block({ title: "Files that cannot be read", items: unreadable }),
  ];
}

const openAttempts = ({ attempts, missing }) =>
  Object.entries({ errored: attempts.errored, unscored: attempts.unscored, missing })
    .filter(([, amount]) => amount).map(([name, amount]) => `${number(amount)} ${name}`).join(", ");
