// The selected function's instructions, under the lines that they came from.

import {
  branchRatio,
  CODE_ROW_HEIGHT,
  findBox,
  heatStyle,
  isFound,
  neverRanButtons,
  runCount,
  styleAsCode,
} from "../code.js";
import {
  chunk,
  fileLines,
  firstToShow,
  functions,
  hasChunk,
  isCount,
  lineIndex,
  loadScope,
  sourceText,
  tables,
} from "../data.js";
import { h, menu, note, nothing, onMount } from "../dom.js";
import { atLeast, compact, countText, shareText } from "../format.js";
import { highlighted } from "../highlight.js";
import { codeLink, lineText, link, selectLink } from "../links.js";
import { List } from "../list.js";
import { shortName } from "../names.js";
import { extentOf, functionsNamed, selecting } from "../place.js";
import { scopeWithin } from "../span.js";
import { go } from "../state.js";

/** @import { Context, Count, Fn, Place, SourceLine, SpanFigures, View } from "../types.js" */

/**
 * A column for each field of `tallyprof annotate --asm --json`.
 * @typedef {Record<"file" | "line" | "self" | "total", (number | null)[]> & Record<"count" | "taken" | "not_taken",
 *   Count[]> & {address: string[], text: string[], targets: {name: string, calls: Count}[][]}} Code
 */

const TARGETS_BESIDE = 4;

/** @param {Fn | undefined} fn */
function hasCode(fn) {
  return hasChunk(`code-${fn?.id}`);
}

/**
 * @param {Code["targets"][number]} targets
 * @param {Set<number>} callees They tell namesakes apart.
 */
function targetLinks(targets, callees) {
  const links = targets.slice(0, TARGETS_BESIDE).map(({ name, calls }) => {
    const namesakes = functionsNamed(name).filter(({ inlined }) => !inlined);
    const fn = namesakes.find(({ id }) => callees.has(id)) ?? (namesakes.length === 1 ? namesakes[0] : undefined);
    const label = fn && hasCode(fn) ? selectLink(fn) : (codeLink({ fn }) ?? shortName(name, 60));
    return ["  → ", label, targets.length > 1 && h("span", "faint", ` ${countText(calls, compact)}`)];
  });
  return [links, targets.length > TARGETS_BESIDE && `  and ${targets.length - TARGETS_BESIDE} more`];
}

/**
 * The functions whose machine code holds a place, likeliest first, and the address that its samples point to.
 * @param {Place} place
 */
async function holdersOf({ fn, file, line, instruction }) {
  const source = file ?? fn?.source?.[0];
  const { lines } = source === undefined ? { lines: new Map() } : await fileLines({ number: 0 }, source);
  const extent = source === undefined ? undefined : extentOf(fn, source);
  const ofFunction = [...lines.values()].filter(
    ({ number }) => extent && number >= extent.start && number < extent.end,
  );
  const own = lines.get(line ?? 0);
  const copied = fn?.inlined || fn?.hasCopies ? ofFunction.sort((a, b) => b.total[0] - a.total[0]) : [];
  const ofLines = own?.holders.length ? [own] : copied;
  /** @type {Fn[]} */
  const found = ofLines.flatMap(({ holders }) => holders).map((id) => functions[id]);
  const isItsOwn = fn && !fn.inlined && (found.length === 0 || (!fn.hasCopies && found.includes(fn)));
  const holders = [...new Set([instruction?.holder, isItsOwn ? fn : undefined, ...found])].filter((it) => !!it);
  return { holders, sampled: holders[0] === found[0] ? ofLines[0]?.address : undefined };
}

/**
 * The instruction to start at: the place's own, or the costliest of its line, of its function's lines, or of all.
 * @param {Code} code
 * @param {number[]} costs
 * @param {Place} place
 * @param {string | null | undefined} sampled An address where a line that has only inlined code spent its time.
 */
function startingInstruction(code, costs, { fn, file, line, instruction }, sampled) {
  const all = [...code.address.keys()];
  /** @param {number[]} some */
  const heaviest = (some) => some.reduce((best, at) => (costs[at] > costs[best] ? at : best), some[0] ?? -1);
  const extent = fn?.inlined && fn.source ? extentOf(fn, fn.source[0]) : undefined;
  /** @param {number} at */
  const isInlinedText = (at) =>
    extent &&
    code.file[at] === fn?.source?.[0] &&
    (code.line[at] ?? 0) >= extent.start &&
    (code.line[at] ?? 0) < extent.end;
  // A caller's address is the last byte of its call.
  const distance = (/** @type {number} */ at) =>
    Number.parseInt(sampled ?? "", 16) - Number.parseInt(code.address[at], 16);
  const exact = [
    code.address.indexOf(instruction?.address ?? ""),
    heaviest(all.filter((at) => code.file[at] === file && code.line[at] === line)),
    all.findLast((at) => distance(at) >= 0 && distance(at) < 16) ?? -1,
  ].find((at) => at >= 0);
  const near = all.find((at) => line && code.file[at] === file && (code.line[at] ?? 0) > line);
  const start = exact ?? near ?? [heaviest(all.filter(isInlinedText)), heaviest(all)].find((at) => at >= 0) ?? 0;
  return { start, lacksLine: exact === undefined && line !== undefined && line !== fn?.source?.[1] };
}

/**
 * With the times of a span, if there is one, and then without counts.
 * @param {Code} code
 * @param {ReturnType<SpanFigures["addresses"]>} [times]
 * @returns {Code}
 */
function codeWithin(code, times) {
  if (!times) return code;
  const starts = code.address.map((address) => Number.parseInt(address, 16));
  const [self, total] = [times.self, times.total].map((amounts) => {
    const weights = starts.map(() => 0);
    for (const [text, [weight]] of amounts) {
      // A caller's address is the last byte of its call.
      const address = Number.parseInt(text, 16);
      const at = starts.findLastIndex((start) => start <= address && address < start + 16);
      if (at >= 0) weights[at] += weight;
    }
    return weights;
  });
  const [unknown, targets] = [
    starts.map(() => null),
    code.targets.map((all) => all.map((it) => ({ ...it, calls: null }))),
  ];
  return { ...code, self, total, count: unknown, taken: unknown, not_taken: unknown, targets };
}

/**
 * @param {Context} context
 * @param {Fn} holder
 * @param {Fn[]} holders
 * @param {string | null | undefined} sampled
 */
async function assemblyPane(context, holder, holders, sampled) {
  const { metric, place, scope } = context;
  const whole = scope.span ? await scopeWithin(await loadScope(0), scope.span) : await loadScope(0);
  const code = codeWithin(await chunk(`code-${holder.id}`), whole.span?.addresses(holder.id));
  const { measure } = await lineIndex(whole);
  const callees = new Set(whole.arcs.filter(([caller]) => caller === holder.id).map(([, callee]) => callee));
  const files = [...new Set(code.file)].filter((file) => file !== null);
  const texts = new Map(
    await Promise.all(files.map(async (file) => /** @type {const} */ ([file, await sourceText(file)]))),
  );
  /** @type {(number | SourceLine)[]} */
  const rows = [];
  for (const [at, file] of code.file.entries()) {
    const line = code.line[at];
    if (file !== null && line !== null && (file !== code.file[at - 1] || line !== code.line[at - 1]))
      rows.push([file, line]);
    rows.push(at);
  }
  const counts = code.count.map((count) => atLeast(count) ?? 0);
  const costs = isCount(metric) || !code.self.some(Boolean) ? counts : code.self.map((cost) => cost ?? 0);
  const most = costs.reduce((most, cost) => Math.max(most, cost), 0);
  const hasCounts = code.count.some((count) => count !== null);
  const byAddress = new Map(code.address.map((address, at) => [address, at]));
  /** @param {number} at */
  const jumpTarget = (at) => byAddress.get(/^j\w+\s+0x(\w+)$/.exec(code.text[at])?.[1] ?? "");
  /**
   * A row of source stands for the instruction below it.
   * @param {number} index
   * @returns {Place}
   */
  const placeAt = (index) => {
    const at = Number(typeof rows[index] === "number" ? rows[index] : rows[index + 1]);
    const instruction = { holder, address: code.address[at] };
    return { fn: place.fn, file: code.file[at] ?? undefined, line: code.line[at] ?? undefined, instruction };
  };
  /** @param {number} index */
  const textAt = (index) => {
    const at = rows[index];
    if (typeof at !== "number") return texts.get(at[0])?.[at[1] - 1] ?? "";
    return `${code.address[at]} ${code.text[at].replace(/\s+/, " ")} ${code.targets[at].map(({ name }) => name).join(" ")}`;
  };
  /** @param {number} index */
  const follow = (index) => {
    const at = rows[index];
    const target = typeof at === "number" ? jumpTarget(at) : undefined;
    if (target !== undefined) go(selecting(placeAt(rows.indexOf(target))));
    else if (placeAt(index).line) go({ ...selecting(placeAt(index)), view: "source" });
  };
  /** @param {number} index */
  const row = (index) => {
    const at = rows[index];
    const found = isFound(textAt(index)) ? "found" : "";
    if (typeof at !== "number") {
      const attributes = { class: "where", tabindex: "-1", title: tables.files[at[0]].path };
      return h(
        "div",
        `origin ${found}`,
        link({ ...selecting(placeAt(index)), view: "source" }, attributes, lineText(...at)),
        h("code", "label", highlighted(texts.get(at[0]) ?? [], at[1] - 1)),
      );
    }
    const [self, total] = [code.self[at] ?? 0, code.total[at] ?? 0];
    const [taken, notTaken] = [code.taken[at], code.not_taken[at]];
    // Every sample weighs about the same, which tells how many there were, and their part of the doubt.
    const share = (/** @type {number} */ weight) => {
      const [whole, samples, doubt] = measure?.whole ?? [1, 0, 0];
      return shareText(measure, [weight, Math.round((weight / whole) * samples), (weight / whole) * doubt]);
    };
    const target = jumpTarget(at);
    return h(
      "div",
      {
        class: `${code.count[at] === 0 ? "unreached" : ""} ${found}`,
        "data-address": code.address[at],
        style: heatStyle(costs[at], most),
      },
      measure && [h("span", "cell self", share(self)), h("span", "cell faint", total > self && share(total))],
      hasCounts && [
        runCount(code.count[at]),
        h("span", "ratios single", !!(taken || notTaken) && branchRatio([null, taken, notTaken])),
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
        targetLinks(code.targets[at], callees),
      ),
    );
  };
  const list = new List({
    id: "assembly",
    label: "Assembly",
    rowHeight: CODE_ROW_HEIGHT,
    head: [
      measure && [h("span", "cell", "self"), h("span", "cell", "total")],
      hasCounts && [h("span", "cell count", "count"), h("span", "ratios single", "taken")],
      h("span", "cell line address", "address"),
    ],
    row,
    onCursor: (index) => context.moveTo(placeAt(index)),
    onOpen: follow,
  });
  styleAsCode(
    list,
    counts.reduce((most, count) => Math.max(most, count), 0),
  );
  const { start, lacksLine } = startingInstruction(code, costs, place, sampled);
  const cursor = rows.indexOf(start);
  onMount(() => list.open(`assembly ${holder.id}`, rows.length, cursor, cursor - Math.floor(list.room / 2)));

  /** @type {[string, string][]} */
  const choices = holders.map(({ id, name }) => [String(id), shortName(name, 60)]);
  /** @param {string} id */
  const chooseHolder = (id) =>
    go(selecting({ ...place, instruction: { holder: functions[Number(id)], address: "-" } }));
  const neverRan = neverRanButtons(
    list,
    rows.map((at) => (typeof at === "number" ? code.count[at] : undefined)),
  );
  return [
    h(
      "div",
      "toolbar",
      (holder !== place.fn || holders.length > 1) &&
        menu("holder", "In the code of", choices, String(holder.id), chooseHolder),
      neverRan,
      findBox(list, rows.length, textAt),
    ),
    lacksLine && note(`Line ${place.line} has no instructions of its own here.`),
    list.element,
    measure &&
      h(
        "footer",
        "status faint",
        "Shares are sampled, and a sample often lands just after the instruction that was slow.",
        !isCount(metric) && metric !== tables.scopes[0].metric && ` The shares here are of ${tables.scopes[0].metric}.`,
      ),
  ];
}

/** @param {Fn} fn */
function whyNoCode(fn) {
  if (fn.neverRan) return "This function never ran, and the page has the machine code only of those that did.";
  if (fn.inlined) return "This function is inlined, and none of its code was seen to run.";
  const reason = fn.module === null ? "it is in no file" : tables.modules[fn.module].noCode;
  if (reason) return `The machine code of ${shortName(fn.name, 60)} is not here: ${reason}.`;
  return `The machine code of ${shortName(fn.name, 60)} is left out to keep the page small; --all keeps it.`;
}

/** @type {View} */
export const assemblyView = {
  name: "assembly",
  title: "Assembly",
  followsSpan: true,
  withFunctions: true,
  wholeProfile: true,
  hasData: () => document.querySelector("script[id^=chunk-code-]") !== null,
  async complete({ place, scope, metric }) {
    if (place.fn) return place;
    const [holder] = (await holdersOf(place)).holders;
    if (holder) return { ...place, fn: holder };
    return { fn: firstToShow(scope, metric, (fn) => hasCode(fn) || (fn.inlined && fn.source !== null)) };
  },
  async render(context) {
    const { fn } = context.place;
    const { holders, sampled } = await holdersOf(context.place);
    const shown = holders.filter(hasCode);
    if (shown.length > 0) return assemblyPane(context, shown[0], shown, shown[0] === holders[0] ? sampled : undefined);
    return nothing(fn ? whyNoCode(holders[0] ?? fn) : "Select a function on the left.");
  },
};
