// Unpacks the page's chunks, each when it is first needed.

import { atLeast } from "./format.js";
import { distinctEndings } from "./names.js";

/** @import { Amount, FileLines, Fn, Line, LineIndex, PackedFileLines, PackedLine, PackedScope, Row, Scope, Tables } from "./types.js" */

/** @type {Map<string, Promise<unknown>>} */
const unpacked = new Map();

/** @param {string} name */
export function hasChunk(name) {
  return document.getElementById(`chunk-${name}`) !== null;
}

/** @param {string} name */
function unpack(name) {
  const binary = atob(document.getElementById(`chunk-${name}`)?.textContent ?? "");
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return new Response(new Response(bytes).body?.pipeThrough(new DecompressionStream("gzip"))).json();
}

/**
 * @template T
 * @param {string} name
 * @returns {Promise<T>}
 */
export function chunk(name) {
  if (!unpacked.has(name)) unpacked.set(name, unpack(name));
  return /** @type {Promise<T>} */ (unpacked.get(name));
}

/** @type {Tables} */
export const tables = await chunk("tables");

const withCopies = new Set(tables.functions.map(([, , , , , , twin]) => twin));

/** @type {Fn[]} */
export const functions = tables.functions.map(
  ([name, aliases, module, source, inlined, system, twin, uncounted, neverRan], id) => {
    const [identity, hasCopies] = [twin ?? id, withCopies.has(id)];
    return { id, name, aliases, module, source, inlined, system, identity, hasCopies, uncounted, neverRan };
  },
);

/** For each file, as much of its path as tells it from the others. */
export const fileLabels = distinctEndings(tables.files.map(({ path }) => path));

/**
 * Stands for the call paths that a huge profile had no room for.
 * @type {Fn}
 */
export const SMALL_PATHS = {
  id: functions.length,
  identity: functions.length,
  hasCopies: false,
  name: "(small paths)",
  aliases: "",
  module: null,
  source: null,
  inlined: false,
  system: true,
  uncounted: null,
  neverRan: false,
};

/** @type {Amount} */
export const NO_AMOUNT = [0, 0, 0];

/** @type {Map<number, Scope>} */
const loadedScopes = new Map();

/** @param {number} number */
export async function loadScope(number) {
  const known = loadedScopes.get(number);
  if (known) return known;
  /** @type {PackedScope} */
  const packed = await chunk(`scope-${number}`);
  const rows = packed.rows.map(([id, self, total, system, calls, instructions, unplaced]) => {
    return { fn: functions[id], self, total, system, calls, instructions, unplaced };
  });
  /** @type {Scope} */
  const scope = { ...packed, number, rows, rowOf: new Map(rows.map((row) => [row.fn.id, row])) };
  loadedScopes.set(number, scope);
  return scope;
}

/**
 * @param {Scope} scope
 * @returns {Promise<LineIndex>}
 */
export async function lineIndex(scope) {
  return scope.span?.index ?? chunk(`lines-${scope.number}`);
}

/**
 * @param {PackedLine} line
 * @returns {Line}
 */
export function unpackLine([number, count, instructions, times, calls, branches, regions, holders, sampled]) {
  const [self, withLibraries, total] = times ?? [NO_AMOUNT, NO_AMOUNT, NO_AMOUNT];
  const [fn, address] = sampled ?? [];
  return { number, count, instructions, self, withLibraries, total, calls, branches, regions, holders, fn, address };
}

/** @type {Map<string, Promise<FileLines>>} */
const loadedLines = new Map();

/**
 * @param {Pick<Scope, "number" | "span">} scope
 * @param {number} file
 * @returns {Promise<FileLines>}
 */
export async function fileLines({ number, span }, file) {
  if (span) return span.files.get(file) ?? { lines: new Map(), sites: [] };
  const name = `lines-${number}-${file}`;
  const load = async () => {
    /** @type {PackedFileLines} */
    const [lines, sites] = hasChunk(name) ? await unpack(name) : [[], []];
    return { lines: new Map(lines.map((line) => [line[0], unpackLine(line)])), sites };
  };
  const loaded = loadedLines.get(name) ?? load();
  loadedLines.set(name, loaded);
  return loaded;
}

/**
 * A file's lines, with `null` for those that were left out.
 * @param {number} file
 * @returns {Promise<(string | null)[]>}
 */
export async function sourceText(file) {
  return hasChunk(`source-${file}`) ? chunk(`source-${file}`) : [];
}

/**
 * Exact counts are not sampled, so they have no stacks and no totals.
 * @param {string} metric
 * @returns {metric is "instructions" | "calls"}
 */
export function isCount(metric) {
  return metric === "instructions" || metric === "calls";
}

/**
 * What a function's own code costs.
 * @param {Row} row
 * @param {string} metric
 */
export function costOf(row, metric) {
  return isCount(metric) ? (atLeast(row[metric]) ?? 0) : row.self[0];
}

/**
 * @param {Scope} scope
 * @param {string} metric
 */
export function costliest(scope, metric) {
  return scope.rows.toSorted((a, b) => costOf(b, metric) - costOf(a, metric));
}

/**
 * The function that a view of code starts at: the costliest of the user's own, or else of all.
 * @param {Scope} scope
 * @param {string} metric
 * @param {(fn: Fn) => boolean} canShow
 */
export function firstToShow(scope, metric, canShow) {
  const rows = costliest(scope, metric).filter((row) => canShow(row.fn));
  return (rows.find((row) => !row.fn.system && (costOf(row, metric) > 0 || row.total[0] > 0)) ?? rows.at(0))?.fn;
}

const filesByPath = new Map(tables.files.map(({ path }, file) => /** @type {const} */ ([path, file])).reverse());

/**
 * A compiler may have named the file from its own folder.
 * @param {string} path
 */
export function fileNamed(path) {
  const found = filesByPath.get(path) ?? tables.files.findIndex((file) => file.path.endsWith(`/${path}`));
  return found >= 0 ? found : undefined;
}
