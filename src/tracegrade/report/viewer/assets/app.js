// The entry point: picks the view from the address, draws it and handles keys.

import { go, href, route } from "./address.js";
import { compareView, comparisonHref } from "./comparison.js";
import { banner, sentence, table, waiting } from "./components.js";
import { byId, h, patch, redraw, start } from "./dom.js";
import { attemptsView } from "./grid.js";
import { historyView } from "./history.js";
import { overviewView } from "./overview.js";
import { reviewView } from "./review.js";
import { runsView } from "./runs.js";
import { follow, isServed, Loading, need, runCount, server, use } from "./source.js";
import { traceView } from "./trace.js";

// A view takes the address's values, and an object to which it adds what its keys do.
const VIEWS = new Map(Object.entries({
  runs: runsView, overview: overviewView, attempts: attemptsView, trace: traceView, compare: compareView, history: historyView, review: reviewView,
}));
const KEY_HELP = [
  ["/", "Search; in a trace, Enter goes to the next match"], ["← ↑ ↓ →", "Move in the grid"], ["j k", "Next and previous step"],
  ["f F", "Next and previous fault"], ["b", "The breaking step"], ["Esc", "Select nothing"], ["n p", "Next and previous failure"],
  ["s", "Beside another trial"], ["d", "Side by side: the first difference"], ["o", "The outcome's rubric"], ["r", "Text as it was written"],
  ...(isServed ? [["y x u", "Label the selection, or else the outcome: pass, fail or no label"], ["1 … 9", "Label a step with a verdict"],
    ["Y X U", "Label the outcome; pass and fail go on to the next unlabelled attempt"], ["z", "Undo the last label"]] : []),
];

let keys = {};
let shownPage;

function homeAddress() {
  if (isServed && need(["offers"])[0].review) return href("review");
  const [{ runs }] = need(["runs"]);
  return !isServed || (runs.length === 1 && !runs[0].error) ? href("overview", { run: runs[0].name }) : href("runs");
}

function homeView() {
  go(homeAddress(), { replace: true });
  throw new Loading();
}

function tabs({ view, values, runs }) {
  const inFile = isServed ? [] : use("runs").value.runs;
  const { run } = values;
  const main = inFile[0]?.name ?? run;
  const baseline = main && use("run", main).value?.baseline;
  const tab = (name, text, address) => h("a", { key: name, href: address, "aria-current": name === view && "page" }, text);
  return [
    (isServed || inFile.length > 1) && tab("runs", "Runs", href("runs")),
    runCount() > 1 && tab("history", "History", href("history", { suite: run && use("run", run).value?.summary.suite })),
    isServed && use("offers").value?.review && tab("review", "Review", href("review")),
    run && [h("span.muted.run-name", run), tab("overview", "Overview", href("overview", { run })), tab("attempts", "Attempts", href("attempts", { run }))],
    view === "compare" ? tab("compare", "Comparison", href("compare", { ...values, run: runs }))
      : baseline && tab("compare", "Comparison", comparisonHref(main, baseline)),
  ];
}

function content({ view, values, runs }) {
  try {
    return (VIEWS.get(view) ?? homeView)({ ...values, runs }, keys);
  } catch (error) {
    return error instanceof Loading ? null : h("div", { role: "alert" }, banner("warn", "This cannot be shown", h("p", sentence(error.message))));
  }
}

const lostNotice = () => server.lostAt && [h("b", "The server has stopped. "),
  sentence(`This is how things were at ${server.lostAt.toLocaleTimeString()}. Start \`tracegrade view\` again, and open the address that it prints.`)];

function draw() {
  const address = route();
  const { task, trial, beside } = address.values;
  const page = JSON.stringify([address.view, address.runs, address.view !== "review" && task, trial, Boolean(beside)]);
  keys = {};
  const shown = content(address);
  patch(byId("tabs"), tabs(address));
  patch(byId("lost"), lostNotice());
  patch(byId("view"), h("div.page", { key: page }, shown ?? waiting("Loading…")));
  const title = `${document.querySelector("h1")?.textContent ?? ""} · tracegrade`;
  if (document.title !== title) document.title = title;
  if (shown && page !== shownPage) {
    byId("view").focus({ preventScroll: true });
    scrollTo(0, 0);
    document.querySelector("[aria-current=step], .conversation mark.found")?.scrollIntoView({ block: "center" });
  }
  shownPage = shown ? page : null;
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || byId("keys").open) return;
  const isTyping = event.target.matches("input[type=search], select, textarea");
  const actions = isTyping ? { Escape: () => byId("view").focus({ preventScroll: true }) }
    : { "?": () => byId("keys").showModal(), "/": byId("search") && (() => byId("search").select()), ...keys };
  if (!actions[event.key]) return;
  event.preventDefault();
  actions[event.key](event);
  redraw();
}

// Without an argument, applies the theme that was last chosen.
function setTheme(theme) {
  try {
    if (theme) localStorage.setItem("tracegrade-theme", theme);
    else theme = localStorage.getItem("tracegrade-theme");
  } catch {} // a sandboxed frame, as CI systems use for reports, has no storage
  if (theme) document.documentElement.dataset.theme = theme;
}

function switchTheme() {
  const { theme } = document.documentElement.dataset;
  setTheme((theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches) ? "light" : "dark");
}

setTheme();
patch(byId("keys"), h("h2", "Keys"), table(null, KEY_HELP.map(([key, what]) => [h("kbd", key), what])),
  h("button.more", { type: "button", onclick: () => byId("keys").close() }, "Close"));
byId("show-keys").addEventListener("click", () => byId("keys").showModal());
byId("theme").addEventListener("click", switchTheme);
addEventListener("keydown", onKey);
addEventListener("resize", () => redraw()); // a chart's shape follows the window's width
if (isServed) await follow();
start(draw);
