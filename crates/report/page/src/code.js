// What the listings of source and of assembly share: their cells, finding text, and stepping through what never ran.

import { fill, h } from "./dom.js";
import { atLeast, countText, grouped } from "./format.js";
import { searchBox } from "./search.js";
import { amend, currentState } from "./state.js";

/** @import { List } from "./list.js" */
/** @import { Branch, Count } from "./types.js" */

export const CODE_ROW_HEIGHT = 20;

/** @param {Branch} branch */
export function branchRuns([, taken, notTaken]) {
  return (atLeast(taken) ?? 0) + (atLeast(notTaken) ?? 0);
}

/**
 * Only a compiler's own counters know true from false; machine code knows whether it jumped.
 * @param {Branch} branch
 */
export function branchText([column, ...ways]) {
  const [first, second] = ways.map((count) => countText(count) || (column === null ? "unknown" : "impossible"));
  return column === null ? `taken ${first}, not taken ${second}` : `column ${column}: true ${first}, false ${second}`;
}

/**
 * 0% and 100% are kept for never and always.
 * @param {Branch} branch
 */
export function branchRatio(branch) {
  const part = (atLeast(branch[1]) ?? 0) / branchRuns(branch);
  const rounded = Math.round(part * 100);
  const exact = rounded === 0 && part > 0 ? "<1" : rounded === 100 && part < 1 ? ">99" : rounded;
  const text = branch.some(Array.isArray) ? `~${rounded}` : exact;
  return h("span", { class: "ratio", title: branchText(branch), style: `--part: ${part * 100}%` }, `${text}%`);
}

/** @param {Count | undefined} count */
export function runCount(count) {
  return h("span", `cell count${count === 0 ? " never" : ""}`, count === 0 ? "never" : countText(count));
}

/**
 * Makes the column of counts no wider than they need.
 * @param {List} list
 * @param {number} most
 */
export function styleAsCode({ element }, most) {
  element.classList.add("code");
  element.style.setProperty("--count", `calc(${grouped(Math.max(most, 9999)).length + 1}ch + 4px)`);
}

/**
 * The square root lets lukewarm lines show beside the hottest.
 * @param {number} cost
 * @param {number} most
 */
export function heatStyle(cost, most) {
  return cost > 0 ? `--heat: ${Math.round(6 + 40 * Math.sqrt(cost / most))}%` : undefined;
}

/** @param {string} text */
export function isFound(text) {
  const { find } = currentState();
  return find !== "" && text.toLowerCase().includes(find.toLowerCase());
}

/**
 * Goes to the nearest of some rows after the cursor, or before it, and round at the ends.
 * @param {List} list
 * @param {number[]} rows In order.
 * @param {boolean} backwards
 */
function stepThrough(list, rows, backwards) {
  const before = rows.findLast((row) => row < list.cursor) ?? rows.at(-1);
  const next = backwards ? before : (rows.find((row) => row > list.cursor) ?? rows.at(0));
  if (next !== undefined) list.jumpTo(next);
}

/**
 * @param {List} list
 * @param {number} count Of its rows.
 * @param {(index: number) => string} textAt
 */
export function findBox(list, count, textAt) {
  const box = searchBox("find", "Find", "f");
  const tally = h("span", { id: "matches", class: "faint", "aria-live": "polite" });
  /** @type {number[]} */
  let found = [];
  const update = () => {
    const wanted = box.value.toLowerCase();
    found = [];
    for (let index = 0; wanted && index < count; index++)
      if (textAt(index).toLowerCase().includes(wanted)) found.push(index);
    fill(tally, wanted && (found.length > 0 ? `${grouped(found.length)} found` : "not found"));
  };
  box.value = currentState().find;
  update();
  box.addEventListener("input", () => {
    amend({ find: box.value });
    update();
    list.draw(true);
    if (!found.includes(list.cursor)) stepThrough(list, found, false);
  });
  box.addEventListener("keydown", (event) => {
    if (event.key === "Enter") stepThrough(list, found, event.shiftKey);
  });
  return h("span", "find", box, tally);
}

/**
 * Buttons that step through the stretches of code that never ran.
 * @param {List} list
 * @param {(Count | undefined)[]} counts Of each row; `undefined` or `null` where it has no code.
 */
export function neverRanButtons(list, counts) {
  /** @type {number[]} */
  const starts = [];
  let isInStretch = false;
  for (const [index, count] of counts.entries()) {
    if (count === 0 && !isInStretch) starts.push(index);
    if (count !== undefined && count !== null) isInStretch = count === 0;
  }
  /**
   * @param {"n" | "N"} key
   * @param {string} which
   * @param {string} arrow
   */
  const button = (key, which, arrow) => {
    const onclick = () => {
      stepThrough(list, starts, key === "N");
      list.element.focus();
    };
    const title = `The ${which} code that never ran (${key})`;
    return h("button", { id: `never-${which}`, class: "tag", "data-key": key, title, onclick }, arrow);
  };
  return (
    starts.length > 0 &&
    h("span", "jumps", h("span", "faint", "Never ran"), button("N", "previous", "↑"), button("n", "next", "↓"))
  );
}
