// Everything that the reader chose lives in the address, so that Back and links work.

/** @import { State } from "./types.js" */

/** @type {(keyof State)[]} */
const STATE_KEYS = [
  "view",
  "fn",
  "metric",
  "task",
  "sort",
  "search",
  "ignore",
  "unfold",
  "fold",
  "invert",
  "under",
  "zoom",
  "file",
  "line",
  "item",
  "cache",
];

export function currentState() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  return /** @type {State} */ (Object.fromEntries(STATE_KEYS.map((key) => [key, parameters.get(key) ?? ""])));
}

/** @param {Partial<State>} changes */
export function address(changes) {
  const entries = Object.entries({ ...currentState(), ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(entries)}`;
}

/**
 * Makes a step that Back undoes.
 * @param {Partial<State>} changes
 */
export function go(changes) {
  location.hash = address(changes);
}

/**
 * Changes the present step and draws nothing, for typing and for moving a cursor.
 * @param {Partial<State>} changes
 */
export function amend(changes) {
  const isDrawn = document.body.dataset.drawn === location.hash;
  history.replaceState(null, "", address(changes));
  if (isDrawn) document.body.dataset.drawn = location.hash;
}

/**
 * The same, and draws the view again.
 * @param {Partial<State>} changes
 */
export function replace(changes) {
  location.replace(address(changes));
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
