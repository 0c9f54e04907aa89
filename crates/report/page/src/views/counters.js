// What the program counted for itself, with the library tallyprof-counters.

import { histogram } from "../charts.js";
import { chunk, hasChunk } from "../data.js";
import { card, h, sheet } from "../dom.js";
import { counted, duration, grouped, weightText } from "../format.js";
import { spotLink } from "../links.js";
import { matcher } from "../search.js";
import { table } from "../table.js";

/** @import { Column } from "../table.js" */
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
  async render({ state }) {
    /** @type {Counter[]} */
    const counters = await chunk("counters");
    /** @type {(title: string, value: (counter: Counter) => number | null) => Column<Counter> | false} */
    const figure = (title, value) =>
      counters.some((each) => value(each) !== null) && [
        title,
        "number",
        (each) => counterText(each, value(each)),
        value,
      ];
    /** @param {Counter} counter */
    const words = ({ name, places }) => [name, ...places.map(({ file }) => file)].join(" ");
    const rows = table({
      id: "counters",
      noun: "counter",
      columns: [
        ["counter", "text", ({ name }) => name, ({ name }) => name],
        ["count", "number", ({ count }) => grouped(count), ({ count }) => count],
        figure("total", ({ total }) => total),
        figure("mean", ({ total, count }) => (total === null || count === 0 ? null : total / count)),
        figure("min", ({ min }) => min),
        figure("max", ({ max }) => max),
        ["where", "wide", ({ places }) => places.map((spot) => h("span", "spot", spotLink(spot, 40)))],
      ],
      items: counters,
      words,
      limit: 200,
    });
    const histograms = counters.map((counter, at) => {
      /** @type {[string, number][] | undefined} */
      const ranges = counter.buckets?.map(({ low, high, count }) => [
        low === high ? grouped(low) : `${grouped(low)} to ${grouped(high)}`,
        count,
      ]);
      const isWanted = matcher(state.search)(words(counter));
      return ranges && isWanted && card(counter.name, histogram(`counter-${at}`, ["value", "count"], ranges));
    });
    return sheet("counters", card("Named counters", rows), h("div", "cards", histograms));
  },
};
