// The locks that threads waited for, with the lines that waited and those that held them.

import { barCell } from "../cells.js";
import { chunk, hasChunk } from "../data.js";
import { card, h, note, nothing, sheet, tiles } from "../dom.js";
import { counted, duration, grouped } from "../format.js";
import { link, spotLink, spotWords, stackCell, whereLink } from "../links.js";
import { spotPlace } from "../place.js";
import { itemAt } from "../state.js";
import { table } from "../table.js";

/** @import { Column } from "../table.js" */
/** @import { Spot, View } from "../types.js" */

/**
 * As in `tallyprof waits --json`.
 * @typedef {{seconds: number, waits: number, unfinished: number, longest_seconds: number}} WaitFigures
 * @typedef {Spot & {seconds: number, stack: Spot[]}} WaitSite
 * @typedef {WaitFigures & {name: string, kind: string, instances: number, waiters: (WaitSite & WaitFigures)[],
 *   holders: WaitSite[], seconds_without_holder: number}} Awaited
 * @typedef {WaitFigures & {locks: Awaited[], others: Awaited[], lower_bounds: boolean}} Waits
 */

/**
 * @param {string} title
 * @param {number} whole The seconds that a full bar stands for.
 * @returns {Column<{seconds: number}>}
 */
function waitedColumn(title, whole) {
  return [title, "number", ({ seconds }) => barCell(seconds / whole, duration(seconds)), ({ seconds }) => seconds];
}

/** @type {Column<WaitFigures>[]} */
const WAIT_COLUMNS = [
  ["waits", "number", ({ waits }) => grouped(waits), ({ waits }) => waits],
  ["longest", "number", (it) => duration(it.longest_seconds), (it) => it.longest_seconds],
];

/**
 * @param {string} id
 * @param {Awaited[]} items
 * @param {Awaited[]} all Those that the address counts in.
 * @param {Awaited | undefined} chosen
 */
function awaitedTable(id, items, all, chosen) {
  /** @param {Awaited} row */
  const name = (row) => [
    row === chosen ? h("b", "", row.name) : link({ item: String(all.indexOf(row)) }, { class: "lock" }, row.name),
    row.instances > 1 && h("i", "tag", `×${grouped(row.instances)}`),
    whereLink(spotPlace(row.waiters[0] ?? {})),
  ];
  const whole = items.reduce((sum, { seconds }) => sum + seconds, 0);
  return table({
    id,
    noun: id === "locks" ? "lock" : "wait",
    columns: [
      waitedColumn("waited", whole),
      ...WAIT_COLUMNS,
      ["kind", "text", ({ kind }) => kind, ({ kind }) => kind],
      ["name", "wide", name, (row) => row.name],
    ],
    items,
    order: "waited",
    words: (row) => [row.name, row.kind, ...[...row.waiters, ...row.holders].map(spotWords)].join(" "),
    limit: 8,
  });
}

/**
 * @template {WaitSite} T
 * @param {string} id
 * @param {Awaited} awaited
 * @param {T[]} items
 * @param {Column<T>[]} columns
 */
function waitSiteTable(id, awaited, items, columns) {
  /** @param {T} site */
  const place = (site) => [
    h("div", "", spotLink(site)),
    site.stack.length > 1 && stackCell(site.stack.slice(1), `${id} ${awaited.name} ${items.indexOf(site)}`),
  ];
  return table({
    id,
    noun: "line",
    columns: [waitedColumn("waited", awaited.seconds), ...columns, ["function", "wide", place, (it) => it.function]],
    items,
    order: "waited",
    limit: 8,
  });
}

/**
 * @param {Awaited} awaited
 * @param {boolean} isLock
 */
function awaitedCards(awaited, isLock) {
  const { name, waiters, holders, unfinished, seconds_without_holder: unknown } = awaited;
  return h(
    "div",
    "cards",
    card(
      `Who waited: ${name}`,
      waitSiteTable("waiters", awaited, waiters, WAIT_COLUMNS),
      isLock && unfinished > 0 && note(`${counted(unfinished, "thread")} had not got it by the end.`),
    ),
    card(
      isLock ? "Who held it, at the line that let go" : "Who woke them",
      holders.length > 0 && waitSiteTable("holders", awaited, holders, []),
      unknown > 0 &&
        h("p", "faint", `For ${duration(unknown)} of the waiting, no ${isLock ? "release" : "wake"} was seen.`),
    ),
  );
}

/** @param {Waits} waits */
function noContention({ lower_bounds: isPartial }) {
  return isPartial
    ? "No wait for a lock was seen, but some may have been missed."
    : "No thread had to wait for a lock.";
}

/** @type {View} */
export const waitsView = {
  name: "waits",
  title: "Waits",
  wholeProfile: true,
  hasData: () => hasChunk("waits"),
  async finding() {
    /** @type {Waits} */
    const waits = await chunk("waits");
    if (waits.locks.length === 0) return noContention(waits);
    const least = waits.lower_bounds ? "at least " : "";
    return `threads waited ${least}${duration(waits.seconds)} for locks; the worst is ${waits.locks[0].name}.`;
  },
  async render({ state }) {
    /** @type {Waits} */
    const waits = await chunk("waits");
    const { locks, others } = waits;
    const all = [...locks, ...others];
    const chosen = itemAt(all, state.item) ?? locks.at(0);
    const isLock = chosen !== undefined && locks.includes(chosen);
    const least = waits.lower_bounds ? "≥" : "";
    return sheet(
      "waits",
      locks.length > 0 &&
        tiles([
          ["waited for locks, over all threads", least + duration(waits.seconds)],
          ["waits", least + grouped(waits.waits)],
          ["longest", duration(waits.longest_seconds)],
        ]),
      waits.lower_bounds && note("Some waits may have been missed; the overview says why."),
      card("Locks", locks.length > 0 ? awaitedTable("locks", locks, all, chosen) : nothing(noContention(waits))),
      isLock && awaitedCards(chosen, true),
      others.length > 0 &&
        card("Other waits, which are not contention", awaitedTable("other-waits", others, all, chosen)),
      chosen && !isLock && awaitedCards(chosen, false),
    );
  },
};
