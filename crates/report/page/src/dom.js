// Builds elements. Text only ever becomes text nodes, so names and sources cannot turn into markup.

/** @import { Child } from "./types.js" */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: never) => void)>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function populate(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), /** @type {EventListener} */ (value));
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  /** @param {Child} child */
  const add = (child) => {
    if (Array.isArray(child)) child.forEach(add);
    else if (child) element.append(child);
  };
  add(children);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes | string} attributes Or only the class.
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const all = typeof attributes === "string" ? { class: attributes || undefined } : attributes;
  return populate(document.createElement(tag), all, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  return populate(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren();
  populate(element, {}, children);
}

/** @type {(() => void)[]} */
const awaitingMount = [];

/**
 * Puts off what needs an element's size until the view is in the document.
 * @param {() => void} action
 */
export function onMount(action) {
  awaitingMount.push(action);
}

export function mounted() {
  for (const action of awaitingMount.splice(0)) action();
}

/** @param {Child[]} text */
export function note(...text) {
  return h("p", "note", text);
}

/** @param {Child[]} text */
export function nothing(...text) {
  return h("p", "nothing", text);
}

/**
 * @param {Child} title
 * @param {Child[]} children
 */
export function card(title, ...children) {
  return h("section", "card", h("h2", "", title), children);
}

/**
 * An area that scrolls, by the keys too, and whose position is remembered.
 * @param {string} key Names what it shows.
 * @param {Child[]} children
 */
export function scroller(key, ...children) {
  return h("div", { id: "scroll", class: "scroll", tabindex: 0, "data-scroll": key }, children);
}

/**
 * The same, for a view that is made of cards.
 * @param {string} key
 * @param {Child[]} children
 */
export function sheet(key, ...children) {
  return scroller(key, h("div", "sheet", children));
}

/** @param {([label: string, value: Child] | false)[]} figures */
export function tiles(figures) {
  const known = figures.filter((figure) => figure !== false);
  return h(
    "dl",
    "tiles",
    known.map(([label, value]) => h("div", "", h("dt", "", label), h("dd", "", value))),
  );
}

/**
 * @param {string} id
 * @param {string} label
 * @param {boolean} checked
 * @param {(checked: boolean) => void} change
 */
export function checkbox(id, label, checked, change) {
  return h("label", "", h("input", { id, type: "checkbox", checked, onchange: () => change(!checked) }), label);
}

/**
 * @param {string} id
 * @param {string} label
 * @param {[value: string, text: string][]} options
 * @param {string} chosen
 * @param {(value: string) => void} change
 */
export function menu(id, label, options, chosen, change) {
  const items = options.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  /** @type {HTMLSelectElement} */
  const select = h("select", { id, onchange: () => change(select.value) }, items);
  return h("label", "", label, select);
}

addEventListener("error", (event) => {
  document.body.prepend(h("p", { class: "note", role: "alert" }, `This page cannot be shown: ${event.message}`));
});
