// A source file, with each line's heat, count and branches.

import { chunk, costliest, functions, hasChunk, isCount, lineIndex, sourceText, tables } from "../data.js";
import { fill, h, menu, note, nothing, onMount } from "../dom.js";
import { baseName, counted, grouped, percent, shareOf, shareText } from "../format.js";
import { highlighted } from "../highlight.js";
import { functionLink, link } from "../links.js";
import { List } from "../list.js";
import { amend, go, itemAt } from "../state.js";
import { countCell } from "../table.js";

/** @import { Branch, Child, Context, FileLines, Fn, Line, LineIndex, Mark, Scope, View } from "../types.js" */

export const CODE_ROW_HEIGHT = 20;
const BRANCHES_BESIDE = 2;
const HOTTEST_LINES = 5;

/** @param {Branch} branch */
function branchRuns([, taken, notTaken]) {
  return (taken ?? 0) + (notTaken ?? 0);
}

/**
 * Only a compiler's own counters know true from false; machine code knows whether it jumped.
 * @param {Branch} branch
 */
function branchText([column, ...ways]) {
  const [first, second] = ways.map((count) => (count === null ? "impossible" : grouped(count)));
  return column === null ? `taken ${first}, not taken ${second}` : `column ${column}: true ${first}, false ${second}`;
}

/**
 * 0% and 100% are kept for never and always.
 * @param {Branch} branch
 */
export function branchRatio(branch) {
  const part = (branch[1] ?? 0) / branchRuns(branch);
  const rounded = Math.round(part * 100);
  const text = rounded === 0 && part > 0 ? "<1" : rounded === 100 && part < 1 ? ">99" : rounded;
  return h("span", { class: "ratio", title: branchText(branch), style: `--part: ${part * 100}%` }, `${text}%`);
}

/** @param {number | null | undefined} count */
export function runCount(count) {
  return h("span", `cell count${count === 0 ? " never" : ""}`, count === 0 ? "never" : grouped(count));
}

/**
 * Makes the column of counts no wider than they need.
 * @param {List} list
 * @param {(number | null)[]} counts
 */
export function styleAsCode({ element }, counts) {
  const digits = grouped(counts.reduce((most, count) => Math.max(most ?? 0, count ?? 0), 99_999)).length;
  element.classList.add("code");
  element.style.setProperty("--count", `calc(${digits}ch + 8px)`);
}

/**
 * From a function's first line to that of the next one in its file; from 0 where it is not in this file.
 * @param {Fn | undefined} fn
 * @param {number} file
 */
function extentOf(fn, file) {
  const start = fn?.place?.[0] === file ? fn.place[1] : 0;
  const later = functions.flatMap(({ place }) => (place?.[0] === file && place[1] > start ? [place[1]] : []));
  return [start, later.reduce((least, line) => Math.min(least, line), Infinity)];
}

/**
 * The square root lets lukewarm lines show beside the hottest.
 * @param {number} cost
 * @param {number} most
 */
export function heatStyle(cost, most) {
  return cost > 0 ? `--heat: ${Math.round(6 + 40 * Math.sqrt(cost / most))}%` : undefined;
}

/**
 * @param {Line} line
 * @param {string} metric
 */
function lineCost([, count, instructions, self], metric) {
  return isCount(metric) ? (metric === "instructions" ? (instructions ?? 0) : (count ?? 0)) : self[0];
}

/**
 * The numbers of the lines to show, with 0 for a stretch that was left out.
 * @param {(string | null)[]} text
 * @param {Map<number, Line>} facts
 */
function shownLines(text, facts) {
  const numbers = [];
  for (let line = 1; line <= text.length; line++) {
    if (text[line - 1] !== null) numbers.push(line);
    else if (numbers.at(-1) !== 0) numbers.push(0);
  }
  return numbers.concat([...facts.keys()].filter((line) => line > text.length));
}

/**
 * @param {number} number
 * @param {Line | undefined} facts
 * @param {FileLines[1]} sites
 * @returns {Child}
 */
function lineDetails(number, facts, sites) {
  const [, count, instructions, , , , calls, branches = [], regions = []] = facts ?? [];
  const callees = sites.filter(([[line]]) => line === number).sort((a, b) => b[1] - a[1]);
  const parts = [
    typeof count === "number" && (count === 0 ? "never ran" : `ran ${counted(count, "time")}`),
    !!instructions && counted(instructions, "instruction"),
    !!calls && `entered by ${counted(calls, "call")}`,
    ...callees.map(([[, callee], calls]) => [`${counted(calls, "call")} to `, functionLink(functions[callee], 40)]),
    ...branches
      .filter(branchRuns)
      .sort((a, b) => branchRuns(b) - branchRuns(a))
      .map(branchText),
    ...regions
      .filter((region) => region[1] !== count)
      .map(([column, runs]) => `from column ${column}: ${runs ? grouped(runs) : "never"}`),
  ].filter(Boolean);
  return [
    h("b", "", `Line ${number}`),
    (parts.length > 0 ? parts : ["no code of its own ran"]).map((part) => h("span", "", part)),
  ];
}

/**
 * @param {Context} context
 * @param {LineIndex} index
 * @param {number} file
 */
function fileMenu({ scope }, { files, measure }, file) {
  const ordered = files.toSorted((a, b) => b.own[0] - a.own[0] || (b.instructions ?? 0) - (a.instructions ?? 0));
  /** @type {[string, string][]} */
  const options = ordered.map(({ file, own, instructions }) => {
    const part = measure ? shareOf(measure, own[0]) : (instructions ?? 0) / (scope.instructions || 1);
    return [String(file), `${baseName(tables.files[file].path)}${part > 0 ? `  (${percent(part)})` : ""}`];
  });
  if (!files.some((each) => each.file === file)) options.push([String(file), baseName(tables.files[file].path)]);
  return menu("file", "File", options, String(file), (file) => go({ file, line: "" }));
}

/**
 * @param {number} file
 * @param {boolean} hasText
 */
function sourceNote(file, hasText) {
  const { path, source } = tables.files[file];
  if (source === "edited")
    return note(`${path} has changed since it was recorded, so counts may be beside the wrong lines.`);
  if (source === "missing") return note(`The source ${path} is missing; if it has moved, use --path-map OLD=NEW.`);
  return !hasText && note(`The text of ${path} is not in this page; the overview says why.`);
}

/**
 * @param {Scope} scope
 * @param {string} metric
 * @param {number} file
 */
async function readListing(scope, metric, file) {
  const name = `lines-${scope.number}-${file}`;
  /** @type {[LineIndex, (string | null)[], FileLines]} */
  const [index, text, [lines, sites]] = await Promise.all([
    lineIndex(scope),
    sourceText(file),
    hasChunk(name) ? chunk(name) : [[], []],
  ]);
  const facts = new Map(lines.map((line) => [line[0], line]));
  const numbers = shownLines(text, facts);
  const hot = lines
    .filter((line) => lineCost(line, metric) > 0)
    .sort((a, b) => lineCost(b, metric) - lineCost(a, metric));
  const most = hot.length > 0 ? lineCost(hot[0], metric) : 0;
  const hasTotals = lines.some((line) => line[5][0] > 0);
  const hasCounts = lines.some((line) => line[1] !== null || line[6] !== null);
  const hasBranches = lines.some((line) => line[7].length > 0);
  const mostRuns = lines.reduce((most, line) => Math.max(most, line[1] ?? line[6] ?? 0), 0);
  return { index, text, lines, sites, facts, numbers, hot, most, mostRuns, hasTotals, hasCounts, hasBranches };
}

/**
 * Going from function to function in a huge file should not read it all again.
 * @type {{key: string, listing: ReturnType<typeof readListing>} | undefined}
 */
let lastListing;

/**
 * A file with its numbers, scrolled to a line, or else to the hottest of the selected function or of the file.
 * @param {Context} context
 * @param {number} file
 * @param {number} wanted
 * @param {Mark[]} marks
 */
export async function sourcePane(context, file, wanted, marks = []) {
  const { scope, metric, selected } = context;
  const key = `${scope.number} ${metric} ${file}`;
  if (lastListing?.key !== key) lastListing = { key, listing: readListing(scope, metric, file) };
  const { index, text, lines, sites, facts, numbers, hot, most, mostRuns, hasTotals, hasCounts, hasBranches } =
    await lastListing.listing;
  const { measure } = index;
  const details = h("footer", { class: "status details", id: "details" });

  /** @param {number} at */
  const row = (at) => {
    const number = numbers[at];
    if (number === 0) return h("div", "gap", "lines that did not run are left out");
    const line = facts.get(number);
    const [, count, instructions = null, self = [0, 0], , total = [0, 0], calls, branches = []] = line ?? [];
    const ran = branches.filter(branchRuns).sort((a, b) => branchRuns(b) - branchRuns(a));
    const labels = marks.filter((mark) => mark.file === file && mark.line === number);
    return h(
      "div",
      {
        class: count === 0 && "unreached",
        "data-line": number,
        style: line && heatStyle(lineCost(line, metric), most),
      },
      measure && h("span", "cell self", shareText(measure, self)),
      hasTotals && h("span", "cell faint", total[0] > self[0] && shareText(measure, total)),
      metric === "instructions" && countCell(instructions || null),
      hasCounts && runCount(count ?? (calls || null)),
      hasBranches &&
        h("span", "ratios", ran.slice(0, BRANCHES_BESIDE).map(branchRatio), ran.length > BRANCHES_BESIDE && "+"),
      h("span", "cell line", String(number)),
      h("code", "label", highlighted(text, number - 1)),
      labels.length > 0 && h("mark", "", `◂ ${labels.map(({ label }) => label).join(", ")}`),
    );
  };
  const list = new List({
    id: "source",
    label: "Source",
    rowHeight: CODE_ROW_HEIGHT,
    head: [
      measure && h("span", "cell", "self"),
      hasTotals && h("span", "cell", "total"),
      metric === "instructions" && h("span", "cell", "instrs"),
      hasCounts && h("span", "cell count", "count"),
      hasBranches && h("span", { class: "ratios", title: "How often each branch was taken, or was true" }, "branches"),
      h("span", "cell line", "line"),
    ],
    row,
    onCursor(at) {
      if (numbers[at] === 0) return;
      amend({ file: String(file), line: String(numbers[at]) });
      fill(details, lineDetails(numbers[at], facts.get(numbers[at]), sites));
    },
  });
  styleAsCode(list, [mostRuns]);

  const [start, end] = extentOf(selected, file);
  const within = hot.filter(([line]) => line >= start && line < end);
  const target = wanted || (start ? (within[0]?.[0] ?? start) : (hot[0]?.[0] ?? lines[0]?.[0] ?? 1));
  const isWithin = start > 0 && target >= start && target < end;
  const [first, cursor] = [start, target].map((line) => numbers.findIndex((number) => number >= line));
  fill(details, lineDetails(numbers[cursor] ?? target, facts.get(numbers[cursor]), sites));
  onMount(() => {
    const fitsWithStart = isWithin && cursor - first < list.room * 0.7;
    list.reset(numbers.length, cursor, fitsWithStart ? first - 2 : cursor - Math.floor(list.room * 0.4));
  });

  const jumps = (isWithin ? within : hot).slice(0, HOTTEST_LINES).map((line) => {
    const figure = isCount(metric) ? "" : ` (${shareText(measure, line[3])})`;
    return link({ file: String(file), line: String(line[0]) }, { class: "tag" }, `${line[0]}${figure}`);
  });
  const markLinks = marks.map(({ label, file, line }) =>
    link({ file: String(file), line: String(line) }, { class: "tag" }, `${label}: ${line}`),
  );
  return [
    h(
      "div",
      "toolbar",
      marks.length > 0 ? h("b", "", baseName(tables.files[file].path)) : fileMenu(context, index, file),
      marks.length > 0
        ? markLinks
        : jumps.length > 0 && [
            h("span", "faint", `Hottest in the ${isWithin ? "function" : "file"}`),
            h("span", "jumps", jumps),
          ],
    ),
    sourceNote(file, text.length > 0),
    list.element,
    details,
  ];
}

/** @type {View} */
export const sourceView = {
  name: "source",
  title: "Source",
  withFunctions: true,
  hasData: (scope) => scope.rows.some((row) => row.fn.place) || hasChunk("coverage"),
  fallback: ({ scope, metric, state }) =>
    state.file ? undefined : costliest(scope, metric).find((row) => row.fn.place)?.fn,
  async render(context) {
    const { state, selected, scope } = context;
    if (itemAt(tables.files, state.file)) return sourcePane(context, Number(state.file), Number(state.line));
    if (selected?.place) return sourcePane(context, selected.place[0], 0);
    const first = !selected && (await lineIndex(scope)).files[0];
    if (first) return sourcePane(context, first.file, 0);
    return nothing(
      "This code has no line information; building it with -g adds that. ",
      selected && hasChunk(`code-${selected.id}`) && link({ view: "assembly" }, {}, "See its assembly."),
    );
  },
};
