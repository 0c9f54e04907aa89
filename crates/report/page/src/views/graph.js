// The call graph around the selected function: a picture of its heaviest arcs, and tables of them all.

import { shareColumn } from "../cells.js";
import { costliest, functions, isCount } from "../data.js";
import { card, h, nothing, scroller, svg } from "../dom.js";
import { atLeast, compact, counted, countedText, countText, shareOf, shareText, weightText } from "../format.js";
import { placeWords, selectLink, shapeLink, whereLink } from "../links.js";
import { shortName } from "../names.js";
import { selecting, toCode } from "../place.js";
import { matcher } from "../search.js";
import { table } from "../table.js";

/** @import { Arc, Context, Fn, View } from "../types.js" */
/** @typedef {0 | 1} End Which end of an arc: its caller or its callee. */
/** @typedef {{fn: Fn, x: number, y: number}} Box */

const [GRAPH_WIDTH, BOX_WIDTH, BOX_HEIGHT, RING_GAP, RING_SIZE] = [920, 172, 42, 108, 5];

/**
 * The arcs that lead from some functions to the end `far`, heaviest first.
 * @param {Context} context
 * @param {Fn[]} near
 * @param {End} far
 */
function arcsTowards({ scope, metric }, near, far) {
  const ids = new Set(near.map((fn) => fn.id));
  // The calls of inlined code are its holder's too, and count once.
  const arcs = scope.arcs.filter((arc) => ids.has(arc[far ? 0 : 1]) && (arc[2] !== 2 || far === 1));
  /** @type {(a: Arc, b: Arc) => number} */
  const byTime = (a, b) => (b[4]?.[0] ?? 0) - (a[4]?.[0] ?? 0);
  /** @type {(a: Arc, b: Arc) => number} */
  const byCalls = (a, b) => (atLeast(b[3]) ?? 0) - (atLeast(a[3]) ?? 0);
  return arcs.sort((a, b) => (isCount(metric) ? byCalls(a, b) || byTime(a, b) : byTime(a, b) || byCalls(a, b)));
}

/**
 * @param {Context} context
 * @param {Fn} fn
 */
export function arcTables(context, fn) {
  const { measure, calls, totalTitle, isTimedAndSampled } = context.scope;
  // A search that led to this function is not meant for its neighbours.
  const isNarrowed = !matcher(context.state.search)(placeWords({ fn }));
  const cards = /** @type {End[]} */ ([0, 1]).map((far) => {
    const arcs = arcsTowards(context, [fn], far);
    /** @param {Arc} arc */
    const other = (arc) => functions[arc[far]];
    const rows = table({
      id: far ? "arcs-out" : "arcs-in",
      noun: far ? "callee" : "caller",
      columns: [
        shareColumn(isTimedAndSampled ? "timed" : totalTitle, measure, (arc) => arc[4]),
        calls !== null && ["calls", "number", (arc) => countText(arc[3]), (arc) => atLeast(arc[3])],
        ["function", "wide", (arc) => selectLink(other(arc)), (arc) => other(arc).name],
        ["", "number", (arc) => whereLink({ fn: other(arc) })],
      ],
      items: arcs,
      words: isNarrowed ? (arc) => placeWords({ fn: other(arc) }) : undefined,
      limit: 15,
    });
    return card(far ? "Callees" : "Callers", arcs.length > 0 ? rows : h("p", "faint", "None was seen."));
  });
  return h("div", "cards single", cards);
}

/**
 * @param {Context} context
 * @param {Arc} arc
 */
function arcLabels({ scope: { measure } }, [, , kind, calls, time]) {
  const noun = kind === 1 ? "inlined" : calls === null ? "" : calls === 1 ? "call" : "calls";
  const first = `${countText(calls, compact)} ${noun}`.trim();
  return [first, time?.[0] ? weightText(measure?.unit, time[0]) : ""].filter(Boolean);
}

/**
 * @param {Context} context
 * @param {Box} box
 * @param {boolean} isCentre
 */
function drawBox({ scope }, { fn, x, y }, isCentre) {
  const { measure } = scope;
  const row = scope.rowOf.get(fn.id);
  const times =
    row &&
    measure &&
    row.total[0] > 0 &&
    `${shareText(measure, row.total)}, self ${shareText(measure, row.self) || "0"}`;
  const figures = times || (row?.calls ? countedText(row.calls, "call") : "");
  const shape = { x: x - BOX_WIDTH / 2, y: y - BOX_HEIGHT / 2, width: BOX_WIDTH, height: BOX_HEIGHT, rx: 6 };
  const classes = ["box", isCentre && "centre", fn.inlined && "inlined"].filter(Boolean).join(" ");
  return shapeLink(
    isCentre ? toCode({ fn }) : selecting({ fn }),
    classes,
    svg("title", {}, fn.name),
    svg("rect", shape),
    svg("rect", {
      ...shape,
      class: "heat",
      "fill-opacity": 0.75 * Math.sqrt(shareOf(measure, Math.max(0, row?.self[0] ?? 0))),
    }),
    svg("text", { x, y: y - 3, class: "name" }, shortName(fn.name, 23)),
    svg("text", { x, y: y + 13 }, figures),
  );
}

/**
 * One level of callers or callees, around the level `inner`.
 * @param {Context} context
 * @param {Box[]} inner
 * @param {End} far
 * @param {Set<number>} drawn The functions that are on this side already.
 */
function ring(context, inner, far, drawn) {
  const arcs = arcsTowards(
    context,
    inner.map((box) => box.fn),
    far,
  ).filter((arc) => !drawn.has(arc[far]));
  const all = [...new Set(arcs.map((arc) => arc[far]))];
  /** @param {Arc} arc */
  const innerBox = (arc) => inner.find((box) => box.fn.id === arc[1 - far]) ?? inner[0];
  const heaviest = all.slice(0, RING_SIZE).map((id) => arcs.filter((arc) => arc[far] === id)[0]);
  heaviest.sort((a, b) => innerBox(a).x - innerBox(b).x);
  const y = inner[0].y + (far ? RING_GAP : -RING_GAP);
  const spacing = GRAPH_WIDTH / RING_SIZE;
  const boxes = heaviest.map((arc, at) => ({
    fn: functions[arc[far]],
    x: GRAPH_WIDTH / 2 + (at - (heaviest.length - 1) / 2) * spacing,
    y,
  }));
  const lines = [];
  const labels = [];
  for (const arc of arcs) {
    const outer = boxes.find((box) => box.fn.id === arc[far]);
    if (!outer) continue;
    drawn.add(outer.fn.id);
    const near = innerBox(arc);
    const port = { ...near, x: near.x + ((outer.x - near.x) / GRAPH_WIDTH) * BOX_WIDTH * 0.6 };
    const [from, to] = far ? [port, outer] : [outer, port];
    const [y1, y2] = [from.y + BOX_HEIGHT / 2, to.y - BOX_HEIGHT / 2 - 7];
    const d = `M${from.x},${y1} C${from.x},${y2 - 20} ${to.x},${y1 + 20} ${to.x},${y2}`;
    const width = 1 + 5 * Math.sqrt(shareOf(context.scope.measure, Math.max(0, arc[4]?.[0] ?? 0)));
    const text = arcLabels(context, arc).join(" · ");
    const isMain = heaviest.includes(arc);
    const classes = `arc${arc[2] === 1 ? " inlined" : ""}${isMain ? "" : " minor"}`;
    lines.push(
      svg("path", { d, class: classes, "stroke-width": width, "marker-end": "url(#arrow)" }, svg("title", {}, text)),
    );
    if (isMain) labels.push(svg("text", { class: "arc-label", x: outer.x, y: far ? y2 - 8 : y1 + 15 }, text));
  }
  return { boxes, lines, labels, leftOut: all.length - boxes.length };
}

/**
 * @param {Context} context
 * @param {Fn} fn
 */
function picture(context, fn) {
  const centre = { fn, x: GRAPH_WIDTH / 2, y: 0 };
  const sides = /** @type {End[]} */ ([0, 1]).map((far) => {
    const drawn = new Set([fn.id]);
    const first = ring(context, [centre], far, drawn);
    return first.boxes.length > 0 ? [first, ring(context, first.boxes, far, drawn)] : [first];
  });
  const rings = sides.flat();
  const boxes = [centre, ...rings.flatMap((ring) => ring.boxes)];
  const top = Math.min(...boxes.map((box) => box.y)) - BOX_HEIGHT / 2 - 12;
  const height = Math.max(...boxes.map((box) => box.y)) + BOX_HEIGHT / 2 + 12 - top;
  const recursion = context.scope.arcs.find(([caller, callee]) => caller === fn.id && callee === fn.id);
  const edge = centre.x + BOX_WIDTH / 2;
  const more = sides.flatMap(([{ leftOut }], far) =>
    leftOut > 0 ? counted(leftOut, far ? "more callee" : "more caller") : [],
  );
  const arrow = {
    id: "arrow",
    viewBox: "0 0 10 10",
    refX: 2,
    refY: 5,
    markerWidth: 9,
    markerHeight: 9,
    markerUnits: "userSpaceOnUse",
    orient: "auto",
  };
  return svg(
    "svg",
    {
      id: "graph",
      viewBox: `0 ${top} ${GRAPH_WIDTH} ${height}`,
      style: `max-height: ${height * 1.1}px`,
      "aria-label": "Call graph",
    },
    svg("marker", arrow, svg("path", { d: "M0,0 L10,5 L0,10 z" })),
    rings.map((ring) => ring.lines),
    recursion && [
      svg("path", { class: "arc", d: `M${edge},-12 c44,-14 44,38 8,26`, "marker-end": "url(#arrow)" }),
      svg("text", { class: "arc-label start", x: edge + 42, y: 4 }, arcLabels(context, recursion).join(" · ")),
    ],
    more.length > 0 && svg("text", { class: "arc-label start", x: 8, y: 4 }, `${more.join(", ")}: see below`),
    rings.map((ring) => ring.labels),
    boxes.map((box) => drawBox(context, box, box === centre)),
  );
}

/** @type {View} */
export const graphView = {
  name: "graph",
  title: "Call graph",
  followsSpan: true,
  withFunctions: true,
  hasData: (scope) => scope.arcs.length > 0,
  complete: ({ place, scope, metric }) => (place.fn ? place : { fn: costliest(scope, metric)[0]?.fn }),
  render(context) {
    const { fn } = context.place;
    return fn ? scroller(`graph ${fn.id}`, picture(context, fn), arcTables(context, fn)) : nothing("No function ran.");
  },
};
