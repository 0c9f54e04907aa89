// Coverage by folder and file.

import { placeColumn } from "../cells.js";
import { chunk, functions, hasChunk, tables } from "../data.js";
import { card, h, note, sheet, tiles } from "../dom.js";
import { counted, grouped } from "../format.js";
import { link, placeWords } from "../links.js";
import { recall, remember } from "../memory.js";
import { toCode } from "../place.js";
import { replace } from "../state.js";
import { table } from "../table.js";

/** @import { Column } from "../table.js" */
/** @import { Child, View } from "../types.js" */
/** @typedef {[covered: number, total: number]} Tally */
/** @typedef {{file: number, isPartial: boolean, tallies: Tally[], firstMissed: number | null, uncalled: number[]}} FileCoverage */
/** @typedef {{byRegions: boolean, isLowerBound: boolean, warnings: string[], files: FileCoverage[]}} Coverage */

/**
 * A file, or a folder with the sums of its files.
 * @typedef {{name: string, path: string, depth: number, tallies: Tally[], isPartial: boolean, of?: FileCoverage,
 *   children: Entry[]}} Entry
 */

const TALLY_TITLES = ["lines", "branch ways", "regions", "functions"];
/** Folders start closed where there are more files than this. */
const OPEN_FILES = 200;
const FOLDER_ROOM = 44;

/**
 * Rounded down, so that 100% means all.
 * @param {Tally} tally
 * @param {boolean} isLowerBound
 */
function coveredText([covered, total], isLowerBound) {
  if (isLowerBound && covered === 0) return "unknown";
  return `${isLowerBound && covered < total ? "≥" : ""}${(Math.floor((covered * 1000) / total) / 10).toFixed(1)}%`;
}

/**
 * @param {FileCoverage[]} files
 * @returns {Tally[]}
 */
function summedTallies(files) {
  return TALLY_TITLES.map((_, at) => [
    files.reduce((sum, { tallies }) => sum + tallies[at][0], 0),
    files.reduce((sum, { tallies }) => sum + tallies[at][1], 0),
  ]);
}

/**
 * What is directly in the folder `above`. A folder that holds only another shares its row.
 * @param {FileCoverage[]} files
 * @param {string} above
 * @param {number} depth
 * @returns {Entry[]}
 */
function entriesOf(files, above = "", depth = 0) {
  /** @type {Map<string, FileCoverage[]>} */
  const byName = new Map();
  for (const file of files) {
    const name = /^\/?[^/]*\/?/.exec(tables.files[file.file].path.slice(above.length))?.[0] ?? "";
    if (!byName.get(name)?.push(file)) byName.set(name, [file]);
  }
  return [...byName].map(([name, own]) => {
    const entry = {
      name,
      path: above + name,
      depth,
      tallies: summedTallies(own),
      isPartial: own.some((it) => it.isPartial),
    };
    if (!name.endsWith("/")) return { ...entry, of: own[0], children: [] };
    const children = entriesOf(own, entry.path, depth + 1);
    const [only] = children;
    if (children.length > 1 || only.of) return { ...entry, children };
    return { ...only, name: name + only.name, depth, children: entriesOf(own, only.path, depth + 1) };
  });
}

/**
 * @param {Coverage} coverage
 * @param {boolean} isSearch A search lists the files that match, without their folders.
 */
function folderTable({ files }, isSearch) {
  /** @param {Entry} entry */
  const isOpen = ({ path, depth }) => recall(`folder ${path}`, files.length <= OPEN_FILES || depth === 0);
  /** @param {Entry} entry */
  const label = (entry) => {
    const { name, path, depth, of } = entry;
    const style = `margin-left: ${depth * 16}px`;
    const short = name.length > FOLDER_ROOM ? `…${name.slice(-FOLDER_ROOM).replace(/^[^/]*(?=\/.)/, "")}` : name;
    if (of) return link(toCode({ file: of.file, line: of.firstMissed ?? undefined }), { style, title: path }, short);
    const onclick = () => {
      remember(`folder ${path}`, !isOpen(entry));
      replace({});
    };
    const attributes = { id: `folder-${encodeURIComponent(path)}`, class: "folder", title: path, style, onclick };
    return h(
      "button",
      { ...attributes, "aria-expanded": String(isOpen(entry)) },
      `${isOpen(entry) ? "▾" : "▸"} ${short}`,
    );
  };
  /** @type {(tally: Tally, isLowerBound: boolean) => Child} */
  const cell = (tally, isLowerBound) =>
    tally[1] > 0 && [
      h("span", "faint", `${isLowerBound ? "≥" : ""}${grouped(tally[0])} of ${grouped(tally[1])}`),
      h("span", "cell", coveredText(tally, isLowerBound)),
      h("span", { class: "meter", style: `--part: ${(tally[0] / tally[1]) * 100}%` }),
    ];
  /** @type {(Column<Entry> | false)[]} */
  const columns = summedTallies(files).map(
    ([, total], at) =>
      total > 0 && [
        TALLY_TITLES[at],
        "number",
        ({ tallies, isPartial }) => cell(tallies[at], isPartial),
        // The least covered first.
        ({ tallies }) => (tallies[at][1] > 0 ? -tallies[at][0] / tallies[at][1] : null),
      ],
  );
  /** @type {(of: FileCoverage) => Entry} */
  const alone = (of) => {
    const { path } = tables.files[of.file];
    return { name: path, path, depth: 0, tallies: of.tallies, isPartial: of.isPartial, of, children: [] };
  };
  return table({
    id: "folders",
    noun: "file",
    columns: [["file", "wide", label, ({ name }) => name], ...columns],
    items: isSearch ? files.map(alone) : entriesOf(files),
    order: "file",
    words: ({ path }) => path,
    below: (entry) => (isOpen(entry) ? entry.children : []),
    limit: 1000,
  });
}

/** @type {View} */
export const coverageView = {
  name: "coverage",
  title: "Coverage",
  wholeProfile: true,
  hasData: () => hasChunk("coverage"),
  async finding() {
    /** @type {Coverage} */
    const { files, isLowerBound } = await chunk("coverage");
    const [lines] = summedTallies(files);
    return lines[1] > 0 && `${coveredText(lines, isLowerBound)} of ${counted(lines[1], "line")} ran.`;
  },
  async render({ state }) {
    /** @type {Coverage} */
    const coverage = await chunk("coverage");
    const { files, warnings, byRegions, isLowerBound } = coverage;
    const uncalled = files.flatMap(({ uncalled }) => uncalled.map((id) => ({ fn: functions[id] })));
    const uncalledTable = table({
      id: "uncalled",
      noun: "function",
      columns: [placeColumn((place) => place, 90)],
      items: uncalled,
      words: placeWords,
      limit: 20,
    });
    return sheet(
      "coverage",
      tiles(
        summedTallies(files).map(
          (tally, at) =>
            tally[1] > 0 && [`of ${grouped(tally[1])} ${TALLY_TITLES[at]}`, coveredText(tally, isLowerBound)],
        ),
      ),
      isLowerBound && note("Counting covered only a part of the run, so more may have run than is shown here."),
      warnings.map((warning) => note(warning)),
      card(
        `By folder and file, from ${byRegions ? "the compiler's counters" : "the machine code"}`,
        folderTable(coverage, state.search.trim() !== ""),
      ),
      uncalled.length > 0 && card(`Never called: ${counted(uncalled.length, "function")}`, uncalledTable),
    );
  },
};
