// The comparison of runs.

import { costChart, differenceChart } from "./charts.js";
import { badge, block, card, cells, heading, inPortions, note, provisionalMark } from "./components.js";
import { h, href } from "./dom.js";
import { count, number } from "./format.js";
import { load, loadOptional } from "./source.js";

const letter = (at) => (at < 26 ? String.fromCharCode(65 + at) : `R${at + 1}`);

export async function compareView({ runs: names, common }) {
  const found = await loadOptional(common ? "compare-common" : "compare", ...names);
  if (found.error) {
    const narrowed = found.error.includes("--common-tasks") && h("a", { href: href("compare", { run: names, common: 1 }) }, "Compare the common tasks");
    return h("section.card.banner.warn", h("h2", "These runs cannot be compared"), h("p", found.error), narrowed);
  }
  const indexes = await Promise.all(names.map((name) => load("run", name)));
  const legend = found.runs.map((run, at) =>
    h("span.legend", h("b", `${letter(at)} `), h("a", { href: href("overview", { run: run.run }) }, run.run), ` ${run.agent}`));
  const [, , ...blocks] = found.blocks;
  const isOfTwo = names.length === 2;
  const isVerdict = (each) => isOfTwo && each === blocks.find((one) => !one.warn);
  return [
    heading([`${found.suite}: ${count(found.tasks, "task")} compared `, provisionalMark(found.provisional)], legend),
    blocks.filter((each) => each.warn).map(block),
    h("div.columns.wide", found.pairs.map((pair) => differenceCard(pair, names, blocks.find(isVerdict))), accuracyCostCard(found.runs)),
    isOfTwo && h("div.columns.wide", ["regressed", "fixed"].map((kind) => flippedCard(kind, found[kind], names, indexes))),
    h("div.columns.wide", blocks.filter((each) => !each.warn && !isVerdict(each)).map((each) => block({ ...each, title: each.title || "Side by side" }))),
  ];
}

function differenceCard(pair, names, inWords) {
  const sentences = inWords?.items.filter((item) => !/^\d+ (fixed|regressed)/.test(item));
  const flips = h("a", { href: href("compare", { run: [names[pair.a], names[pair.b]] }) }, `${pair.fixed.length} fixed, ${pair.regressed.length} regressed`);
  return card([`Success of ${letter(pair.b)} against ${letter(pair.a)} `, badge(pair.verdict, { better: "good", worse: "bad" }[pair.verdict] ?? "plain")],
    pair.difference.value !== null && differenceChart(pair.difference), sentences?.map((each) => h("p", each)) ?? flips);
}

function accuracyCostCard(runs) {
  const all = runs.map((run, at) => ({ name: letter(at), cost: run.cost_per_attempt, rate: run.success_rate }));
  const known = all.filter((run) => run.cost !== null && run.rate.value !== null);
  const unknown = all.filter((run) => !known.includes(run)).map((run) => run.name);
  return card("Accuracy against cost", known.length > 0 && costChart(known), unknown.length > 0 && note(`Cost or success is unknown for ${unknown.join(", ")}.`));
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
