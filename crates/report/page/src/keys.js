// The keys that work everywhere, and where the focus goes so that the others work too.

import { recall } from "./memory.js";
import { selecting, toCode } from "./place.js";
import { searchInput } from "./search.js";
import { currentState, go } from "./state.js";

/** @import { Context, View } from "./types.js" */

export const KEY_HELP = [
  ["1 to 9", "show a view"],
  ["/", "search the functions and the tables"],
  ["f", "find in the source or the assembly; Enter goes to the next match"],
  ["n N", "go to the next or the previous code that never ran"],
  ["↑ ↓ j k", "move in a list, a tree or the flame graph"],
  ["← →", "close and open a row of a tree; * opens all below it"],
  ["Enter", "list: go to the source; tree: select; flame graph: zoom; assembly: follow a jump"],
  ["s", "go to the source"],
  ["r", "ignore recursion for a row of a tree"],
  ["Esc", "clear the search, then the zoom, then the selection"],
  ["t", "switch between light and dark"],
  ["Alt ←", "go back"],
];

/** A view's buttons name their key in `data-key`. */
const VIEW_KEYS = ["n", "N", "t", "?"];
/** Whether the reader is stepping through a menu by its arrows, and so must keep it. */
let isInMenu = false;

/** What the arrows should move when nothing else has the focus. */
function mainTarget() {
  const selectors = [".stage .list", ".stage [tabindex='0']", "#functions"];
  const found = selectors.map((selector) => document.querySelector(selector));
  return /** @type {HTMLElement | undefined} */ (found.find((element) => element?.checkVisibility()));
}

/** After each drawing. Tabs and menus have done their work by then, and hand the focus on. */
export function restoreFocus() {
  const last = document.getElementById(recall("focus", ""));
  const isSpent = last?.matches(isInMenu ? "nav a" : "nav a, select");
  const target = last?.checkVisibility() && !isSpent ? last : mainTarget();
  if (target !== document.activeElement) target?.focus({ preventScroll: true });
}

function focusSearch() {
  if (searchInput.checkVisibility()) return searchInput.select();
  addEventListener("drawn", () => searchInput.select(), { once: true });
  go({ view: "calls" });
}

/** @param {HTMLInputElement} box */
function leaveBox(box) {
  const list = box === searchInput ? document.getElementById("functions") : null;
  (list?.checkVisibility() ? list : mainTarget())?.focus();
  if (box.value === "") return;
  box.value = "";
  box.dispatchEvent(new Event("input"));
}

function stepOut() {
  const { search, find, zoom, view } = currentState();
  if (search || find) go({ search: "", find: "" });
  else go(zoom && view === "flame" ? { zoom: "" } : { ...selecting({}), under: "" });
}

/**
 * @param {KeyboardEvent} event
 * @param {Context} context
 * @param {View[]} views
 */
export function pressKey(event, context, views) {
  const { key, target } = event;
  isInMenu = target instanceof HTMLSelectElement && key.startsWith("Arrow");
  if (event.defaultPrevented || event.altKey || event.ctrlKey || event.metaKey) return;
  const box = target instanceof HTMLInputElement && target.type === "search" ? target : undefined;
  const view = /^[1-9]$/.test(key) && views[Number(key) - 1];
  const main = mainTarget();
  if (box && key === "Escape") leaveBox(box);
  else if (box) return;
  else if (view) go({ view: view.name, item: "" });
  else if (key === "/") focusSearch();
  else if (key === "f") document.getElementById("find")?.focus();
  else if (key === "s" && context.place.fn) go(toCode(context.place));
  else if (key === "Escape") stepOut();
  else if (VIEW_KEYS.includes(key))
    /** @type {HTMLElement | null} */ (document.querySelector(`[data-key="${key}"]`))?.click();
  else if (/^(Arrow|Page)(Up|Down)$/.test(key) && !isInMenu && target !== main && main?.matches(".list, #flame")) {
    // A link, a button or a check box has no use for the arrows.
    main.focus();
    main.dispatchEvent(new KeyboardEvent("keydown", { key }));
  } else return;
  event.preventDefault();
}

addEventListener("pointerdown", () => {
  isInMenu = false;
});
