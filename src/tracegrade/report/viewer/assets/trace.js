// One attempt, alone or beside another.

import { badge, cell, heading, later, note, provisionalMark, SIGNS, toneOf } from "./components.js";
import { fill, h, href, route } from "./dom.js";
import { count, json, money, seconds, spaced } from "./format.js";
import { labelling } from "./labels.js";
import { checksCard, diagnosis, referenceCard, rubricCard, withoutDiagnosis } from "./outcome.js";
import { notExplained } from "./queue.js";
import { explanationOf, isLeftOut, isServed, load } from "./source.js";
import { isBranch, stateTree } from "./state.js";
import { conversation, nested } from "./steps.js";

export async function traceView(values, keys, redraw) {
  const { run, task, beside, other = run } = values;
  const trial = Number(values.trial ?? 0);
  const [attempt, index, second] = await Promise.all([
    load("attempt", run, task, trial), load("run", run), beside && load("attempt", other, task, beside),
  ]);
  // The reader may have moved on to another step while this was loading.
  for (const name of ["step", "criterion"]) values[name] = route().query.get(name);
  const own = conversation(attempt);
  const rubric = rubricCard(attempt);
  const items = [...own.slice(1).map(([step]) => step), ...(rubric?.querySelectorAll("[data-criterion]") ?? [])];
  const state = h("section.card", { id: "state" });
  const selection = selecting(items, values, (step) => showState(state, run, attempt, step));
  const goTo = (step) => selection.select(Math.min(step, attempt.steps.length) - 1);

  const passing = Object.keys(attempt.trials).find((each) =>
    attempt.trials[each] === "passed" && Number(each) !== trial && !isLeftOut(run, task, each));
  const sideBySide = href("trace", { run, task, trial, beside: second ? null : passing });
  const [previous, next] = neighbours(run, index, task, trial);
  const labels = isServed && labelling(run, attempt, selection.subject(attempt), redraw);
  const visit = (address) => () => address && location.assign(address);
  Object.assign(keys, labels.keys, {
    j: () => selection.move(1), k: () => selection.move(-1), o: () => rubric && selection.select(attempt.steps.length),
    n: visit(next), p: visit(previous), s: visit((second || passing) && sideBySide),
  });
  const link = (address, text, key) => address && h("a.button", { href: address }, text, " ", h("kbd", key));
  const side = [checksCard(attempt), rubric, state, referenceCard(attempt)];
  return [
    h("div.line.top", h("div.grow", traceHeading(attempt)),
      link((second || passing) && sideBySide, second ? "This trial alone" : "Beside a passing trial", "s"),
      link(previous, "Previous failure", "p"), link(next, "Next failure", "n")),
    h("div.line", h("span.muted", "Trials"), h("span.cells", Object.entries(attempt.trials).map(([each, status]) =>
      cell(run, task, each, status, { current: Number(each) === trial }))), attempt.tags.map((tag) => h("span.tag", tag)),
      stepStrip(attempt, goTo)),
    verdictBanner(run, attempt, items, goTo, keys),
    second
      ? [pairedRows([run, attempt, own], [other, second, conversation(second)]), h("div.columns", side)]
      : h("div.trace", h("div.conversation", nested(attempt, own)), h("aside", side)),
    labels.bar,
  ];
}

// The whole attempt in a line: a numbered square for each step.
function stepStrip({ steps }, goTo) {
  const square = ({ index, verdict, calls }) => {
    const tone = verdict ? toneOf(verdict) : "plain";
    const title = `Step ${index}: ${calls.map((call) => call.tool).join(", ") || "a message"}${verdict ? `, ${spaced(verdict)}` : ""}`;
    return h(`button.${tone}`, { type: "button", tabindex: -1, title, onclick: () => goTo(index) }, index, verdict && ` ${SIGNS[tone]}`);
  };
  return steps.length > 0 && h("span.strip", h("span.muted", "Steps"), steps.map(square));
}

function traceHeading({ task, trial, status, steps, usage, judge, ending, seconds: time }) {
  const facts = [
    count(steps.length, "step"), count(steps.flatMap((step) => step.calls).length, "call"), usage.tokens === null ? "tokens unknown" : count(usage.tokens, "token"),
    `cost ${money(usage.cost)}`, time !== null && seconds(time), ending !== "finished" && `ended by ${spaced(ending)}`,
  ];
  return heading([/^\d+$/.test(task) && "Task ", task, h("span.muted", ` / trial ${trial} `), badge(status), " ", provisionalMark(judge?.provisional)], facts.filter(Boolean).join(" · "));
}

function verdictBanner(run, attempt, items, goTo, keys) {
  if (attempt.status !== "failed") return attempt.reason && h("section.card.banner.warn", h("p.prose", attempt.reason));
  const banner = h("section.card.banner.bad", { id: "diagnosis" }, withoutDiagnosis(attempt, note("Replaying…"), goTo));
  const firstFault = attempt.steps.find((step) => step.verdict && toneOf(step.verdict) === "bad");
  keys.b = () => firstFault && goTo(firstFault.index);
  explanationOf(run, attempt.task, attempt.trial).then((explained) => {
    if (!explained.causes) return fill(banner, withoutDiagnosis(attempt, explained.error && notExplained(explained.error), goTo));
    fill(banner, diagnosis(explained, goTo));
    if (explained.broke_at === null) return;
    keys.b = () => goTo(explained.broke_at);
    const broken = explained.broke_at <= attempt.steps.length && items[explained.broke_at - 1];
    if (!broken) return;
    broken.classList.add("broken");
    fill(broken.querySelector(".marks"), h("span.badge.solid", "Broke here"));
  });
  return banner;
}

// Which step or criterion is selected. The address follows it, so that a link leads to the step.
function selecting(items, values, onStep) {
  let at = items.findIndex(({ dataset }) => ["step", "criterion"].some((name) => values[name] && dataset[name] === values[name]));
  function mark() {
    for (const [each, item] of items.entries()) item.ariaCurrent = each === at ? "step" : null;
    onStep(Number(items[at]?.dataset.step ?? Infinity));
  }
  function select(to, { scroll = true } = {}) {
    if (!items[to]) return;
    at = to;
    mark();
    history.replaceState(null, "", href("trace", { ...values, step: null, criterion: null, ...items[at].dataset }));
    if (!scroll) return;
    items[at].focus({ preventScroll: true });
    items[at].scrollIntoView({ block: "nearest" });
  }
  for (const [each, item] of items.entries()) {
    // A click on a sub-agent's step also reaches the step that holds it.
    item.addEventListener("click", ({ target }) => (target.closest(".step") ?? item) === item && select(each, { scroll: false }));
  }
  mark();
  return {
    select,
    move: (by) => select(at + by),
    subject: (attempt) => () => [...attempt.steps.map((step) => step.index), ...attempt.rubric][at],
  };
}

function showState(holder, run, attempt, step) {
  const content = (at) => later(load("state", run).then((found) =>
    found.error ? note(`Not available: ${found.error}`) : stateTree(found.state, attempt, at)), "Loading…");
  const last = attempt.steps.length + 1;
  const title = h("h2");
  const tree = h("div");
  function show(at) {
    fill(title, at === 0 ? "State at the start" : at >= last ? "State at the end" : `State after step ${at}`);
    fill(tree, content(at));
  }
  const isObserved = attempt.steps.every((each) => each.calls.every((call) => call.changes !== null));
  if (!isObserved) return fill(holder, h("h2", "State"), note("Not recorded. Import the traces with --suite to replay their calls."));
  show(step);
  fill(holder, title, h("input", { type: "range", min: 0, max: last, value: Math.min(step, last), "aria-label": "Step of the state",
    oninput: (event) => show(Number(event.target.value)) }), tree);
}

function neighbours(run, index, task, trial) {
  const slots = index.tasks.flatMap((each) => each.statuses.map((status, at) => ({ task: each.task, trial: at, status })));
  const here = slots.findIndex((slot) => slot.task === task && slot.trial === trial);
  const isFailure = (slot) => slot.status === "failed" && !isLeftOut(run, slot.task, slot.trial);
  return [slots.slice(0, Math.max(here, 0)).findLast(isFailure), slots.slice(here + 1).find(isFailure)]
    .map((slot) => slot && href("trace", { run, task: slot.task, trial: slot.trial }));
}

function pairedRows(...sides) {
  const sorted = (value) => Array.isArray(value) ? value.map(sorted)
    : isBranch(value) ? Object.fromEntries(Object.keys(value).sort().map((key) => [key, sorted(value[key])])) : value;
  const callsOf = (step) => step && json(step.calls.map((call) => json([call.tool, sorted(call.arguments)])).sort());
  const [left, right] = sides.map(([, attempt]) => attempt.steps);
  const length = Math.max(left.length, right.length);
  const parting = Array.from({ length }, (_, at) => callsOf(left[at]) === callsOf(right[at])).indexOf(false) + 1;
  const titles = sides.map(([run, { task, trial, status }]) =>
    h("h2", h("a", { href: href("trace", { run, task, trial }) }, `${run}, trial ${trial}`), " ", badge(status)));
  const rows = Array.from({ length: length + 1 }, (_, at) => [
    at > 0 && at === parting && h("div.parting", "The calls differ from here"),
    sides.map(([, , parts]) => h("div.conversation", parts[at] ?? null)),
  ]);
  return h("div.paired", titles, rows);
}
