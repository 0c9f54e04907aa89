// Everything that the reader chose lives in the address, so that Back and links work.

import { enterStep, notePlace } from "./memory.js";

/** @import { State } from "./types.js" */

/** @type {(keyof State)[]} */
const STATE_KEYS = [
  "view",
  "fn",
  "file",
  "line",
  "address",
  "metric",
  "task",
  "from",
  "to",
  "sort",
  "search",
  "find",
  "ignore",
  "unfold",
  "fold",
  "invert",
  "under",
  "zoom",
  "item",
  "cache",
];

/** Whether the last step led to a place, which must then be in sight, however the view was scrolled before. */
let ledToPlace = false;
let onStep = () => {};

export function currentState() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  return /** @type {State} */ (Object.fromEntries(STATE_KEYS.map((key) => [key, parameters.get(key) ?? ""])));
}

/** @param {Partial<State>} changes */
export function hashWith(changes) {
  const entries = Object.entries({ ...currentState(), ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(entries)}`;
}

export function mustShowPlace() {
  return ledToPlace;
}

/**
 * Makes a step that Back undoes.
 * @param {Partial<State>} changes
 */
export function go(changes) {
  if (hashWith(changes) === hashWith({})) return replace(changes);
  notePlace();
  history.pushState(null, "", hashWith(changes));
  enterStep();
  ledToPlace = "fn" in changes || "view" in changes;
  onStep();
}

/**
 * Changes the present step and draws nothing, for moving a cursor.
 * @param {Partial<State>} changes
 */
export function amend(changes) {
  const isDrawn = document.body.dataset.drawn === location.hash;
  history.replaceState(history.state, "", hashWith(changes));
  if (isDrawn) document.body.dataset.drawn = location.hash;
}

/**
 * The same, and draws the view again.
 * @param {Partial<State>} changes
 */
export function replace(changes) {
  notePlace();
  history.replaceState(history.state, "", hashWith(changes));
  ledToPlace = "fn" in changes;
  onStep();
}

/**
 * Calls `draw` now, and after each step.
 * @param {() => void} draw
 */
export function followSteps(draw) {
  onStep = draw;
  addEventListener("popstate", () => {
    notePlace();
    // Only an address that was typed makes a step that has no memory yet.
    ledToPlace = history.state === null;
    enterStep();
    draw();
  });
  enterStep();
  draw();
}

/**
 * Addresses can be edited, and can outlive their page, so anything may stand where an index should.
 * @template T
 * @param {T[]} items
 * @param {string} text
 * @returns {T | undefined}
 */
export function itemAt(items, text) {
  return /^\d+$/.test(text) ? items[Number(text)] : undefined;
}

/** @param {string} text */
export function numbersIn(text) {
  return text.match(/\d+/g)?.map(Number) ?? [];
}
