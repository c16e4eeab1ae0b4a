// A suite's runs over time: their success, and what changed from each to the next.

import { go, href } from "./address.js";
import { trendChart } from "./charts.js";
import { badge, block, card, diffLines, heading, inPortions, note, select, sentence, staleMark, toneOf } from "./components.js";
import { h } from "./dom.js";
import { count, interval, money, percent } from "./format.js";
import { need, use } from "./source.js";

const FIRST_RUNS = 10;
const FIRST_LINES = 12;

const toneOfChange = (change) => (["better", "worse"].includes(change?.verdict) ? toneOf(change.verdict) : "plain");

export function historyView({ suite: chosen }) {
  const [{ suites, skipped }] = need(["history"]);
  const latest = (each) => each.runs.at(-1).created_at;
  const suite = suites.find((each) => each.suite === chosen) ?? suites.toSorted((a, b) => latest(a).localeCompare(latest(b))).at(-1);
  const { runs, earlier_runs: earlier } = suite;
  const numbers = new Map(runs.map((run, at) => [run.name, `#${earlier + at + 1}`]));
  const points = runs.map(({ name, success_rate: rate, change }) => ({
    name: numbers.get(name), rate, address: href("overview", { run: name }), tone: toneOfChange(change),
    title: `${name}: ${percent(rate.value)}, ${interval(rate)}`, from: runs.findIndex((each) => each.name === change?.previous),
  }));
  const menu = suites.length > 1 && select({ id: "suite", "aria-label": "Suite" }, suites.map((each) => [each.suite, each.suite]), suite.suite, (name) => go(href("history", { suite: name })));
  return [
    h("div.line.top", h("div.grow", heading([`History of ${suite.suite} `, staleMark(use("history"))], count(runs.length + earlier, "run"), earlier > 0 && `, of which the latest ${runs.length} are shown`)), menu),
    points.filter((each) => each.rate.value !== null).length > 1 && card(null, trendChart(points)),
    card("What changed, latest first", inPortions(runs.toReversed(), FIRST_RUNS, (run) => runBox(run, numbers))),
    h("div.columns.wide", suite.blocks.map(block)),
    skipped.length > 0 && block({ title: "Left out", items: skipped }),
  ];
}

function runBox({ name, agent, label, commit, dirty, created_at: started, success_rate: rate, cost_per_success: cost, caveats, change }, numbers) {
  const facts = [agent, commit && `${commit.slice(0, 7)}${dirty ? " with uncommitted changes" : ""}`, new Date(started).toLocaleString(),
    cost.denominator > 0 && cost.value !== null && `${money(cost.value)} per success`, ...caveats];
  const comparison = change && href("compare", { run: [change.previous, name], common: 1 });
  return h("div.check.in-history", { key: name },
    h("div.line", h("b", numbers.get(name)), h("a.strong", { href: href("overview", { run: name }) }, name), label && h("span.tag", label),
      h("b", percent(rate.value)), h("span.muted", interval(rate)), toneOfChange(change) !== "plain" && badge(change.verdict), h("span.grow"),
      change && h("a", { href: comparison }, `Compare with ${numbers.get(change.previous) ?? change.previous}`)),
    h("div.facts", facts.filter(Boolean).join(" · ")),
    change && (change.notes.length ? h("ul", change.notes.map((each) => h("li", sentence(each)))) : note("No change was recorded, and no task was fixed or regressed.")),
    change?.diff.length > 0 && inPortions(change.diff, FIRST_LINES, (line) => diffLines([line]), { around: (lines) => h("div.lines", lines) }));
}
