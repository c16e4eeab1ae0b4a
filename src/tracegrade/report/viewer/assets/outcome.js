// How an attempt ended: its verdict, its checks and the reference.

import { callInBrief, failureBadges, hasFailed, reasonOf, signature } from "./calls.js";
import { badge, button, card, inPortions, note, provisionalMark, toneOf, waiting } from "./components.js";
import { diagnosis } from "./diagnosis.js";
import { difference } from "./difference.js";
import { h } from "./dom.js";
import { count, expectation, json, scoreText } from "./format.js";
import { notExplained } from "./queue.js";
import { isFault } from "./steps.js";

const IN_A_MESSAGE = 60; // characters of a value that a check's message gives in full

function faultList(faulty, goTo) {
  const line = (step) => {
    const isGraded = toneOf(step.verdict) === "bad";
    const call = step.calls.find((each) => (isGraded ? toneOf(each.verdict) === "bad" : hasFailed(each)));
    return h("div.fault.line", { key: step.index }, button(`Step ${step.index}`, () => goTo(step.index)), isGraded && badge(step.verdict),
      call && [failureBadges(call), callInBrief(call)], isGraded && h("span.reason.bad.grow.one-line", reasonOf(step)));
  };
  return inPortions(faulty, 4, line);
}

// The diagnosis of a failure. Without one, the steps that were graded as faults or whose calls failed.
export function verdictBanner({ attempt, explained }, goTo) {
  const { status, reason } = attempt;
  const faulty = attempt.steps.filter(isFault);
  const faults = faulty.length > 0 && `${count(faulty.length, "step")} with a fault or an error`;
  const frame = (tone, ...content) => h(`section.banner.card.${tone}`, { id: "diagnosis" }, content);
  if (status === "passed") return null;
  if (status === "errored") return frame("warn", h("p.prose", reason));
  if (status === "unscored") return frame("plain", h("h2.verdict", "No outcome is known", faults && `; ${faults}`), reason && h("p.prose", reason), faultList(faulty, goTo));
  const listed = faults && [h("h3", faults), faultList(faulty, goTo)];
  if (explained.value?.causes) return frame("bad", diagnosis(explained.value, attempt, goTo), ["steps", "not_replayable"].includes(explained.value.failure) && listed);
  return frame("bad", h("h2.verdict", reason ?? "Failed"), listed,
    explained.error ? notExplained(explained.error) : !explained.value && waiting("Replaying…"));
}

function checkBox({ kind, passed, message, expected, actual }) {
  const isCutShort = !passed && ["state", "side_effect"].includes(kind) && [expected, actual].some((value) => json(value).length > IN_A_MESSAGE);
  return h("div.check", h("div.line.top", badge(passed ? "passed" : "failed"), h("span.grow", message)),
    isCutShort && h("div.compared", h("div.facts", "From ", h("del", "expected"), " to ", h("ins", "actual")), difference(expected, actual, expectation)));
}

export function checksCard(attempt) {
  const checks = attempt.checks.toSorted((a, b) => a.passed - b.passed);
  const judgeErrors = (attempt.judge?.judgements ?? []).map((each) => each.error).filter(Boolean);
  const remarks = { unchecked: attempt.unchecked, contaminated: attempt.contamination, "replay differs": attempt.divergences, "judge error": judgeErrors };
  if (!checks.length && !attempt.scores && !Object.values(remarks).flat().length) return null;
  return card("Expected against actual", inPortions(checks, 4, checkBox),
    attempt.scores && h("div.check", h("b", "Scores: "), Object.entries(attempt.scores).map(([name, value]) => `${name} ${scoreText(value)}`).join(", ")),
    Object.entries(remarks).map(([name, texts]) => texts.map((text) => h("div.check", badge(name), " ", text))));
}

export function referenceCard({ reference }) {
  if (!reference) return null;
  const line = (call) => h("div.check", call.actor === "user" && h("div.facts", "By the user"), signature(call, { show: expectation }));
  return card("Reference calls", reference.length ? inPortions(reference, 8, line) : note("None: the task calls for no tool."));
}

export function rubricCard({ attempt, selected, select }) {
  if (!attempt.rubric.length) return null;
  const rulings = (attempt.judge?.judgements ?? []).flatMap((each) => each.verdicts);
  const criterion = (text, at) => {
    const ruling = rulings.find((each) => each.subject === text);
    const given = attempt.labels.find((each) => each.subject === text);
    return h("article.step.plain", { tabindex: -1, "data-criterion": at, "aria-current": text === selected && "step", onclick: () => select(text) },
      h("div.prose", text),
      h("div.line", h("span.facts", "Judge"), badge(ruling ? (ruling.met ? "met" : "unmet") : "unchecked"),
        given && [h("span.facts", "Label"), badge(given.met ? "pass" : "fail")]),
      ruling && note(ruling.reason));
  };
  return card(["Rubric ", provisionalMark(attempt.judge?.provisional)], attempt.rubric.map(criterion));
}
