// Coverage by folder and file.

import { chunk, hasChunk, tables } from "../data.js";
import { card, fill, h, note, tiles } from "../dom.js";
import { counted, grouped } from "../format.js";
import { link, placeText, toPlace } from "../links.js";
import { table } from "../table.js";

/** @import { View } from "../types.js" */
/** @typedef {[covered: number, total: number]} Tally */
/** @typedef {{file: number, tallies: Tally[], uncalled: [name: string, line: number][]}} FileCoverage */
/** @typedef {{byRegions: boolean, warnings: string[], files: FileCoverage[]}} Coverage */
/** @typedef {{name: string, tallies: Tally[], file?: number, children: Map<string, Folder>}} Folder */

const TALLY_TITLES = ["lines", "branch ways", "regions", "functions"];
/** Folders start closed where there are more files than this. */
const OPEN_FILES = 200;
const FOLDER_ROOM = 44;

/**
 * Rounded down, so that 100% means all.
 * @param {Tally} tally
 */
function coveredText([covered, total]) {
  return `${(Math.floor((covered * 1000) / total) / 10).toFixed(1)}%`;
}

/** @param {FileCoverage[]} files */
function folderTree(files) {
  /** @type {(name: string) => Folder} */
  const empty = (name) => ({ name, tallies: TALLY_TITLES.map(() => [0, 0]), children: new Map() });
  const root = empty("");
  for (const { file, tallies } of files) {
    const path = [root];
    for (const name of tables.files[file].path.split("/")) {
      const { children } = path[path.length - 1];
      const child = children.get(name) ?? empty(name);
      children.set(name, child);
      path.push(child);
    }
    path[path.length - 1].file = file;
    for (const folder of path) {
      folder.tallies = folder.tallies.map(([covered, total], at) => [covered + tallies[at][0], total + tallies[at][1]]);
    }
  }
  return root;
}

/**
 * A folder that holds only another shares its row.
 * @param {Folder} parent
 * @param {(folder: Folder, depth: number) => boolean} isOpen
 * @param {number} depth
 * @returns {{folder: Folder, name: string, depth: number}[]}
 */
function folderRows(parent, isOpen, depth) {
  return [...parent.children.values()].flatMap((folder) => {
    let name = folder.name;
    while (folder.children.size === 1) {
      const [only] = folder.children.values();
      if (only.file !== undefined) break;
      [folder, name] = [only, `${name}/${only.name}`];
    }
    return [{ folder, name, depth }, ...(isOpen(folder, depth) ? folderRows(folder, isOpen, depth + 1) : [])];
  });
}

/**
 * @param {Folder} root
 * @param {boolean} startOpen
 */
function folderTable(root, startOpen) {
  const element = h("div", { id: "folders" });
  /** @type {Map<Folder, boolean>} */
  const chosen = new Map();
  /** @type {(folder: Folder, depth: number) => boolean} */
  const isOpen = (folder, depth) => chosen.get(folder) ?? (startOpen || depth === 0);
  /** @param {{folder: Folder, name: string, depth: number}} row */
  const label = ({ folder, name, depth }) => {
    const style = `margin-left: ${depth * 16}px`;
    if (folder.file !== undefined) return link({ ...toPlace([folder.file, 0]), line: "", fn: "" }, { style }, name);
    const open = isOpen(folder, depth);
    const onclick = () => {
      chosen.set(folder, !open);
      draw();
      [...element.querySelectorAll("button")].find((button) => button.dataset.folder === `${depth} ${name}`)?.focus();
    };
    const short = name.length > FOLDER_ROOM ? `…${name.slice(-FOLDER_ROOM)}` : name;
    return h(
      "button",
      {
        class: "folder",
        title: name,
        style,
        onclick,
        "aria-expanded": String(open),
        "data-folder": `${depth} ${name}`,
      },
      `${open ? "▾" : "▸"} ${short}/`,
    );
  };
  /** @param {Tally} tally */
  const cell = (tally) => {
    const meter = h("span", { class: "meter", style: `--part: ${(tally[0] / tally[1]) * 100}%` });
    return (
      tally[1] > 0 && [
        h("span", "faint", `${grouped(tally[0])} of ${grouped(tally[1])}`),
        h("span", "cell", coveredText(tally)),
        meter,
      ]
    );
  };
  const draw = () => {
    /** @type {(import("../table.js").Column<ReturnType<typeof folderRows>[number]> | false)[]} */
    const columns = TALLY_TITLES.map(
      (title, at) => root.tallies[at][1] > 0 && [title, "number", (row) => cell(row.folder.tallies[at])],
    );
    fill(element, table([["file", "wide", label], ...columns], folderRows(root, isOpen, 0), 1000));
  };
  draw();
  return element;
}

/** @type {View} */
export const coverageView = {
  name: "coverage",
  title: "Coverage",
  wholeProfile: true,
  hasData: () => hasChunk("coverage"),
  async finding() {
    /** @type {Coverage} */
    const { files } = await chunk("coverage");
    const [lines] = folderTree(files).tallies;
    return lines[1] > 0 && `${coveredText(lines)} of ${counted(lines[1], "line")} ran.`;
  },
  async render() {
    /** @type {Coverage} */
    const { files, warnings, byRegions } = await chunk("coverage");
    const root = folderTree(files);
    const uncalled = files.flatMap(({ file, uncalled }) => uncalled.map(([name, line]) => ({ name, file, line })));
    const uncalledTable = table(
      [
        [
          "function",
          "wide",
          ({ name, file, line }) => link({ ...toPlace([file, line]), fn: "" }, { class: "name" }, name),
        ],
        ["", "number", ({ file, line }) => h("span", "where", placeText([file, line]))],
      ],
      uncalled,
      20,
    );
    return h(
      "div",
      "scroll",
      h(
        "div",
        "sheet",
        tiles(
          root.tallies.map(
            (tally, at) => tally[1] > 0 && [`of ${grouped(tally[1])} ${TALLY_TITLES[at]}`, coveredText(tally)],
          ),
        ),
        warnings.map((warning) => note(warning)),
        h(
          "div",
          "cards single",
          card(
            `By folder and file, from ${byRegions ? "the compiler's counters" : "the machine code"}`,
            folderTable(root, files.length <= OPEN_FILES),
          ),
          uncalled.length > 0 && card(`Never called: ${counted(uncalled.length, "function")}`, uncalledTable),
        ),
      ),
    );
  },
};
