// What to do next. For a run with failures, that is the debugging queue.

import { href } from "./address.js";
import { button, cells, inPortions, note, provisionalMark, sentence, staleMark, table, waiting } from "./components.js";
import { h, svg } from "./dom.js";
import { count, fraction, number, percent, shorten } from "./format.js";
import { use } from "./source.js";

const FIRST_ROWS = 5;
const FIRST_DETAILS = 2;

export const notExplained = (reason) => note(sentence(`Failures are not explained by replay: ${reason.replace(/\.$/, "")}.`));

// An import with no outcomes is explained by its faulty steps.
export const hasCauses = ({ summary, is_import: isImport }) => summary.attempts.failed > 0 || (isImport && summary.attempts.unscored > 0);

export function nextStepCard(run, index) {
  const frame = (title, ...content) => h("section.card", { id: "queue" }, h("h2.verdict", title), content);
  const { failed, errored, unscored, passed } = index.summary.attempts;
  const list = (status, text) => h("p", h("a", { href: href("attempts", { run, status }) }, text));
  if (failed) {
    const found = use("explain", run);
    if (found.value?.queue.length) return frame(["What to fix first ", staleMark(found)], causes(run, found, failed));
    return frame("What to fix first", worstTasks(run, index, "failed"), found.error ? notExplained(found.error) : waiting("Replaying the failed attempts, to group them by cause…"));
  }
  if (errored) return frame("Fix what errored", list("errored", "See the errors"), note("Errors are not the agent's doing, so these attempts have neither passed nor failed."));
  if (unscored) {
    const found = hasCauses(index) && use("explain", run);
    return frame("Read the traces: no outcome is known", worstTasks(run, index, "unscored"),
      found.value?.queue.length > 0 && [h("h3", "Faulty steps, by kind ", staleMark(found)), causes(run, found, found.value.explained)]);
  }
  if (index.progress.state !== "finished") return frame(passed ? "Nothing has failed so far" : "No attempt has finished yet");
  const advice = index.gate ? "" : " To hold later runs to this one, name it as a gate's baseline.";
  return frame("Nothing to fix", h("p", `Every attempt passed.${advice}`), list(null, "Read the traces"));
}

function coverage({ value, isStale }, failed) {
  const { explained, pending, is_partial: isPartial } = value;
  if (isPartial) return waiting(pending ? `Explained ${number(explained)} of ${number(explained + pending)} so far…` : "Checking that the suite is unchanged…");
  if (value.unchecked) return note(sentence(`These explanations were stored in the run file, and have not been checked: ${value.unchecked}.`), pending > 0 && ` ${number(pending)} are missing.`);
  return isStale && explained !== failed && note(`This covers ${number(explained)} of the ${count(failed, "failed attempt")} so far.`);
}

// Each kind of mistake, and beneath it the tools and arguments in which it was made.
function queueTable(run, { queue, provisional, pending }) {
  const hasGains = pending > 0 || queue.some((group) => group.success_rate_if_mended !== null);
  const row = (key, name, group, filter) => ({ key, cells: [
    name,
    h("a", { href: href("attempts", { run, ...filter }) }, filter.detail ? [number(group.count), h("span.narrow", " of them")] : count(group.count, "attempt")),
    svg("svg.track", { "aria-hidden": "true" }, svg("rect.share", { width: `${(group.count / queue[0].count) * 100}%`, height: 8, rx: 4 })),
    hasGains && [h(filter.detail ? "span" : "b", pending ? "…" : percent(group.success_rate_if_mended)), h("span.narrow.muted", " success if fixed")],
    hasGains && group.with_other_causes > 0 && h("span.muted", `${number(group.with_other_causes)} with another mistake too`),
  ] });
  const link = (spec, group, text) => h(spec, { href: href("trace", { run, ...group.attempts[0] }) }, text);
  return h("div.causes", (unfolded) => {
    const rows = (group) => {
      const { cause, details } = group;
      const shown = unfolded[cause] || details.length <= FIRST_DETAILS + 1 ? details : details.slice(0, FIRST_DETAILS);
      const more = button(`and ${number(details.length - shown.length)} more`, () => { unfolded[cause] = true; }, "button.inline.detail");
      if (details.length === 1) return [row(cause, [link("a.strong", group, cause), h("div.detail.muted", details[0].detail)], group, { cause })];
      return [row(cause, link("a.strong", group, cause), group, { cause }),
        ...shown.map((each) => row(`${cause}: ${each.detail}`, link("a.detail", each, each.detail), each, { cause, detail: each.detail })),
        ...(shown.length < details.length ? [{ key: `${cause}, more`, cells: [more] }] : [])];
    };
    const columns = ["Cause", "Attempts", "", hasGains && ["Success if fixed ", provisionalMark(provisional)], ""];
    return [inPortions(queue, FIRST_ROWS, rows, { around: (groups) => table(columns, groups.flat(), [1, 3], "table.stacked") })];
  });
}

function parties({ by_party: shares }) {
  const items = shares.map(({ party, share }) => h("span.party", h("b", `the ${party} ${percent(share.value, 0)}`), ` (${fraction(share)})`));
  return shares.length > 0 && h("p.parties.line", h("span.muted", "It began with"), items, shares.some((each) => each.party !== "agent") && h("span.muted", "This changes no status."));
}

const causes = (run, found, failed) => [queueTable(run, found.value), parties(found.value), coverage(found, failed)];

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
