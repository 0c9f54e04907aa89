// What value probes saw.

import { histogram } from "../charts.js";
import { chunk, hasChunk } from "../data.js";
import { card, h, note, sheet, tiles } from "../dom.js";
import { counted, grouped } from "../format.js";
import { spotLink, spotWords, stackCell } from "../links.js";
import { table } from "../table.js";

/** @import { Column } from "../table.js" */
/** @import { Child, Spot, View } from "../types.js" */

/**
 * As in `tallyprof probes --json`, but with values as text, which keeps every digit of a 64-bit number.
 * @typedef {object} Expression
 * @property {string} expression
 * @property {boolean | null} of_lengths
 * @property {string | null} min
 * @property {string | null} max
 * @property {number | null} mean
 * @property {{low: string, high: string, count: number}[] | null} histogram
 * @property {{value: string, count: number}[]} common
 * @property {number} common_error
 * @property {number} others_at_most
 * @property {Record<string, number>} missing
 */

/**
 * @typedef {object} Probe
 * @property {string} spec
 * @property {number | null} hits
 * @property {number | null} matches
 * @property {number | null} undecided
 * @property {number | null} left_out
 * @property {{match: number, thread: number, text: Record<string, string>}[]} details
 * @property {Expression[]} expressions
 * @property {{matches: number, stack: Spot[]}[] | null} stacks
 * @property {Spot[]} places
 * @property {string[]} notes
 * @property {boolean} lower_bounds
 */

const COMMON_VALUES = 12;
const PLACES_NAMED = 4;
/** Of the first matches, and of the last. */
const MATCHES_SHOWN = 10;

/**
 * @param {Expression} summary
 * @param {number} matches
 * @param {string} id
 */
function expressionCard(summary, matches, id) {
  const { expression, min, max, mean, common, of_lengths: ofLengths, common_error: error } = summary;
  const facts = Object.entries(summary.missing).map(([why, count]) => `${why} in ${counted(count, "match")}`);
  if (mean !== null)
    facts.unshift(
      `${ofLengths ? "length " : ""}min ${min}, max ${max}, mean ${Math.abs(mean) < 1e6 ? Number(mean.toPrecision(6)) : mean.toExponential(5)}`,
    );
  const isWhole = summary.others_at_most === 0 && common.length <= COMMON_VALUES;
  const standsOut = common.length > 0 && common[0].count > Math.max(1, summary.others_at_most);
  /** @type {[Child, number][]} */
  const values = common.slice(0, COMMON_VALUES).map(({ value, count }) => [h("code", { title: value }, value), count]);
  /** @type {[Child, number][]} */
  const ranges = (summary.histogram ?? []).map(({ low, high, count }) => [
    low === high ? low : `${low} to ${high}`,
    count,
  ]);
  return card(
    h("code", "", expression),
    h("p", "faint", facts.join("; ")),
    values.length > 0 &&
      (isWhole || standsOut) && [
        histogram(`${id}-values`, [isWhole ? "value" : "most common", "count"], values, matches),
        error > 0 && h("p", "faint", `These counts may be too low by up to ${grouped(error)}.`),
      ],
    !isWhole &&
      ranges.length > 1 &&
      histogram(`${id}-ranges`, [ofLengths ? "length" : "range", "count"], ranges, matches),
  );
}

/**
 * @param {Probe} probe
 * @param {number} index
 */
function matchesCard({ details, expressions, left_out: leftOut }, index) {
  const isNumeric = (/** @type {string} */ name) => details.every(({ text }) => Number.isFinite(Number(text[name])));
  /** @type {Column<Probe["details"][number]>[]} */
  const columns = expressions.map(({ expression }) => {
    const value = isNumeric(expression) ? Number : String;
    return [expression, "text", ({ text }) => h("code", "", text[expression]), ({ text }) => value(text[expression])];
  });
  const hasThreads = details.some(({ thread }) => thread !== details[0].thread);
  const rows = table({
    id: `probe-${index}-matches`,
    noun: "match",
    columns: [
      ["match", "number", ({ match }) => grouped(match), ({ match }) => -match],
      hasThreads && ["thread", "number", ({ thread }) => String(thread), ({ thread }) => thread],
      ...columns,
      ["", "wide", () => ""],
    ],
    items: details,
    words: ({ text }) => Object.values(text).join(" "),
    limit: MATCHES_SHOWN,
    tail: MATCHES_SHOWN,
  });
  const rest = !!leftOut && h("p", "faint", `Not kept, but in the statistics: ${counted(leftOut, "match")}.`);
  return (
    details.length > 0 && columns.length > 0 && card(leftOut ? "The first and the last matches" : "Matches", rows, rest)
  );
}

/**
 * @param {Probe} probe
 * @param {number} index
 */
function probeSection(probe, index) {
  const { spec, hits, matches, undecided, places, stacks } = probe;
  const bound = probe.lower_bounds ? "≥" : "";
  const where = places.slice(0, PLACES_NAMED).map((place) => h("span", "spot", spotLink(place)));
  const stackRows =
    stacks &&
    table({
      id: `probe-${index}-stacks`,
      noun: "stack",
      columns: [
        ["matches", "number", ({ matches }) => grouped(matches), ({ matches }) => matches],
        ["stack", "wide", (row) => stackCell(row.stack, `probe ${index} ${stacks.indexOf(row)}`)],
      ],
      items: stacks,
      words: ({ stack }) => stack.map(spotWords).join(" "),
      limit: 10,
    });
  return h(
    "section",
    "probe",
    h("h1", "", spec),
    h("p", "", where, places.length > PLACES_NAMED && `and ${counted(places.length - PLACES_NAMED, "more place")}`),
    probe.notes.map((text) => note(text)),
    hits === null
      ? note("It never bound, so its hits are unknown.")
      : tiles([
          ["hits", bound + grouped(hits)],
          ["matches", bound + grouped(matches)],
          !!undecided && ["hits whose condition lacked a value", grouped(undecided)],
        ]),
    !!matches &&
      h(
        "div",
        "cards",
        probe.expressions.map((summary, at) => expressionCard(summary, matches, `probe-${index}-${at}`)),
        matchesCard(probe, index),
        stackRows && card("Who led here", stackRows),
      ),
  );
}

/** @type {View} */
export const probesView = {
  name: "probes",
  title: "Probes",
  wholeProfile: true,
  hasData: () => hasChunk("probes"),
  async finding() {
    /** @type {Probe[]} */
    const probes = await chunk("probes");
    const matched = probes.filter(({ matches }) => matches).length;
    return `${grouped(matched)} of ${counted(probes.length, "probe")} matched.`;
  },
  async render() {
    /** @type {Probe[]} */
    const probes = await chunk("probes");
    return sheet("probes", probes.map(probeSection));
  },
};
