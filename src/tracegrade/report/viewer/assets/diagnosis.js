// An attempt's explanation: where it broke and began, the repair, and the evidence.

import { signature } from "./calls.js";
import { button, diffLines, inPortions, note, sentence, table, waiting, withKey } from "./components.js";
import { difference } from "./difference.js";
import { h, redraw } from "./dom.js";
import { childOf, json, shorten } from "./format.js";
import { isLongText } from "./values.js";

const FIRST_MISTAKES = 3;

function editBox(edit) {
  const title = { change_arguments: "Change the arguments at", replace: "Replace the call at", drop: "Drop the call at",
    move: "Move the call at", insert: "Insert a call before" }[edit.kind];
  const line = (tone, word, call, other) => h(`div.edit.${tone}`, h("b", word), h("div.grow", signature(call, { other })));
  const lines = {
    drop: () => line("bad", "− drop", edit.was ?? edit),
    move: () => line("plain", "↕ move", edit.was ?? edit),
    insert: () => line("good", "+ add", edit),
  }[edit.kind] ?? (() => [edit.was && line("bad", "− was", edit.was, edit), line("good", "+ fix", edit, edit.was)]);
  // A long text is cut short above, perhaps before the place where it changes.
  const longTexts = Object.entries(edit.was?.arguments ?? {}).map(([name, was]) => [name, was, childOf(edit.arguments, name)])
    .filter(([, was, fixed]) => isLongText(was) && typeof fixed === "string" && was !== fixed);
  return h("div.repair", h("div.facts", `${title} step ${edit.step}`), lines(), longTexts.map(([name, ...both]) => h("div.change", name, " ", difference(...both))));
}

// `message` is a place in the transcript, as `explain` counts them.
function goToMessage({ step, message }, goTo) {
  if (step) goTo(step);
  else redraw(() => document.querySelector(`.conversation:first-child [data-message="${message}"]`)?.scrollIntoView({ block: "center" }));
}

// The agent's own mistake at the step that broke needs no more words. Where nothing was found, the root is only a default.
export const beganElsewhere = ({ root, broke_at_message: broke }) => Boolean(root) && root.kind !== "unexplained" && (root.party !== "agent" || root.message !== broke);

function rootLine({ root, root_reason: reason }, attempt, goTo) {
  const turn = attempt.messages.find((each) => each.number === root.message)?.turn;
  const place = root.step ? `step ${root.step}` : `turn ${turn}`;
  return h("div.root.line", h("span.badge.root", `Began with the ${root.party}`), h("span.grow", reason), button(`Go to ${place}`, () => goToMessage(root, goTo)));
}

function recordsTable({ argument, chosen, needed, fields }, goTo) {
  const sides = [["chosen", chosen, needed ? "Chosen" : "One too many"], ["needed", needed, chosen ? "Needed" : "Left out"]].filter(([, record]) => record);
  const shown = (side, value) => h({ chosen: "del", needed: "ins" }[side] ?? "span", shorten(typeof value === "string" ? value : json(value), 200));
  const rows = [
    [argument, ...sides.map(([side, { id, name }]) => [shown(side, id), name && ` ${name}`])],
    ...fields.map((field) => [field.name, ...sides.map(([side]) => shown(sides.length > 1 && side, field[side]))]),
    ["looked up", ...sides.map(([, { step }]) => (step === null ? "no" : button(`at step ${step}`, () => goTo(step), "button.inline")))],
  ];
  return table(["", ...sides.map(([, , title]) => title)], rows, [], "table.records");
}

// A quote that the explanation gives already is only linked.
function quoteLine(quote, explanation, goTo) {
  const link = button(quote.step ? `the agent at step ${quote.step}` : `the user in turn ${quote.turn}`, () => goToMessage(quote, goTo), "button.inline");
  return explanation.includes(quote.text) ? h("span.quote.facts", "Quoted above: ", link) : h("blockquote.quote", `“${quote.text}” `, link);
}

function evidence({ mistakes, explanation }, goTo) {
  const records = mistakes.flatMap((each) => each.records);
  const quotes = new Map(mistakes.flatMap((each) => each.quotes).map((quote) => [explanation.includes(quote.text) ? quote.message : quote.text, quote]));
  return [
    records.length > 0 && inPortions(records, FIRST_MISTAKES, (each) => recordsTable(each, goTo), { around: (tables) => h("div.evidence", tables) }),
    quotes.size > 0 && h("div.quotes.line", [...quotes.values()].map((quote) => quoteLine(quote, explanation, goTo))),
  ];
}

function promptChanges({ prompt_changes: changes, baseline }) {
  const box = ({ agent, tool, part, removed, added }) =>
    diffLines([[agent, tool, part].filter(Boolean).join(", "), ...removed.map((line) => `- ${line}`), ...added.map((line) => `+ ${line}`)]);
  return changes && [h("h3", `Changed since ${baseline}, where the task passed`),
    changes.length ? inPortions(changes, FIRST_MISTAKES, box) : note("The recorded prompt and tools of this agent are the same.")];
}

export function diagnosis(explained, attempt, goTo) {
  const { broke_at: step, point_of_no_return: noReturn, edits } = explained;
  return [
    h("div.line", h("h2.verdict", step === null ? "No breaking step was found" : `Broke at step ${step}`), explained.causes.map((cause) => h("span.tag", cause)),
      h("span.grow.muted", noReturn !== null && `no return after step ${noReturn}`), explained.is_unconfirmed && waiting("Checking that the suite is unchanged…"),
      step !== null && button(withKey("Go to the step", "b"), () => goTo(step))),
    h("p.prose", explained.explanation),
    beganElsewhere(explained) && rootLine(explained, attempt, goTo),
    evidence(explained, goTo),
    edits?.length > 0 && [h("h3", explained.unchecked ? "The repair" : "The repair, confirmed by replay"), edits.map(editBox)],
    promptChanges(explained),
    explained.failure === "steps" && note("This comes from step verdicts, with no replay.", !attempt.labelling && sentence(" A replay needs a `--suite` that has this task.")),
    explained.unchecked && note("This was stored in the run file, and has not been checked against the suite."),
  ];
}
