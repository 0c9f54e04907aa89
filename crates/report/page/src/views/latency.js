// How long single calls took, where they were timed.

import { shareColumn } from "../cells.js";
import { histogram } from "../charts.js";
import { costliest, functions } from "../data.js";
import { card, h, note, scroller, tiles } from "../dom.js";
import { duration, grouped } from "../format.js";
import { placeWords, selectLink, whereLink } from "../links.js";
import { table } from "../table.js";

/** @import { Column } from "../table.js" */
/** @import { Latency, View } from "../types.js" */

const QUANTILE_TITLES = ["minimum", "median", "99%", "maximum"];

/** @param {number | null} nanoseconds */
function nanosecondText(nanoseconds) {
  return nanoseconds === null ? "" : duration(nanoseconds / 1e9);
}

/** @param {Latency} latency */
function spread({ calls, quantiles, powers }) {
  const callsAt = new Map(powers);
  /** @type {[string, number][]} */
  const buckets = [];
  for (let power = powers[0]?.[0]; power <= powers[powers.length - 1]?.[0]; power++) {
    buckets.push([
      `${nanosecondText(power ? 2 ** power : 0)} to ${nanosecondText(2 ** (power + 1))}`,
      callsAt.get(power) ?? 0,
    ]);
  }
  /** @type {[string, string][]} */
  const figures = quantiles.map((value, at) => [QUANTILE_TITLES[at], nanosecondText(value)]);
  return [
    tiles([["timed calls", grouped(calls)], ...figures]),
    card("One call, with its callees", histogram("durations", ["took", "calls"], buckets)),
  ];
}

/** @type {View} */
export const latencyView = {
  name: "latency",
  title: "Latency",
  withFunctions: true,
  hasData: (scope) => scope.latencies.length > 0,
  complete({ place, scope, metric }) {
    const timed = new Set(scope.latencies.filter(({ calls }) => calls > 1).map(({ id }) => id));
    return place.fn ? place : { fn: costliest(scope, metric).find((row) => timed.has(row.fn.id))?.fn };
  },
  render({ scope, place }) {
    const own = scope.latencies.find(({ id }) => id === place.fn?.id);
    /** @type {Column<Latency>[]} */
    const columns = QUANTILE_TITLES.map((title, at) => [
      title,
      "number",
      ({ quantiles }) => nanosecondText(quantiles[at]),
      ({ quantiles }) => quantiles[at],
    ]);
    const all = table({
      id: "latencies",
      noun: "timed function",
      columns: [
        shareColumn("total", scope.measure, ({ id }) => scope.rowOf.get(id)?.total ?? null),
        ["calls", "number", ({ calls }) => grouped(calls), ({ calls }) => calls],
        ...columns,
        [
          "function",
          "wide",
          ({ id }) => [selectLink(functions[id], 40), whereLink({ fn: functions[id] })],
          ({ id }) => functions[id].name,
        ],
      ],
      items: scope.latencies,
      order: "total",
      words: ({ id }) => placeWords({ fn: functions[id] }),
      limit: 20,
    });
    const chosen = own ? spread(own) : place.fn && note("This function's calls were not timed.");
    return scroller(`latency ${place.fn?.id}`, h("div", "cards single", chosen, card("All timed functions", all)));
  },
};
