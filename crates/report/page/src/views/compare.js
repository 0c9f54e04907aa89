// What changed since the profile that --baseline named.

import { chunk, functions, hasChunk, isCount, tables } from "../data.js";
import { card, h, note, nothing, sheet, tiles } from "../dom.js";
import { atLeast, compact, countText, grouped, weightText } from "../format.js";
import { codeLink } from "../links.js";
import { shortName } from "../names.js";
import { table } from "../table.js";

/** @import { Column } from "../table.js" */
/** @import { Child, Count, View } from "../types.js" */

/**
 * The old and the new value, and the change as `tallyprof diff` words it.
 * @typedef {[old: Count, now: Count, change: string]} Pair
 * @typedef {"calls" | "instructions" | "weight"} Figure
 * @typedef {Record<Figure, Pair> & {isNoise: boolean}} Figures
 * @typedef {Figures & {name: string, fn: number | null, status: string, explanation: string | null}} Change
 * @typedef {Figures & {baseline: string, unit: string | null, warnings: string[], changes: Change[]}} Comparison
 * @typedef {{figure: Figure, title: string, text: (size: number | null) => string}} Measured
 */

/**
 * How far a figure moved. Noise ranks below every real change.
 * @param {Figures} figures
 * @param {Figure} figure
 */
function changeSize(figures, figure) {
  const [old, now] = figures[figure];
  if (Array.isArray(old) !== Array.isArray(now) && old !== null && now !== null) return null;
  const size = Math.abs((atLeast(now) ?? 0) - (atLeast(old) ?? 0));
  return size === 0 ? null : figure === "weight" && figures.isNoise ? -1 / size : size;
}

/**
 * A sign and a colour say the same, so neither is needed alone.
 * @param {Figures} figures
 * @param {Figure} figure
 */
function changeText(figures, figure) {
  const [old, now, change] = figures[figure];
  const isNoise = figure === "weight" && figures.isNoise;
  const direction = isNoise || old === now ? "faint" : (atLeast(now) ?? 0) > (atLeast(old) ?? 0) ? "grew" : "shrank";
  return h("span", `change ${direction}`, isNoise && change && "~", change);
}

/**
 * @param {Pair} pair
 * @param {Measured["text"]} text
 */
function valuesText([old, now], text) {
  if (old === null && now === null) return "";
  // Rounding must not make a change look like none.
  const isHidden = text === compact && atLeast(old) !== atLeast(now) && text(atLeast(old)) === text(atLeast(now));
  const [before, after] = [old, now].map((value) => countText(value, isHidden ? grouped : text) || "?");
  return before === after ? before : `${before} → ${after}`;
}

/**
 * The one for the chosen metric, where the baseline has that too.
 * @param {string} metric
 * @returns {Promise<Comparison>}
 */
function comparisonOf(metric) {
  return chunk(`compare-${hasChunk(`compare-${metric}`) ? metric : tables.scopes[0].metric}`);
}

/** @param {Comparison} all */
function measuredFigures(all) {
  /** @type {Measured[]} */
  const every = [
    { figure: "instructions", title: "instructions", text: compact },
    {
      figure: "weight",
      title: all.unit === "seconds" ? "time" : `${all.unit}`,
      text: (it) => (it === null ? "" : weightText(all.unit, it)),
    },
    { figure: "calls", title: "calls", text: compact },
  ];
  return every.filter(({ figure }) => all[figure][0] !== null || all[figure][1] !== null);
}

/** @param {Change} change */
function changeName({ name, fn, status, explanation }) {
  return [
    codeLink({ fn: functions[fn ?? -1] }, 50) ?? h("span", { class: "name", title: name }, shortName(name, 50)),
    status && h("i", { class: "tag", title: explanation ?? undefined }, status),
    explanation && h("span", { class: "where", title: explanation }, explanation),
  ];
}

/** @type {View} */
export const compareView = {
  name: "compare",
  title: "Comparison",
  wholeProfile: true,
  hasData: () => hasChunk(`compare-${tables.scopes[0].metric}`),
  async finding() {
    const all = await comparisonOf("");
    const first = measuredFigures(all).find(({ figure }) => all[figure][2]);
    return [
      first ? [`${first.title} `, changeText(all, first.figure)] : "no figure to compare",
      ` against ${all.baseline}.`,
    ];
  },
  async render({ metric }) {
    const all = await comparisonOf(metric);
    const measured = measuredFigures(all);
    /** @type {Column<Change>[]} */
    const columns = measured.map(({ figure, title, text }) => [
      figure === "weight" ? `self ${title}` : title,
      "number",
      (change) => [
        h(
          "span",
          { title: valuesText(change[figure], figure === "weight" ? text : grouped) },
          valuesText(change[figure], text),
        ),
        changeText(change, figure),
      ],
      (change) => changeSize(change, figure),
    ]);
    const rows = table({
      id: "changes",
      noun: "function",
      columns: [...columns, ["function", "wide", changeName, ({ name }) => name]],
      items: all.changes,
      order: isCount(metric) ? metric : undefined,
      words: ({ name, status }) => `${name} ${status}`,
    });
    /** @type {[string, Child][]} */
    const totals = measured.map(({ figure, title, text }) => [
      title,
      [valuesText(all[figure], text), changeText(all, figure)],
    ]);
    const lacksMetric = !isCount(metric) && metric !== "time" && !hasChunk(`compare-${metric}`);
    return sheet(
      "compare",
      h(
        "p",
        "faint",
        `From ${all.baseline} to this profile. ~ marks a change of time that is within the sampling noise.`,
      ),
      tiles(totals),
      lacksMetric && note(`The baseline has no figures of the heap, so ${metric} cannot be compared.`),
      all.warnings.map((warning) => note(warning)),
      card("What changed, the largest first", all.changes.length > 0 ? rows : nothing("No function changed.")),
    );
  },
};
