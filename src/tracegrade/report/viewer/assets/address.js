// The address, which names the view and holds its filters and its selection.

import { isBlank, redraw } from "./dom.js";

// The address of a view. A list gives its name once for each item.
export function href(view, values = {}) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const query = String(new URLSearchParams(pairs.filter(([, value]) => !isBlank(value) && value !== "")));
  return `#/${view}${query && "?"}${query}`;
}

// Kept here too, since a browser refuses to change its address as fast as a held key repeats.
let current = location.hash;

export function route() {
  const [, view, text] = current.match(/^#\/([^?]*)\??(.*)$/) ?? [];
  const query = new URLSearchParams(text);
  return { view, values: Object.fromEntries(query), runs: query.getAll("run") };
}

export function go(address, { replace = false } = {}) {
  current = address;
  redraw();
  history[replace ? "replaceState" : "pushState"](null, "", address);
}

// Changes values in the address, with no entry in the browser's history.
export const amend = (changes) => go(href(route().view, { ...route().values, ...changes }), { replace: true });

addEventListener("popstate", () => {
  current = location.hash;
  redraw();
});
