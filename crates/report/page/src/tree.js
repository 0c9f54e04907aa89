// The call tree with recursion folded. It repeats crates/analysis/src/tree.rs, and a test holds the two together.

import { functions, SMALL_PATHS } from "./data.js";

/** @import { Amount, Fn, Stacks, TreeNode } from "./types.js" */

/**
 * @typedef {object} TreeOptions
 * @property {Fn} [root] Where every stack starts.
 * @property {boolean} callers Go from callees to their callers.
 * @property {boolean} fold
 * @property {number[]} ignored Dispatchers, which get a new node each time they are entered.
 */

/**
 * @param {Amount} sum
 * @param {Amount} part
 */
export function addAmount(sum, part) {
  sum[0] += part[0];
  sum[1] += part[1];
  sum[2] += part[2];
}

/**
 * @param {Fn} fn
 * @param {TreeNode | null} parent
 * @returns {TreeNode}
 */
function newNode(fn, parent) {
  return {
    fn,
    parent,
    children: [],
    self: [0, 0, 0],
    total: [0, 0, 0],
    inlined: true,
    recursive: false,
    foldsTo: [],
    steps: new Map(),
  };
}

/**
 * Returns a node above the roots, which holds their sum.
 * @param {Stacks} stacks
 * @param {TreeOptions} options
 */
export function buildTree({ paths }, { root, callers, fold, ignored }) {
  const top = newNode({ ...SMALL_PATHS, id: -1, name: "all" }, null);
  const nodes = [top];
  const neverFolded = new Set(ignored.map((id) => functions[id]?.identity));
  const hasNode = new Set();

  /**
   * @param {TreeNode} cursor
   * @param {number} identity
   */
  const foldBack = (cursor, identity) => {
    if (!fold || !hasNode.has(identity) || neverFolded.has(identity)) return undefined;
    for (let node = cursor; node.parent; node = node.parent) {
      if (node.fn.id !== identity) continue;
      node.recursive = true;
      cursor.foldsTo.push(node);
      return node;
    }
    return undefined;
  };

  /**
   * @param {TreeNode} cursor
   * @param {Fn} fn
   */
  const step = (cursor, fn) => {
    let node = cursor.steps.get(fn.identity);
    if (!node) {
      node = foldBack(cursor, fn.identity);
      if (!node) {
        node = newNode(functions[fn.identity] ?? SMALL_PATHS, cursor);
        nodes.push(node);
        cursor.children.push(node);
        hasNode.add(fn.identity);
      }
      cursor.steps.set(fn.identity, node);
    }
    node.inlined &&= fn.inlined;
    return node;
  };

  /** @param {number} path */
  const functionAt = (path) => functions[paths[path][1]] ?? SMALL_PATHS;
  /** @param {number} path */
  const parentOf = (path) => (paths[path][0] ? path - paths[path][0] : -1);
  /** @param {number} path */
  const isStart = (path) => !root || functionAt(path).identity === root.identity;

  if (callers) {
    const starts = new Int32Array(paths.length);
    /** @type {Map<number, Amount>} */
    const amounts = new Map();
    for (const [path, [, , self]] of paths.entries()) {
      starts[path] = isStart(path) ? path : (starts[parentOf(path)] ?? -1);
      if (starts[path] < 0 || (self[0] === 0 && self[1] === 0)) continue;
      const sum = amounts.get(starts[path]) ?? [0, 0, 0];
      addAmount(sum, self);
      amounts.set(starts[path], sum);
    }
    for (const [start, amount] of amounts) {
      let cursor = top;
      for (let path = start; path >= 0; path = parentOf(path)) cursor = step(cursor, functionAt(path));
      addAmount(cursor.self, amount);
    }
  } else {
    /** @type {(TreeNode | undefined)[]} */
    const cursors = new Array(paths.length);
    for (let path = 0; path < paths.length; path++) {
      const above = paths[path][0] ? cursors[parentOf(path)] : undefined;
      if (!above && !isStart(path)) continue;
      const node = step(above ?? top, functionAt(path));
      addAmount(node.self, paths[path][2]);
      cursors[path] = node;
    }
  }

  for (const node of nodes.reverse()) {
    addAmount(node.total, node.self);
    if (node.parent) addAmount(node.parent.total, node.total);
    node.children.sort((a, b) => b.total[0] - a.total[0] || (a.fn.name < b.fn.name ? -1 : 1));
  }
  return top;
}
