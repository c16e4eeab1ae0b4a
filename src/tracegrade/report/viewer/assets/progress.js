// Whether a run is being written, has finished or was stopped, and the heading that says so.

import { banner, heading, provisionalMark, sentence } from "./components.js";
import { h } from "./dom.js";
import { count, number } from "./format.js";
import { isServed, server } from "./source.js";

export function progressBadge({ state, done, planned }) {
  const share = `${number(done)} of ${number(planned)}`;
  if (state === "finished") return h("span.progress.badge.plain", "finished");
  if (state === "stopped") return h("span.progress.badge.warn", `■ stopped at ${share}`);
  return isServed && !server.lostAt ? h("span.progress.badge.live", `running, ${share}`) : h("span.progress.badge.plain", `was running, ${share}`);
}

export function runHeading({ summary, blocks, provisional, progress }) {
  return heading([summary.suite, h("span.muted", " / "), summary.agent, " ", progressBadge(progress), " ", provisionalMark(provisional)], blocks[0].detail);
}

export function stoppedBanner({ progress: { state, done, planned } }) {
  const advice = `Nothing is writing it, and it lacks ${count(planned - done, "attempt")}. To finish it, give the same command again with \`--resume\`.`;
  return state === "stopped" && banner("warn", "This run stopped before its end", h("p", sentence(advice)));
}
