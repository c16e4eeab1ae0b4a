// Which step or criterion of a trace is selected. The address holds it, so that a link leads to the step.

import { amend, route } from "./address.js";
import { redraw, toast } from "./dom.js";

function reveal() {
  const item = document.querySelector("[aria-current=step]");
  item?.focus({ preventScroll: true });
  item?.scrollIntoView({ block: item.offsetHeight > innerHeight / 2 ? "start" : "nearest" });
}

// `attempts` has the other one too, side by side. A `subject` is what a label is about: a step's number or a
// criterion's text.
export function selectionIn(attempts) {
  const { step, criterion, side: named } = route().values;
  const side = named === "other" && attempts.length > 1 ? 1 : 0;
  const subjectsOf = (at) => [...attempts[at].steps.map((each) => each.index), ...(at ? [] : attempts[0].rubric)];
  const subjects = subjectsOf(side);
  const subject = subjects.find((each) => each === (criterion ? attempts[0].rubric[criterion] : Number(step)));
  function select(to, at = 0) {
    const isStep = typeof to === "number";
    amend({ step: isStep && to, criterion: !isStep && attempts[0].rubric.indexOf(to), side: at > 0 && "other" });
  }
  function goTo(to, at = 0) {
    if (to === undefined) return;
    select(to, at);
    redraw(reveal);
  }
  // To the next or the previous of the steps that pass a test, and from the last to the first.
  function cycle(by, test, noneFound) {
    const steps = attempts[side].steps.filter(test).map((each) => each.index);
    if (!steps.length) return toast(noneFound);
    goTo(by > 0 ? steps.find((each) => each > subject) ?? steps[0] : steps.findLast((each) => each < subject) ?? steps.at(-1), side);
  }
  const clear = () => amend({ step: null, criterion: null, side: null });
  return { side, subject, select, clear, goTo, cycle, move: (by) => goTo(subjects[subjects.indexOf(subject) + by], side) };
}
