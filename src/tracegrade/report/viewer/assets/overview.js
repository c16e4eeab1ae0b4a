// The overview of a run: what to do next, and then each figure once.

import { href } from "./address.js";
import { barChart, passChart } from "./charts.js";
import { comparisonHref } from "./comparison.js";
import { badge, banner, block, card, note, provisionalMark, SIGNS, sentence, table, toneOf } from "./components.js";
import { h } from "./dom.js";
import { count, spaced } from "./format.js";
import { runHeading, stoppedBanner } from "./progress.js";
import { nextStepCard } from "./queue.js";
import { isLeftOut, need } from "./source.js";

const PROVISIONAL = / \(provisional\)$/;

export function overviewView({ run }) {
  const [index] = need(["run", run]);
  const tables = index.blocks.filter((each) => each.kind === "Table");
  const metrics = tables.filter((each) => each.columns[0] === "Metric");
  const charts = chartsOf(index);
  return [
    runHeading(index),
    stoppedBanner(index),
    index.gate && gateBanner(run, index),
    nextStepCard(run, index),
    index.blocks.filter((each) => each.warn).map((each) => block({ ...each, title: "About these figures" })),
    leftOutBanner(run, index),
    h("div.columns", { key: "figures" }, metrics.map(({ title, rows }) => card(title.replace(PROVISIONAL, ""), h("div.figures", rows.map((row) => figure(row, charts)))))),
    charts.length > 0 && h("div.columns", { key: "charts" }, charts.map(({ title, content }) => card([title, " ", provisionalMark(index.provisional)], content))),
    h("div.columns.wide", { key: "tables" }, tables.filter((each) => !metrics.includes(each)).map((each) => block(linked(run, each)))),
  ];
}

// A day and a broken rule lead to their attempts.
function linked(run, each) {
  const filter = { Day: "day", Rule: "broken" }[each.columns[0]];
  const link = (name) => h("a", { href: href("attempts", { run, [filter]: filter === "day" ? name.replace("*", "") : name }) }, name);
  return filter ? { ...each, rows: each.rows.map(([name, ...rest]) => [link(name), ...rest]) } : each;
}

// A limit on broken rules, tool errors or loops names tasks whatever their outcome.
function ruleLinks(run, rule, { baseline, summary }) {
  const isOfTasks = rule.tasks?.length > 0;
  const isOfOutcomes = !isOfTasks || ["must_pass", "max_regression"].includes(rule.rule);
  const status = isOfOutcomes && rule.verdict !== "inconclusive" && "failed";
  return [
    (isOfTasks || (rule.verdict === "fail" && summary.attempts.failed > 0)) && [" ", h("a", { href: href("attempts", { run, tag: rule.tag, rule: isOfTasks && rule.rule, status }) }, status ? "See the failures" : "See the tasks")],
    rule.rule === "max_regression" && baseline && [" · ", h("a", { href: comparisonHref(run, baseline) }, "Compare with the baseline")],
  ];
}

function gateBanner(run, index) {
  const { verdict, rules, warnings, scope } = index.gate;
  const tone = toneOf(verdict);
  const rows = rules.map((rule) => [badge(rule.verdict), h("code", rule.rule, rule.tag && ` [${rule.tag}]`), [sentence(rule.reason), ".", ruleLinks(run, rule, index)]]);
  return h("div", { id: "gate" }, banner(tone, `${SIGNS[tone]} Gate: ${verdict}`, scope && h("p", `Gated: ${scope}.`), table(null, rows, [], "table.stacked"), warnings.map((each) => note(sentence(each)))));
}

function leftOutBanner(run, { tasks }) {
  const absent = tasks.flatMap(({ task, statuses }) => statuses.filter((status, trial) => status && isLeftOut(run, task, trial)));
  if (!absent.length) return null;
  const [{ limit }] = need(["runs"]);
  const list = h("a", { href: href("attempts", { run, status: "left out" }) }, `${count(absent.length, "trace")} left out`);
  return banner("warn", null, h("p", list, `: this file holds at most ${limit}. Every figure counts all attempts.`));
}

// A row of the terminal's report. A chart takes the place of its basis, unless that says why there is no figure.
function figure([label, value, basis], charts) {
  const name = label.replace(PROVISIONAL, "");
  const isCharted = value !== "n/a" && charts.some((chart) => chart.figures?.test(name));
  return h(value ? "div.figure" : "div.figure.whole", { key: name }, h("div.muted", name),
    value && h(["unknown", "n/a"].includes(value) ? "div.amount.muted" : "div.amount", value, " ", provisionalMark(name !== label)),
    !isCharted && h("div.basis", sentence(value ? basis : spaced(basis))));
}

// Only those with two points or more. `figures` matches the names of the rows that a chart stands for.
function chartsOf({ summary, by_length: groups }) {
  const { per_trial: rates, complete_trials: complete } = summary.consistency;
  const isLine = (values) => values.filter((value) => value !== null).length > 1;
  const lengths = groups.map(({ min_calls: least, max_calls: most, success_rate: rate }) => ({ name: least === most ? least : `${least}–${most}`, ...rate }));
  return [
    isLine(rates) && { title: "Success per trial", figures: /^Consistency/, content: [barChart("trial", rates.map((value, name) => ({ name, value }))),
      complete < summary.trials && note(`${complete} of ${count(summary.trials, "trial")} complete. A bar counts only the attempts that are scored.`)] },
    isLine(Object.values(summary.pass_hat_k)) && { title: "One of k passes, or all k", figures: /^pass[@^]/, content: passChart(summary.pass_at_k, summary.pass_hat_k) },
    isLine(lengths.map((each) => each.value)) && { title: "Success by task length", content: barChart("calls in the reference; 95% intervals", lengths) },
  ].filter(Boolean);
}
