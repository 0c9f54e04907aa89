// Short tables, and the cells that tables and lists share.

import { fill, h } from "./dom.js";
import { compact, grouped, shareOf, shareText, weightText } from "./format.js";

/** @import { Amount, Child, Measure, Row } from "./types.js" */

/**
 * @template T
 * @typedef {[title: Child, kind: "number" | "text" | "wide", cell: (item: T) => Child]} Column
 */

/**
 * Shows `limit` rows at first, and more on request.
 * @template T
 * @param {(Column<T> | false)[]} wanted
 * @param {T[]} items
 * @param {number} limit
 */
export function table(wanted, items, limit = 50) {
  const columns = wanted.filter((column) => column !== false);
  const body = h("tbody");
  const footer = h("div");
  /** @param {number} count */
  const show = (count) => {
    for (const item of items.slice(body.children.length, count)) {
      body.append(
        h(
          "tr",
          "",
          columns.map(([, kind, cell]) => h("td", kind, cell(item))),
        ),
      );
    }
    const more = `Show more of ${grouped(items.length)}`;
    fill(footer, count < items.length && h("button", { class: "more", onclick: () => show(count + 500) }, more));
  };
  show(limit);
  const head = h(
    "thead",
    "",
    h(
      "tr",
      "",
      columns.map(([title, kind]) => h("th", kind, title)),
    ),
  );
  return [h("table", "", head, body), footer];
}

/**
 * A number in front of a bar.
 * @param {number} part From 0 to 1.
 * @param {string} text
 * @param {string} [title]
 */
export function barCell(part, text, title) {
  return h("span", { class: "cell bar", title, style: `--part: ${Math.max(0, Math.min(1, part || 0)) * 100}%` }, text);
}

/**
 * @param {Measure | null} measure
 * @param {Amount} amount
 */
export function shareCell(measure, amount) {
  const title = weightText(measure?.unit, amount[0]) + (amount[1] ? ` in ${grouped(amount[1])} samples` : "");
  return barCell(shareOf(measure, amount[0]), shareText(measure, amount), title);
}

/**
 * Rounded, with every digit on hover.
 * @param {number | null} count
 * @param {number} whole What a full bar stands for; 0 for no bar.
 */
export function countCell(count, whole = 0) {
  return barCell(whole ? (count ?? 0) / whole : 0, compact(count), grouped(count));
}

/**
 * @param {Row} row
 * @param {(count: number | null) => string} format
 */
export function callsText(row, format) {
  return row.calls === null && row.seen > 0 ? `≥${format(row.seen)}` : format(row.calls);
}
