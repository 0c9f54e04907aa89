// The samples with their times, and the span of them that the address asks for.

import { chunk, functions, hasChunk } from "./data.js";

/** @import { PackedSamples, SampledStack, Span, State, Timeline } from "./types.js" */

export const STATE_NAMES = ["running", "spinning", "runnable", "blocked"];

/** @type {Timeline | null} */
let timelineFacts = null;

/** `null` for a page without times. */
export async function loadTimeline() {
  if (hasChunk("timeline")) timelineFacts ??= await chunk("timeline");
  return timelineFacts;
}

/**
 * Addresses can be edited, so a span that is empty or outside the run is none.
 * @param {State} state
 * @returns {Promise<Span | undefined>}
 */
export async function spanIn(state) {
  const timeline = (state.from || state.to) && (await loadTimeline());
  if (!timeline) return undefined;
  const from = Math.max(timeline.from, Number(state.from || timeline.from));
  const to = Math.min(timeline.to, Number(state.to || timeline.to));
  return from < to ? { from, to } : undefined;
}

/**
 * The changes to the address that choose a span, or with none the whole run.
 * @param {Span} [span]
 */
export function spanning(span) {
  return { from: span ? momentText(span.from) : "", to: span ? momentText(span.to) : "", zoom: "" };
}

/**
 * Seconds as `--from` takes them.
 * @param {number} seconds
 */
export function momentText(seconds) {
  return String(Number(seconds.toFixed(6)));
}

/** @type {SampledStack[] | undefined} */
let linkedStacks;

/**
 * Callers come before their callees.
 * @param {Timeline} timeline
 */
export function sampledStacks({ stacks, frames }) {
  if (linkedStacks) return linkedStacks;
  linkedStacks = [];
  for (const [number, [back, frame]] of stacks.entries()) {
    const [id, source, address] = frames[frame];
    const [fn, caller] = [functions[id], back ? linkedStacks[number - back] : undefined];
    /** @type {SampledStack} */
    const stack = { number, fn, source, address, caller, callees: [], holder: caller?.holder, users: caller?.users };
    if (!fn.inlined) stack.holder = stack;
    if (!fn.system) stack.users = stack;
    caller?.callees.push(stack);
    linkedStacks.push(stack);
  }
  return linkedStacks;
}

/**
 * Which threads a choice in the menu of processes and threads has.
 * @param {Timeline} timeline
 * @param {string} task
 */
export function threadsOf({ threads }, task) {
  return threads.map(({ process }, thread) => ["", `thread-${thread}`, `process-${process}`].includes(task));
}

/**
 * @typedef {object} Piece The part of a sample that lies in a span.
 * @property {number} stack
 * @property {number} thread
 * @property {number} from
 * @property {number} to
 * @property {number} weight
 * @property {number} count
 * @property {number} doubt
 * @property {number} state
 * @property {boolean} inKernel
 */

/**
 * @param {Span} span
 * @param {boolean[]} isWanted By thread.
 * @param {(piece: Piece) => void} visit
 */
export async function visitSamples(span, isWanted, visit) {
  /** @type {PackedSamples} */
  const { stack, thread, start, length, weight, count, doubt, kind } = await chunk("samples");
  const [first, last] = [Math.round(span.from * 1e6), Math.round(span.to * 1e6)];
  for (let at = 0, begins = 0; at < stack.length; at++) {
    begins += start[at];
    const [from, to] = [Math.max(begins, first), Math.min(begins + length[at], last)];
    if (!isWanted[thread[at]] || to < from || (to === from && length[at] > 0)) continue;
    const share = length[at] > 0 ? (to - from) / length[at] : 1;
    visit({
      stack: stack[at],
      thread: thread[at],
      from: from / 1e6,
      to: to / 1e6,
      weight: share * weight[at],
      count: Math.round(share * count[at]),
      doubt: (share * weight[at] * doubt[at]) / 1000,
      state: kind[at] >> 1,
      inKernel: kind[at] % 2 === 1,
    });
  }
}
