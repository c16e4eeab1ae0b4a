// A message as Markdown. The server parses it into a tree, in which a node is a text or [tag, label, children].

import { button } from "./components.js";
import { tokensOf } from "./difference.js";
import { h, memoized } from "./dom.js";
import { holds, marked } from "./search.js";
import { aligned } from "./sequences.js";
import { lines } from "./values.js";

const LONG_TEXT = 900;
const MANY_LINES = 18;
const TAGS = new Set("p ul ol li blockquote em strong hr table thead tbody tr th td".split(" "));

function draw(node, words) {
  if (typeof node === "string") return marked(node, words);
  const [tag, label, children] = node;
  if (tag === "pre") return lines(children[0], { words, first: 30 });
  const content = children.map((child) => draw(child, words));
  if (tag === "table") return h("div.scroll", h("table", content));
  if (TAGS.has(tag)) return h(tag, tag === "li" && label ? { value: label } : {}, content);
  return h({ code: "code.inline", unlike: "span.unlike", remark: "div.how-unlike" }[tag] ?? "p.strong", content);
}

const treeOf = (message, isRaw) => (!isRaw && message.markdown) || [isRaw ? message.text : message.text.trimEnd()];
const textsOf = (nodes) => nodes.flatMap((node) => (typeof node === "string" ? [node] : node[0] === "pre" ? [] : textsOf(node[2])));
const isWord = (token) => /[\p{L}\p{N}]/u.test(token);

// The message's tree, with the words that the other message lacks in nodes of their own. If that is nearly all of a
// long one, it is said once instead.
const treeAgainst = memoized((message, other, isRaw) => {
  const [own, theirs] = [message, other].map((each) => textsOf(treeOf(each, isRaw)).flatMap(tokensOf).filter(isWord).map((word) => word.toLowerCase()));
  const isUnlike = aligned(own, theirs).flatMap((part) => part.left.map(() => !part.isSame)).reverse();
  if (own.length > 20 && isUnlike.filter(Boolean).length > 0.75 * own.length) return [["remark", "", ["≠ other words"]], ...treeOf(message, isRaw)];
  function split(text) {
    const nodes = [];
    let between = "";
    for (const token of tokensOf(text)) {
      const last = nodes.at(-1);
      if (!isWord(token)) between += token;
      else {
        if (!isUnlike.pop()) nodes.push(between + token);
        else if (Array.isArray(last)) last[2][0] += between + token;
        else nodes.push(between, ["unlike", "", [token]]);
        between = "";
      }
    }
    return [...nodes, between];
  }
  const visit = (nodes) => nodes.flatMap((node) => (typeof node === "string" ? split(node) : [node[0] === "pre" ? node : [node[0], node[1], visit(node[2])]]));
  return visit(treeOf(message, isRaw));
});

// `message` has a `text`, and may have its `markdown`. With `other`, the words that differ from that one's are marked.
export function prose(message, { words, isRaw }, other) {
  const isLong = message.text.length > LONG_TEXT || message.text.split("\n").length > MANY_LINES;
  const content = (other?.text ? treeAgainst(message, other, isRaw) : treeOf(message, isRaw)).map((node) => draw(node, words));
  return h("div.text", (state) => {
    const isFound = holds(message.text, words);
    const isClipped = isLong && !state.isWhole && !isFound;
    return [h(isClipped ? "div.prose.clipped" : "div.prose", content),
      isLong && !isFound && button(isClipped ? "Show all" : "Show less", () => { state.isWhole = isClipped; }, "button.inline")];
  });
}
