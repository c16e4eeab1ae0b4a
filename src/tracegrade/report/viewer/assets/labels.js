// Labelling the selected step or criterion, by key or by button.

import { FAULTS, PASSING } from "./components.js";
import { h, toast } from "./dom.js";
import { spaced } from "./format.js";
import { saveLabel } from "./source.js";

const LABEL_KEYS = [
  ["y", "pass", { met: true }],
  ["x", "fail", { met: false }],
  ...[...PASSING, ...FAULTS].map((verdict, at) => [String(at + 1), spaced(verdict), { met: PASSING.includes(verdict), verdict }]),
  ["u", "no label", { met: null }],
];

let saving = Promise.resolve(); // one at a time, so that the last key pressed is the label that stays

// `selected` gives a step's number, a criterion's text, or nothing.
export function labelling(run, attempt, selected, redraw) {
  function save(name, fields) {
    const subject = selected();
    if (subject === undefined) return toast("Select a step first, with j or a click.");
    const what = typeof subject === "number" ? `step ${subject}` : "the criterion";
    saving = saving.then(() => saveLabel(run, { task: attempt.task, trial: attempt.trial, subject, ...fields }))
      .then(redraw)
      .then(() => toast(`Saved for ${what}: ${name}`), (error) => toast(`Not saved: ${error.message}`));
  }
  const buttons = LABEL_KEYS.map(([key, name, fields]) =>
    h("button", { type: "button", onclick: () => save(name, fields) }, h("kbd", key), " ", name));
  return {
    bar: h("div.label-bar", { role: "toolbar", "aria-label": "Label the selection" }, h("b", "Label"), buttons),
    keys: Object.fromEntries(LABEL_KEYS.map(([key, name, fields]) => [key, () => save(name, fields)])),
  };
}
