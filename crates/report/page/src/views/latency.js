// How long single calls took, where they were timed.

import { histogram } from "../charts.js";
import { costliest, functions } from "../data.js";
import { card, h, note, tiles } from "../dom.js";
import { duration, grouped } from "../format.js";
import { link, nameOf, selecting } from "../links.js";
import { table } from "../table.js";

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
    card("One call, with its callees", histogram("took", "calls", buckets)),
  ];
}

/** @type {View} */
export const latencyView = {
  name: "latency",
  title: "Latency",
  withFunctions: true,
  hasData: (scope) => scope.latencies.length > 0,
  fallback({ scope, metric }) {
    const timed = new Set(scope.latencies.filter(({ calls }) => calls > 1).map(({ id }) => id));
    return costliest(scope, metric).find((row) => timed.has(row.fn.id))?.fn;
  },
  render({ scope, selected }) {
    const own = scope.latencies.find(({ id }) => id === selected?.id);
    /** @param {Latency} latency */
    const total = ({ id }) => scope.rowOf.get(id)?.total[0] ?? 0;
    /** @type {import("../table.js").Column<Latency>[]} */
    const columns = QUANTILE_TITLES.map((title, at) => [
      title,
      "number",
      ({ quantiles }) => nanosecondText(quantiles[at]),
    ]);
    const all = table(
      [
        ["timed calls", "number", ({ calls }) => grouped(calls)],
        ...columns,
        ["function", "wide", ({ id }) => link(selecting(functions[id]), {}, nameOf(functions[id], 50))],
      ],
      scope.latencies.toSorted((a, b) => total(b) - total(a)),
      20,
    );
    const chosen = own ? spread(own) : selected && note("This function's calls were not timed.");
    return h("div", "scroll", h("div", "cards single", chosen, card("All timed functions", all)));
  },
};
