// The comparison of runs.

import { href } from "./address.js";
import { costChart, differenceChart } from "./charts.js";
import { badge, banner, block, card, cells, heading, inPortions, note, provisionalMark, sentence, staleMark } from "./components.js";
import { h } from "./dom.js";
import { count, number } from "./format.js";
import { need, use } from "./source.js";

const letter = (at) => (at < 26 ? String.fromCharCode(65 + at) : `R${at + 1}`);

export const comparisonHref = (run, baseline) => href("compare", { run: [baseline.run, run], common: baseline.common_tasks && 1 });

export function compareView({ runs: names, common }) {
  const key = [common ? "compare-common" : "compare", ...names];
  const { error, isStale } = use(...key);
  if (error) {
    const narrowed = error.includes("--common-tasks") && h("a", { href: href("compare", { run: names, common: 1 }) }, "Compare the common tasks");
    return banner("warn", "These runs cannot be compared", h("p", sentence(error)), narrowed);
  }
  const [found, ...indexes] = need(key, ...names.map((name) => ["run", name]));
  const legend = found.runs.map((run, at) =>
    h("span.legend", h("b", `${letter(at)} `), h("a", { href: href("overview", { run: run.run }) }, run.run), ` ${run.agent}`));
  const [, , ...blocks] = found.blocks;
  const isOfTwo = names.length === 2;
  const isVerdict = (each) => isOfTwo && each === blocks.find((one) => !one.warn);
  return [
    heading([`${found.suite}: ${count(found.tasks, "task")} compared `, provisionalMark(found.provisional), staleMark({ isStale })], legend),
    blocks.filter((each) => each.warn).map(block),
    h("div.columns.wide", found.pairs.map((pair) => differenceCard(pair, names, common, blocks.find(isVerdict))), accuracyCostCard(found.runs)),
    isOfTwo && h("div.columns.wide", ["regressed", "fixed"].map((kind) => flippedCard(kind, found[kind], names, indexes))),
    h("div.columns.wide", blocks.filter((each) => !each.warn && !isVerdict(each)).map((each) => block({ ...each, title: each.title || "Side by side" }))),
  ];
}

function differenceCard(pair, names, common, inWords) {
  const sentences = inWords?.items.filter((item) => !/^\d+ (fixed|regressed)/.test(item));
  const flips = h("a", { href: href("compare", { run: [names[pair.a], names[pair.b]], common }) }, `${pair.fixed.length} fixed, ${pair.regressed.length} regressed`);
  return card([`Success of ${letter(pair.b)} against ${letter(pair.a)} `, badge(pair.verdict, { better: "good", worse: "bad" }[pair.verdict] ?? "plain")],
    pair.difference.value !== null && differenceChart(pair.difference), sentences?.map((each) => h("p", sentence(each))) ?? flips);
}

function accuracyCostCard(runs) {
  const all = runs.map((run, at) => ({ name: letter(at), cost: run.cost_per_attempt, rate: run.success_rate }));
  const known = all.filter((run) => run.cost !== null && run.rate.value !== null);
  const unknown = all.filter((run) => !known.includes(run)).map((run) => run.name);
  return known.length > 1 && card("Accuracy against cost", costChart(known), unknown.length > 0 && note(`Cost or success is unknown for ${unknown.join(", ")}.`));
}

function flippedCard(kind, tasks, names, indexes) {
  const byTask = indexes.map((index) => new Map(index.tasks.map((each) => [each.task, each])));
  const [failing, passing] = kind === "regressed" ? [1, 0] : [0, 1];
  const row = (task) => {
    const [trial, beside] = [[failing, "failed"], [passing, "passed"]].map(([at, status]) => byTask[at].get(task).statuses.indexOf(status));
    const both = href("trace", { run: names[failing], task, trial, other: names[passing], beside });
    return h("div.line.check", h("a.strong.grow", { href: both, title: "Both traces, side by side" }, task),
      byTask.map((each, at) => [h("span.facts", letter(at)), cells(names[at], each.get(task))]));
  };
  return card(`${number(tasks.length)} ${kind}`, inPortions(tasks, 20, row));
}
