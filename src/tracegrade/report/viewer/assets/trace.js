// One attempt, alone or beside another.

import { amend, go, href, route } from "./address.js";
import { badge, button, cell, heading, provisionalMark, SIGNS, searchBox, toneOf, withKey } from "./components.js";
import { beganElsewhere } from "./diagnosis.js";
import { h, redraw } from "./dom.js";
import { count, money, seconds, spaced } from "./format.js";
import { keysWhileLoading, labelBar } from "./labels.js";
import { checksCard, referenceCard, rubricCard, verdictBanner } from "./outcome.js";
import { closestTrial, otherTrials, pairedRows } from "./paired.js";
import { isFoundIn, wordsOf } from "./search.js";
import { selectionIn } from "./selection.js";
import { explanationOf, isLeftOut, isServed, need, use } from "./source.js";
import { hasState, stateCard } from "./state.js";
import { conversation, isFault } from "./steps.js";

const PAUSE_MS = 200;

let isRaw = false;

export function traceView({ run, task, trial = 0, beside, other = run, find }, keys) {
  if (isServed) Object.assign(keys, keysWhileLoading());
  const [attempt, index] = need(["attempt", run, task, trial], ["run", run]);
  const second = beside === "closest" ? closestTrial(run, attempt) : beside;
  if (second !== beside) amend({ beside: second }); // a label or a new trial must not swap it under the reader
  const attempts = [attempt, ...(second ? need(["attempt", other, task, second]) : [])];
  const selection = selectionIn(attempts);
  const words = wordsOf(find).filter((word) => word.length > 1); // one letter would unfold everything
  const views = attempts.map((each, side) => {
    const name = side ? other : run;
    const baseline = side === 0 && (other === run ? index.baseline?.run : other);
    const explained = each.status === "failed" && explanationOf(name, task, each.trial, baseline);
    const root = explained.value && beganElsewhere(explained.value) && { ...explained.value.root, reason: explained.value.root_reason };
    const base = use("state", name, need(["run", name])[0].summary.created_at);
    const selected = selection.side === side ? selection.subject : undefined;
    return { run: name, attempt: each, explained, root, base, words, isRaw, selected, brokeAt: explained.value?.broke_at, select: (to) => selection.select(to, side) };
  });
  const [own, active] = [views[0], views[selection.side]];
  const goTo = (step) => selection.goTo(Math.min(step, attempt.steps.length) || undefined);
  Object.assign(keys, {
    Escape: selection.clear, j: () => selection.move(1), k: () => selection.move(-1), o: () => selection.goTo(attempt.rubric[0]),
    f: () => selection.cycle(1, isFault, "No step has a fault."), F: () => selection.cycle(-1, isFault, "No step has a fault."),
    b: () => goTo(own.brokeAt ?? attempt.steps.find(isFault)?.index), r: () => { isRaw = !isRaw; },
  });
  const step = typeof active.selected === "number" ? active.selected : undefined;
  const cards = [checksCard(attempt), rubricCard(own), stateCard(active.attempt, active.base, step), referenceCard(attempt)];
  const hasSide = hasState(attempt) || cards.filter(Boolean).length > 1;
  return [
    h("div.line.top", h("div.grow", traceHeading(attempt)), navigation(run, index, attempt, Boolean(second), keys)),
    h("div.line", h("span.muted", "Trials"), h("span.cells", Object.entries(attempt.trials).map(([each, status]) =>
      cell(run, task, each, status, { current: Number(each) === attempt.trial }))), attempt.tags.map((tag) => h("span.tag", tag)),
      stepStrip(own, goTo)),
    verdictBanner(own, goTo),
    finder(views, find, selection, keys),
    second ? [pairedRows(views, keys), h("div.columns", cards)] : h(hasSide ? "div.trace" : "div.trace.wide", h("div.conversation", conversation(own)), h("aside", cards)),
    isServed && labelBar(own, active, selection.subject, keys),
  ];
}

function traceHeading({ task, trial, status, steps, usage, judge, ending, reuse, labelling, seconds: time }) {
  const facts = [
    count(steps.length, "step"), count(steps.flatMap((step) => step.calls).length, "call"), usage.tokens === null ? "tokens unknown" : count(usage.tokens, "token"),
    `cost ${money(usage.cost)}`, time !== null && seconds(time), ending !== "finished" && `ended by ${spaced(ending)}`,
    reuse && `${reuse.reused} of ${count(reuse.reused + reuse.asked, "model call")} reused`,
  ];
  return heading([/^\d+$/.test(task) && "Task ", task, h("span.muted", ` / trial ${trial} `), badge(status), " ", provisionalMark(judge?.provisional),
    labelling && h("span.tag", { id: "labelled" }, labelling.was === status ? "labelled" : `labelled; ${labelling.was} without labels`)], facts.filter(Boolean).join(" · "));
}

function navigation(run, index, attempt, isPaired, keys) {
  const { task, trial } = attempt;
  const { within } = route().values;
  const slots = index.tasks.flatMap((each) => each.statuses.map((status, at) => ({ task: each.task, trial: at, status, fault: each.faults[at] })));
  const here = slots.findIndex((slot) => slot.task === task && slot.trial === trial);
  const isFailure = (slot) => (slot.status === "failed" || (slot.status === "unscored" && slot.fault)) && !isLeftOut(run, slot.task, slot.trial);
  const toSlot = (slot) => slot && href("trace", { run, task: slot.task, trial: slot.trial, within });
  const links = [
    ["s", isPaired ? "This trial alone" : "Beside another trial", (isPaired || otherTrials(run, attempt).length > 0) && href("trace", { run, task, trial, within, beside: !isPaired && "closest" })],
    ["p", "Previous failure", toSlot(slots.slice(0, Math.max(here, 0)).findLast(isFailure))],
    ["n", "Next failure", toSlot(slots.slice(here + 1).find(isFailure))],
  ].filter(([, , address]) => address);
  for (const [key, , address] of links) keys[key] = () => go(address);
  return h("div.line", links.map(([key, text, address]) => h("a.button", { key, href: address }, withKey(text, key))));
}

// The whole attempt in a line: a numbered square for each step.
function stepStrip({ attempt: { steps }, words }, goTo) {
  const square = (step) => {
    const { index, verdict, calls } = step;
    const tone = toneOf(verdict) !== "bad" && isFault(step) ? "warn" : toneOf(verdict);
    const title = `Step ${index}: ${calls.map((call) => call.tool).join(", ") || "a message"}${verdict ? `, ${spaced(verdict)}` : ""}`;
    return h(`button.square.${tone}${isFoundIn(step, words) ? ".found" : ""}`, { type: "button", tabindex: -1, title, onclick: () => goTo(index) }, index, tone !== "plain" && ` ${SIGNS[tone]}`);
  };
  return steps.length > 0 && h("span.strip", h("span.muted", "Steps"), steps.map(square));
}

// The search box. Enter goes from match to match, and selects the step that each is in.
function finder(views, find, selection, keys) {
  const { words } = views[0];
  const events = views.flatMap(({ attempt }) => [...attempt.messages, ...attempt.steps]).filter((event) => isFoundIn(event, words));
  return h("div.finder.line", (state) => {
    function advance(by) {
      const marks = [...document.querySelectorAll(".conversation mark.found")];
      const at = marks.indexOf(state.mark);
      state.mark?.removeAttribute("data-current");
      state.mark = marks.at(at < 0 ? Math.min(by, 0) : (at + by) % marks.length);
      const step = state.mark?.closest("[data-step]");
      if (step) selection.select(Number(step.dataset.step), step.closest(".pair > :nth-child(2)") ? 1 : 0);
      state.mark?.setAttribute("data-current", "");
      redraw(() => state.mark?.scrollIntoView({ block: "center" }));
    }
    // The first letters of a word are found everywhere, so the search waits for a pause in the typing.
    function apply() {
      clearTimeout(state.timer);
      if (state.typed !== undefined && route().view === "trace") amend({ find: state.typed });
      state.typed = undefined;
    }
    function type(text) {
      clearTimeout(state.timer);
      Object.assign(state, { typed: text, timer: setTimeout(apply, PAUSE_MS) });
    }
    function onkeydown({ key, shiftKey }) {
      if (key !== "Enter") return;
      apply();
      redraw(() => advance(shiftKey ? -1 : 1));
    }
    return [
      searchBox({ id: "search", placeholder: "Search this trace  ( / )", "aria-label": "Search this trace", onkeydown, onchange: apply }, state.typed ?? find, type),
      words.length > 0 && h("span.facts", { id: "matches", role: "status" }, events.length ? `In ${events.length} of the steps and messages` : "Not in this trace"),
      events.length > 0 && button(withKey("Next match", "Enter"), () => advance(1)),
      views.some(({ attempt }) => attempt.steps.some(isFault)) && button(withKey("Next fault", "f"), keys.f),
      h("button", { key: "raw", type: "button", "aria-pressed": String(isRaw), onclick: keys.r }, withKey("As written", "r")),
    ];
  });
}
