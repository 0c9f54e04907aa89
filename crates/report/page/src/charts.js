// The histograms and curves that several views draw.

import { barCell } from "./cells.js";
import { h, svg } from "./dom.js";
import { grouped, percent } from "./format.js";
import { table } from "./table.js";

/** @import { Child } from "./types.js" */

/**
 * @param {string} id
 * @param {[title: string, countTitle: string]} titles
 * @param {[label: Child, count: number][]} buckets
 * @param {number} whole
 */
export function histogram(id, titles, buckets, whole = buckets.reduce((sum, [, count]) => sum + count, 0)) {
  const most = buckets.reduce((most, [, count]) => Math.max(most, count), 0);
  const rows = table({
    id,
    columns: [
      [titles[0], "text", ([label]) => label, (bucket) => -buckets.indexOf(bucket)],
      [titles[1], "number", ([, count]) => grouped(count), ([, count]) => count],
      ["share", "number", ([, count]) => (count ? percent(count / whole) : "")],
      ["", "wide", ([, count]) => barCell(count / most, "")],
    ],
    items: buckets,
    limit: 70,
  });
  return h("div", "histogram", rows);
}

/**
 * @typedef {object} Axis
 * @property {string} title
 * @property {number} from
 * @property {number} to
 * @property {number[]} ticks
 * @property {(value: number) => string} text
 */

/**
 * From 0 to a round number that is at least `most`.
 * @param {string} title
 * @param {number} most
 * @param {(value: number) => string} text
 * @param {2 | 10} base
 * @returns {Axis}
 */
export function roundAxis(title, most, text, base = 10) {
  const rough = (most || 1) / 5;
  const power = base ** Math.floor(Math.log(rough) / Math.log(base));
  const step = power * ([1, 2, 5].find((factor) => power * factor >= rough) ?? 10);
  const count = Math.ceil((most || 1) / step);
  return { title, from: 0, to: count * step, ticks: Array.from({ length: count + 1 }, (_, at) => at * step), text };
}

/**
 * @param {Axis} across
 * @param {Axis} up
 * @param {(x: (value: number) => number, y: (value: number) => number) => Child} draw
 * @param {number} width
 */
export function chart(across, up, draw, width = 620) {
  const [height, left, right, top, bottom] = [230, 62, 28, 24, 40];
  /** @param {number} value */
  const x = (value) => left + ((value - across.from) / (across.to - across.from)) * (width - left - right);
  /** @param {number} value */
  const y = (value) => height - bottom - ((value - up.from) / (up.to - up.from)) * (height - top - bottom);
  return svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${up.title} by ${across.title}` },
    up.ticks.map((tick) => [
      svg("line", { class: "grid", x1: left, x2: width - right, y1: y(tick), y2: y(tick) }),
      svg("text", { x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, up.text(tick)),
    ]),
    across.ticks.map((tick) =>
      svg("text", { x: x(tick), y: height - bottom + 16, "text-anchor": "middle" }, across.text(tick)),
    ),
    svg("text", { x: (left + width - right) / 2, y: height - 4, "text-anchor": "middle" }, across.title),
    svg("text", { x: 0, y: 11 }, up.title),
    draw(x, y),
  );
}
