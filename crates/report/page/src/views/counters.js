// What the program counted for itself, with the library tallyprof-counters.

import { histogram } from "../charts.js";
import { chunk, hasChunk } from "../data.js";
import { card, h } from "../dom.js";
import { counted, duration, grouped, weightText } from "../format.js";
import { pathLink } from "../links.js";
import { table } from "../table.js";

/** @import { View } from "../types.js" */

/**
 * As in `tallyprof report --json`.
 * @typedef {object} Counter
 * @property {string} name
 * @property {string} kind
 * @property {number} count
 * @property {number | null} total
 * @property {number | null} min
 * @property {number | null} max
 * @property {{low: number, high: number, count: number}[] | null} buckets
 * @property {{file: string, line: number}[]} places
 */

/**
 * @param {Counter} counter
 * @param {number | null} value
 */
function counterText({ kind }, value) {
  return value === null
    ? ""
    : kind === "time"
      ? duration(value / 1e9)
      : Number.isInteger(value)
        ? grouped(value)
        : weightText(kind, value);
}

/** @type {View} */
export const countersView = {
  name: "counters",
  title: "Counters",
  wholeProfile: true,
  hasData: () => hasChunk("counters"),
  finding: async () =>
    `the program kept ${counted(/** @type {Counter[]} */ (await chunk("counters")).length, "named counter")}.`,
  async render() {
    /** @type {Counter[]} */
    const counters = await chunk("counters");
    const rows = table(
      [
        ["counter", "text", ({ name }) => name],
        ["count", "number", ({ count }) => grouped(count)],
        ["total", "number", (each) => counterText(each, each.total)],
        ["mean", "number", (each) => counterText(each, each.total === null ? null : each.total / each.count)],
        ["min", "number", (each) => counterText(each, each.min)],
        ["max", "number", (each) => counterText(each, each.max)],
        ["where", "wide", ({ places }) => places.map(({ file, line }) => [pathLink(file, line), " "])],
      ],
      counters,
      200,
    );
    const histograms = counters.map(({ name, buckets }) => {
      /** @type {[string, number][] | undefined} */
      const ranges = buckets?.map(({ low, high, count }) => [
        low === high ? grouped(low) : `${grouped(low)} to ${grouped(high)}`,
        count,
      ]);
      return ranges && card(name, histogram("value", "count", ranges));
    });
    return h(
      "div",
      "scroll",
      h("div", "sheet", h("div", "cards single", card("Named counters", rows)), h("div", "cards", histograms)),
    );
  },
};
