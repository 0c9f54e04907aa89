// The list of functions on the left, and the heading for the one that is selected.

import { isCount } from "../data.js";
import { fill, h } from "../dom.js";
import { compact, counted, grouped, shareText, weightText } from "../format.js";
import { link, nameOf, selecting, toCode, whereText } from "../links.js";
import { List } from "../list.js";
import { amend, currentState, go, replace } from "../state.js";
import { barCell, callsText, countCell, shareCell } from "../table.js";

/** @import { Child, Context, Fn, Row } from "../types.js" */

/** @type {Map<string, (a: Row, b: Row) => number>} */
const ORDERS = new Map([
  ["self", (a, b) => b.self[0] - a.self[0] || b.total[0] - a.total[0]],
  ["total", (a, b) => b.total[0] - a.total[0]],
  ["calls", (a, b) => (b.calls ?? b.seen) - (a.calls ?? a.seen)],
  ["instructions", (a, b) => (b.instructions ?? -1) - (a.instructions ?? -1)],
  ["name", (a, b) => Number(a.fn.name > b.fn.name) - Number(a.fn.name < b.fn.name)],
]);

/**
 * Whether a function has every word of the search in its names or its place, whatever the case.
 * @param {string} search
 * @returns {(fn: Fn) => boolean}
 */
export function matcher(search) {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  return (fn) => words.every((word) => `${fn.name}${fn.aliases} ${whereText(fn)}`.toLowerCase().includes(word));
}

/** It outlives the views beside it, and so keeps its place. */
export class FunctionList {
  /** @type {Row[]} */
  rows = [];
  /** @type {Context | undefined} */
  context;
  /** @type {[key: string, title: string, cell: (row: Row) => Child][]} */
  columns = [];
  shown = "";
  width = 0;

  constructor() {
    this.search = h("input", {
      id: "search",
      type: "search",
      placeholder: "Search functions  ( / )",
      "aria-label": "Search functions",
      autocomplete: "off",
      spellcheck: "false",
    });
    this.tally = h("span", { class: "faint", id: "tally" });
    this.list = new List({
      id: "functions",
      label: "Functions",
      head: null,
      row: (index) => {
        const row = this.rows[index];
        const room = Math.max(16, Math.floor((this.width - 70 * this.columns.length - (row.fn.inlined ? 60 : 10)) / 7));
        const cells = this.columns.map(([, , cell]) => cell(row));
        return h("div", row.fn.system ? "system" : "", cells, h("span", "label", nameOf(row.fn, room)));
      },
      onCursor: (index, byKey) => (byKey ? replace : go)(selecting(this.rows[index].fn)),
      onOpen: (index) => go(toCode(this.rows[index].fn)),
    });
    this.search.addEventListener("input", () => {
      amend({ search: this.search.value });
      if (this.context) this.show({ ...this.context, state: currentState() });
      dispatchEvent(new Event("searched"));
    });
    this.search.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== "ArrowDown") return;
      event.preventDefault();
      this.list.element.focus();
      this.list.moveTo(0, false);
    });
    this.element = h("aside", "", h("div", "toolbar", this.search, this.tally), this.list.element);
    new ResizeObserver(() => {
      this.width = this.element.clientWidth;
      this.list.draw(true);
    }).observe(this.element);
  }

  /** @param {Context} context */
  show(context) {
    const { state, scope, metric, selected } = context;
    const sort = ORDERS.has(state.sort.replace("-", "")) ? state.sort : isCount(metric) ? metric : "self";
    const wanted = JSON.stringify([scope.number, metric, sort, state.search]);
    const isNew = wanted !== this.shown;
    if (isNew) {
      const matches = matcher(state.search);
      this.rows = scope.rows.filter((row) => matches(row.fn));
      this.rows.sort(ORDERS.get(sort.replace("-", "")));
      if (sort.startsWith("-")) this.rows.reverse();
      this.setColumns(context, sort);
      if (this.search.value !== state.search) this.search.value = state.search;
      fill(this.tally, state.search && `${grouped(this.rows.length)} of `, grouped(scope.rows.length));
      this.list.element.scrollTop = 0;
    }
    this.width ||= this.element.clientWidth;
    const cursor = this.rows.findIndex((row) => row.fn === selected);
    if (isNew) this.list.reset(this.rows.length, cursor);
    const hasMoved = cursor !== this.list.cursor;
    this.list.cursor = cursor;
    this.list.markCursor();
    if (cursor >= 0 && (isNew ? selected !== this.context?.selected : hasMoved)) this.list.reveal(cursor);
    [this.shown, this.context] = [wanted, context];
  }

  /**
   * @param {Context} context
   * @param {string} sort
   */
  setColumns({ scope, metric }, sort) {
    const { measure, instructions, calls } = scope;
    this.columns = [];
    if (metric === "instructions") {
      this.columns.push(["instructions", "instrs", (row) => countCell(row.instructions, instructions ?? 0)]);
    }
    if (measure) this.columns.push(["self", "self", (row) => shareCell(measure, row.self)]);
    if (measure && metric !== "instructions") {
      this.columns.push(["total", scope.totalTitle, (row) => shareCell(measure, row.total)]);
    }
    if (calls !== null) {
      /** @param {Row} row */
      const part = (row) => (metric === "calls" ? (row.calls ?? 0) / calls : 0);
      this.columns.push([
        "calls",
        "calls",
        (row) => barCell(part(row), callsText(row, compact), callsText(row, grouped)),
      ]);
    }
    const titles = [...this.columns, /** @type {const} */ (["name", "function"])].map(([key, title]) => {
      const arrow = sort === key ? " ▾" : sort === `-${key}` ? " ▴" : "";
      const onclick = () => go({ sort: sort === key ? `-${key}` : key });
      return h("button", { id: `sort-${key}`, class: key === "name" ? "label" : "cell", onclick }, title + arrow);
    });
    fill(this.list.head, titles);
  }
}

/** @param {Context} context */
export function functionHeading({ scope, selected, state }) {
  if (!selected) {
    return h("header", "selected", h("h2", "", "Whole program"), h("p", "faint", "Select a function on the left."));
  }
  const { measure } = scope;
  const row = scope.rowOf.get(selected.id);
  /** @type {[string, string | false][]} */
  const facts = [];
  if (row) {
    /** @param {Row["self"]} amount */
    const time = (amount) =>
      !!measure && `${weightText(measure.unit, amount[0])} ${amount[0] ? `(${shareText(measure, amount)})` : ""}`;
    facts.push(["self", time(row.self)], [scope.totalTitle, time(row.total)]);
    facts.push(["system", row.system[0] > 0 && time(row.system)]);
    facts.push(["calls", callsText(row, grouped)], ["instructions", grouped(row.instructions)]);
  }
  const known = facts.filter(([, text]) => text);
  return h(
    "header",
    "selected",
    h(
      "h2",
      "",
      link(toCode(selected), { id: "selected" }, nameOf(selected, 90)),
      h("span", "where", whereText(selected)),
      state.fn && link({ fn: "", zoom: "" }, { class: "clear", title: "Select nothing (Esc)" }, "clear"),
    ),
    h(
      "p",
      { id: "facts" },
      known.map(([label, text]) => h("span", "", h("span", "faint", `${label} `), text)),
      !row && h("span", "faint", `Not among the ${counted(scope.rows.length, "function")} that ran here.`),
      selected.uncounted && h("span", "faint", `Not counted: ${selected.uncounted}`),
    ),
  );
}
