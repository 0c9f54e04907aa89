// Data reuse: the miss curve, the distances coloured by suggestion, and the chosen suggestion in the source.

import { chart, roundAxis } from "../charts.js";
import { chunk, hasChunk, loadScope } from "../data.js";
import { h, menu, nothing, scroller, svg } from "../dom.js";
import { byteSize, compact, grouped, percent } from "../format.js";
import { lineText, link, spotLink } from "../links.js";
import { selecting, spotPlace } from "../place.js";
import { go, itemAt } from "../state.js";
import { pathLabel, sourceListing } from "./source.js";

/** @import { Context, Place, Spot, View } from "../types.js" */
/** @typedef {{from: number, count: number}[]} Distances By powers of two of lines. */

/**
 * @typedef {object} Finding
 * @property {string} kind
 * @property {string} title
 * @property {string | null} advice
 * @property {number} share
 * @property {(Spot & {is: string})[]} locations
 * @property {Spot} use
 * @property {Spot} reuse
 * @property {Distances} reuse_distances
 */

/**
 * As in `tallyprof locality --json`. The chunk has one for each cache of the machine.
 * @typedef {object} Locality
 * @property {number} line_size
 * @property {number} accesses
 * @property {number} cold
 * @property {string} basis
 * @property {Record<string, number>} misses
 * @property {Record<string, number> | null} errors
 * @property {number} cache
 * @property {number} cache_misses
 * @property {Finding[]} suggestions
 * @property {Finding[]} other_misses
 * @property {Distances} reuse_distances
 */

const SERIES = 6;
const CHART_WIDTH = 460;

/**
 * @param {string} title
 * @param {number} from
 * @param {number} to
 */
function powerAxis(title, from, to) {
  const step = to - from > 12 ? 4 : 2;
  const ticks = Array.from({ length: to + 1 }, (_, power) => power).filter(
    (power) => power >= from && power % step === 0,
  );
  return { title, from, to, ticks, text: (/** @type {number} */ power) => byteSize(2 ** power) };
}

/**
 * @param {number} x
 * @param {number} top
 * @param {number} bottom
 * @param {number} bytes
 */
function cacheMark(x, top, bottom, bytes) {
  return [
    svg("line", { class: "rule", x1: x, x2: x, y1: top, y2: bottom }),
    svg("text", { x: x + 4, y: bottom - 4 }, byteSize(bytes)),
  ];
}

/**
 * @param {Locality} locality
 * @param {Locality[]} all
 */
function missCurve({ misses, errors, accesses }, all) {
  const points = Object.entries(misses).map(([bytes, count]) => ({
    power: Math.log2(Number(bytes)),
    count,
    error: errors?.[bytes] ?? 0,
  }));
  points.sort((a, b) => a.power - b.power);
  /** @param {number} count */
  const part = (count) => Math.max(0, count) / (accesses || 1);
  const up = roundAxis(
    "misses, of all accesses",
    part(points[0].count + points[0].error),
    (tick) => `${Number((tick * 100).toPrecision(3))}%`,
  );
  const across = powerAxis("cache size", points[0].power, points[points.length - 1].power);
  return chart(
    across,
    up,
    (x, y) => {
      /** @param {number} sign */
      const line = (sign) =>
        points.map(({ power, count, error }) => `${x(power)},${y(Math.min(up.to, part(count + sign * error)))}`);
      return [
        all
          .filter(({ cache }) => cache <= 2 ** across.to)
          .map(({ cache }) => cacheMark(x(Math.log2(cache)), y(up.to), y(0), cache)),
        svg("polygon", { class: "area", points: [...line(1), ...line(-1).reverse()].join(" ") }),
        svg("polyline", { class: "curve", points: line(0).join(" ") }),
        points.map(({ power, count, error }) => {
          const title = `${byteSize(2 ** power)}: ${grouped(count)}${error ? ` ± ${grouped(error)}` : ""} misses`;
          return svg("circle", { class: "point", cx: x(power), cy: y(part(count)), r: 3 }, svg("title", {}, title));
        }),
      ];
    },
    CHART_WIDTH,
  );
}

/** @param {number} index */
function choosingFinding(index) {
  return { ...selecting({}), item: String(index) };
}

/**
 * Only the distances that can miss: the short ones outnumber them so far that they would leave nothing to see.
 * @param {Locality} locality
 * @param {Finding | undefined} chosen
 */
function reuseHistogram({ reuse_distances: distances, suggestions, line_size: lineSize, cache }, chosen) {
  const bars = distances.filter(({ from }) => from * 2 * lineSize > cache);
  if (bars.every(({ count }) => count === 0)) return null;
  const first = Math.floor(Math.log2(cache));
  const last = Math.max(first + 6, ...bars.map(({ from }) => Math.log2(from * lineSize) + 1));
  const up = roundAxis(
    "reuses, by the suggestion that would shorten them",
    Math.max(0, ...bars.map(({ count }) => count)),
    compact,
  );
  return chart(
    powerAxis("other data touched between use and reuse", first, last),
    up,
    (x, y) =>
      bars.map(({ from, count }) => {
        const power = Math.log2(from * lineSize);
        /** @type {(low: number, high: number) => Record<string, number>} */
        const shape = (low, high) => ({
          x: x(power) + 1,
          width: x(power + 1) - x(power) - 2,
          y: y(high),
          height: y(low) - y(high),
        });
        let below = 0;
        const parts = suggestions.slice(0, SERIES).map((finding, index) => {
          const own = finding.reuse_distances.find((bucket) => bucket.from === from)?.count ?? 0;
          const attributes = {
            ...shape(below, below + own),
            class: `series${index}${finding === chosen ? " chosen" : ""}`,
          };
          const title = svg("title", {}, `${finding.title}: ${grouped(own)}`);
          below += own;
          return own > 0 && svg("rect", { ...attributes, onclick: () => go(choosingFinding(index)) }, title);
        });
        return [
          svg("rect", { ...shape(0, count), class: "rest" }, svg("title", {}, `${grouped(count)} reuses in all`)),
          parts,
        ];
      }),
    CHART_WIDTH,
  );
}

/**
 * @param {Finding} finding
 * @returns {[label: string, spot: Spot][]}
 */
function labelledSpots({ kind, locations, use, reuse }) {
  const isSequence = kind === "fusion" || (locations.length === 2 && kind !== "interchange" && kind !== "tiling");
  const labels = isSequence ? ["first", "second"] : ["carrying", "inner"];
  /** @type {[string, Spot][]} */
  const parts = locations.map((spot, at) => [`${labels[at] ?? ""} ${spot.is}`.trim(), spot]);
  return [["use", use], ["reuse", reuse], ...parts];
}

/**
 * @param {Context} context
 * @param {Finding} finding
 */
async function findingSource(context, finding) {
  /** @type {{label: string, place: Place & {file: number, line: number}}[]} */
  const marks = labelledSpots(finding).flatMap(([label, spot]) => {
    const { fn, file, line } = spotPlace(spot.file === null ? (spot.called_from ?? spot) : spot);
    return file === undefined || !line ? [] : [{ label, place: { fn, file, line } }];
  });
  if (marks.length === 0) return nothing("This code has no line information; building it with -g adds that.");
  const { fn, file, line } = context.place;
  const isInFinding = file !== undefined && line && marks.some(({ place }) => place.file === file);
  const shown = isInFinding ? { fn, file, line } : marks[Math.min(1, marks.length - 1)].place;
  /** @type {Map<number, string>} */
  const labels = new Map();
  for (const { label, place } of marks.filter(({ place }) => place.file === shown.file))
    labels.set(place.line, [labels.get(place.line), label].filter(Boolean).join(", "));
  const links = marks.map(({ label, place }) =>
    link(selecting(place), { class: "tag" }, `${label} ${lineText(place.file, place.line)}`),
  );
  const { tools, listing } = await sourceListing({ ...context, scope: await loadScope(0) }, shown, labels);
  return [
    h("div", "toolbar", h("span", { id: "marks", class: "jumps" }, links), pathLabel(shown.file), tools),
    listing,
  ];
}

/** @param {Locality} locality */
function withoutFindings({ cold, cache, cache_misses: misses }) {
  if (misses === 0) return `No access misses in a cache of ${byteSize(cache)}.`;
  if (cold < 0.9 * misses) return "The misses are spread so thinly that no group of them is worth pointing at.";
  const part = cold < misses ? `${percent(cold / misses)} of the misses are` : "All the misses are";
  return `${part} first touches of their data, which no change to a loop can remove. Only using less data can.`;
}

/** @type {View} */
export const localityView = {
  name: "locality",
  title: "Locality",
  wholeProfile: true,
  ignoresSearch: true,
  hasData: () => hasChunk("locality"),
  async finding() {
    /** @type {Locality[]} */
    const [{ suggestions, cache }] = await chunk("locality");
    const [best] = suggestions;
    return best
      ? `${best.title}, for ${percent(best.share)} of the misses in ${byteSize(cache)}.`
      : "no change to a loop is suggested.";
  },
  async render(context) {
    /** @type {Locality[]} */
    const all = await chunk("locality");
    const locality = itemAt(all, context.state.cache) ?? all[0];
    const { suggestions, accesses, basis } = locality;
    const findings = [...suggestions, ...locality.other_misses];
    const chosen = itemAt(findings, context.state.item) ?? findings.at(0);
    const items = findings.map((finding, index) => {
      const series = index < Math.min(SERIES, suggestions.length) ? `series${index}` : "rest";
      const title = finding.advice ? finding.title : `No suggestion: ${finding.title}`;
      const heading = link(
        choosingFinding(index),
        { id: `finding-${index}` },
        h("i", `swatch ${series}`),
        h("b", "", percent(finding.share)),
        title,
      );
      const spots = labelledSpots(finding)
        .slice(0, 2)
        .map(([label, spot]) => h("div", "", h("span", "faint", `${label} `), spotLink(spot)));
      return h(
        "li",
        { "aria-current": finding === chosen && "true" },
        heading,
        finding === chosen && [h("p", "", finding.advice), spots],
      );
    });
    /** @type {[string, string][]} */
    const caches = all.map(({ cache }, index) => [String(index), byteSize(cache)]);
    const about = basis === "sampled" ? "about " : "";
    return h(
      "div",
      "panes",
      h(
        "div",
        "side",
        h(
          "div",
          "toolbar",
          menu("cache", "Cache", caches, String(all.indexOf(locality)), (cache) => go({ cache, item: "" })),
          h(
            "span",
            { id: "misses", title: grouped(locality.cache_misses) },
            `${about}${compact(locality.cache_misses)} misses in ${compact(accesses)} accesses`,
          ),
        ),
        scroller(
          "locality",
          items.length > 0 && h("ol", { class: "findings", "data-scroll": "findings" }, items),
          reuseHistogram(locality, chosen),
          missCurve(locality, all),
        ),
      ),
      h("div", "stack", chosen ? await findingSource(context, chosen) : nothing(withoutFindings(locality))),
    );
  },
};
