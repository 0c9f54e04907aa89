// The list of functions on the left, and the heading for the one that is selected.

import { functionFigures } from "../cells.js";
import { fill, h } from "../dom.js";
import { counted, countText, grouped, shareText, weightText } from "../format.js";
import { link, nameOf, placeWords, whereText } from "../links.js";
import { List } from "../list.js";
import { functionsNamed, selecting, toCode } from "../place.js";
import { searchInput, searchNote } from "../search.js";
import { currentState, go, replace } from "../state.js";
import { arrangement } from "../table.js";

/** @import { Column } from "../table.js" */
/** @import { Amount, Context, Row } from "../types.js" */

/** In pixels: a column of figures, a character of a name, and the tag of an inlined function. */
const [FIGURE_WIDTH, CHARACTER_WIDTH, TAG_WIDTH] = [61, 7.1, 32];

/** It outlives the views beside it, and draws only the rows in sight. */
export class FunctionList {
  /** @type {Row[]} */
  rows = [];
  /** @type {Column<Row>[]} */
  figures = [];
  /** What `rows` were made for. */
  shown = "";

  constructor() {
    this.tally = h("span", { class: "faint", id: "tally" });
    this.toolbar = h("div", "toolbar", this.tally);
    this.empty = h("div");
    this.key = h("footer", "status faint", "Grey names are in system or standard libraries.");
    this.list = new List({
      id: "functions",
      label: "Functions",
      head: null,
      row: (index) => this.row(this.rows[index]),
      onCursor: (index, byKey) => (byKey ? replace : go)(selecting({ fn: this.rows[index].fn })),
      onOpen: (index) => go(toCode({ fn: this.rows[index].fn })),
    });
    this.list.element.append(this.empty);
    this.element = h("aside", "", this.toolbar, this.list.element, this.key);
    this.width = 0;
    searchInput.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== "ArrowDown") return;
      event.preventDefault();
      const selectFirst = () => {
        this.list.element.focus();
        this.list.moveTo(0, false);
      };
      if (!this.element.hidden) return selectFirst();
      // Other views have their own rows, and the overview only the first few of the list's.
      if (currentState().view) return document.querySelector(".stage tbody a")?.closest("a")?.focus();
      addEventListener("drawn", selectFirst, { once: true });
      go({ view: "calls" });
    });
    new ResizeObserver(() => {
      this.width = this.list.element.clientWidth;
      this.list.draw(true);
    }).observe(this.element);
  }

  /** @param {Row} row */
  row(row) {
    const pixels = this.width - FIGURE_WIDTH * this.figures.length - (row.fn.inlined ? TAG_WIDTH : 0) - 20;
    const name = nameOf(row.fn, Math.max(14, Math.floor(pixels / CHARACTER_WIDTH)), false);
    const tag = row.fn.inlined && h("i", { class: "tag", title: "inlined" }, "inl.");
    const hasNamesake = functionsNamed(row.fn.name).some(({ source }) => source?.[0] !== row.fn.source?.[0]);
    const cells = this.figures.map(([, , cell]) => cell(row));
    return h(
      "div",
      row.fn.system ? "system" : "",
      cells,
      h("span", "label", name, tag, hasNamesake && h("span", "where", whereText(row.fn))),
    );
  }

  /** @param {Context} context */
  show({ state, scope, metric, place }) {
    const sort = state.sort.split(",").find((entry) => entry.startsWith("functions:"));
    const wanted = JSON.stringify([scope.number, scope.span?.from, scope.span?.to, metric, sort, state.search]);
    if (wanted !== this.shown) {
      const { figures, order } = functionFigures(scope, metric);
      /** @type {Column<Row>} */
      const name = ["function", "wide", () => null, (row) => row.fn.name];
      const { columns, title, shown } = arrangement({
        id: "functions",
        columns: [...figures, name],
        items: scope.rows,
        order,
        words: placeWords,
      });
      [this.rows, this.figures, this.shown] = [shown, columns.slice(0, -1), wanted];
      fill(
        this.list.head,
        columns.map((column) => title(column, column === name ? "label" : "cell")),
      );
      fill(this.tally, state.search && `${grouped(shown.length)} of `, grouped(scope.rows.length));
      fill(this.empty, shown.length === 0 && searchNote("No function that ran matches"));
      this.key.hidden = !scope.rows.some(({ fn }) => fn.system);
    }
    this.width ||= this.list.element.clientWidth;
    const cursor = this.rows.findIndex((row) => row.fn === place.fn);
    this.list.follow(`functions ${wanted}`, this.rows.length, cursor);
  }
}

/** @param {Context} context */
export function functionHeading({ scope, place, state }) {
  const { fn } = place;
  if (!fn) {
    const [title, hint] = place.line ? ["No function", "None is known to hold this line."] : ["Whole program", ""];
    return h("header", "selected", h("h2", "", title), h("p", "faint", hint || "Select a function on the left."));
  }
  const { measure, stacks, isTimedAndSampled } = scope;
  const row = scope.rowOf.get(fn.id);
  const basis = isTimedAndSampled ? "timed " : "";
  /** @param {Amount} amount */
  const time = (amount) =>
    !!measure && `${weightText(measure.unit, amount[0])} ${amount[0] ? `(${shareText(measure, amount)})` : ""}`;
  const showsLines = state.view === "source" || state.view === "assembly";
  /** @type {[string, string | false][]} */
  const facts = row
    ? [
        [`${basis}self`, time(row.self)],
        ["on no line", showsLines && !!row.unplaced && !!fn.source && shareText(stacks?.measure ?? null, row.unplaced)],
        [`${basis}${scope.totalTitle}`, time(row.total)],
        ["system", row.system[0] > 0 && time(row.system)],
        ["calls", countText(row.calls)],
        ["instructions", countText(row.instructions)],
      ]
    : [];
  const absence = fn.inlined
    ? "It is inlined, and what ran of it counts for the functions that it is inlined into."
    : `Not among the ${counted(scope.rows.length, "function")} that were seen to run here.`;
  return h(
    "header",
    "selected",
    h(
      "h2",
      "",
      link(toCode({ fn }), { id: "selected" }, nameOf(fn, 70)),
      h("span", "where", whereText(fn)),
      state.fn &&
        link({ ...selecting({}), zoom: "", under: "" }, { class: "clear", title: "Select nothing (Esc)" }, "clear"),
    ),
    h(
      "p",
      { id: "facts" },
      facts.map(([label, text]) => text && h("span", "", h("span", "faint", `${label} `), text)),
      fn.neverRan ? h("span", "never", "never ran") : !row && h("span", "faint", absence),
      fn.uncounted && h("span", "faint", `Not counted: ${fn.uncounted}`),
    ),
  );
}
