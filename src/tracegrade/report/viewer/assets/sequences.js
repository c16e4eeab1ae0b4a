// Aligning two lists: of calls, lines or words.

const MOST_EDITS = 1500; // beyond that many, the rest is left unmatched

// The positions of a longest common subsequence, by Myers's algorithm, which takes the earliest match.
function commonPairs(left, right) {
  const paths = { 1: { x: 0, y: -1, pairs: null } }; // the furthest on each diagonal
  let best = paths[1];
  for (let edits = 0; edits <= MOST_EDITS && (best.x < left.length || best.y < right.length); edits++) {
    for (let diagonal = -edits; diagonal <= edits; diagonal += 2) {
      const [above, below] = [paths[diagonal + 1], paths[diagonal - 1]];
      const isInsertion = diagonal === -edits || (diagonal !== edits && below.x < above.x);
      let { x, pairs } = isInsertion ? above : { ...below, x: below.x + 1 };
      let y = x - diagonal;
      for (; x < left.length && y < right.length && left[x] === right[y]; x++, y++) pairs = { x, y, earlier: pairs };
      paths[diagonal] = { x, y, pairs };
      if (x <= left.length && y <= right.length && x + y > best.x + best.y) best = paths[diagonal];
    }
  }
  const found = [];
  for (let pair = best.pairs; pair; pair = pair.earlier) found.push([pair.x, pair.y]);
  return found.reverse();
}

// Both lists as parts {isSame, left, right}: one item of each with the same key, or all that lies between two such.
export function aligned(left, right, keyOf = (item) => item) {
  const parts = [];
  let [x, y] = [0, 0];
  for (const [toX, toY] of [...commonPairs(left.map(keyOf), right.map(keyOf)), [left.length, right.length]]) {
    if (toX > x || toY > y) parts.push({ isSame: false, left: left.slice(x, toX), right: right.slice(y, toY) });
    if (toX < left.length) parts.push({ isSame: true, left: [left[toX]], right: [right[toY]] });
    [x, y] = [toX + 1, toY + 1];
  }
  return parts;
}
