// The cells and columns that tables and lists share.

import { h } from "./dom.js";
import { atLeast, compact, countText, grouped, shareOf, shareText, weightText } from "./format.js";
import { codeLink, whereLink } from "./links.js";

/** @import { Column } from "./table.js" */
/** @import { Amount, Count, Measure, Place, Row, Scope } from "./types.js" */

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
 * @param {Amount | null} amount
 */
export function shareCell(measure, amount) {
  if (!amount) return barCell(0, "", "Not measured");
  const title = weightText(measure?.unit, amount[0]) + (amount[1] ? ` in ${grouped(amount[1])} samples` : "");
  return barCell(shareOf(measure, amount[0]), shareText(measure, amount), title);
}

/**
 * Rounded, with every digit on hover.
 * @param {Count} count
 * @param {Count} whole What a full bar stands for; none for no bar.
 */
export function countCell(count, whole = null) {
  const title = count === null ? "Not counted" : countText(count).replace("≥", "at least ").replace("~", "about ");
  return barCell((atLeast(count) ?? 0) / (atLeast(whole) ?? Infinity), countText(count, compact), title);
}

/**
 * @template T
 * @param {string} title
 * @param {Measure | null} measure
 * @param {(item: T) => Amount | null} amountOf
 * @returns {Column<T> | false}
 */
export function shareColumn(title, measure, amountOf) {
  if (!measure) return false;
  return [title, "number", (item) => shareCell(measure, amountOf(item)), (item) => amountOf(item)?.[0] ?? null];
}

/**
 * @template T
 * @param {string} title
 * @param {(item: T) => Count} countOf
 * @param {Count} whole
 * @returns {Column<T>}
 */
export function countColumn(title, countOf, whole = null) {
  return [title, "number", (item) => countCell(countOf(item), whole), (item) => atLeast(countOf(item))];
}

/**
 * A function and its line, which lead to the source.
 * @template T
 * @param {(item: T) => Place} placeOf
 * @param {number} room
 * @returns {Column<T>}
 */
export function placeColumn(placeOf, room = 60) {
  return [
    "function",
    "wide",
    (item) => [codeLink(placeOf(item), room), whereLink(placeOf(item))],
    (item) => placeOf(item).fn?.name ?? null,
  ];
}

/**
 * The figures of functions, and the one that the metric orders them by.
 * @param {Scope} scope
 * @param {string} metric
 * @returns {{figures: (Column<Row> | false)[], order: string}}
 */
export function functionFigures({ measure, totalTitle, instructions, calls }, metric) {
  return {
    figures: [
      metric === "instructions" && countColumn("instrs", (row) => row.instructions, instructions),
      shareColumn("self", measure, (row) => row.self),
      metric !== "instructions" && shareColumn(totalTitle, measure, (row) => row.total),
      calls !== null && countColumn("calls", (row) => row.calls, metric === "calls" ? calls : null),
    ],
    order: metric === "instructions" ? "instrs" : metric === "calls" ? "calls" : "self",
  };
}
