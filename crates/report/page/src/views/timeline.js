// Each thread and process over time. Dragging over it chooses the span that the other views show.

import { functions, hasChunk, tables } from "../data.js";
import { card, fill, h, note, nothing, scroller } from "../dom.js";
import { counted, duration } from "../format.js";
import { cellWords, lanePicture, laneSum, lanesIn, peakOf, runningIn } from "../lanes.js";
import { link, selectLink } from "../links.js";
import { recall, remember } from "../memory.js";
import { selecting } from "../place.js";
import { loadTimeline, momentText, STATE_NAMES, spanIn, spanning, threadsOf } from "../samples.js";
import { go, replace } from "../state.js";
import { table } from "../table.js";

/** @import { Lane } from "../lanes.js" */
/** @import { Child, Context, Fn, Span, Timeline, View } from "../types.js" */

const LANES_AT_FIRST = 24;
const COLOURS = 6;
const TICKS = 8;
/** A pointer that moves fewer pixels clicks. */
const LEAST_DRAG = 4;

/**
 * A row of the chart, over which a span can be dragged.
 * @param {Child} label
 * @param {Child} picture
 * @param {Span} span
 * @param {{point?: (part: number) => void, choose?: (part: number) => void}} actions Each gets how far along it is.
 */
function track(label, picture, span, { point, choose }) {
  const band = h("div", { class: "band", hidden: true });
  const area = h("div", "track", picture, band);
  /** @param {PointerEvent} event */
  const partAt = ({ clientX }) => {
    const { left, width } = area.getBoundingClientRect();
    return Math.max(0, Math.min(1, (clientX - left) / width));
  };
  /** @type {number | undefined} */
  let start;
  area.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    start = partAt(event);
    area.setPointerCapture(event.pointerId);
  });
  area.addEventListener("pointermove", (event) => {
    const part = partAt(event);
    point?.(part);
    if (start === undefined) return;
    band.hidden = false;
    band.style.cssText = `left:${100 * Math.min(start, part)}%;width:${100 * Math.abs(part - start)}%`;
  });
  area.addEventListener("pointercancel", () => {
    [start, band.hidden] = [undefined, true];
  });
  area.addEventListener("pointerup", (event) => {
    if (start === undefined) return;
    const [left, right] = [start, partAt(event)].sort((a, b) => a - b);
    [start, band.hidden] = [undefined, true];
    if ((right - left) * area.clientWidth < LEAST_DRAG) return choose?.(left);
    // A pixel is no finer than this, so more digits would only clutter the address.
    const grain = 10 ** Math.floor(Math.log10((span.to - span.from) / 1000));
    const [from, to] = [left, right].map(
      (part) => grain * Math.round((span.from + part * (span.to - span.from)) / grain),
    );
    go(spanning({ from, to }));
  });
  return h("div", "lane", h("div", "label", label), area);
}

/**
 * @param {Span} span
 * @param {number} moment
 */
function offsetIn(span, moment) {
  return `${(100 * (moment - span.from)) / (span.to - span.from)}%`;
}

/** @param {Span} span */
function ruler(span) {
  const rough = (span.to - span.from) / TICKS;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => power * factor >= rough) ?? 10);
  const ticks = [];
  for (let tick = Math.ceil(span.from / step); (tick + 0.4) * step < span.to; tick++)
    ticks.push(h("span", { class: "tick", style: `left:${offsetIn(span, tick * step)}` }, momentText(tick * step)));
  return track(h("span", "faint", "seconds"), ticks, span, {});
}

/**
 * The whole run, with the span marked.
 * @param {Timeline} timeline
 * @param {Span} span
 * @param {boolean[]} isWanted
 */
async function wholeRun(timeline, span, isWanted) {
  const { lanes, columns } = await lanesIn(timeline, timeline, isWanted);
  const all = laneSum(lanes.values());
  const [left, right] = [offsetIn(timeline, span.from), offsetIn(timeline, span.to)];
  const mark = h("div", { class: "band", style: `left:${left};width:calc(${right} - ${left})` });
  const picture = lanePicture(all, { columns, full: peakOf(all), coloured: [], states: 2 });
  return h("div", { id: "whole-run" }, track(link(spanning(), {}, "the whole run"), [picture, mark], timeline, {}));
}

/**
 * The busiest threads by process, each process of several after its sum.
 * @param {Timeline} timeline
 * @param {Map<number, Lane>} lanes
 * @param {number} limit
 * @returns {{label: string, task: string, lane: Lane, isSum: boolean, isInner: boolean}[]}
 */
function laneRows({ threads }, lanes, limit) {
  const busy = [...lanes].map(([thread, lane]) => [thread, runningIn(lane).reduce((sum, [, own]) => sum + own, 0)]);
  const shown = new Set(busy.sort((a, b) => b[1] - a[1]).flatMap(([thread], at) => (at < limit ? [thread] : [])));
  /** @type {Map<number, [number, Lane][]>} */
  const processes = new Map();
  for (const [thread, lane] of [...lanes].sort(
    (a, b) => threads[a[0]].process - threads[b[0]].process || a[0] - b[0],
  )) {
    if (!processes.has(threads[thread].process)) processes.set(threads[thread].process, []);
    processes.get(threads[thread].process)?.push([thread, lane]);
  }
  return [...processes].flatMap(([process, members]) => {
    const own = members.filter(([thread]) => shown.has(thread));
    if (own.length === 0) return [];
    const [label, isSum] = [threads[own[0][0]].processLabel, members.length > 1];
    const whole = { label, task: `process-${process}`, lane: laneSum(members.map(([, lane]) => lane)) };
    const inner = own.map(([thread, lane]) => ({ label: threads[thread].label, task: `thread-${thread}`, lane }));
    return [
      { ...whole, isSum, isInner: false },
      ...(isSum ? inner.map((row) => ({ ...row, isSum: false, isInner: true })) : []),
    ];
  });
}

/**
 * @param {Fn[]} coloured
 * @param {Lane} all
 * @param {Fn | undefined} selected
 */
function laneKey(coloured, all, selected) {
  const states = STATE_NAMES.filter((_, state) => all.some((cell) => cell && cell.states[state] > 0));
  /** @type {(kind: string, words: Child) => Child} */
  const entry = (kind, words) => h("span", "", h("i", `swatch ${kind}`), words);
  return h(
    "div",
    { id: "lane-key" },
    coloured.map((fn, at) => entry(`colour${at}`, selectLink(fn, 32))),
    states.map((state) => entry(state, state === "running" ? "other functions" : state)),
    selected && entry("under", "under the selected function"),
  );
}

/**
 * @param {Context} context
 * @param {Timeline} timeline
 * @param {Span} span
 * @param {boolean[]} isWanted
 * @param {HTMLElement} status
 */
async function laneChart({ place }, timeline, span, isWanted, status) {
  const { lanes, columns, step } = await lanesIn(timeline, span, isWanted, place.fn);
  if (lanes.size === 0) return nothing("No sample fell in this span.");
  const all = laneSum(lanes.values());
  const coloured = runningIn(all).flatMap(([fn], at) => (at < COLOURS ? [fn] : []));
  const limit = recall("length lanes", LANES_AT_FIRST);
  // A server that is mostly idle would otherwise be a flat line.
  const fullest = [...lanes.values()].reduce((most, lane) => Math.max(most, peakOf(lane, STATE_NAMES.length)), 0);
  const oneThread = timeline.unit === "seconds" ? Math.min(step, fullest) : fullest;
  const rows = laneRows(timeline, lanes, limit).map(({ label, task, lane, isSum, isInner }) => {
    const full = isSum ? Math.max(oneThread, peakOf(lane)) : oneThread;
    const picture = lanePicture(lane, { columns, full, coloured, states: isSum ? 2 : STATE_NAMES.length });
    /** @param {number} part */
    const columnAt = (part) => Math.min(columns - 1, Math.floor(part * columns));
    const attributes = { class: isInner ? "inner" : undefined, title: label };
    const canBeChosen = tables.scopes.some((scope) => scope.task === task);
    return track(canBeChosen ? link({ task }, attributes, label) : h("span", attributes, label), picture, span, {
      point(part) {
        const when = `${momentText(Number((span.from + columnAt(part) * step).toPrecision(5)))} s`;
        fill(status, h("b", "", `${when}, ${label}`), cellWords(lane[columnAt(part)], timeline.unit));
      },
      choose: (part) => go(selecting({ fn: runningIn([lane[columnAt(part)]]).at(0)?.[0] })),
    });
  });
  const onclick = () => {
    remember("length lanes", limit * 4);
    replace({});
  };
  const left = counted(lanes.size - limit, "less busy thread");
  return [
    h("div", { id: "lanes" }, ruler(span), rows),
    lanes.size > limit && h("button", { id: "more-lanes", class: "more", onclick }, `Show more: ${left} left`),
    laneKey(coloured, all, place.fn),
  ];
}

/**
 * @param {Timeline} timeline
 * @param {Span} span
 * @param {boolean[]} isWanted
 */
function stretchTable({ stretches, threads }, span, isWanted) {
  const items = stretches.filter(({ from, to, thread }) => isWanted[thread] && from < span.to && to > span.from);
  const rows = table({
    id: "stretches",
    noun: "stretch",
    columns: [
      ["from", "number", ({ from }) => from.toFixed(3), ({ from }) => from],
      ["length", "number", (it) => link(spanning(it), {}, duration(it.to - it.from)), ({ from, to }) => to - from],
      new Set(items.map(({ thread }) => thread)).size > 1 && [
        "thread",
        "text",
        ({ thread }) => threads[thread].label,
        ({ thread }) => threads[thread].label,
      ],
      [
        "function",
        "text",
        ({ fn }) => fn !== null && selectLink(functions[fn], 32),
        ({ fn }) => functions[fn ?? -1]?.name,
      ],
      ["all the while under", "wide", ({ label }) => h("span", { class: "faint", title: label }, label)],
    ],
    items,
    order: "length",
    words: ({ label, thread }) => `${label} ${threads[thread].label}`,
    limit: 12,
  });
  return items.length > 0 && card("Phases and stalls", rows);
}

/**
 * The span's ends, for those who do not drag.
 * @param {Span} span
 */
function spanBoxes(span) {
  return /** @type {const} */ (["from", "to"]).map((end) => {
    const onchange = () => go({ [end]: box.value, zoom: "" });
    /** @type {HTMLInputElement} */
    const box = h("input", { id: `span-${end}`, type: "number", step: "any", value: momentText(span[end]), onchange });
    return h("label", "", end, box);
  });
}

/** @type {View} */
export const timelineView = {
  name: "timeline",
  title: "Timeline",
  withFunctions: true,
  followsSpan: true,
  hasData: () => hasChunk("timeline"),
  async render(context) {
    const timeline = await loadTimeline();
    if (!timeline) return null;
    const chosen = await spanIn(context.state);
    const span = chosen ?? timeline;
    const isWanted = threadsOf(timeline, tables.scopes[context.scope.number].task);
    const status = h("footer", { class: "status details", id: "pointed" }, "Point at a thread to see what it ran.");
    const chart = await laneChart(context, timeline, span, isWanted, status);
    const advice = h("span", "faint", "Drag to choose a span, which the other views then show. A click selects.");
    return [
      h("div", "toolbar", spanBoxes(span), advice),
      timeline.note && note(timeline.note),
      scroller(
        "timeline",
        h(
          "div",
          "cards single",
          h("section", "card", chosen && (await wholeRun(timeline, span, isWanted)), chart),
          stretchTable(timeline, span, isWanted),
        ),
      ),
      status,
    ];
  },
};
