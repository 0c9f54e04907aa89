// A source file, with each line's heat, count and branches.

import { countCell } from "../cells.js";
import {
  branchRatio,
  branchRuns,
  branchText,
  CODE_ROW_HEIGHT,
  findBox,
  heatStyle,
  isFound,
  neverRanButtons,
  runCount,
  styleAsCode,
} from "../code.js";
import {
  fileLabels,
  fileLines,
  firstToShow,
  functions,
  hasChunk,
  isCount,
  lineIndex,
  NO_AMOUNT,
  sourceText,
  tables,
} from "../data.js";
import { fill, h, menu, note, nothing, onMount } from "../dom.js";
import { atLeast, counted, countedText, grouped, percent, shareOf, shareText } from "../format.js";
import { highlighted } from "../highlight.js";
import { codeLink, link } from "../links.js";
import { List } from "../list.js";
import { pathEnd } from "../names.js";
import { extentOf, linePlace, selecting } from "../place.js";
import { amend, go } from "../state.js";

/** @import { CallSite, Child, Context, Line, LineIndex, Place, Scope, SourceState, View } from "../types.js" */

const BRANCHES_BESIDE = 2;
const HOTTEST_LINES = 3;
/** Of a path, at the least. */
const PATH_PARTS = 3;

/** @type {Record<SourceState, string>} */
const SOURCE_NOTES = {
  found: "",
  edited: "changed between these runs, so some counts may be beside the wrong lines.",
  changed: "has changed since it was recorded, so its text is left out. Record again to see it.",
  unverified:
    "is left out: the profile has no checksum of it, and it is outside the folder that the page was made in. " +
    "--path-map DIR=DIR admits a folder.",
  missing: "is missing; if it has moved, use --path-map OLD=NEW.",
  "no-room": "is left out to keep the page small; --all keeps every file.",
};

/**
 * In Rust and C++, a hot line often has no instructions but those of the library code that is inlined into it.
 * @param {Line} line
 */
function lineTime({ self, withLibraries }) {
  return withLibraries[0] > self[0] ? withLibraries : self;
}

/**
 * @param {Line} line
 * @param {string} metric
 */
function lineCost(line, metric) {
  const { count, instructions } = line;
  return isCount(metric) ? (atLeast(metric === "instructions" ? instructions : count) ?? 0) : lineTime(line)[0];
}

/**
 * The numbers of the lines to show. A stretch that was left out is its length, below zero.
 * @param {(string | null)[]} text
 * @param {Map<number, Line>} lines
 * @param {number} wanted It gets a row even where nothing is known of it.
 */
function shownLines(text, lines, wanted) {
  /** @type {number[]} */
  const numbers = [];
  for (let line = 1; line <= text.length; line++) {
    if (text[line - 1] !== null || lines.has(line) || line === wanted) numbers.push(line);
    else if ((numbers.at(-1) ?? 0) < 0) numbers[numbers.length - 1]--;
    else numbers.push(-1);
  }
  const beyond = [...new Set([...lines.keys(), wanted])].filter((line) => line > text.length);
  return numbers.concat(beyond.sort((a, b) => a - b));
}

/**
 * @param {Context} context
 * @param {LineIndex} index
 * @param {number} number
 * @param {Line | undefined} line
 * @param {CallSite[]} sites
 * @returns {Child}
 */
function lineDetails({ scope, state }, { measure }, number, line, sites) {
  const { count = null, instructions, calls, total = NO_AMOUNT, branches = [], regions = [] } = line ?? {};
  const callees = sites.filter(([at]) => at === number).sort((a, b) => (atLeast(b[2]) ?? 0) - (atLeast(a[2]) ?? 0));
  const parts = [
    count !== null && (count === 0 ? "never ran" : `ran ${countedText(count, "time")}`),
    count === null && total[0] > 0 && `${shareText(measure, total)} with what it calls`,
    !!instructions && countedText(instructions, "instruction"),
    !!calls && `entered by ${countedText(calls, "call")}`,
    ...callees.map(([, id, calls]) => [`${countedText(calls ?? 0, "call")} to `, codeLink({ fn: functions[id] }, 40)]),
    ...branches
      .filter(branchRuns)
      .sort((a, b) => branchRuns(b) - branchRuns(a))
      .map(branchText),
    ...regions
      .filter((region) => region[1] !== count)
      .map(([column, runs]) => `from column ${column}: ${runs ? grouped(runs) : "never"}`),
  ].filter(Boolean);
  const isAllCounted = typeof scope.instructions === "number" || (scope.instructions === null && !scope.measure);
  if (count === null && state.task.startsWith("thread") && !isAllCounted)
    parts.push("a thread has no counts of its own");
  else if (parts.length === 0)
    parts.push(isAllCounted ? "no code of its own was counted" : "nothing was measured here");
  return [h("b", "", `Line ${number}`), parts.map((part) => h("span", "", part))];
}

/**
 * @param {Scope} scope
 * @param {LineIndex} index
 * @param {number} file
 */
function fileMenu(scope, { files, measure }, file) {
  const ordered = files.toSorted((a, b) => b.own[0] - a.own[0] || (b.instructions ?? 0) - (a.instructions ?? 0));
  /** @type {[string, string][]} */
  const options = ordered.map(({ file, own, instructions }) => {
    const part = measure ? shareOf(measure, own[0]) : (instructions ?? 0) / (atLeast(scope.instructions) || 1);
    return [String(file), `${fileLabels[file]}${part > 0 ? `  (${percent(part)})` : ""}`];
  });
  if (!files.some((each) => each.file === file)) options.push([String(file), fileLabels[file]]);
  return menu("file", "File", options, String(file), (file) => go(selecting({ file: Number(file) })));
}

/** @param {number} file */
export function pathLabel(file) {
  const { path } = tables.files[file];
  const end = pathEnd(path, Math.max(PATH_PARTS, fileLabels[file].split("/").length));
  return h("span", { id: "path", class: "path faint", title: path }, end === path ? path : `…/${end}`);
}

/**
 * Says why a file's text is not all that it should be.
 * @param {number} file
 */
export function sourceNote(file) {
  const { path, source } = tables.files[file];
  const reason = tables.withoutSources ? "was left out with --no-sources." : SOURCE_NOTES[source ?? "missing"];
  return reason && note(`The source ${path} ${reason}`);
}

/**
 * The lines that cost anything, costliest first: those of a function, or else of the file.
 * @param {Map<number, Line>} lines
 * @param {string} metric
 * @param {{start: number, end: number}} [extent]
 */
function hotLines(lines, metric, { start, end } = { start: 0, end: Infinity }) {
  const hot = [...lines.values()].filter((line) => line.number >= start && line.number < end && lineCost(line, metric));
  return hot.sort((a, b) => lineCost(b, metric) - lineCost(a, metric));
}

/**
 * A file with its numbers, around one line.
 * @param {Context} context
 * @param {Place & {file: number, line: number}} place
 * @param {Map<number, string>} [marks] Labels of lines, which take the room of the totals and the branches.
 */
export async function sourceListing(context, { fn, file, line: target }, marks) {
  const { scope, metric } = context;
  const [index, text, { lines, sites }] = await Promise.all([
    lineIndex(scope),
    sourceText(file),
    fileLines(scope, file),
  ]);
  const { measure } = index;
  const numbers = shownLines(text, lines, target);
  const all = [...lines.values()];
  const most = all.reduce((most, line) => Math.max(most, lineCost(line, metric)), 0);
  const hasTotals = !marks && all.some(({ self, total }) => total[0] > self[0]);
  const hasCounts = all.some(({ count, calls }) => count !== null || calls !== null);
  const hasBranches = !marks && all.some(({ branches }) => branches.length > 0);
  const details = h("footer", { class: "status details", id: "details" });
  /** @param {number} number */
  const describe = (number) => fill(details, lineDetails(context, index, number, lines.get(number), sites));

  /** @param {number} at */
  const row = (at) => {
    const number = numbers[at];
    if (number < 0) return h("div", "gap", `${counted(-number, "line")} left out for size; --all keeps them`);
    const line = lines.get(number);
    const { count = null, calls, instructions = null, self = NO_AMOUNT, total = NO_AMOUNT } = line ?? {};
    const ran = (line?.branches ?? []).filter(branchRuns).sort((a, b) => branchRuns(b) - branchRuns(a));
    return h(
      "div",
      {
        class: [count === 0 && "unreached", isFound(text[number - 1] ?? "") && "found"].filter(Boolean).join(" "),
        "data-line": number,
        style: line && heatStyle(lineCost(line, metric), most),
      },
      measure && h("span", "cell self", shareText(measure, self)),
      hasTotals && h("span", "cell faint", total[0] > self[0] && shareText(measure, total)),
      metric === "instructions" && countCell(instructions || null),
      hasCounts && runCount(count ?? (calls || null)),
      hasBranches &&
        h("span", "ratios", ran.slice(0, BRANCHES_BESIDE).map(branchRatio), ran.length > BRANCHES_BESIDE && "+"),
      marks && h("span", "marks", marks.has(number) && h("mark", { title: marks.get(number) }, marks.get(number))),
      h("span", "cell line", String(number)),
      text[number - 1] === null
        ? h("i", "label faint", "left out for size")
        : h("code", "label", highlighted(text, number - 1)),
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
      hasBranches && h("span", { class: "ratios", title: "How often each branch was taken, or was true" }, "branch"),
      marks && h("span", "marks"),
      h("span", "cell line", "line"),
      scope.isTimedAndSampled && h("span", "label", "The shares of lines are sampled, not timed."),
    ],
    row,
    onCursor(at) {
      if (numbers[at] < 0) return;
      context.moveTo(linePlace(file, numbers[at], lines.get(numbers[at]), context.place.fn));
      describe(numbers[at]);
    },
  });
  styleAsCode(
    list,
    all.reduce((most, { count, calls }) => Math.max(most, atLeast(count ?? calls) ?? 0), 0),
  );
  describe(target);
  onMount(() => {
    const [cursor, first] = [target, extentOf(fn, file)?.start ?? 0].map((line) => numbers.indexOf(line));
    const fitsWithStart = first >= 0 && first <= cursor && cursor - first < list.room * 0.7;
    const top = fitsWithStart ? first - 2 : cursor - Math.floor(list.room * 0.4);
    list.open(`${context.state.view} ${file}`, numbers.length, cursor, top);
  });
  const counts = numbers.map((number) => lines.get(number)?.count);
  const tools = [
    !marks && neverRanButtons(list, counts),
    text.length > 0 && findBox(list, numbers.length, (at) => text[numbers[at] - 1] ?? ""),
  ];
  return { tools, listing: [sourceNote(file), list.element, details] };
}

/**
 * Without a line, a place stands for the hottest of its function or file.
 * @param {Context} context
 * @returns {Promise<Place>}
 */
async function completeSource({ place, scope, metric }) {
  const isOpen = !place.fn && place.file === undefined;
  const fn = isOpen ? firstToShow(scope, metric, ({ source }) => source !== null) : place.fn;
  const file = place.file ?? (fn ? fn.source?.[0] : (await lineIndex(scope)).files[0]?.file);
  if (file === undefined) return place;
  const { lines } = await fileLines(scope, file);
  // The instructions of one function may come from the lines of another.
  if (place.line && (place.instruction || !fn))
    return { ...linePlace(file, place.line, lines.get(place.line), fn), instruction: place.instruction };
  if (place.line) return place;
  const extent = extentOf(fn, file);
  const line = hotLines(lines, metric, extent)[0]?.number ?? extent?.start ?? lines.keys().next().value ?? 1;
  if (fn) return { fn, file, line };
  const inFile = linePlace(file, line, lines.get(line));
  if (!isOpen) amend(selecting(inFile));
  return inFile;
}

/**
 * @param {Context} context
 * @param {number} file
 */
async function hottestLinks({ place, scope, metric }, file) {
  const [{ measure }, { lines }] = await Promise.all([lineIndex(scope), fileLines(scope, file)]);
  const extent = extentOf(place.fn, file);
  const links = hotLines(lines, metric, extent)
    .slice(0, HOTTEST_LINES)
    .map((line) => {
      const figure = isCount(metric) ? "" : ` (${shareText(measure, lineTime(line))})`;
      return link(selecting(linePlace(file, line.number, line, place.fn)), { class: "tag" }, `${line.number}${figure}`);
    });
  const label = h(
    "span",
    { class: "faint", title: `In this ${extent ? "function" : "file"}, with the library code that they call` },
    "Hottest",
  );
  return links.length > 0 && h("span", { id: "hottest", class: "jumps" }, label, links);
}

/** @type {View} */
export const sourceView = {
  name: "source",
  title: "Source",
  followsSpan: true,
  withFunctions: true,
  hasData: (scope) => scope.rows.some((row) => row.fn.source) || hasChunk("coverage"),
  complete: completeSource,
  async render(context) {
    const { fn, file, line } = context.place;
    if (file === undefined || !line) {
      return nothing(
        "This code has no line information; building it with -g adds that. ",
        hasChunk(`code-${fn?.id}`) && link({ view: "assembly" }, {}, "See its assembly."),
      );
    }
    const { tools, listing } = await sourceListing(context, { fn, file, line });
    const files = fileMenu(context.scope, await lineIndex(context.scope), file);
    return [h("div", "toolbar", files, pathLabel(file), await hottestLinks(context, file), tools), listing];
  },
};
