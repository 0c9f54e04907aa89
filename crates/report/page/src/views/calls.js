// The selected function's descendants and callers, with recursion folded.

import { countCell, shareCell } from "../cells.js";
import { functions, isCount, SMALL_PATHS } from "../data.js";
import { checkbox, h, note, nothing, onMount, scroller } from "../dom.js";
import { link, nameOf, whereLink } from "../links.js";
import { List } from "../list.js";
import { recall, remember } from "../memory.js";
import { shortName } from "../names.js";
import { selecting, toCode } from "../place.js";
import { go, numbersIn } from "../state.js";
import { buildTree } from "../tree.js";
import { arcTables } from "./graph.js";

/** @import { Context, Count, Fn, Measure, Scope, TreeNode, View } from "../types.js" */
/** @typedef {[row: number, open: boolean, deeply: boolean]} Twist A row that the reader opened or closed. */

/** At first the heaviest nodes are open, for as long as they hold this much of the tree and the rows are few. */
const OPEN_SHARE = 0.03;
const OPEN_ROWS = 40;

/** @param {TreeNode} top */
function heaviestNodes(top) {
  const open = new Set([top]);
  const waiting = [...top.children];
  for (let rows = waiting.length; waiting.length > 0; ) {
    const node = waiting.sort((a, b) => a.total[0] - b.total[0]).pop();
    if (!node || node.total[0] < top.total[0] * OPEN_SHARE || (rows > OPEN_ROWS && node.parent !== top)) break;
    open.add(node);
    rows += node.children.length;
    for (const child of node.children) waiting.push(child);
  }
  return open;
}

/**
 * @param {TreeNode} top
 * @param {Set<TreeNode>} open
 */
function visibleNodes(top, open) {
  const rows = [];
  const waiting = top.children.map((node) => ({ node, depth: 0 })).reverse();
  for (let row = waiting.pop(); row; row = waiting.pop()) {
    rows.push(row);
    if (!open.has(row.node)) continue;
    for (const node of row.node.children.toReversed()) waiting.push({ node, depth: row.depth + 1 });
  }
  return rows;
}

/**
 * @param {number[]} ignored
 * @param {Fn} fn
 */
function togglingRecursion(ignored, { identity }) {
  return {
    ignore: (ignored.includes(identity) ? ignored.filter((id) => id !== identity) : [...ignored, identity]).join("."),
  };
}

/**
 * The calls that link a row to the one above it, on whatever path they were made.
 * @param {Scope} scope
 * @param {boolean} callers
 * @returns {(node: TreeNode) => Count}
 */
function callsOfNodes({ arcs, rowOf }, callers) {
  const calls = new Map(arcs.map((arc) => [`${arc[0]} ${arc[1]}`, arc[3]]));
  return (node) => {
    if (!node.parent?.parent) return rowOf.get(node.fn.id)?.calls ?? null;
    const [caller, callee] = callers ? [node, node.parent] : [node.parent, node];
    return calls.get(`${caller.fn.id} ${callee.fn.id}`) ?? null;
  };
}

/**
 * @param {Context} context
 * @param {"Descendants" | "Callers"} title
 * @param {TreeNode} top
 * @param {Measure} measure
 */
function treePane({ scope, state, place }, title, top, measure) {
  const withSelf = title === "Descendants";
  const ignored = numbersIn(state.ignore);
  const key = [title, scope.number, place.fn?.id, state.unfold, state.ignore].join(" ");
  const callsOf = scope.calls !== null && callsOfNodes(scope, !withSelf);
  const open = heaviestNodes(top);
  let rows = visibleNodes(top, open);
  /** @param {Twist} twist */
  const apply = ([index, wanted, deeply]) => {
    const nodes = rows.slice(index, index + 1).map(({ node }) => node);
    for (const node of nodes) {
      if (wanted) open.add(node);
      else open.delete(node);
      if (deeply) for (const child of node.children) nodes.push(child);
    }
    rows = visibleNodes(top, open);
  };
  const twists = () => recall(`twists ${key}`, /** @type {Twist[]} */ ([]));
  twists().forEach(apply);
  /**
   * @param {number} index
   * @param {boolean} wanted
   * @param {boolean} deeply
   */
  const setOpen = (index, wanted, deeply = false) => {
    remember(`twists ${key}`, [...twists(), [index, wanted, deeply]]);
    remember(`cursor ${key}`, index);
    apply([index, wanted, deeply]);
    list.reset(rows.length, index);
  };
  /** @param {number} index */
  const row = (index) => {
    const { node, depth } = rows[index];
    const { fn, children, foldsTo } = node;
    const isReal = fn !== SMALL_PATHS;
    const isOpen = open.has(node);
    /** @param {MouseEvent} event */
    const onclick = (event) => {
      setOpen(index, !isOpen, event.shiftKey);
      list.element.focus();
    };
    const backTo = foldsTo.filter((target) => target !== node).map((target) => shortName(target.fn.name, 30));
    return h(
      "div",
      { class: fn.system && "system", "aria-level": depth + 1, "aria-expanded": children.length > 0 && String(isOpen) },
      shareCell(measure, node.total),
      withSelf && shareCell(measure, node.self),
      callsOf && countCell(callsOf(node)),
      h(
        "span",
        { class: "label", style: `padding-left: ${depth * 12}px` },
        h(
          "button",
          {
            class: "twist",
            tabindex: -1,
            disabled: children.length === 0,
            "aria-label": isOpen ? "Close" : "Open",
            onclick,
          },
          children.length > 0 && (isOpen ? "▾" : "▸"),
        ),
        isReal ? link(selecting({ fn }), { tabindex: "-1" }, nameOf(fn, 60, node.inlined)) : fn.name,
        node.recursive &&
          link(
            togglingRecursion(ignored, fn),
            {
              class: "tag loop",
              tabindex: "-1",
              title: "Recursion is folded into this row. Click to ignore recursion for this function.",
            },
            "↻ recursive",
          ),
        backTo.length > 0 &&
          h(
            "span",
            { class: "where", title: "Its further calls are folded into these rows above" },
            `↰ ${backTo.join(", ")}`,
          ),
      ),
      isReal && whereLink({ fn }, { class: "where", tabindex: "-1" }),
    );
  };
  /** @type {List} */
  const list = new List({
    id: title.toLowerCase(),
    label: title,
    role: "tree",
    head: [
      h("span", "cell", "total"),
      withSelf && h("span", "cell", "self"),
      callsOf && h("span", { class: "cell", title: "Between this function and the one above, on any path" }, "calls"),
      h("b", "label", title, scope.isTimedAndSampled && h("span", "where", "sampled, not timed")),
    ],
    row,
    onCursor: (index) => remember(`cursor ${key}`, index),
    onOpen: (index) => rows[index].node.fn !== SMALL_PATHS && go(selecting({ fn: rows[index].node.fn })),
    onKey: (pressed, index) => {
      const { node } = rows[index];
      const isOpen = open.has(node) && node.children.length > 0;
      if (pressed === "ArrowRight" && isOpen) list.moveTo(index + 1, true);
      else if (pressed === "ArrowRight" || pressed === "*") setOpen(index, true, pressed === "*");
      else if (pressed === "ArrowLeft" && isOpen) setOpen(index, false);
      else if (pressed === "ArrowLeft")
        list.moveTo(node.parent === top ? index : rows.findIndex((row) => row.node === node.parent), true);
      else if (pressed === "s") go(toCode({ fn: node.fn }));
      else if (pressed === "r") go(togglingRecursion(ignored, node.fn));
      else return false;
      return true;
    },
  });
  onMount(() => list.open(key, rows.length, recall(`cursor ${key}`, -1)));
  return list.element;
}

/**
 * @param {Context} context
 * @param {number[]} ignored
 */
function recursionControls({ state, place: { fn: selected } }, ignored) {
  const others = ignored.filter((id) => id !== selected?.identity && functions[id]).map((id) => functions[id]);
  return h(
    "div",
    "toolbar",
    checkbox("fold", "Fold recursion", !state.unfold, (on) => go({ unfold: on ? "" : "1" })),
    selected &&
      checkbox("ignore", "Ignore recursion for this function", ignored.includes(selected.identity), () =>
        go(togglingRecursion(ignored, selected)),
      ),
    others.map((fn) =>
      link(
        togglingRecursion(ignored, fn),
        { class: "tag", title: "Fold at this function again" },
        `ignoring ${shortName(fn.name, 30)} ×`,
      ),
    ),
  );
}

/** @type {View} */
export const callsView = {
  name: "calls",
  title: "Functions",
  followsSpan: true,
  withFunctions: true,
  hasData: (scope) => scope.rows.length > 0,
  render(context) {
    const { state, scope, metric } = context;
    const root = context.place.fn;
    const { stacks } = scope;
    if (!stacks || isCount(metric)) {
      return root
        ? scroller(`calls ${root.id}`, arcTables(context, root))
        : nothing("Its callers and callees will show here.");
    }
    const ignored = numbersIn(state.ignore);
    const [descendants, callers] = [false, true].map((callers) =>
      buildTree(stacks, { root, callers, fold: !state.unfold, ignored }),
    );
    if (root && descendants.children.length === 0) {
      return scroller(
        `calls ${root.id}`,
        note("No sample fell in this function or below it."),
        arcTables(context, root),
      );
    }
    return [
      recursionControls(context, ignored),
      stacks.note && note(stacks.note),
      treePane(context, "Descendants", descendants, stacks.measure),
      treePane(context, "Callers", callers, stacks.measure),
    ];
  },
};
