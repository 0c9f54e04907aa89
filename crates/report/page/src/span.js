// The figures of a span of the run. They repeat those of crates/analysis, and a test holds the two together.

import { functions, NO_AMOUNT, tables, unpackLine } from "./data.js";
import { counted, weightText } from "./format.js";
import { loadTimeline, momentText, sampledStacks, threadsOf, visitSamples } from "./samples.js";
import { addAmount } from "./tree.js";

/** @import { Amount, Arc, FileLines, Measure, PackedLine, Row, SampledStack, Scope, Span, Stacks } from "./types.js" */

/**
 * By the number of a stack.
 * @typedef {object} Weights
 * @property {SampledStack[]} stacks Only those that have time in the span.
 * @property {Amount[]} self
 * @property {Amount[]} inKernel The part of `self`.
 * @property {Amount[]} total
 */

const TOP_LINES = 40;

/**
 * @template K
 * @param {Map<K, Amount>} sums
 * @param {K | null | undefined} key
 * @param {Amount} amount
 */
function addUnder(sums, key, amount) {
  if (key === null || key === undefined || (amount[0] === 0 && amount[1] === 0)) return;
  const sum = sums.get(key) ?? [0, 0, 0];
  addAmount(sum, amount);
  sums.set(key, sum);
}

/**
 * For each key, the samples whose stack has it at least once.
 * @template K
 * @param {Weights} weights
 * @param {(stack: SampledStack) => K | undefined} keyOf
 */
function inclusiveSums({ stacks, total }, keyOf) {
  /** @type {Map<K, Amount>} */
  const sums = new Map();
  const above = new Set();
  /** @type {(SampledStack | {leaves: K})[]} */
  const waiting = stacks.filter(({ caller }) => !caller);
  for (let step = waiting.pop(); step; step = waiting.pop()) {
    if ("leaves" in step) {
      above.delete(step.leaves);
      continue;
    }
    const key = keyOf(step);
    if (key !== undefined && !above.has(key)) {
      addUnder(sums, key, total[step.number]);
      above.add(key);
      waiting.push({ leaves: key });
    }
    for (const callee of step.callees) if (total[callee.number][0] > 0) waiting.push(callee);
  }
  return sums;
}

/**
 * @param {Weights} weights
 * @returns {Row[]}
 */
function spanRows(weights) {
  /** @type {Map<number, Amount>[]} */
  const [own, system, unplaced] = [new Map(), new Map(), new Map()];
  for (const { number, fn, source, users } of weights.stacks) {
    addUnder(own, fn.identity, weights.self[number]);
    if (!source) addUnder(unplaced, fn.identity, weights.self[number]);
    if (users?.fn !== fn) addUnder(system, users?.fn.identity, weights.inKernel[number]);
  }
  return [...inclusiveSums(weights, ({ fn }) => fn.identity)].map(([id, total]) => {
    const [self, inKernel] = [own.get(id) ?? NO_AMOUNT, system.get(id) ?? NO_AMOUNT];
    const counts = { calls: null, instructions: null };
    return { fn: functions[id], self, total, system: inKernel, ...counts, unplaced: unplaced.get(id) ?? null };
  });
}

/**
 * @param {Weights} weights
 * @returns {Arc[]}
 */
function spanArcs(weights) {
  /** @param {SampledStack} stack */
  const pairOf = ({ fn, caller }) => caller && `${caller.fn.identity} ${fn.identity}`;
  const called = new Set(weights.stacks.filter(({ fn }) => !fn.inlined).map(pairOf));
  return [...inclusiveSums(weights, pairOf)].map(([pair, time]) => {
    const [caller, callee] = pair.split(" ").map(Number);
    return [caller, callee, called.has(pair) ? 0 : 1, null, time];
  });
}

/**
 * @param {Weights} weights
 * @returns {Stacks["paths"]}
 */
function spanPaths({ stacks, self }) {
  /** @type {Stacks["paths"]} */
  const paths = [];
  const rowOf = new Map(stacks.map((stack, row) => [stack, row]));
  for (const { number, fn, caller } of stacks)
    paths.push([caller ? paths.length - (rowOf.get(caller) ?? 0) : 0, fn.id, self[number]]);
  return paths;
}

/**
 * @param {Weights} weights
 * @param {Measure} measure
 */
function spanLines(weights, measure) {
  /** @param {SampledStack} stack */
  const lineOf = ({ source }) => source?.join(" ");
  /** @type {Map<string, Amount>[]} */
  const [own, withLibraries] = [new Map(), new Map()];
  /** @type {Map<string | undefined, SampledStack>} */
  const heaviest = new Map();
  for (const stack of weights.stacks) {
    const [all, inKernel] = [weights.self[stack.number], weights.inKernel[stack.number]];
    addUnder(own, lineOf(stack), [Math.max(0, all[0] - inKernel[0]), all[1] - inKernel[1], all[2]]);
    addUnder(own, lineOf(stack.users ?? stack), inKernel);
    addUnder(withLibraries, lineOf(stack.users ?? stack), all);
    const rival = heaviest.get(lineOf(stack));
    if (!rival || weights.total[rival.number][0] < weights.total[stack.number][0]) heaviest.set(lineOf(stack), stack);
  }
  /** @type {[file: number, PackedLine][]} */
  const lines = [];
  /** @type {Map<number, Amount>} */
  const byFile = new Map();
  /** @type {Map<number, FileLines>} */
  const files = new Map();
  for (const [key, total] of inclusiveSums(weights, lineOf)) {
    const stack = heaviest.get(key);
    if (!stack?.source) continue;
    const [file, number] = stack.source;
    const [self, charged] = [own.get(key) ?? NO_AMOUNT, withLibraries.get(key) ?? NO_AMOUNT];
    const holders = [(stack.holder ?? stack).fn.id];
    /** @type {PackedLine} */
    const line = [number, null, null, [self, charged, total], null, [], [], holders, [stack.fn.id, stack.address]];
    lines.push([file, line]);
    addUnder(byFile, file, charged);
    if (!files.has(file)) files.set(file, { lines: new Map(), sites: [] });
    files.get(file)?.lines.set(number, unpackLine(line));
  }
  /** @param {[number, PackedLine]} line */
  const cost = ([, line]) => line[3]?.[1][0] ?? 0;
  const byTime = lines.filter(cost).sort((a, b) => cost(b) - cost(a));
  const listed = [...files.keys()].map((file) => ({ file, own: byFile.get(file) ?? NO_AMOUNT, instructions: null }));
  return { files, index: { measure, files: listed, byTime: byTime.slice(0, TOP_LINES), byCount: [] } };
}

/**
 * The self and total weight at each sampled address of a function's machine code.
 * @param {Weights} weights
 * @param {number} id
 */
function spanAddresses(weights, id) {
  /** @param {SampledStack | undefined} stack */
  const addressOf = (stack) => (stack?.fn.id === id ? (stack.address ?? undefined) : undefined);
  /** @type {Map<string, Amount>} */
  const self = new Map();
  for (const { number, holder } of weights.stacks) addUnder(self, addressOf(holder), weights.self[number]);
  return { self, total: inclusiveSums(weights, addressOf) };
}

/**
 * @param {Scope} whole
 * @param {Span} span
 * @returns {Promise<Scope>}
 */
async function narrow(whole, span) {
  const timeline = await loadTimeline();
  if (!timeline) return whole;
  const all = sampledStacks(timeline);
  const [self, inKernel, total] = [0, 1, 2].map(() => all.map(() => /** @type {Amount} */ ([0, 0, 0])));
  /** @type {Measure} */
  const measure = { unit: timeline.unit, whole: [0, 0, 0] };
  const inTask = threadsOf(timeline, tables.scopes[whole.number].task);
  const isWanted = timeline.threads.map(({ isLeftOut }, thread) => inTask[thread] && !isLeftOut);
  await visitSamples(span, isWanted, (piece) => {
    for (const sum of [measure.whole, self[piece.stack], total[piece.stack], piece.inKernel && inKernel[piece.stack]])
      if (sum) addAmount(sum, [piece.weight, piece.count, piece.doubt]);
  });
  for (const { number, caller } of all.toReversed()) if (caller) addAmount(total[caller.number], total[number]);
  /** @type {Weights} */
  const weights = { stacks: all.filter(({ number }) => total[number][0] > 0), self, inKernel, total };
  const rows = spanRows(weights);
  const when = `from ${momentText(span.from)} s to ${momentText(span.to)} s`;
  return {
    ...whole,
    measure,
    description: `${weightText(measure.unit, measure.whole[0])} in ${counted(measure.whole[1], "sample")}, ${when}`,
    totalTitle: "total",
    isTimedAndSampled: false,
    instructions: null,
    calls: null,
    warnings: [...whole.warnings, ...(timeline.note ? [timeline.note] : [])],
    latencies: [],
    stacks: rows.length > 0 ? { measure, note: null, paths: spanPaths(weights) } : null,
    arcs: spanArcs(weights),
    rows,
    rowOf: new Map(rows.map((row) => [row.fn.id, row])),
    span: { ...span, ...spanLines(weights, measure), addresses: (id) => spanAddresses(weights, id) },
  };
}

/** @type {Map<string, Promise<Scope>>} */
const recentSpans = new Map();
const SPANS_KEPT = 4;

/**
 * A scope of time, as it was within a span. Counts are for the whole run, so it has none.
 * @param {Scope} whole
 * @param {Span} span
 */
export function scopeWithin(whole, span) {
  const key = `${whole.number} ${span.from} ${span.to}`;
  const scope = recentSpans.get(key) ?? narrow(whole, span);
  recentSpans.set(key, scope);
  if (recentSpans.size > SPANS_KEPT) recentSpans.delete(recentSpans.keys().next().value ?? "");
  return scope;
}
