// The debugging queue: what to fix first.

import { card, cells, later, note, provisionalMark, table } from "./components.js";
import { h, href } from "./dom.js";
import { count, percent, shorten } from "./format.js";
import { loadOptional } from "./source.js";

export const notExplained = (reason) => note(`Failures are not explained by replay: ${reason.replace(/\.$/, "")}.`);

export function queueCard(run, index, most) {
  if (!index.summary.attempts.failed) return null;
  const content = loadOptional("explain", run).then((found) =>
    found.error ? [worstTasks(run, index, most), notExplained(found.error)] : queueTable(run, found, most));
  return card("What to fix first", later(content, "Replaying the failed attempts…"));
}

function queueTable(run, { queue, success_rate: rate, provisional }, most) {
  const rows = queue.slice(0, most).map((group) => {
    const share = h("span.share");
    share.style.width = `${(group.count / queue[0].count) * 100}%`;
    return [
      h("a.strong", { href: href("trace", { run, ...group.attempts[0] }) }, group.cause),
      h("a", { href: href("attempts", { run, cause: group.cause }) }, count(group.count, "attempt")),
      h("span.track", share),
      [h("span.muted", `${percent(rate.value)} → `), h("b", percent(group.success_rate_if_mended))],
      group.with_other_causes > 0 && h("span.muted", `${group.with_other_causes} would still fail for another cause`),
    ];
  });
  const rest = queue.length > most && h("a", { href: href("attempts", { run, queue: "all" }) }, `All ${queue.length} causes`);
  return [table(["Cause", "Failed", "", ["Success if fixed ", provisionalMark(provisional)], ""], rows, [1, 3]), rest && h("p", rest)];
}

function worstTasks(run, index, most) {
  const tasks = index.tasks.filter((task) => task.statuses.includes("failed"))
    .sort((a, b) => a.success_rate.value - b.success_rate.value);
  const rows = tasks.slice(0, most).map((task) => [
    h("a.strong", { href: href("trace", { run, task: task.task, trial: task.statuses.indexOf("failed") }) }, task.task),
    cells(run, task),
    shorten(task.reason ?? "", 200),
  ]);
  const all = h("a", { href: href("attempts", { run, status: "failed" }) }, `${count(tasks.length, "task")} with a failure`);
  return [table(["Task", "Trials", "First fault"], rows), h("p", all)];
}
