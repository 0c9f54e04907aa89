// The one table: it sorts by any column, obeys the search, and keeps its order and its length through the history.

import { h } from "./dom.js";
import { counted, grouped } from "./format.js";
import { recall, remember } from "./memory.js";
import { matcher, searchNote } from "./search.js";
import { currentState, go, replace } from "./state.js";

/** @import { Child } from "./types.js" */

/**
 * A column with a `value` can be sorted: numbers largest first, and text from A. Unknown values go last.
 * @template T
 * @typedef {[title: string, kind: "number" | "text" | "wide", cell: (item: T) => Child,
 *   value?: (item: T) => number | string | null]} Column
 */

/**
 * @template T
 * @typedef {object} Table
 * @property {string} id Its own in the page.
 * @property {(Column<T> | false)[]} columns
 * @property {T[]} items
 * @property {string} [order] The title of the column that it is sorted by at first; without one, as the items are.
 * @property {string} [noun] What a row is.
 * @property {(item: T) => string} [words] What the search looks through; without it, the table is never narrowed.
 * @property {(item: T) => T[]} [below] The rows that are shown under a row, which are sorted among themselves.
 * @property {number} [limit] The rows that are shown at first.
 * @property {number} [tail] The last rows, which are shown as well.
 */

const MORE_ROWS = 500;

/**
 * The address holds `table:column` for each table that the reader sorted, with `-` before a reversed column.
 * @param {string} id
 * @param {string} otherwise
 */
export function orderOf(id, otherwise = "") {
  const entry = currentState()
    .sort.split(",")
    .find((entry) => entry.startsWith(`${id}:`));
  const chosen = entry ? entry.slice(id.length + 1) : otherwise;
  return { title: chosen.replace(/^-/, ""), isReversed: chosen.startsWith("-") };
}

/**
 * The order of a table, its column titles that change it, and the items that it then shows.
 * @template T
 * @param {Table<T>} table
 */
export function arrangement({ id, columns: wanted, items, order: usual, words }) {
  const columns = wanted.filter((column) => column !== false);
  /** @param {{title: string}} order */
  const sortValue = ({ title }) => columns.find((column) => column[0].replaceAll(",", "") === title)?.[3];
  const order = sortValue(orderOf(id, usual)) ? orderOf(id, usual) : { title: usual ?? "", isReversed: false };
  const value = sortValue(order);

  /** @param {T[]} items */
  const sorted = (items) => {
    if (!value) return items;
    const keyed = items.map((item) => ({ item, key: value(item) }));
    keyed.sort(({ key: a }, { key: b }) => {
      if (a === null || b === null) return Number(a === null) - Number(b === null);
      const rising = Number(a > b) - Number(a < b);
      return (typeof a === "string") === order.isReversed ? -rising : rising;
    });
    return keyed.map(({ item }) => item);
  };

  /**
   * @param {Column<T>} column
   * @param {string} [classes]
   */
  const title = ([text, , , value], classes) => {
    if (!value) return h("span", classes ?? "", text);
    const key = text.replaceAll(",", "");
    const isChosen = key === order.title;
    const onclick = () => {
      const others = currentState()
        .sort.split(",")
        .filter((entry) => entry && !entry.startsWith(`${id}:`));
      go({ sort: [...others, `${id}:${isChosen && !order.isReversed ? "-" : ""}${key}`].join(",") });
    };
    const attributes = {
      id: `sort-${id}-${key.replace(/\W+/g, "-")}`,
      class: classes,
      title: `Sort by ${text}`,
      onclick,
    };
    return h("button", attributes, text, isChosen && (order.isReversed ? " ▴" : " ▾"));
  };

  const { search } = currentState();
  const matches = matcher(search);
  const shown = sorted(words && search.trim() ? items.filter((item) => matches(words(item))) : items);
  return { columns, order, sorted, title, shown };
}

/**
 * @template T
 * @param {Table<T>} options
 */
export function table(options) {
  const { id, items, noun = "row", below, tail = 0 } = options;
  const { columns, sorted, title, shown } = arrangement(options);
  if (shown.length === 0 && items.length > 0) return h("div", { id }, searchNote(`No ${noun} matches`));
  /** @type {(item: T) => T[]} */
  const withThoseBelow = (item) => [item, ...sorted(below?.(item) ?? []).flatMap(withThoseBelow)];
  const rows = below ? shown.flatMap(withThoseBelow) : shown;
  const limit = recall(`length ${id}`, options.limit ?? 50);
  const hidden = Math.max(0, rows.length - limit - tail);
  /** @param {T} item */
  const row = (item) =>
    h(
      "tr",
      "",
      columns.map(([, kind, cell]) => h("td", kind, cell(item))),
    );
  const onclick = () => {
    remember(`length ${id}`, limit + MORE_ROWS);
    replace({});
  };
  const more = h("button", { id: `more-${id}`, class: "more", onclick }, `Show more: ${grouped(hidden)} left`);
  const head = columns.map((column) => h("th", column[1], title(column)));
  return h(
    "div",
    { id },
    h(
      "table",
      "",
      h("thead", "", h("tr", "", head)),
      h(
        "tbody",
        "",
        rows.slice(0, limit).map(row),
        hidden > 0 && h("tr", "left-out", h("td", { colspan: columns.length }, more)),
        rows.slice(limit + hidden).map(row),
      ),
    ),
    shown.length < items.length &&
      searchNote(`Showing ${grouped(shown.length)} of ${counted(items.length, noun)}, for`),
  );
}
