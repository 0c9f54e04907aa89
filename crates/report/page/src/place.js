// The one selection: a function, a line and an instruction. Every view reads it, and every link sets all of it.

import { fileNamed, functions, hasChunk, tables } from "./data.js";
import { itemAt } from "./state.js";

/** @import { Fn, Line, Place, Spot, State } from "./types.js" */

/** A closure, a lambda or a parallel region, after which the text of the function around it goes on. */
const NESTED_NAME = /\{\{?closure|\{lambda|\$_\d|__lambda|\._omp_fn\.|\.omp_outlined/;

/**
 * The changes to the address that select a place, and nothing of the one before.
 * @param {Place} place
 */
export function selecting({ fn, file, line, instruction }) {
  return {
    fn: fn ? String(fn.identity) : "",
    file: String(file ?? ""),
    line: String(line ?? ""),
    address: instruction ? `${instruction.holder.id}.${instruction.address}` : "",
  };
}

/**
 * @param {State} state
 * @returns {Place}
 */
export function placeIn(state) {
  const file = itemAt(tables.files, state.file) && Number(state.file);
  const line = file !== undefined && /^[1-9]\d*$/.test(state.line) ? Number(state.line) : undefined;
  const [id, address] = state.address.split(".");
  const holder = itemAt(functions, id);
  const fn = itemAt(functions, state.fn) ?? (file !== undefined && line ? functionAt(file, line) : undefined);
  return {
    fn: fn && functions[fn.identity],
    file,
    line,
    instruction: holder && address ? { holder, address } : undefined,
  };
}

/**
 * The view with the nearest thing to a place's source that the page has.
 * @param {Place} place
 */
export function toCode(place) {
  const hasSource = place.file !== undefined || place.fn?.source;
  return { ...selecting(place), view: hasSource ? "source" : hasChunk(`code-${place.fn?.id}`) ? "assembly" : "calls" };
}

/** @type {Map<number, {fn: Fn, line: number}[]> | undefined} */
let definitionsByFile;

/**
 * In the order of their lines, and on one line with the function that is called before its inlined copies.
 * @param {number} file
 */
function definitionsIn(file) {
  if (!definitionsByFile) {
    definitionsByFile = new Map(tables.files.map((_, file) => [file, []]));
    for (const fn of functions) if (fn.source) definitionsByFile.get(fn.source[0])?.push({ fn, line: fn.source[1] });
    for (const all of definitionsByFile.values()) all.sort((a, b) => a.line - b.line || a.fn.id - b.fn.id);
  }
  return definitionsByFile.get(file) ?? [];
}

/**
 * From a function's first line up to that of the next one; `undefined` where it is not defined in this file.
 * @param {Fn | undefined} fn
 * @param {number} file
 */
export function extentOf(fn, file) {
  if (fn?.source?.[0] !== file) return undefined;
  const start = fn.source[1];
  const isNested = NESTED_NAME.test(fn.name);
  const next = definitionsIn(file).find((it) => it.line > start && (isNested || !NESTED_NAME.test(it.fn.name)));
  return { start, end: next?.line ?? Infinity };
}

/**
 * @param {Fn | undefined} fn
 * @param {number} file
 * @param {number} line
 */
function isInText(fn, file, line) {
  const extent = extentOf(fn, file);
  return extent !== undefined && line >= extent.start && line < extent.end;
}

/**
 * The function in whose text a line is. That takes all the functions of the file, not only those that were seen to run.
 * @param {number} file
 * @param {number} line
 */
function functionAt(file, line) {
  if (!tables.files[file].allFunctions) return undefined;
  const before = definitionsIn(file).filter((it) => it.line <= line && !NESTED_NAME.test(it.fn.name));
  return before.find((it) => it.line === before.at(-1)?.line)?.fn;
}

/**
 * A line with its function: `chosen` if the line is its own, as it may be one of several instances.
 * @param {number} file
 * @param {number} line
 * @param {Line | undefined} facts
 * @param {Fn} [chosen]
 * @returns {Place}
 */
export function linePlace(file, line, facts, chosen) {
  const sampled = functions[facts?.fn ?? -1];
  // At the edges of inlined code, compilers put some instructions of a line into a function that it is not part of.
  const owner = isInText(sampled, file, line) ? sampled : (functionAt(file, line) ?? sampled);
  const isOwn = isInText(chosen, file, line) && (!owner || (owner.source?.[1] ?? 0) <= (chosen?.source?.[1] ?? 0));
  return { fn: isOwn ? chosen : (owner ?? functions[facts?.holders[0] ?? -1]), file, line };
}

/** @type {Map<string, Fn[]> | undefined} */
let functionsByName;

/**
 * Those that are called come before inlined copies.
 * @param {string} name
 */
export function functionsNamed(name) {
  if (!functionsByName) {
    functionsByName = new Map(functions.map(({ name }) => [name, []]));
    for (const fn of functions.toSorted((a, b) => Number(a.inlined) - Number(b.inlined)))
      functionsByName.get(fn.name)?.push(fn);
  }
  return functionsByName.get(name) ?? [];
}

/**
 * For the sections that give names and paths. The line tells namesakes apart.
 * @param {Partial<Spot>} spot
 * @returns {Place}
 */
export function spotPlace({ function: name, file: path, line, module }) {
  const file = path && line ? fileNamed(path) : undefined;
  const namesakes = functionsNamed(name ?? "");
  const inModule = namesakes.find((fn) => fn.module !== null && tables.modules[fn.module].path === module);
  if (file === undefined || !line) return { fn: inModule ?? namesakes[0] };
  const fn = namesakes.find((fn) => isInText(fn, file, line)) ?? inModule ?? namesakes[0] ?? functionAt(file, line);
  return { fn, file, line };
}
