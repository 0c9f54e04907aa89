// The heap over time, and the places that allocated it.

import { barCell } from "../cells.js";
import { chart, histogram, roundAxis } from "../charts.js";
import { chunk, hasChunk, tables } from "../data.js";
import { card, h, menu, note, nothing, sheet, svg, tiles } from "../dom.js";
import { byteSize, compact, counted, duration, grouped } from "../format.js";
import { link, spotLink, spotWords, stackCell, whereLink } from "../links.js";
import { selecting, spotPlace } from "../place.js";
import { go, itemAt } from "../state.js";
import { orderOf, table } from "../table.js";

/** @import { Column } from "../table.js" */
/** @import { Context, Spot, View } from "../types.js" */

/**
 * As in `tallyprof heap --by line --json`.
 * @typedef {"bytes" | "allocations" | "peak_bytes" | "exit_bytes" | "leaked_bytes" | "short_lived"} HeapField
 * @typedef {Record<HeapField, number | null> & {lower_bounds: boolean, sizes: {at_most: number, allocations: number}[]}} HeapFigures
 * @typedef {{name: string, pid: number | null, peak_bytes: number, peak_seconds: number,
 *   timeline: {seconds: number, bytes: number}[]}} HeapProcess
 * @typedef {{kind: string, count: number, stack: Spot[], allocated_at: Spot[] | null, freed_at: Spot[] | null}} BadFree
 * @typedef {HeapFigures & {sites: (Spot & HeapFigures)[], processes: HeapProcess[], bad_frees: BadFree[],
 *   warnings: string[]}} Heap
 */

/** @type {[metric: string, field: HeapField, title: string, text: (value: number) => string][]} */
const HEAP_FIGURES = [
  ["bytes", "bytes", "allocated", byteSize],
  ["allocations", "allocations", "allocations", compact],
  ["short-lived", "short_lived", "short-lived", compact],
  ["peak", "peak_bytes", "at the peak", byteSize],
  ["at-exit", "exit_bytes", "live at exit", byteSize],
  ["leaked", "leaked_bytes", "leaked", byteSize],
];

/**
 * Where allocations may have been missed, a figure is a lower bound, and 0 says nothing.
 * @param {HeapFigures} figures
 * @param {HeapField} field
 * @param {(value: number) => string} text
 */
function heapText(figures, field, text) {
  const value = figures[field];
  return value === null || (figures.lower_bounds && value === 0)
    ? "unknown"
    : `${figures.lower_bounds ? "≥" : ""}${text(value)}`;
}

/** @param {HeapProcess} process */
function heapTimeline({ timeline, peak_bytes: peak, peak_seconds: peakSeconds }) {
  const last = timeline[timeline.length - 1];
  const across = roundAxis("time", Math.max(last.seconds, peakSeconds), (seconds) =>
    duration(seconds).replace(/\.0+ /, " "),
  );
  const up = roundAxis("live", Math.max(peak, 8, ...timeline.map(({ bytes }) => bytes)), byteSize, 2);
  return chart(across, up, (x, y) => {
    const steps = timeline.map(({ seconds, bytes }) => `H${x(seconds)}V${y(bytes)}`).join("");
    const outline = `M${x(timeline[0].seconds)},${y(0)}${steps}`;
    return [
      svg("path", { class: "area", d: `${outline}V${y(0)}Z` }),
      svg("path", { class: "curve", d: outline }),
      svg(
        "circle",
        { class: "point", cx: x(peakSeconds), cy: y(peak), r: 4 },
        svg("title", {}, `${grouped(peak)} bytes`),
      ),
    ];
  });
}

/**
 * @param {Context} context
 * @param {HeapProcess[]} all
 */
function timelineCard({ state }, all) {
  const processes = all.filter(({ timeline }) => timeline.length > 0).sort((a, b) => b.peak_bytes - a.peak_bytes);
  const chosen = itemAt(processes, state.item) ?? processes.at(0);
  /** @type {[string, string][]} */
  const names = processes.map(({ name, pid }, at) => [String(at), `${name} ${pid ?? ""}`]);
  return (
    chosen &&
    card(
      `Over time: the peak of ${byteSize(chosen.peak_bytes)} came after ${duration(chosen.peak_seconds)}`,
      names.length > 1 && menu("process", "Process", names, String(processes.indexOf(chosen)), (item) => go({ item })),
      heapTimeline(chosen),
    )
  );
}

/**
 * @param {Context} context
 * @param {Heap} heap
 */
function sitesCard(context, heap) {
  const [, , order] = HEAP_FIGURES.find(([metric]) => metric === context.metric) ?? HEAP_FIGURES[0];
  /** @type {Column<Spot & HeapFigures>[]} */
  const columns = HEAP_FIGURES.filter(([, field]) => heap[field] !== 0).map(([, field, title, text]) => {
    /** @param {HeapFigures} site */
    const cell = (site) =>
      site[field] !== 0 &&
      barCell((site[field] ?? 0) / (heap[field] ?? Infinity), heapText(site, field, text), grouped(site[field]));
    return [title, "number", cell, (site) => site[field]];
  });
  // The callers are weighed by what the sites are sorted by.
  const [sorted] = HEAP_FIGURES.find(([, , title]) => title === orderOf("sites", order).title) ?? HEAP_FIGURES[0];
  const metric = tables.scopes.some((scope) => scope.metric === sorted) ? sorted : HEAP_FIGURES[0][0];
  /** @param {Spot} site */
  const callers = (site) => {
    const place = spotPlace(site);
    return place.fn && link({ ...selecting(place), view: "calls", metric }, { class: "where" }, "callers");
  };
  const rows = table({
    id: "sites",
    noun: "site",
    columns: [...columns, ["site", "wide", (site) => spotLink(site), (site) => site.function], ["", "number", callers]],
    items: heap.sites,
    order,
    words: spotWords,
    limit: 15,
  });
  return card("Sites", rows);
}

/** @param {BadFree[]} frees */
function badFreesCard(frees) {
  /** @param {BadFree} free */
  const stacksOf = ({ stack, freed_at: freedAt, allocated_at: allocatedAt }) =>
    Object.entries({ freed: stack, "freed before": freedAt, allocated: allocatedAt });
  /** @param {BadFree} free */
  const stacks = (free) =>
    stacksOf(free).map(
      ([what, stack]) =>
        stack &&
        h(
          "div",
          "labelled",
          h("span", "faint", `${what} by`),
          h("span", "", whereLink(spotPlace(stack[0] ?? {}))),
          stackCell(stack, `${frees.indexOf(free)} ${what}`),
        ),
    );
  const rows = table({
    id: "bad-frees",
    noun: "bad free",
    columns: [
      ["count", "number", ({ count }) => grouped(count), ({ count }) => count],
      ["of", "text", ({ kind }) => (kind === "double" ? "a block freed before" : "no known block"), ({ kind }) => kind],
      ["stacks", "wide", stacks],
    ],
    items: frees,
    words: (free) =>
      stacksOf(free)
        .flatMap(([, stack]) => stack?.map(spotWords) ?? [])
        .join(" "),
  });
  return frees.length > 0 && card("Bad frees", rows);
}

/** @type {View} */
export const heapView = {
  name: "heap",
  title: "Heap",
  wholeProfile: true,
  hasData: () => hasChunk("heap"),
  async finding() {
    /** @type {Heap} */
    const heap = await chunk("heap");
    const { allocations, leaked_bytes: leaked, bad_frees: frees } = heap;
    const faults = [
      leaked && `${byteSize(leaked)} leaked`,
      frees.length > 0 && `bad frees in ${counted(frees.length, "place")}`,
    ];
    return `${[(heap.lower_bounds ? "at least " : "") + counted(allocations ?? 0, "allocation"), `a peak of ${heapText(heap, "peak_bytes", byteSize)}`, ...faults].filter(Boolean).join(", ")}.`;
  },
  async render(context) {
    /** @type {Heap} */
    const heap = await chunk("heap");
    const figures = HEAP_FIGURES.map(([, field, title, text]) => {
      const value = heap[field];
      return /** @type {[string, Node]} */ ([
        title,
        h("span", { id: field, title: grouped(value) }, heapText(heap, field, text)),
      ]);
    });
    const top = [tiles(figures), heap.warnings.map((warning) => note(warning))];
    if (heap.sites.length === 0) {
      const none = nothing(heap.lower_bounds ? "No allocation was seen." : "Nothing was allocated.");
      return sheet("heap", top, badFreesCard(heap.bad_frees), none);
    }
    /** @type {[string, number][]} */
    const sizes = heap.sizes.map((size) => [byteSize(size.at_most), size.allocations]);
    const sizeRows = h(
      "div",
      { class: "short", "data-scroll": "sizes" },
      histogram("sizes", ["at most", "allocations"], sizes),
    );
    return sheet(
      "heap",
      top,
      h("div", "cards", timelineCard(context, heap.processes), card("Sizes", sizeRows)),
      badFreesCard(heap.bad_frees),
      sitesCard(context, heap),
    );
  },
};
