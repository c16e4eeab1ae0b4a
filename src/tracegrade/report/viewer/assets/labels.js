// Labelling the selected step or criterion, by key or by button.

import { button, FAULTS, PASSING } from "./components.js";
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

// `subject` is a step's number, a criterion's text, or nothing. The keys are added to `keys`.
export function labelBar(run, { task, trial }, subject, keys) {
  const what = `${typeof subject === "number" ? `step ${subject}` : "the criterion"} of trial ${trial}`;
  function save(name, fields) {
    if (subject === undefined) return toast("Select a step first, with j or a click.");
    saving = saving.then(() => saveLabel(run, { task, trial, subject, ...fields }))
      .then(() => toast(`Saved for ${what}: ${name}`), (error) => toast(`Not saved: ${error.message}`));
  }
  for (const [key, name, fields] of LABEL_KEYS) keys[key] = () => save(name, fields);
  return h("div.label-bar", { role: "toolbar", "aria-label": "Label the selection", hidden: subject === undefined && "" },
    h("b", `Label ${what}`), LABEL_KEYS.map(([key, name]) => button([h("kbd", key), " ", name], keys[key])));
}
