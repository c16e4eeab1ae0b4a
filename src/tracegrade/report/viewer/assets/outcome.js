// Why an attempt ended as it did: its checks, the reference, and the repair.

import { badge, card, inPortions, note, provisionalMark, toneOf } from "./components.js";
import { h } from "./dom.js";
import { json, scoreText, shorten } from "./format.js";
import { clipped, signature } from "./steps.js";

function editBox(edit) {
  const title = { change_arguments: "Change the arguments at", replace: "Replace the call at", drop: "Drop the call at",
    move: "Move the call at", insert: "Insert a call before" }[edit.kind];
  const line = (tone, word, call, other) => h(`div.edit.${tone}`, h("b", word), h("div.grow", signature(call, other)));
  const lines = {
    drop: () => line("bad", "− drop", edit.was ?? edit),
    move: () => line("plain", "↕ move", edit.was ?? edit),
    insert: () => line("good", "+ add", edit),
  }[edit.kind] ?? (() => [edit.was && line("bad", "− was", edit.was, edit), line("good", "+ fix", edit, edit.was)]);
  return h("div.repair", h("div.facts", `${title} step ${edit.step}`), lines());
}

export function diagnosis(explained, goTo) {
  const { broke_at: step, point_of_no_return: noReturn, edits } = explained;
  return [
    h("div.line", h("h2.verdict", step === null ? "No single step broke it" : `Broke at step ${step}`), explained.causes.map((cause) => h("span.tag", cause)),
      h("span.grow.muted", noReturn !== null && `no return after step ${noReturn}`),
      step !== null && h("button", { type: "button", onclick: () => goTo(step) }, "Go to the step ", h("kbd", "b"))),
    h("p.prose", explained.explanation),
    edits?.length > 0 && [h("h3", "The repair, confirmed by replay"), edits.map(editBox)],
  ];
}

// Without a replay, list the steps that were graded as faults.
export function withoutDiagnosis(attempt, why, goTo) {
  const faulty = attempt.steps.filter((step) => step.verdict && toneOf(step.verdict) === "bad");
  const line = (step) => h("div.line.fault",
    h("button", { type: "button", onclick: () => goTo(step.index) }, `Step ${step.index}`), badge(step.verdict),
    h("code", h("b", step.calls.map((call) => call.tool).join(", "))), h("span.grow", shorten(step.reason ?? "", 300)));
  return [h("h2.verdict", attempt.reason ?? "Failed"), faulty.length > 0 && [h("h3", "Steps graded as faults"), inPortions(faulty, 4, line)], why];
}

function checkBox(check) {
  const compares = !check.passed && ["state", "side_effect"].includes(check.kind);
  const side = (name, tone) => h(`div.edit.${tone}`, h("b", name), h("div.grow", clipped(json(check[name]))));
  return h("div.check", h("div.line.top", badge(check.passed ? "passed" : "failed"), h("span.grow", check.message)),
    compares && [side("expected", "good"), side("actual", "bad")]);
}

export function checksCard(attempt) {
  const checks = attempt.checks.toSorted((a, b) => a.passed - b.passed);
  const judgeErrors = (attempt.judge?.judgements ?? []).map((each) => each.error).filter(Boolean);
  const remarks = { unchecked: attempt.unchecked, contaminated: attempt.contamination, "replay differs": attempt.divergences, "judge error": judgeErrors };
  return card("Expected against actual", checks.length ? inPortions(checks, 6, checkBox) : note("No check was made."),
    attempt.scores && h("div.check", h("b", "Scores: "), Object.entries(attempt.scores).map(([name, value]) => `${name} ${scoreText(value)}`).join(", ")),
    Object.entries(remarks).map(([name, texts]) => texts.map((text) => h("div.check", badge(name), " ", text))));
}

export function referenceCard({ reference }) {
  if (!reference) return null;
  return card("Reference calls", reference.length ? inPortions(reference, 8, (call) => h("div.check", signature(call))) : note("None: the task calls for no tool."));
}

export function rubricCard(attempt) {
  if (!attempt.rubric.length) return null;
  const rulings = (attempt.judge?.judgements ?? []).flatMap((each) => each.verdicts);
  const criterion = (text, at) => {
    const ruling = rulings.find((each) => each.subject === text);
    const given = attempt.labels.find((each) => each.subject === text);
    return h("article.step.plain", { tabindex: -1, "data-criterion": at }, h("div.prose", text),
      h("div.line", h("span.facts", "Judge"), badge(ruling ? (ruling.met ? "met" : "unmet") : "unchecked"),
        given && [h("span.facts", "Label"), badge(given.met ? "pass" : "fail")]),
      ruling && note(ruling.reason));
  };
  return card(["Rubric ", provisionalMark(attempt.judge?.provisional)], attempt.rubric.map(criterion));
}
