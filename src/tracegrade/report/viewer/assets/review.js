// Reviewing drafted tasks, one at a time and with the keys of the terminal's review. Each decision is saved at once.

import { amend, route } from "./address.js";
import { badge, banner, button, card, heading, inPortions, note, sentence, table, waiting, withKey } from "./components.js";
import { byId, h, redraw, toast } from "./dom.js";
import { count, number, shorten } from "./format.js";
import { need, refresh, saveDecision, use } from "./source.js";

let editing = null; // the task, the review's version when its text was read, what has been typed, and why it was refused
let isSaving = false;

addEventListener("focus", () => route().view === "review" && refresh("review")); // the file may have been edited

export function reviewView({ task: chosen }, keys) {
  const [{ file, groups: all, decided, counts, notes, version }] = need(["review"]);
  const isWaiting = (task) => !Object.hasOwn(decided, task.id);
  const order = all.flatMap((group) => group.tasks);
  const from = Math.max(order.findIndex((each) => each.id === chosen), 0);
  const ahead = [...order.slice(from), ...order.slice(0, from)].filter(isWaiting);
  const groups = all.map((group) => ({ ...group, tasks: group.tasks.filter(isWaiting) })).filter((group) => group.tasks.length);
  const [task] = ahead;
  const group = groups.find((each) => each.tasks.includes(task));

  // A key that is held, or pressed before the next task is shown, decides nothing.
  async function save(decision, done, refused = toast) {
    if (isSaving) return;
    isSaving = true;
    await saveDecision({ version, ...decision }).then(done, (error) => refused(`${error.message}.`));
    isSaving = false;
    redraw();
  }
  const decide = (action, tasks, choice) => (event) => {
    if (event.repeat) return;
    amend({ task: task.id });
    save({ action, tasks: tasks.map((each) => each.id), choice }, () => toast(`${action === "accept" ? "Accepted" : "Rejected"} ${tasks.length > 1 ? count(tasks.length, "task") : tasks[0].id}.`));
  };
  const undo = (event) => event.repeat || save({ action: "undo" }, () => {
    amend({ task: Object.keys(decided).find((id) => !Object.hasOwn(use("review").value?.decided ?? {}, id)) });
    toast("Took back the last decision.");
  });
  const show = (other) => () => other && amend({ task: other.id });
  if (editing?.task !== task?.id) editing = null;
  if (!editing) keys.u = undo;
  if (task && !editing) {
    Object.assign(keys, {
      a: decide("accept", [task]), A: decide("accept", group.tasks), r: decide("reject", [task]), R: decide("reject", group.tasks),
      n: show(ahead[1]), p: show(ahead.at(-1)), g: show(ahead.find((each) => !group.tasks.includes(each))), e: () => { editing = { task: task.id, version }; },
    }, Object.fromEntries(task.outcomes.slice(0, 9).map((_, at) => [at + 1, decide("accept", [task], at)])));
  }
  const progress = `${number(counts.accepted ?? 0)} accepted, ${number(counts.rejected ?? 0)} rejected, ${number(ahead.length)} left. Each decision is saved in the file at once.`;
  return [
    h("div.line.top", h("div.grow", heading(`Review of ${file}`, progress)), Object.keys(decided).length > 0 && !editing && button(withKey("Undo", "u"), undo)),
    notes.length > 0 && banner("warn", null, notes.map((each) => h("p", sentence(each)))),
    task ? h("div.review", taskCard(task, group, editing ? editor(save, version) : actions(task, group, keys), (at) => !editing && decide("accept", [task], at)), h("aside", othersCard(task, group), groupsCard(groups, group)))
      : card("Nothing waits for review", counts.rejected > 0 && note(sentence("An attempt that ends in a rejected outcome fails. Once the agent is fixed, run the tasks and accept its new outcomes with `tracegrade review RUN`."))),
  ];
}

const effectsOf = ({ changes, says }) => [...changes, ...says.map((each) => `the agent says ${each}`)];
const linesOf = (lines, spec = "div.prose") => lines.map((line) => h(spec, line));

function taskCard(task, group, controls, accepting) {
  const errors = task.outcomes.flatMap((each) => each.tool_errors);
  const outcomeRows = (outcome, at) => {
    const choice = task.outcomes.length > 1 && [h("div", `Outcome ${at + 1}`), outcome.trials && h("div.facts", count(outcome.trials, "trial")), accepting(at) && button(withKey("Accept", at + 1), accepting(at))];
    return [[choice || "Expects", linesOf(effectsOf(outcome), "div.prose.added")], ["Tool errors", linesOf(outcome.tool_errors, "div.prose.odd")],
      ["Calls", outcome.calls.map((call) => h("div", h("code", call)))], ["Reply", linesOf(outcome.reply ? [outcome.reply] : [])]];
  };
  const rows = [
    ["Request", linesOf(task.request)], ["Resolution", linesOf(task.resolution ? [task.resolution] : [])], ["At the start", linesOf(task.records)],
    ["Look closely", linesOf(task.odd.filter((reason) => !errors.includes(reason)), "div.prose.odd")], ...task.outcomes.flatMap(outcomeRows),
  ].filter(([, lines]) => lines.length);
  return h("section.card", { id: "draft" }, h("h2.verdict", task.id, " ", group.odd && badge(group.odd, "warn")), controls, table(null, rows, [], "table.draft"));
}

function actions(task, { tasks }, keys) {
  const action = (text, key) => h("button", { key, type: "button", onclick: keys[key] }, withKey(text, key));
  return h("div.controls", task.outcomes.length < 2 && action("Accept", "a"), action("Reject", "r"), action("Edit", "e"),
    tasks.length > 1 && [action(`Accept all ${number(tasks.length)} of the group`, "A"), action("Reject them all", "R")], h("span.grow"), action("Skip", "n"));
}

function editor(save, version) {
  const own = editing;
  const { value, error } = use("draft", own.task, own.version);
  function close() {
    editing = null;
    redraw(() => byId("view").focus({ preventScroll: true }));
  }
  const cancel = button(withKey("Cancel", "Esc"), close);
  if (!value) return h("div.controls", error ? note(sentence(`${error}.`)) : waiting("Loading…"), cancel);
  if (own.text === undefined) redraw(() => byId("task-text")?.focus());
  own.text ??= value.text;
  // What was typed is kept after a refusal. If the file had changed, a second try replaces the task as it is now.
  const submit = () => save({ action: "edit", version: own.refusal ? version : own.version, tasks: [own.task], text: own.text }, close, (message) => { own.refusal = message; });
  function onkeydown({ key, ctrlKey, metaKey }) {
    if (key === "Enter" && (ctrlKey || metaKey)) submit();
    if (key === "Escape") close();
  }
  return h("div.editor",
    h("textarea", { id: "task-text", "aria-label": "The task in YAML", spellcheck: "false", rows: Math.min(own.text.split("\n").length + 1, 24), value: own.text, onkeydown, oninput: ({ target }) => { own.text = target.value; } }),
    own.refusal && h("p.reason.bad", { role: "alert" }, sentence(own.refusal)),
    h("div.controls", button(withKey("Save", "Ctrl+Enter"), submit), cancel));
}

const taskLink = (task, text) => button(text, () => amend({ task: task.id }), "button.inline");

function othersCard(task, { tasks, resolutions }) {
  const line = (other) => h("div.check", { key: other.id }, taskLink(other, other.id), " ", shorten(other.request.join(" / "), 200),
    h("div.added", shorten(other.outcomes.map((each) => effectsOf(each).join("; ")).join(" OR "), 300)));
  const resolved = Object.entries(resolutions).slice(0, 4).map(([name, times]) => `${shorten(name, 60)} (${times})`);
  return tasks.length > 1 && card("Also in this group", resolved.length > 0 && h("div.facts", `Resolved as: ${resolved.join(", ")}`), inPortions(tasks.filter((each) => each !== task), 8, line));
}

function groupsCard(groups, current) {
  const line = (group) => h("div.check", { "aria-current": group === current && "true" }, taskLink(group.tasks[0], count(group.tasks.length, "task")), " ",
    shorten(group.shape, 200), group.odd && h("div.odd", group.odd));
  return card(withKey("Groups, odd ones first", "g"), inPortions(groups, 10, line));
}
