// Names of functions and places, as links.

import { fileNamed, functionNamed, hasChunk, tables } from "./data.js";
import { h } from "./dom.js";
import { baseName, shortName } from "./format.js";
import { address } from "./state.js";

/** @import { Child, Fn, Place, Spot, State } from "./types.js" */

/**
 * @param {Partial<State>} changes
 * @param {Record<string, string | undefined>} attributes
 * @param {Child[]} children
 */
export function link(changes, attributes, ...children) {
  // Typing and cursors amend the address after the link was made.
  const refresh = () => anchor.setAttribute("href", address(changes));
  /** @type {HTMLAnchorElement} */
  const anchor = h("a", { ...attributes, href: address(changes), onclick: refresh, onpointerdown: refresh }, children);
  return anchor;
}

/** @param {Fn} fn */
export function selecting(fn) {
  return { fn: String(fn.id), file: "", line: "" };
}

/**
 * The nearest thing to a function's source that the page has.
 * @param {Fn} fn
 */
export function toCode(fn) {
  return { ...selecting(fn), view: fn.place ? "source" : hasChunk(`code-${fn.id}`) ? "assembly" : "calls" };
}

/** @param {Place} place */
export function toPlace([file, line]) {
  return { view: "source", file: String(file), line: String(line) };
}

/** @param {Place} place */
export function placeText([file, line]) {
  return `${baseName(tables.files[file].path)}:${line}`;
}

/** @param {Fn} fn */
export function whereText(fn) {
  return fn.place ? placeText(fn.place) : fn.module === null ? "" : baseName(tables.modules[fn.module].path);
}

/**
 * @param {Fn} fn
 * @param {number} room
 * @param {boolean} inlined
 * @returns {Child}
 */
export function nameOf(fn, room, inlined = fn.inlined) {
  return [
    h("span", { class: "name", title: fn.name + fn.aliases }, shortName(fn.name, room)),
    inlined && h("i", "tag", "inlined"),
  ];
}

/**
 * @param {Fn} fn
 * @param {number} room
 */
export function functionLink(fn, room = 70) {
  return link(toCode(fn), {}, nameOf(fn, room));
}

/** @param {string} name */
export function namedLink(name) {
  const fn = functionNamed(name);
  return fn ? functionLink(fn) : h("span", { class: "name", title: name }, shortName(name, 70));
}

/**
 * Leads to the code from rows in which the name itself selects.
 * @param {Fn} fn
 */
export function whereLink(fn) {
  return link(toCode(fn), { class: "where", tabindex: "-1" }, whereText(fn));
}

/** @param {Place} place */
export function placeLink(place) {
  return link(toPlace(place), { title: tables.files[place[0]].path }, placeText(place));
}

/**
 * @param {string | null} path
 * @param {number | null} line
 */
export function pathLink(path, line) {
  if (path === null || line === null) return "";
  const file = fileNamed(path);
  return file === undefined ? `${baseName(path)}:${line}` : placeLink([file, line]);
}

/** @param {Spot} spot */
export function spotLink(spot) {
  return [namedLink(spot.function), h("span", "where", pathLink(spot.file, spot.line))];
}

/**
 * One line that opens into a line for each frame.
 * @param {Spot[]} stack Innermost first.
 */
export function stackCell(stack) {
  const names = stack.slice(0, 8).map((spot) => shortName(spot.function, 30));
  const details = h("details", "", h("summary", "", names.join(" ← ")));
  details.addEventListener("toggle", () => details.append(...stack.map((spot) => h("div", "", spotLink(spot)))), {
    once: true,
  });
  return details;
}
