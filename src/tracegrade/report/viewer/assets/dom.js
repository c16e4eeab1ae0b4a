// How the page is drawn. Views describe it with `h`, and `redraw` changes only what differs from the description, so
// focus, selections and scroll positions survive. A string always becomes a text node: nothing here parses markup.

// Control characters and bidirectional overrides are shown as escapes.
// biome-ignore lint/suspicious/noControlCharactersInRegex: finding them is its purpose
const UNPRINTABLE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const printable = (text) =>
  text.replaceAll("\r\n", "\n").replace(UNPRINTABLE, (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`);

export const isBlank = (value) => value === null || value === undefined || value === false;
export const byId = (id) => document.getElementById(id);

const takeAttributes = (content) => (content[0]?.constructor === Object ? content.shift() : {});

class Description {
  constructor(namespace, spec, content) {
    const [tag, ...classes] = spec.split(".");
    this.attributes = { class: classes.join(" ") || null, ...takeAttributes(content) };
    this.identity = `${tag} ${classes[0]} ${this.attributes.key ?? this.attributes.id}`;
    Object.assign(this, { namespace, tag, content });
  }
}

// `spec` is a tag with its classes, as in "p.muted". A plain object before the children holds the attributes.
// An element is kept from one drawing to the next if its tag, first class and `key` (or `id`) are the same.
// Every event handler is followed by a redraw.
// In place of children, a function may be given. It gets an object that lasts as long as the element, for state such as
// whether it is unfolded, and returns a list of more attributes and the children. With the attribute `inputs`, a list,
// it is called again only when one of those has changed or after an event inside the element.
export const h = (spec, ...content) => new Description("http://www.w3.org/1999/xhtml", spec, content);
export const svg = (spec, ...content) => new Description("http://www.w3.org/2000/svg", spec, content);

const drawn = new WeakMap(); // for each element: its identity, attributes, inputs and state

function create(wanted) {
  if (typeof wanted === "string") return new Text();
  const element = document.createElementNS(wanted.namespace, wanted.tag);
  drawn.set(element, { identity: wanted.identity, attributes: {}, state: {} });
  return element;
}

export function patch(parent, ...children) {
  const wanted = children.flat(Infinity).filter((each) => !isBlank(each) && each !== "")
    .map((each) => (each instanceof Description ? each : printable(String(each))));
  const spare = Map.groupBy([...parent.childNodes].reverse(), (node) => drawn.get(node)?.identity ?? node.nodeName);
  const nodes = wanted.map((each) => spare.get(each.identity ?? "#text")?.pop() ?? create(each));
  for (const unused of spare.values()) for (const node of unused) node.remove();
  let next = parent.firstChild;
  for (const [at, node] of nodes.entries()) {
    // Moving an element takes the focus out of it, so its siblings move instead.
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
    if (wanted[at] instanceof Description) update(node, wanted[at]);
    else if (node.data !== wanted[at]) node.data = wanted[at];
  }
}

function update(element, wanted) {
  const record = drawn.get(element);
  if (record.inputs?.every((each, at) => each === wanted.attributes.inputs?.[at])) return;
  const content = typeof wanted.content[0] === "function" ? wanted.content[0](record.state) : [...wanted.content];
  const { key: _, inputs, value, checked, ...attributes } = { ...wanted.attributes, ...takeAttributes(content) };
  for (const name in { ...record.attributes, ...attributes }) {
    if (attributes[name] !== record.attributes[name]) setAttribute(element, name, attributes[name]);
  }
  Object.assign(record, { attributes, inputs });
  patch(element, content);
  if (value !== undefined && element.value !== String(value)) element.value = value;
  if (checked !== undefined) element.checked = checked;
}

function handle(event, handler) {
  handler(event);
  for (const element of event.composedPath()) if (drawn.has(element)) drawn.get(element).inputs = undefined;
  redraw();
}

function setAttribute(element, name, value) {
  if (name.startsWith("on")) element[name] = value ? (event) => handle(event, value) : null;
  else if (isBlank(value)) element.removeAttribute(name);
  else element.setAttribute(name, value);
}

let draw;
let isDue = false;
const effects = [];

export function start(drawPage) {
  draw = drawPage;
  redraw();
}

// Draws the page before the next event is handled. `effect` then runs, to scroll or to move the focus.
export function redraw(effect) {
  if (effect) effects.push(effect);
  if (isDue || !draw) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    const due = effects.splice(0);
    draw();
    for (const each of due) each();
  });
}

// The same function, which keeps its last result for each first argument, an object. Views run at every redraw.
export function memoized(compute) {
  const kept = new WeakMap();
  return (first, ...rest) => {
    if (!kept.get(first)?.rest.every((each, at) => each === rest[at])) kept.set(first, { rest, result: compute(first, ...rest) });
    return kept.get(first).result;
  };
}

let toastTimer;
export function toast(message) {
  patch(byId("toast"), message);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => patch(byId("toast")), 5000);
}
