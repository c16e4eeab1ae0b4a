// The entry point: picks the view from the address, renders it and handles keys.

import { compareView } from "./comparison.js";
import { table } from "./components.js";
import { byId, fill, h, href, route } from "./dom.js";
import { attemptsView } from "./grid.js";
import { overviewView } from "./overview.js";
import { runsView } from "./runs.js";
import { follow, isServed, load, POLL_MS } from "./source.js";
import { traceView } from "./trace.js";

const VIEWS = new Map(Object.entries({ runs: runsView, overview: overviewView, attempts: attemptsView, trace: traceView, compare: compareView }));
const KEY_HELP = [
  ["/", "Search the attempts"], ["← ↑ ↓ →", "Move in the grid"], ["j k", "Next and previous step"], ["b", "The breaking step"],
  ["n p", "Next and previous failure"], ["s", "Beside a passing trial"], ["o", "The outcome's rubric"],
  ...(isServed ? [["y x", "Label pass or fail"], ["1 … 9", "Label a step with a verdict"], ["u", "Take the label away"]] : []),
];

let shownKeys = {};
let renders = 0;

async function home() {
  const { runs } = await load("runs");
  return !isServed || (runs.length === 1 && !runs[0].error) ? href("overview", { run: runs[0].name }) : href("runs");
}

async function tabs(view, run) {
  const inFile = isServed ? [] : (await load("runs")).runs.map((each) => each.name);
  const tab = (name, text, values) => h("a", { href: href(name, values), "aria-current": name === view && "page" }, text);
  return [
    (isServed || inFile.length > 1) && tab("runs", "Runs"),
    run && [h("span.muted.run-name", run), tab("overview", "Overview", { run }), tab("attempts", "Attempts", { run })],
    inFile.length > 1 && tab("compare", "Comparison", { run: inFile.toReversed() }),
  ];
}

// `inPlace` draws the same view from newer data, and keeps the reader's place.
async function render({ inPlace = false } = {}) {
  const turn = ++renders;
  const keys = {};
  let content;
  if (!inPlace) shownKeys = {}; // or a quick key would label the attempt that is being left
  try {
    if (!VIEWS.has(route().view)) history.replaceState(null, "", await home());
    const { view, query } = route();
    fill(byId("tabs"), await tabs(view, query.getAll("run").at(-1)));
    content = await VIEWS.get(view)({ ...Object.fromEntries(query), ...(view === "compare" && { runs: query.getAll("run") }) }, keys, redraw);
  } catch (error) {
    content = h("section.card.banner.warn", { role: "alert" }, h("h2", "This cannot be shown"), h("p", error.message));
  }
  if (turn !== renders) return;
  const [top, focused] = [scrollY, document.activeElement];
  const main = fill(byId("view"), content);
  shownKeys = keys;
  document.title = `${main.querySelector("h1")?.textContent ?? ""} · tracegrade`;
  await new Promise((resolve) => setTimeout(resolve)); // what was already loaded has now filled its place
  if (inPlace) {
    const again = focused.id ? byId(focused.id) : [...main.querySelectorAll("a")].find((link) => link.href === focused.href);
    again?.focus({ preventScroll: true });
    if (again?.type === "search") again.setSelectionRange(focused.selectionStart, focused.selectionEnd);
    return scrollTo(0, top);
  }
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
  main.querySelector("[aria-current=step]")?.scrollIntoView({ block: "nearest" });
}

const redraw = () => render({ inPlace: true });

// A finished trace does not change, so it is not redrawn. Redrawing waits until an open menu is closed.
async function refresh() {
  while (CSS.supports("selector(:open)") && document.querySelector("select:open")) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
  if (route().view !== "trace") await redraw();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || byId("keys").open || event.target.matches("input[type=search], select")) return;
  const action = { "?": () => byId("keys").showModal(), "/": byId("search") && (() => byId("search").focus()), ...shownKeys }[event.key];
  if (!action) return;
  event.preventDefault();
  action();
}

function switchTheme() {
  const root = document.documentElement;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
}

fill(byId("keys"), h("h2", "Keys"), table(null, KEY_HELP.map(([key, what]) => [h("kbd", key), what])),
  h("button.more", { type: "button", onclick: () => byId("keys").close() }, "Close"));
byId("show-keys").addEventListener("click", () => byId("keys").showModal());
byId("theme").addEventListener("click", switchTheme);
addEventListener("keydown", onKey);
addEventListener("hashchange", () => render());
if (isServed) follow(refresh);
render();
