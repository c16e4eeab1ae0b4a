// The overview of a run.

import { barChart, passChart } from "./charts.js";
import { badge, block, card, heading, note, provisionalMark, SIGNS, table, toneOf } from "./components.js";
import { h, href } from "./dom.js";
import { count, fraction, interval, money, number, percent, perSuccess, scoreText, spread } from "./format.js";
import { queueCard } from "./queue.js";
import { isLeftOut, load } from "./source.js";

export async function overviewView({ run }) {
  const index = await load("run", run);
  const { summary, blocks } = index;
  return [
    runHeading(index),
    index.gate && gateBanner(run, index.gate),
    blocks.filter((each) => each.warn).map(block),
    await leftOutBanner(run, index),
    summary.scores && scoresCard(summary),
    h("div.columns", accuracyCard(index), verbosityCard(summary), costCard(summary)),
    queueCard(run, index, 5),
    h("div.columns", trialsCard(index), passCard(index), lengthCard(index)),
    h("div.columns.wide", blocks.filter((each) => each.kind === "Table").map(block)),
  ];
}

export function runHeading({ summary, blocks, provisional }) {
  return heading([summary.suite, h("span.muted", " / "), summary.agent, " ", provisionalMark(provisional)], blocks[0].detail);
}

function gateBanner(run, { verdict, rules, warnings }) {
  const tone = toneOf(verdict);
  const rows = rules.map((rule) => [
    badge(rule.verdict),
    h("code", rule.rule, rule.tag && ` [${rule.tag}]`),
    [rule.reason, rule.verdict === "fail" && [". ", h("a", { href: href("attempts", { run, tag: rule.tag, status: "failed" }) }, "See the failures")]],
  ]);
  return h(`section.card.banner.${tone}`, h("h2.verdict", `${SIGNS[tone]} Gate: ${verdict}`), table(null, rows), warnings.map((each) => note(each)));
}

async function leftOutBanner(run, { tasks }) {
  const absent = tasks.flatMap(({ task, statuses }) => statuses.filter((status, trial) => status && isLeftOut(run, task, trial)));
  if (!absent.length) return null;
  const { limit } = await load("runs");
  const list = h("a", { href: href("attempts", { run, status: "left out" }) }, `${count(absent.length, "trace")} left out`);
  return h("section.card.banner.warn", h("p", list, `: this file holds at most ${limit}. Every figure counts all attempts.`));
}

const figure = (name, value, basis, isProvisional) =>
  h("div.figure", h("div.muted", name), h(["unknown", "n/a"].includes(value) ? "div.amount.muted" : "div.amount", value, " ", provisionalMark(isProvisional)), h("div.basis", basis));
const figures = (title, ...each) => card(title, h("div.figures", each));

function accuracyCard({ summary, provisional }) {
  const { success_rate: rate, consistency } = summary;
  const range = consistency.complete_trials < 2 ? "needs two complete trials" : "worst and best trial";
  function ratioFigure(name, key, unit) {
    const mark = summary.evidence_only?.metrics.includes(key) ? ", on trace evidence only" : "";
    return figure(name, percent(summary[key].value), `${fraction(summary[key])} ${unit}${mark}`);
  }
  const scored = rate.scored < rate.planned ? `; ${rate.scored}/${rate.planned} scored` : "";
  return figures("Accuracy",
    figure("Success rate", percent(rate.value), rate.value === null ? interval(rate) : `95% CI ${interval(rate)}${scored}`, provisional),
    figure("Consistency", spread(consistency), summary.trials === 1 ? "one trial only" : range, provisional),
    ratioFigure("Tool-call precision", "tool_call_precision", "graded calls"),
    ratioFigure("Argument accuracy", "argument_accuracy", "right-tool calls"));
}


const scoresCard = ({ scores }) =>
  figures("Scores", ...Object.entries(scores).map(([name, { value, denominator }]) =>
    figure(name, scoreText(value), value === null ? "some attempts have none yet" : `mean of ${count(denominator, "attempt")}`)));

function verbosityCard(summary) {
  return figures("Verbosity",
    figure("Steps per success", perSuccess(summary.steps_per_success), "failures' steps included"),
    figure("Steps in a pass", perSuccess(summary.steps_per_passed_attempt), "mean of passed attempts"),
    figure("Steps per turn", perSuccess(summary.steps_per_turn), `${count(summary.steps, "step")}, ${count(summary.turns, "turn")}`),
    figure("Calls per success", perSuccess(summary.calls_per_success), `${count(summary.calls, "call")} in all`));
}

function costCard(summary) {
  const inAll = ({ numerator }) => (numerator === null ? "not recorded for every attempt" : `${number(numerator)} in all`);
  const { cost, attempts_without_cost: unpriced } = summary.spend.agent;
  return figures("Cost",
    figure("Cost per success", perSuccess(summary.cost_per_success, money), "failures' cost included"),
    figure("The agent's spend", money(cost), unpriced ? `no cost for ${count(unpriced, "attempt")}` : "without simulator and judge"),
    figure("Tokens per success", perSuccess(summary.tokens_per_success), inAll(summary.tokens_per_success)),
    figure("Seconds per success", perSuccess(summary.seconds_per_success), inAll(summary.seconds_per_success)));
}

function trialsCard({ summary, provisional }) {
  const { per_trial: rates, complete_trials: complete } = summary.consistency;
  const partial = complete < summary.trials && note(`${complete} of ${count(summary.trials, "trial")} complete. A bar counts only the attempts that are scored.`);
  return card(["Success per trial ", provisionalMark(provisional)], barChart("trial", rates.map((value, name) => ({ name, value }))), partial);
}

const passCard = ({ summary, provisional }) =>
  card(["One of k passes, or all k ", provisionalMark(provisional)], passChart(summary.pass_at_k, summary.pass_hat_k));

function lengthCard({ by_length: groups, provisional }) {
  const bars = groups.map(({ min_calls: least, max_calls: most, success_rate: rate }) =>
    ({ name: least === most ? least : `${least}–${most}`, ...rate }));
  return card(["Success by task length ", provisionalMark(provisional)],
    bars.length ? barChart("calls in the reference; 95% intervals", bars) : note("No task has reference calls to measure its length by."));
}
