// A list that draws only the rows in sight, so that its length costs nothing.

import { fill, h } from "./dom.js";
import { isNewDrawing, restoreScroll } from "./memory.js";
import { mustShowPlace } from "./state.js";

/** @import { Child } from "./types.js" */

/**
 * @typedef {object} ListOptions
 * @property {string} id
 * @property {string} label
 * @property {"listbox" | "tree"} [role]
 * @property {number} [rowHeight]
 * @property {Child} head
 * @property {(index: number) => HTMLElement} row
 * @property {(index: number, byKey: boolean) => void} [onCursor]
 * @property {(index: number) => void} [onOpen] For Enter and a double click.
 * @property {(key: string, index: number) => boolean} [onKey] Says whether it used the key.
 */

const SPARE_ROWS = 4;

export class List {
  count = 0;
  cursor = -1;
  /** Browsers refuse to change the address as fast as a held key repeats, so that waits for its release. */
  isHeld = false;

  /** @param {ListOptions} options */
  constructor(options) {
    this.options = options;
    this.rowHeight = options.rowHeight ?? 24;
    this.rows = h("div", "rows");
    this.head = h("div", "row head", options.head);
    const { id, label, role = "listbox" } = options;
    const attributes = { id, role, class: "list", tabindex: 0, "aria-label": label };
    this.element = h("div", { ...attributes, style: `--row: ${this.rowHeight}px` }, this.head, this.rows);
    this.element.addEventListener("scroll", () => this.draw(false));
    this.element.addEventListener("keydown", (event) => this.press(event));
    for (const end of ["keyup", "blur"]) this.element.addEventListener(end, () => this.release());
    this.rows.addEventListener("click", (event) => this.click(event));
    this.first = -1;
    this.end = -1;
    new ResizeObserver(() => this.draw(false)).observe(this.element);
  }

  /**
   * @param {number} count
   * @param {number} cursor
   */
  reset(count, cursor) {
    this.count = count;
    this.cursor = cursor;
    this.rows.style.height = `${count * this.rowHeight}px`;
    this.draw(true);
  }

  /**
   * Scrolls to where the reader left it, unless a link has just led to the cursor and that is out of sight.
   * @param {string} key Names what the list shows.
   * @param {number} count
   * @param {number} cursor
   * @param {number} top The row to scroll to otherwise.
   */
  open(key, count, cursor, top = 0) {
    this.element.dataset.scroll = key;
    this.rows.style.height = `${count * this.rowHeight}px`;
    const wasSeen = restoreScroll(this.element);
    if (!wasSeen || (mustShowPlace() && cursor >= 0 && !this.isInSight(cursor)))
      this.element.scrollTo(0, top * this.rowHeight);
    this.reset(count, cursor);
  }

  /**
   * The same for a list that stays in the document, and whose cursor follows the selection.
   * @param {string} key
   * @param {number} count
   * @param {number} cursor
   */
  follow(key, count, cursor) {
    const isSame = key === this.element.dataset.scroll;
    const hasMoved = isSame ? cursor !== this.cursor : this.element.dataset.scroll === undefined;
    this.element.dataset.scroll = key;
    this.rows.style.height = `${count * this.rowHeight}px`;
    const wasSeen = isNewDrawing() && restoreScroll(this.element);
    if (!isSame && !wasSeen) this.element.scrollTop = 0;
    this.cursor = cursor;
    if (isSame) this.markCursor();
    else this.reset(count, cursor);
    if (cursor >= 0 && hasMoved && (!wasSeen || mustShowPlace())) this.reveal(cursor);
    else this.draw(false);
  }

  /** @param {number} index */
  isInSight(index) {
    const first = this.element.scrollTop / this.rowHeight;
    return index >= first && index <= first + this.room;
  }

  /**
   * Moves the cursor, with some rows around it in sight.
   * @param {number} index
   */
  jumpTo(index) {
    if (!this.isInSight(index)) this.element.scrollTop = (index - Math.floor(this.room * 0.4)) * this.rowHeight;
    this.moveTo(index, true);
  }

  /** How many rows are in sight. */
  get room() {
    return Math.floor(this.element.clientHeight / this.rowHeight) - 2;
  }

  /** @param {boolean} changed */
  draw(changed) {
    const first = Math.max(0, Math.floor(this.element.scrollTop / this.rowHeight) - SPARE_ROWS);
    const end = Math.min(
      this.count,
      first + Math.ceil((this.element.clientHeight || innerHeight) / this.rowHeight) + 2 * SPARE_ROWS,
    );
    if (!changed && first === this.first && end <= this.end) return;
    [this.first, this.end] = [first, end];
    const rows = [];
    for (let index = first; index < end; index++) {
      const row = this.options.row(index);
      row.classList.add("row");
      row.id = `${this.options.id}-${index}`;
      row.role = this.options.role === "tree" ? "treeitem" : "option";
      rows.push(row);
    }
    this.rows.style.paddingTop = `${first * this.rowHeight}px`;
    fill(this.rows, rows);
    this.markCursor();
  }

  markCursor() {
    for (const [at, row] of [...this.rows.children].entries())
      row.ariaSelected = String(this.first + at === this.cursor);
    this.element.setAttribute("aria-activedescendant", `${this.options.id}-${this.cursor}`);
  }

  /**
   * Scrolls no further than it must.
   * @param {number} index
   */
  reveal(index) {
    const top = index * this.rowHeight;
    const room = this.element.clientHeight - this.head.offsetHeight - this.rowHeight;
    this.element.scrollTop = Math.min(top, Math.max(this.element.scrollTop, top - room));
    this.draw(false);
  }

  /**
   * @param {number} index
   * @param {boolean} byKey
   */
  moveTo(index, byKey) {
    if (this.count === 0) return;
    this.cursor = Math.max(0, Math.min(this.count - 1, index));
    this.reveal(this.cursor);
    this.markCursor();
    if (!this.isHeld) this.options.onCursor?.(this.cursor, byKey);
  }

  release() {
    if (!this.isHeld) return;
    this.isHeld = false;
    this.moveTo(this.cursor, true);
  }

  /** @param {MouseEvent} event */
  click(event) {
    if (!(event.target instanceof Element) || event.target.closest("a, button")) return;
    const index = Math.floor((event.clientY - this.rows.getBoundingClientRect().top) / this.rowHeight);
    if (event.detail > 1) this.options.onOpen?.(index);
    else this.moveTo(index, false);
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    if (event.target !== this.element || event.altKey || event.ctrlKey || event.metaKey) return;
    const page = this.room;
    /** @type {Record<string, number>} */
    const steps = {
      ArrowDown: 1,
      j: 1,
      ArrowUp: -1,
      k: -1,
      PageDown: page,
      PageUp: -page,
      Home: -Infinity,
      End: Infinity,
    };
    this.isHeld = event.repeat && event.key in steps;
    if (event.key in steps) this.moveTo(this.cursor + steps[event.key], true);
    else if (this.cursor < 0) return;
    else if (event.key === "Enter") this.options.onOpen?.(this.cursor);
    else if (!this.options.onKey?.(event.key, this.cursor)) return;
    event.preventDefault();
  }
}
