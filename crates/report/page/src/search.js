// The search, which narrows the list of functions and every table, and marks frames in the flame graph.

import { h } from "./dom.js";
import { link } from "./links.js";
import { currentState, replace } from "./state.js";

/**
 * Whether a text has every word of the search, whatever the case.
 * @param {string} search
 * @returns {(text: string) => boolean}
 */
export function matcher(search) {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  return (text) => words.every((word) => text.toLowerCase().includes(word));
}

/**
 * Says that the search hides something, with the way back.
 * @param {string} text
 */
export function searchNote(text) {
  const clear = link({ search: "" }, {}, "Clear the search");
  return h("p", "filtered", `${text} “${currentState().search.trim()}”. `, clear);
}

/**
 * @param {string} id
 * @param {string} label
 * @param {string} key The one that leads to it.
 */
export function searchBox(id, label, key) {
  const attributes = { id, type: "search", autocomplete: "off", spellcheck: "false" };
  return h("input", { ...attributes, placeholder: `${label}  ( ${key} )`, "aria-label": label });
}

/** It outlives the views, so that typing is never interrupted. */
export const searchInput = searchBox("search", "Search names and places", "/");
searchInput.addEventListener("input", () => replace({ search: searchInput.value }));
