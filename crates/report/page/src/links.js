// Names of functions and places, as links.

import { fileLabels, tables } from "./data.js";
import { h, svg } from "./dom.js";
import { recall, remember } from "./memory.js";
import { pathEnd, shortName } from "./names.js";
import { selecting, spotPlace, toCode } from "./place.js";
import { go, hashWith } from "./state.js";

/** @import { Child, Fn, Place, Spot, State } from "./types.js" */

/**
 * @param {Partial<State>} changes
 */
function linkAttributes(changes) {
  return {
    href: hashWith(changes),
    // Cursors amend the address after the link was made.
    onpointerdown: (/** @type {Event & {currentTarget: Element}} */ event) =>
      event.currentTarget.setAttribute("href", hashWith(changes)),
    onclick: (/** @type {MouseEvent} */ event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      go(changes);
    },
  };
}

/**
 * @param {Partial<State>} changes
 * @param {Record<string, string | undefined>} attributes
 * @param {Child[]} children
 */
export function link(changes, attributes, ...children) {
  return h("a", { ...attributes, ...linkAttributes(changes) }, children);
}

/**
 * @param {Partial<State>} changes
 * @param {string} classes
 * @param {Child[]} children
 */
export function shapeLink(changes, classes, ...children) {
  return svg("a", { class: classes, ...linkAttributes(changes) }, children);
}

/**
 * @param {number} file
 * @param {number} line
 */
export function lineText(file, line) {
  return `${fileLabels[file]}:${line}`;
}

/** @param {Fn} fn */
export function whereText(fn) {
  return fn.source ? lineText(...fn.source) : fn.module === null ? "" : pathEnd(tables.modules[fn.module].path, 1);
}

/**
 * What the search looks through for a place.
 * @param {Place} place
 */
export function placeWords({ fn, file, line }) {
  return `${fn ? `${fn.name}${fn.aliases} ${whereText(fn)}` : ""} ${file === undefined ? "" : lineText(file, line ?? 0)}`;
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
 * The name of a place's function, which leads to the code.
 * @param {Place} place
 * @param {number} room
 */
export function codeLink(place, room = 60) {
  return place.fn && link(toCode(place), {}, nameOf(place.fn, room));
}

/**
 * A name that selects, and stays in the view.
 * @param {Fn} fn
 * @param {number} room
 */
export function selectLink(fn, room = 60) {
  return link(selecting({ fn }), {}, nameOf(fn, room));
}

/**
 * A place's line, or else where its function is defined.
 * @param {Place} place
 * @param {Record<string, string>} attributes
 */
export function whereLink(place, attributes = { class: "where" }) {
  const [file, line] = place.file !== undefined && place.line ? [place.file, place.line] : (place.fn?.source ?? []);
  if (file === undefined || !line) return place.fn && link(toCode(place), attributes, whereText(place.fn));
  const title = tables.files[file].path;
  return link(toCode({ ...place, file, line }), { ...attributes, title }, lineText(file, line));
}

/** @param {Spot} spot */
export function spotWords(spot) {
  return `${spot.function} ${spot.file ?? spot.module ?? ""}:${spot.line ?? ""}`;
}

/**
 * @param {Partial<Spot>} spot
 * @param {number} room
 */
export function spotLink(spot, room = 60) {
  const place = spotPlace(spot);
  const unknownLine = spot.file && spot.line && h("span", "where", `${pathEnd(spot.file, 1)}:${spot.line}`);
  return [
    codeLink(place, room) ?? shortName(spot.function ?? "", room),
    place.file === undefined && unknownLine ? unknownLine : whereLink(place),
  ];
}

/**
 * One line that opens into a line for each frame.
 * @param {Spot[]} stack Innermost first.
 * @param {string} key Under which it is remembered to be open.
 */
export function stackCell(stack, key) {
  const names = stack.slice(0, 8).map((spot) => shortName(spot.function, 30));
  const summary = h("summary", { onclick: () => setOpen(!details.open) }, names.join(" ← "));
  /** @type {HTMLDetailsElement} */
  const details = h("details", { open: recall(`stack ${key}`, false) }, summary);
  /** @param {boolean} open */
  const setOpen = (open) => {
    remember(`stack ${key}`, open);
    if (details.childElementCount === 1) details.append(...stack.map((spot) => h("div", "", spotLink(spot))));
  };
  if (details.open) setOpen(true);
  return details;
}
