// What the reader did within a view, such as scrolling and opening rows. Each step of the history has its own memory,
// which starts as a copy of the step before, so Back and reload come back to the same place.

/** @typedef {Map<string, unknown>} Memory */

const STORAGE_KEY = `tallyprof ${location.pathname}`;
const STEPS_KEPT = 100;
const FACTS_KEPT = 150;

/** @returns {{theme?: string, steps?: [string, [string, unknown][]][]}} */
function storedSession() {
  try {
    return JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "{}");
  } catch {
    // A browser that refuses storage only forgets on reload.
    return {};
  }
}

const session = storedSession();
/** @type {Map<string, Memory>} */
const memories = new Map(session.steps?.map(([step, facts]) => [step, new Map(facts)]));
/** @type {Memory} */
let memory = new Map();
/** Whether the elements in the document are those of the present step. */
let isShowingStep = false;

/**
 * Drops what was set longest ago.
 * @template V
 * @param {Map<string, V>} map
 * @param {string} key
 * @param {V} value
 * @param {number} limit
 */
function setRecent(map, key, value, limit) {
  map.delete(key);
  map.set(key, value);
  for (const oldest of map.keys()) {
    if (map.size <= limit) break;
    map.delete(oldest);
  }
}

/**
 * @param {string} key Names what the fact is about, such as the file that was scrolled.
 * @param {unknown} value Anything that JSON can hold.
 */
export function remember(key, value) {
  setRecent(memory, key, value, FACTS_KEPT);
}

/**
 * @template T
 * @param {string} key
 * @param {T} otherwise
 */
export function recall(key, otherwise) {
  return /** @type {T} */ (memory.get(key) ?? otherwise);
}

/** Those whose scroll position is kept, under the key in their `data-scroll`. */
function scrollers() {
  const all = /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("[data-scroll]"));
  return [...all].filter((element) => element.checkVisibility());
}

/** To be called before the view is drawn again, or left. */
export function notePlace() {
  if (!isShowingStep) return;
  for (const { dataset, scrollTop, scrollLeft } of scrollers())
    remember(`scroll ${dataset.scroll}`, [scrollLeft, scrollTop]);
  remember("focus", document.activeElement?.id ?? "");
  isShowingStep = false;
}

/**
 * Says whether it had a position.
 * @param {HTMLElement} element
 */
export function restoreScroll(element) {
  const [left, top] = recall(`scroll ${element.dataset.scroll}`, /** @type {number[]} */ ([]));
  if (top !== undefined) element.scrollTo(left, top);
  return top !== undefined;
}

/** Whether a view is being put in the document, rather than changed while the reader moves in it. */
export function isNewDrawing() {
  return !isShowingStep;
}

/** To be called once a view is in the document. Lists restore their own position, as they draw by it. */
export function restorePlace() {
  for (const element of scrollers()) if (!element.classList.contains("list")) restoreScroll(element);
  isShowingStep = true;
}

/** Takes up the memory of the history's present step. */
export function enterStep() {
  if (typeof history.state !== "string") history.replaceState(`${Date.now()} ${Math.random()}`, "");
  memory = memories.get(history.state) ?? new Map(memory);
  setRecent(memories, history.state, memory, STEPS_KEPT);
}

/** The theme is the same for every step; empty for the system's. */
export function chosenTheme() {
  return session.theme ?? "";
}

/** @param {string} theme */
export function chooseTheme(theme) {
  session.theme = theme;
}

history.scrollRestoration = "manual";
addEventListener("pagehide", () => {
  const wasShowing = isShowingStep;
  notePlace();
  // The browser may keep the page as it is, and show it again.
  isShowingStep = wasShowing;
  session.steps = [...memories].map(([step, facts]) => [step, [...facts]]);
  try {
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify(session));
  } catch {
    // As above.
  }
});
