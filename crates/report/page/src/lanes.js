// What threads did in each column of a span, and its picture.

import { h, svg } from "./dom.js";
import { duration, percent } from "./format.js";
import { STATE_NAMES, sampledStacks, visitSamples } from "./samples.js";

/** @import { Fn, Span, Timeline } from "./types.js" */

/**
 * @typedef {object} Cell
 * @property {number[]} states The weight of each.
 * @property {Map<Fn, number>} running The self time of each function.
 * @property {number} selected The weight under the selected function, in any state.
 */

/** @typedef {(Cell | undefined)[]} Lane */

const MOST_COLUMNS = 400;
const LANE_HEIGHT = 20;

/**
 * @param {Lane} lane
 * @param {number} column
 */
function cellAt(lane, column) {
  lane[column] ??= { states: STATE_NAMES.map(() => 0), running: new Map(), selected: 0 };
  return lane[column];
}

/**
 * A lane for each thread that has time in the span.
 * @param {Timeline} timeline
 * @param {Span} span
 * @param {boolean[]} isWanted By thread.
 * @param {Fn} [selected]
 */
export async function lanesIn(timeline, span, isWanted, selected) {
  const seconds = span.to - span.from;
  // A column of one sample would flicker between none and two.
  const columns = Math.max(1, Math.min(MOST_COLUMNS, Math.floor(seconds / timeline.resolution / 2)));
  const [stacks, step] = [sampledStacks(timeline), seconds / columns];
  /** @type {boolean[]} */
  const isUnder = [];
  for (const { fn, caller } of stacks)
    isUnder.push(fn.identity === selected?.identity || isUnder[caller?.number ?? -1]);
  /** @param {number} moment */
  const columnAt = (moment) => Math.max(0, Math.min(columns - 1, Math.floor((moment - span.from) / step)));
  /** @type {Map<number, Lane>} */
  const lanes = new Map();
  await visitSamples(span, isWanted, ({ stack, thread, from, to, weight, state }) => {
    const lane = lanes.get(thread) ?? [];
    lanes.set(thread, lane);
    const [first, last, { fn }] = [columnAt(from), columnAt(to), stacks[stack]];
    for (let column = first; column <= last; column++) {
      const start = span.from + column * step;
      const part =
        first === last ? weight : (weight * (Math.min(to, start + step) - Math.max(from, start))) / (to - from);
      if (part <= 0) continue;
      const cell = cellAt(lane, column);
      cell.states[state] += part;
      if (state === 0) cell.running.set(fn, (cell.running.get(fn) ?? 0) + part);
      if (isUnder[stack]) cell.selected += part;
    }
  });
  return { lanes, columns, step };
}

/** @param {Iterable<Lane>} lanes */
export function laneSum(lanes) {
  /** @type {Lane} */
  const sum = [];
  for (const lane of lanes) {
    for (const [column, cell] of lane.entries()) {
      if (!cell) continue;
      const into = cellAt(sum, column);
      into.states = into.states.map((weight, state) => weight + cell.states[state]);
      for (const [fn, weight] of cell.running) into.running.set(fn, (into.running.get(fn) ?? 0) + weight);
      into.selected += cell.selected;
    }
  }
  return sum;
}

/**
 * The self time of each function while running, the most first.
 * @param {Lane} lane
 */
export function runningIn(lane) {
  /** @type {Map<Fn, number>} */
  const sums = new Map();
  for (const cell of lane) for (const [fn, weight] of cell?.running ?? []) sums.set(fn, (sums.get(fn) ?? 0) + weight);
  return [...sums].sort((a, b) => b[1] - a[1]);
}

/**
 * The most that any column has in the first few states: by default, those on a processor.
 * @param {Lane} lane
 */
export function peakOf(lane, states = 2) {
  const heights = lane.map((cell) => cell?.states.slice(0, states).reduce((sum, weight) => sum + weight, 0) ?? 0);
  return heights.reduce((most, height) => Math.max(most, height), 0);
}

/**
 * Each column is a pile: the functions that have a colour, the others, and the states that are not running. A strip
 * below it says how much was under the selected function.
 * @param {Lane} lane
 * @param {{columns: number, full: number, coloured: Fn[], states: number}} scale `full` is the weight that fills a
 *   column, and `states` how many of them are drawn.
 */
export function lanePicture(lane, { columns, full, coloured, states }) {
  const kinds = [...coloured.map((_, at) => `colour${at}`), ...STATE_NAMES.slice(0, states)];
  const outlines = kinds.map(() => "");
  let strip = "";
  for (const [column, cell] of lane.entries()) {
    if (!cell) continue;
    const own = coloured.map((fn) => cell.running.get(fn) ?? 0);
    const others = cell.states[0] - own.reduce((sum, weight) => sum + weight, 0);
    const weights = [...own, others, ...cell.states.slice(1, states)];
    const all = weights.reduce((sum, weight) => sum + weight, 0);
    let top = LANE_HEIGHT;
    for (const [kind, weight] of weights.entries()) {
      const height = (LANE_HEIGHT * weight) / Math.max(full, all);
      top -= height;
      if (height > 0.01) outlines[kind] += `M${column} ${top.toFixed(2)}h1v${height.toFixed(2)}h-1z`;
    }
    const thickness = 1 + 3 * Math.min(1, cell.selected / full);
    if (cell.selected > 0) strip += `M${column} ${LANE_HEIGHT + 1}h1v${thickness.toFixed(2)}h-1z`;
  }
  return svg(
    "svg",
    { viewBox: `0 0 ${columns} ${LANE_HEIGHT + 5}`, preserveAspectRatio: "none", "aria-hidden": "true" },
    kinds.map((kind, at) => outlines[at] && svg("path", { class: kind, d: outlines[at] })),
    strip && svg("path", { class: "under", d: strip }),
  );
}

/**
 * What the pointer is over, in words.
 * @param {Cell | undefined} cell
 * @param {string} unit
 */
export function cellWords(cell, unit) {
  if (!cell) return "no samples";
  const all = cell.states.reduce((sum, weight) => sum + weight, 0);
  const busiest = runningIn([cell]).slice(0, 3);
  const waits = STATE_NAMES.map((name, state) => /** @type {const} */ ([name, cell.states[state]])).slice(1);
  const parts = [...busiest.map(([fn, weight]) => /** @type {const} */ ([fn.name, weight])), ...waits];
  const amount = (/** @type {number} */ weight) => (unit === "seconds" ? duration(weight) : percent(weight / all));
  return parts.filter(([, weight]) => weight > 0).map(([name, weight]) => h("span", "", `${amount(weight)} ${name}`));
}
