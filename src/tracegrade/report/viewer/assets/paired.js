// Two attempts side by side, and the choice of the second.

import { amend, href } from "./address.js";
import { replyBox } from "./calls.js";
import { badge, button, select, withKey } from "./components.js";
import { byId, h, memoized } from "./dom.js";
import { count } from "./format.js";
import { pairing } from "./pairing.js";
import { isLeftOut, need } from "./source.js";
import { messageBoxes, stepBox, stepsByCall } from "./steps.js";

export const otherTrials = (run, { task, trial, trials }) =>
  Object.keys(trials).filter((each) => Number(each) !== trial && !isLeftOut(run, task, each));

// For a failure, the passed trial that `explain` sets against it. Otherwise, if possible, one that ended differently.
export function closestTrial(run, attempt) {
  const choices = otherTrials(run, attempt);
  const closest = String(need(["closest", run, attempt.task])[0][attempt.trial]);
  const wanted = attempt.status === "passed" ? "failed" : "passed";
  return choices.find((each) => each === closest) ?? choices.find((each) => attempt.trials[each] === wanted) ?? choices[0];
}

function chooser(own, { run, attempt }) {
  const trials = Object.keys(attempt.trials).filter((each) => !isLeftOut(run, attempt.task, each) && (run !== own.run || Number(each) !== own.attempt.trial));
  function choose(beside) {
    amend({ beside, side: null, step: null });
    byId("view").focus({ preventScroll: true }); // so that keys are no longer typed into the menu
  }
  return trials.length > 1 && select({ id: "beside", "aria-label": "The other trial" }, trials.map((each) => [each, `trial ${each}: ${attempt.trials[each]}`]), attempt.trial, choose);
}

// For each step, the calls that wait for it, outermost first. For each such call, the last step that it waits for.
const nestingOf = memoized((attempt) => {
  const nested = stepsByCall(attempt);
  const [callers, lastSteps] = [new Map(), new Map()];
  for (const step of attempt.steps) {
    for (const call of callers.get(step) ?? []) lastSteps.set(call, step);
    for (const call of step.calls) for (const inner of nested.get(call) ?? []) callers.set(inner, [...(callers.get(step) ?? []), call]);
  }
  return { nested, callers, lastSteps };
});

const indented = (depth, content) => (depth ? h("div.sub-agent", indented(depth - 1, content)) : content);

// A sub-agent's steps keep their own rows, to stay aligned. They are indented, and their call's reply follows the last.
function column(step, view) {
  if (!step) return null;
  const { nested, callers, lastSteps } = nestingOf(view.attempt);
  const waiting = callers.get(step) ?? [];
  const within = (call) => nested.has(call) && h("div.facts", `Sub-agent, ${count(nested.get(call).length, "step")} below`);
  const replies = waiting.map((call, depth) => lastSteps.get(call) === step
    && indented(depth, h("div.call.returned", h("div.facts", "The reply to ", h("code", call.tool)), replyBox(call, view))));
  const box = stepBox(step, view, step.calls.some((call) => nested.has(call)) ? within : undefined);
  return [indented(waiting.length, box), replies.reverse(), messageBoxes(view, step.index)];
}

// `views` are as for `conversation`, each with its `run`.
export function pairedRows(views, keys) {
  const { rows, differences, parting } = pairing(...views.map((view) => view.attempt));
  const sides = views.map((view) => ({ ...view, differences }));
  keys.d = () => byId("parting")?.scrollIntoView({ block: "start" });
  const nameOf = ({ run, attempt }) => `${views[0].run === views[1].run ? "Trial" : `${run}, trial`} ${attempt.trial}`;
  const titles = sides.map((view, side) => h("div.line", h("h2", h("a", { href: href("trace", { run: view.run, task: view.attempt.task, trial: view.attempt.trial }) }, nameOf(view)),
    " ", badge(view.attempt.status)), side === 1 && chooser(...views)));
  const pair = (key, content) => h("div.pair", { key }, sides.map((view, side) => h("div.conversation", { "data-side": nameOf(view) }, content(view, side))));
  return h("div.paired",
    h("div.line.facts", parting ? button(withKey("The first difference in the calls", "d"), keys.d) : h("b", "The agent's calls are the same in both."),
      h("span", "Steps are aligned by their calls. ", h("span.unlike", "Marked words"), " are not on the other side.")),
    h("div.pair.titles", titles),
    pair("start", (view) => messageBoxes(view, 0)),
    rows.map((row) => [
      row === parting && h("div.parting", { id: "parting" }, "The calls differ from here"),
      pair(row.map((step) => step?.index).join(), (view, side) => column(row[side], view)),
    ]));
}
