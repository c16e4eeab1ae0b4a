// What to do next. For a run with failures, that is the debugging queue.

import { href } from "./address.js";
import { cells, inPortions, note, provisionalMark, sentence, staleMark, table, waiting } from "./components.js";
import { h, svg } from "./dom.js";
import { count, number, percent, shorten } from "./format.js";
import { use } from "./source.js";

const FIRST_ROWS = 5;

export const notExplained = (reason) => note(sentence(`Failures are not explained by replay: ${reason.replace(/\.$/, "")}.`));

export function nextStepCard(run, index) {
  const frame = (title, ...content) => h("section.card", { id: "queue" }, h("h2.verdict", title), content);
  const { failed, errored, unscored, passed } = index.summary.attempts;
  const list = (status, text) => h("p", h("a", { href: href("attempts", { run, status }) }, text));
  if (failed) {
    const found = use("explain", run);
    if (found.value) return frame(["What to fix first ", staleMark(found)], queueTable(run, found.value), coverage(found, failed));
    return frame("What to fix first", worstTasks(run, index, "failed"), found.error ? notExplained(found.error) : waiting("Replaying the failed attempts, to group them by cause…"));
  }
  if (errored) return frame("Fix what errored", list("errored", "See the errors"), note("Errors are not the agent's doing, so these attempts have neither passed nor failed."));
  if (unscored) return frame("Read the traces: no outcome is known", worstTasks(run, index, "unscored"));
  if (index.progress.state !== "finished") return frame(passed ? "Nothing has failed so far" : "No attempt has finished yet");
  const advice = index.gate ? "" : " To hold later runs to this one, name it as a gate's baseline.";
  return frame("Nothing to fix", h("p", `Every attempt passed.${advice}`), list(null, "Read the traces"));
}

const coverage = ({ value, isStale }, failed) =>
  isStale && value.attempts.length !== failed && note(`This covers ${number(value.attempts.length)} of the ${count(failed, "failed attempt")} so far.`);

function queueTable(run, { queue, provisional }) {
  const row = (group) => ({ key: group.cause, cells: [
    h("a.strong", { href: href("trace", { run, ...group.attempts[0] }) }, group.cause),
    h("a", { href: href("attempts", { run, cause: group.cause }) }, count(group.count, "attempt")),
    svg("svg.track", { "aria-hidden": "true" }, svg("rect.share", { width: `${(group.count / queue[0].count) * 100}%`, height: 8, rx: 4 })),
    [h("b", percent(group.success_rate_if_mended)), h("span.narrow.muted", " success if fixed")],
    group.with_other_causes > 0 && h("span.muted", `${group.with_other_causes} would still fail for another cause`),
  ] });
  const columns = ["Cause", "Failed", "", ["Success if fixed ", provisionalMark(provisional)], ""];
  return inPortions(queue, FIRST_ROWS, row, { around: (rows) => table(columns, rows, [1, 3], "table.stacked") });
}

// Without explanations: the tasks that fail most, or the unscored ones with faults in their steps.
function worstTasks(run, index, status) {
  const trialOf = ({ statuses, faults }) => Math.max(statuses.indexOf(status), statuses.findIndex((each, trial) => each === status && faults[trial]));
  const rank = (task) => (status === "failed" ? task.success_rate.value : task.faults[trialOf(task)] ? 0 : 1);
  const tasks = index.tasks.filter((task) => task.statuses.includes(status)).sort((a, b) => rank(a) - rank(b));
  const rows = tasks.slice(0, FIRST_ROWS).map((task) => ({ key: task.task, cells: [
    h("a.strong", { href: href("trace", { run, task: task.task, trial: trialOf(task) }) }, task.task),
    cells(run, task),
    shorten(task.faults[trialOf(task)] ?? "", 200),
  ] }));
  const all = h("a", { href: href("attempts", { run, status }) }, `All ${count(tasks.length, "task")}`);
  return [table(["Task", "Trials", "First fault"], rows, [], "table.stacked"), tasks.length > FIRST_ROWS && h("p", all)];
}
