// What changed since the profile that --baseline named.

import { chunk, hasChunk, isCount } from "../data.js";
import { card, h, note, tiles } from "../dom.js";
import { compact, grouped, percent, weightText } from "../format.js";
import { namedLink } from "../links.js";
import { table } from "../table.js";

/** @import { View } from "../types.js" */
/** @typedef {"calls" | "instructions" | "weight"} Figure */
/** @typedef {Record<"old" | "new", Record<Figure, number | null>> & {time_within_noise: boolean | null}} Pair */
/** @typedef {Pair & {name: string, status: string, reason: string | null, inlined_into: string | null}} Change */
/** @typedef {Pair & {baseline: string, unit: string | null, warnings: string[], functions: Change[]}} Comparison */

/**
 * @param {Pair} pair
 * @param {Figure} figure
 */
function growthOf(pair, figure) {
  const [before, after] = [pair.old[figure], pair.new[figure]];
  return before === null || after === null ? null : after - before;
}

/**
 * A sign and a colour say the same, so neither is needed alone.
 * @param {Pair} pair
 * @param {Figure} figure
 * @param {(size: number) => string} text
 */
function changeText(pair, figure, text) {
  const growth = growthOf(pair, figure);
  if (!growth) return growth === 0 && h("span", "faint", "same");
  const isNoise = figure === "weight" && pair.time_within_noise;
  const [sign, before] = [growth > 0 ? "+" : "−", pair.old[figure] ?? 0];
  const relative = before > 0 && h("small", "", ` ${sign}${percent(Math.abs(growth) / before)}`);
  return h(
    "span",
    isNoise ? "faint" : growth > 0 ? "grew" : "shrank",
    `${isNoise ? "~ " : ""}${sign}${text(Math.abs(growth))}`,
    relative,
  );
}

/** @param {Change} change */
function fateText({ status, reason, inlined_into: holder }) {
  if (status === "changed") return "";
  if (holder) return `${status === "vanished" ? "now" : "no longer"} inlined into ${holder}`;
  return reason
    ? `${status}: ${status === "appeared" ? "was " : ""}${reason.replaceAll("-", " ").replace("in binary", "in the binary")}`
    : status;
}

/** @type {View} */
export const compareView = {
  name: "compare",
  title: "Comparison",
  wholeProfile: true,
  hasData: () => hasChunk("compare"),
  async finding() {
    /** @type {Comparison} */
    const all = await chunk("compare");
    const counts = changeText(all, "instructions", compact);
    const change = counts
      ? ["instructions ", counts]
      : ["time ", changeText(all, "weight", (size) => weightText(all.unit, size)) || "unknown"];
    return [change, ` against ${all.baseline}.`];
  },
  async render({ metric }) {
    /** @type {Comparison} */
    const all = await chunk("compare");
    /** @type {[Figure, string, (size: number) => string][]} */
    const every = [
      ["instructions", "instructions", grouped],
      ["weight", all.unit === "seconds" ? "self time" : `self ${all.unit}`, (size) => weightText(all.unit, size)],
      ["calls", "calls", grouped],
    ];
    const figures = every.filter(([figure]) => growthOf(all, figure) !== null);
    const chosen = isCount(metric) ? metric : "weight";
    const [key, keyTitle] = figures.find(([figure]) => figure === chosen) ?? figures[0] ?? every[0];
    /** @param {Change} change */
    const size = (change) => Math.abs(growthOf(change, key) ?? 0);
    const changes = all.functions.toSorted((a, b) => size(b) - size(a));
    /** @param {Change} change */
    const bar = (change) => {
      const style = `--part: ${(size(change) / (size(changes[0]) || 1)) * 50}%`;
      return h("span", { class: `swing ${(growthOf(change, key) ?? 0) > 0 ? "grew" : "shrank"}`, style });
    };
    /** @type {import("../table.js").Column<Change>[]} */
    const columns = figures.map(([figure, title, text]) => [
      title,
      "number",
      (change) => changeText(change, figure, text),
    ]);
    const rows = table(
      [
        ["", "number", bar],
        ...columns,
        ["function", "wide", (change) => [namedLink(change.name), h("span", "where", fateText(change))]],
      ],
      changes,
    );
    /** @type {[string, import("../types.js").Child][]} */
    const totals = figures.map(([figure, title, text]) => {
      const short = figure === "weight" ? text : compact;
      return [
        `${title.replace("self ", "")}: ${short(all.old[figure] ?? 0)} → ${short(all.new[figure] ?? 0)}`,
        changeText(all, figure, short),
      ];
    });
    return h(
      "div",
      "scroll",
      h(
        "div",
        "sheet",
        h(
          "p",
          "faint",
          `From ${all.baseline} to this profile. ~ marks a change of time that is within the sampling noise.`,
        ),
        tiles(totals),
        all.warnings.map((warning) => note(warning)),
        h(
          "div",
          "cards single",
          card(`Largest changes of ${keyTitle}`, changes.length > 0 ? rows : "No function changed."),
        ),
      ),
    );
  },
};
