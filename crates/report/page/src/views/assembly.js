// The selected function's instructions, under the lines that they came from.

import {
  chunk,
  costliest,
  functionNamed,
  functions,
  hasChunk,
  isCount,
  lineIndex,
  loadScope,
  sourceText,
  tables,
} from "../data.js";
import { h, nothing, onMount } from "../dom.js";
import { compact, shareText } from "../format.js";
import { highlighted } from "../highlight.js";
import { functionLink, link, placeText, selecting, toPlace } from "../links.js";
import { List } from "../list.js";
import { go } from "../state.js";
import { branchRatio, CODE_ROW_HEIGHT, heatStyle, runCount, styleAsCode } from "./source.js";

/** @import { Context, Fn, Place, View } from "../types.js" */

/**
 * A column for each field of `tallyprof annotate --asm --json`.
 * @typedef {Record<"file" | "line" | "count" | "self" | "total" | "taken" | "not_taken", (number | null)[]> & {
 *   address: string[], text: string[], targets: {name: string, calls: number | null}[][]}} Code
 */

const TARGETS_BESIDE = 4;

/** @param {Code["targets"][number]} targets */
function targetLinks(targets) {
  const links = targets.slice(0, TARGETS_BESIDE).map(({ name, calls }) => {
    const fn = functionNamed(name);
    const label = fn && hasChunk(`code-${fn.id}`) ? link(selecting(fn), {}, name) : fn ? functionLink(fn) : name;
    return ["  → ", label, targets.length > 1 && h("span", "faint", ` ${compact(calls)}`)];
  });
  return [links, targets.length > TARGETS_BESIDE && `  and ${targets.length - TARGETS_BESIDE} more`];
}

/**
 * @param {Context} context
 * @param {Fn} fn
 */
async function assemblyPane({ metric }, fn) {
  /** @type {Code} */
  const code = await chunk(`code-${fn.id}`);
  const { measure } = await lineIndex(await loadScope(0));
  const files = [...new Set(code.file)].filter((file) => file !== null);
  const texts = new Map(
    await Promise.all(files.map(async (file) => /** @type {const} */ ([file, await sourceText(file)]))),
  );
  /** @type {(number | Place)[]} */
  const rows = [];
  for (const [at, file] of code.file.entries()) {
    const line = code.line[at];
    if (file !== null && line !== null && (file !== code.file[at - 1] || line !== code.line[at - 1]))
      rows.push([file, line]);
    rows.push(at);
  }
  const costs = (isCount(metric) || !code.self.some(Boolean) ? code.count : code.self).map((cost) => cost ?? 0);
  const most = costs.reduce((most, cost) => Math.max(most, cost), 0);
  const hasCounts = code.count.some((count) => count !== null);
  const byAddress = new Map(code.address.map((address, at) => [address, at]));
  /** @param {number} at */
  const jumpTarget = (at) => byAddress.get(/^j\w+\s+0x(\w+)$/.exec(code.text[at])?.[1] ?? "");
  /** @param {number} index */
  const follow = (index) => {
    const row = rows[index];
    if (typeof row !== "number") return go(toPlace(row));
    const target = jumpTarget(row);
    if (target !== undefined) list.moveTo(rows.indexOf(target), true);
  };
  /** @param {number} index */
  const row = (index) => {
    const at = rows[index];
    if (typeof at !== "number") {
      const text = highlighted(texts.get(at[0]) ?? [], at[1] - 1);
      return h(
        "div",
        "origin",
        link(toPlace(at), { class: "where", tabindex: "-1" }, placeText(at)),
        h("code", "label", text),
      );
    }
    const [self, total, taken, notTaken] = [
      code.self[at] ?? 0,
      code.total[at] ?? 0,
      code.taken[at],
      code.not_taken[at],
    ];
    // Every sample weighs about the same, which tells how many there were.
    const samples = (/** @type {number} */ weight) =>
      measure ? Math.round((weight / measure.whole[0]) * measure.whole[1]) : 0;
    const target = jumpTarget(at);
    return h(
      "div",
      {
        class: code.count[at] === 0 && "unreached",
        "data-address": code.address[at],
        style: heatStyle(costs[at], most),
      },
      measure && [
        h("span", "cell self", shareText(measure, [self, samples(self)])),
        h("span", "cell faint", total > self && shareText(measure, [total, samples(total)])),
      ],
      hasCounts && [
        runCount(code.count[at]),
        h("span", "ratios", !!(taken || notTaken) && branchRatio([null, taken, notTaken])),
      ],
      h("span", "cell line address", code.address[at]),
      h(
        "code",
        "label",
        code.text[at],
        target !== undefined &&
          h(
            "button",
            { class: "jump", tabindex: -1, title: "Follow the jump", onclick: () => follow(index) },
            target > at ? "↓" : "↑",
          ),
        targetLinks(code.targets[at]),
      ),
    );
  };
  const head = [
    measure && [h("span", "cell", "self"), h("span", "cell", "total")],
    hasCounts && [h("span", "cell count", "count"), h("span", "ratios", "taken")],
    h("span", "cell line address", "address"),
  ];
  /** @type {List} */
  const list = new List({ id: "assembly", label: "Assembly", rowHeight: CODE_ROW_HEIGHT, head, row, onOpen: follow });
  styleAsCode(list, code.count);
  onMount(() => {
    const hottest = rows.indexOf(costs.indexOf(most));
    list.reset(rows.length, hottest, hottest - Math.floor(list.room / 2));
  });
  return [
    list.element,
    measure &&
      h(
        "footer",
        "status faint",
        "A sample often lands just after the instruction that was slow.",
        !isCount(metric) && metric !== tables.scopes[0].metric && ` The shares here are of ${tables.scopes[0].metric}.`,
      ),
  ];
}

/** @type {View} */
export const assemblyView = {
  name: "assembly",
  title: "Assembly",
  withFunctions: true,
  wholeProfile: true,
  hasData: () => document.querySelector("script[id^=chunk-code-]") !== null,
  fallback: ({ scope, metric }) => costliest(scope, metric).find((row) => hasChunk(`code-${row.fn.id}`))?.fn,
  render(context) {
    const fn = context.selected;
    if (fn && hasChunk(`code-${fn.id}`)) return assemblyPane(context, fn);
    if (!fn?.inlined)
      return nothing("This function's machine code is not in the page; the overview says what was left out.");
    const holders = context.scope.arcs.filter(([, callee, kind]) => callee === fn.id && kind === 1);
    const links = holders.map(([caller]) => [h("br"), link(selecting(functions[caller]), {}, functions[caller].name)]);
    return nothing("Inlined code has no instructions of its own. They are part of:", links);
  },
};
