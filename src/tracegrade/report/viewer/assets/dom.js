// DOM helpers. A string always becomes a text node: nothing here parses markup.

// Control characters and bidirectional overrides are shown as escapes.
// biome-ignore lint/suspicious/noControlCharactersInRegex: finding them is its purpose
const UNPRINTABLE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const printable = (text) =>
  String(text).replaceAll("\r\n", "\n")
    .replace(UNPRINTABLE, (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`);

export const isBlank = (value) => value === null || value === undefined || value === false;

export function fill(element, ...children) {
  element.textContent = "";
  for (const child of children.flat(Infinity)) {
    if (!isBlank(child)) element.append(child instanceof Node ? child : printable(child));
  }
  return element;
}

// `spec` is a tag with its classes, as in "p.muted". A plain object before the children holds the attributes.
function build(create, spec, children) {
  const [tag, ...classes] = spec.split(".");
  const element = create(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (!isBlank(value)) element.setAttribute(name, value);
  }
  return fill(element, children);
}

export const h = (spec, ...children) => build((tag) => document.createElement(tag), spec, children);
export const svg = (spec, ...children) =>
  build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), spec, children);
export const byId = (id) => document.getElementById(id);

// A <details> whose content is built when it is first opened.
export function folded(summary, content, open = false) {
  const element = h("details", h("summary", summary));
  const unfold = () => element.open && element.children.length === 1 && element.append(h("div", content()));
  element.addEventListener("toggle", unfold);
  element.open = open;
  unfold();
  return element;
}

// The address of a view. A list gives its name once for each item.
export function href(view, values = {}) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const query = String(new URLSearchParams(pairs.filter(([, value]) => !isBlank(value) && value !== "")));
  return `#/${view}${query && "?"}${query}`;
}

// The view and the values in the current address.
export function route() {
  const [, view, query] = location.hash.match(/^#\/([^?]*)\??(.*)$/) ?? [];
  return { view, query: new URLSearchParams(query) };
}

let toastTimer;
export function toast(message) {
  fill(byId("toast"), message);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(byId("toast")), 5000);
}
