// Unpacks the page's chunks, each when it is first needed.

/** @import { Fn, LineIndex, PackedScope, Row, Scope, Tables } from "./types.js" */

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

/** @type {Fn[]} */
export const functions = tables.functions.map(
  ([name, aliases, module, place, inlined, system, twin, uncounted], id) => {
    return { id, name, aliases, module, place, inlined, system, identity: twin ?? id, uncounted };
  },
);

/**
 * Stands for the call paths that a huge profile had no room for.
 * @type {Fn}
 */
export const SMALL_PATHS = {
  id: functions.length,
  identity: functions.length,
  name: "(small paths)",
  aliases: "",
  module: null,
  place: null,
  inlined: false,
  system: true,
  uncounted: null,
};

/** @type {Map<number, Scope>} */
const loadedScopes = new Map();

/** @param {number} number */
export async function loadScope(number) {
  const known = loadedScopes.get(number);
  if (known) return known;
  /** @type {PackedScope} */
  const packed = await chunk(`scope-${number}`);
  const rows = packed.rows.map(([id, self, total, system, calls, seen, instructions]) => {
    return { fn: functions[id], self, total, system, calls, seen, instructions };
  });
  const calls = rows.some((row) => row.calls !== null) ? rows.reduce((sum, row) => sum + (row.calls ?? 0), 0) : null;
  /** @type {Scope} */
  const scope = { ...packed, number, rows, calls, rowOf: new Map(rows.map((row) => [row.fn.id, row])) };
  loadedScopes.set(number, scope);
  return scope;
}

/**
 * @param {Scope} scope
 * @returns {Promise<LineIndex>}
 */
export function lineIndex(scope) {
  return chunk(`lines-${scope.number}`);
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
  return isCount(metric) ? (row[metric] ?? 0) : row.self[0];
}

/**
 * @param {Scope} scope
 * @param {string} metric
 */
export function costliest(scope, metric) {
  return scope.rows.toSorted((a, b) => costOf(b, metric) - costOf(a, metric));
}

/** @type {Map<string, Fn> | undefined} */
let functionsByName;

/**
 * For the sections that give only names. A function that is called goes before its inlined copies.
 * @param {string} name
 */
export function functionNamed(name) {
  const ordered = () => functions.toReversed().sort((a, b) => Number(b.inlined) - Number(a.inlined));
  functionsByName ??= new Map(ordered().map((fn) => [fn.name, fn]));
  return functionsByName.get(name);
}

/**
 * A compiler may have named the file from its own folder.
 * @param {string | null} path
 */
export function fileNamed(path) {
  const exact = tables.files.findIndex((file) => file.path === path);
  const found = exact >= 0 ? exact : tables.files.findIndex((file) => file.path.endsWith(`/${path}`));
  return found >= 0 ? found : undefined;
}
