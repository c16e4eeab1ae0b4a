// Small SVG charts. They draw the figures that they are given, and print them too.

import { isBlank, svg } from "./dom.js";
import { money, percent, points } from "./format.js";

const CHART = { width: 400, height: 190, left: 40, right: 388, top: 18, bottom: 152 };
const MOST_LABELS = 8;
const heightOf = (rate) => CHART.bottom - rate * (CHART.bottom - CHART.top);
const slotOf = (at, slots, { left, right } = CHART) => left + ((at + 0.5) * (right - left)) / slots;
const label = (x, y, text, spec = "text") => svg(spec, { x, y }, text);
const isLabelled = (at, slots) => at % Math.ceil(slots / MOST_LABELS) === 0;

function framed(frame, attributes, axis, names, ...marks) {
  const grid = [0, 0.5, 1].map((rate) => [
    svg("line.rule", { x1: CHART.left, x2: frame.right, y1: heightOf(rate), y2: heightOf(rate) }),
    label(CHART.left - 6, heightOf(rate) + 4, percent(rate, 0), "text.end"),
  ]);
  const ticks = names.map((name, at) => isLabelled(at, names.length) && label(slotOf(at, names.length, frame), 169, name));
  const box = { viewBox: `0 0 ${frame.width} ${frame.height}`, ...attributes };
  return svg(frame === CHART ? "svg.chart" : "svg.chart.broad", box, grid, ticks, label((frame.left + frame.right) / 2, 186, axis), marks);
}

const rateChart = (description, ...content) => framed(CHART, { role: "img", "aria-label": description }, ...content);

const whisker = (x, low, high) =>
  svg("path.whisker", { d: `M${x - 4} ${heightOf(low)}h8m-4 0V${heightOf(high)}m-4 0h8` });

// Each bar is {name, value}, and may have an interval in `low` and `high`.
export function barChart(axis, bars) {
  const width = Math.min(40, (0.7 * (CHART.right - CHART.left)) / bars.length);
  const marks = bars.map(({ name, value, low, high }, at) => {
    const x = slotOf(at, bars.length);
    const y = heightOf(value ?? 0);
    const text = bars.length <= MOST_LABELS && label(x, (isBlank(high) ? y : CHART.top) - 6, percent(value, 0), "text.value");
    const bar = svg("rect.bar", { x: x - width / 2, y, width, height: CHART.bottom - y, rx: 3 },
      svg("title", `${name}: ${percent(value)}`));
    return [bar, !isBlank(high) && whisker(x, low, high), text];
  });
  const description = bars.map((bar) => `${axis} ${bar.name}: ${percent(bar.value)}`).join("; ");
  return rateChart(description, axis, bars.map((bar) => bar.name), marks);
}

export function passChart(atK, hatK) {
  const ks = Object.keys(atK);
  const series = (rates, name, style, offset) => {
    const known = ks.filter((k) => rates[k] !== null).map((k) => [slotOf(k - 1, ks.length), heightOf(rates[k]), k]);
    return svg(`g.${style}`, svg("polyline", { points: known.map(([x, y]) => `${x},${y}`).join(" ") }),
      known.map(([x, y, k], at) => [
        svg("circle", { cx: x, cy: y, r: ks.length > 20 ? 1.5 : 3.5 }, svg("title", `${name}${k}: ${percent(rates[k])}`)),
        at === known.length - 1 && label(Math.min(x + 16, CHART.right), y + offset, `${name}k`, "text.value.end"),
      ]));
  };
  const description = ks.map((k) => `pass@${k} ${percent(atK[k])}, pass^${k} ${percent(hatK[k])}`).join("; ");
  return rateChart(description, "k, the number of tries", ks, series(atK, "pass@", "any", -8), series(hatK, "pass^", "all", 16));
}

// Each point is {name, title, rate, address, tone, from}. A line joins it to the point `from`, which it was compared with.
export function trendChart(runs) {
  const frame = innerWidth > 900 ? { ...CHART, width: 1000, right: 988 } : CHART;
  const xOf = (run) => slotOf(runs.indexOf(run), runs.length, frame);
  const known = runs.filter((run) => run.rate.value !== null);
  const joins = known.filter((run) => known.includes(runs[run.from])).map((run) =>
    svg("polyline", { points: [runs[run.from], run].map((each) => `${xOf(each)},${heightOf(each.rate.value)}`).join(" ") }));
  const marks = known.map((run) => svg("a.point", { key: run.name, href: run.address, "aria-label": run.title }, svg("title", run.title), whisker(xOf(run), run.rate.low, run.rate.high),
    svg(`circle.${run.tone}`, { cx: xOf(run), cy: heightOf(run.rate.value), r: 5 }),
    runs.length <= frame.width / 50 && label(xOf(run), CHART.top - 8, percent(run.rate.value, 0), "text.value")));
  return framed(frame, { role: "group", "aria-label": "Success by run" }, "success by run, with 95% intervals", runs.map((run) => run.name), svg("g.any", joins, marks));
}

// Each point is {name, cost, rate}.
export function costChart(runs) {
  const most = Math.max(...runs.map((run) => run.cost));
  const xOf = (cost) => CHART.left + 20 + (most ? cost / most : 0.5) * (CHART.right - CHART.left - 60);
  const marks = runs.map(({ cost, rate }) => svg("g.any", whisker(xOf(cost), rate.low, rate.high),
    svg("circle", { cx: xOf(cost), cy: heightOf(rate.value), r: 4.5 })));
  const spots = Map.groupBy(runs, ({ cost, rate }) => `${Math.round(xOf(cost) / 20)} ${Math.round(heightOf(rate.value) / 20)}`);
  const names = [...spots.values()].map((near) =>
    label(xOf(near[0].cost) + 9, heightOf(near[0].rate.value) + 4, near.map((run) => run.name).join(", "), "text.value.start"));
  const ticks = [...new Set([0, most / 2, most])].map((cost) => label(xOf(cost), 169, money(cost)));
  const description = runs.map((run) => `${run.name}: ${percent(run.rate.value)} at ${money(run.cost)}`).join("; ");
  return rateChart(description, "cost per attempt", [], ticks, marks, names);
}

// A difference and its interval, against a line at zero.
export function differenceChart({ value, low, high }) {
  const reach = Math.max(Math.abs(low), Math.abs(high), 0.01);
  const xOf = (each) => 200 + (each / reach) * 170;
  const description = `${points(value)} points, 95% interval ${points(low)} to ${points(high)}`;
  return svg("svg.chart", { viewBox: "0 0 400 70", role: "img", "aria-label": description },
    svg("line.rule", { x1: 200, x2: 200, y1: 20, y2: 54 }), label(200, 67, "no difference"),
    svg("path.whisker", { d: `M${xOf(low)} 28v10m0 -5H${xOf(high)}m0 -5v10` }),
    svg("g.any", svg("circle", { cx: xOf(value), cy: 33, r: 5 })), label(xOf(value), 16, points(value), "text.value"),
    label(xOf(low), 52, points(low)), label(xOf(high), 52, points(high)));
}
