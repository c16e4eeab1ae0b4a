// Labelling the outcome, and the selected step or criterion, by key or by button.

import { go, href, route } from "./address.js";
import { button, FAULTS, PASSING } from "./components.js";
import { h, toast } from "./dom.js";
import { number, spaced } from "./format.js";
import { attemptsWithin } from "./grid.js";
import { saveLabel, use } from "./source.js";

const PLAIN_KEYS = [["y", "pass", { met: true }], ["x", "fail", { met: false }], ["u", "no label", { met: null }]];
const VERDICT_KEYS = [...PASSING, ...FAULTS].map((verdict, at) => [String(at + 1), spaced(verdict), { met: PASSING.includes(verdict), verdict }]);

const TOO_EARLY = "A label key was ignored: the next attempt was not shown yet.";

let saving = Promise.resolve(); // one at a time, so that the last key pressed is the label that stays
let moves = 0; // saves after which the page may go to another attempt
let wasTooEarly = false;
const undoable = []; // for each label that was given on this page: the one that undoes it, and its address
const unlabelledHere = new Map(); // a large run's index takes a while to catch up
const keyOf = (run, { task, trial }) => JSON.stringify([run, task, trial]);

function inTurn(work, { mayMove = false } = {}) {
  moves += mayMove;
  saving = saving.then(work).catch((error) => toast(`Not saved: ${error.message}`)).then(() => {
    moves -= mayMove;
    wasTooEarly = false;
  });
}

async function store(run, label, message) {
  const undoing = await saveLabel(run, label);
  if (label.subject === null) unlabelledHere.set(keyOf(run, label), label.met === null);
  toast([message, wasTooEarly && h("div", TOO_EARLY)]);
  return undoing;
}

function refuse() {
  wasTooEarly = moves > 0;
  toast(TOO_EARLY);
}

// A held or a hasty key must not label what nobody has seen. `next` is the address to go to once the label is stored.
function give(event, run, label, message, next) {
  if (event?.repeat) return;
  if (moves) return refuse();
  const { values } = route();
  inTurn(async () => {
    undoable.push({ run, label: await store(run, label, message), address: href("trace", values) });
    const now = route();
    if (next && now.view === "trace" && ["run", "task", "trial"].every((key) => now.values[key] === values[key])) go(next);
  }, { mayMove: Boolean(next) });
}

function undo(event) {
  if (event?.repeat) return;
  inTurn(async () => {
    if (!undoable.length) return toast("There is no label to undo.");
    const { run, label, address } = undoable.at(-1);
    await store(run, label, `Undone for ${label.subject === null ? "" : `${nameOf(label.subject)} of `}${label.task}, trial ${label.trial}`);
    undoable.pop();
    go(address, { replace: address === href("trace", route().values) });
  }, { mayMove: true });
}

const nameOf = (subject) => (typeof subject === "number" ? `step ${subject}` : "the criterion");

// What the label keys do until an attempt is shown.
export const keysWhileLoading = () =>
  ({ ...Object.fromEntries([...PLAIN_KEYS, ...VERDICT_KEYS].flatMap(([key]) => [[key, refuse], [key.toUpperCase(), refuse]])), z: undo });

// The attempts of the grid's filter that have no label yet, starting after this one. Null while the filter loads.
function waitingAfter(run, { task, trial }) {
  const { value: index, isStale } = use("run", run);
  const slots = attemptsWithin(run, route().values.within);
  if (!slots) return null;
  const places = new Map(index.tasks.map((each, at) => [each.task, at]));
  const isWaiting = (slot) => (isStale ? unlabelledHere.get(keyOf(run, slot)) : undefined) ?? slot.isUnlabelled;
  const distance = (slot) => places.get(slot.task) - places.get(task) || slot.trial - trial;
  const waiting = slots.filter(isWaiting).sort((a, b) => places.get(a.task) - places.get(b.task));
  return [...waiting.filter((slot) => distance(slot) > 0), ...waiting.filter((slot) => distance(slot) < 0)];
}

function labelOutcome({ run, attempt: { task, trial } }, waiting, [, name, { met }], event) {
  if (!waiting) return toast("Not saved: the filter is still loading.");
  const { within } = route().values;
  const next = met !== null && waiting[0];
  const end = met !== null && !next ? `. That was the last attempt to label${within ? " in this filter" : ""}.` : "";
  give(event, run, { task, trial, subject: null, met }, `Saved for ${task}, trial ${trial}: ${name}${end}`,
    next && href("trace", { run, task: next.task, trial: next.trial, within, find: next.find }));
}

// `own` is the page's attempt, and `active` the one that holds the selection: a step's number, a criterion's text, or
// nothing. The keys are added to `keys`. With no selection, they label the outcome.
export function labelBar(own, active, subject, keys) {
  const { task, trial } = active.attempt;
  const { other = own.run } = route().values;
  const trialOf = (view) => `${other === own.run ? "" : `${view.run}, `}trial ${view.attempt.trial}`;
  const what = `${nameOf(subject)} of ${trialOf(active)}`;
  const waiting = waitingAfter(own.run, own.attempt);
  const hasSelection = subject !== undefined;
  const selectionKeys = hasSelection ? [...PLAIN_KEYS, ...(typeof subject === "number" ? VERDICT_KEYS : [])] : [];
  for (const [key] of VERDICT_KEYS) keys[key] = () => toast("Select a step first, with j or a click.");
  for (const [key, name, fields] of selectionKeys) {
    keys[key] = (event) => give(event, active.run, { task, trial, subject, ...fields }, `Saved for ${what}: ${name}`);
  }
  const outcomeKeys = PLAIN_KEYS.map((each) => {
    const key = hasSelection ? each[0].toUpperCase() : each[0];
    keys[key] = keys[each[0].toUpperCase()] = (event) => labelOutcome(own, waiting, each, event);
    return [key, each[1]];
  });
  const buttons = (pairs) => pairs.map(([key, name]) => button([h("kbd", key), " ", name], keys[key]));
  const filter = [...new URLSearchParams(route().values.within)].map(([name, value]) => `${name} ${value}`).join(", ");
  return h("div.label-bar",
    hasSelection && h("div", { key: "selection", role: "toolbar", "aria-label": "Label the selection" }, h("b", `Label ${what}`), buttons(selectionKeys)),
    h("div", { key: "outcome", role: "toolbar", "aria-label": "Label the outcome" }, h("b", `Label the outcome of ${trialOf(own)}`), buttons([...outcomeKeys, ["z", "undo"]]),
      waiting && h("span.muted", { id: "to-label" }, `${number(waiting.length)} more to label${filter && ` with ${filter}`}`)));
}
