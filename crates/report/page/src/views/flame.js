// The flame graph, with its roots at the top.

import { functions, isCount } from "../data.js";
import { checkbox, fill, h, note, nothing, onMount } from "../dom.js";
import { percent, shareOf, shareText, weightText } from "../format.js";
import { link, placeWords, whereText } from "../links.js";
import { recall, remember } from "../memory.js";
import { shortName } from "../names.js";
import { selecting, toCode } from "../place.js";
import { matcher } from "../search.js";
import { currentState, go, numbersIn } from "../state.js";
import { buildTree } from "../tree.js";

/** @import { Context, Fn, Stacks, TreeNode, View } from "../types.js" */

const FRAME_HEIGHT = 19;
const NARROWEST_FRAME = 2.5;
const FRAME_CHARACTER = 6.4;
/** Below the frame that is zoomed to, and above it. */
const DEEPEST_FRAME = 200;
const FRAMES_ABOVE = 12;

/** @param {TreeNode} node */
function pathTo(node) {
  const path = [];
  for (let step = node; step.parent; step = step.parent) path.push(step);
  return path.reverse();
}

/** @param {TreeNode} node */
function pathText(node) {
  return pathTo(node)
    .map((step) => step.fn.id)
    .join(".");
}

/**
 * As far along a path as the tree goes.
 * @param {TreeNode} top
 * @param {string} path
 */
function nodeAt(top, path) {
  return numbersIn(path).reduce((node, id) => node.children.find((child) => child.fn.id === id) ?? node, top);
}

/** @param {TreeNode} node */
function zoomingTo(node) {
  const { under, fn } = currentState();
  const zoom = pathText(node);
  return functions[node.fn.id] && !(under && fn) ? { ...selecting({ fn: node.fn }), zoom, under: "" } : { zoom };
}

/**
 * The weight of the stacks that hold a match, each once.
 * @param {TreeNode} top
 * @param {(fn: Fn) => boolean} matches
 */
function matchedWeight(top, matches) {
  let sum = 0;
  const waiting = [...top.children];
  for (let node = waiting.pop(); node; node = waiting.pop()) {
    if (matches(node.fn)) sum += node.total[0];
    else for (const child of node.children) waiting.push(child);
  }
  return sum;
}

/**
 * @param {TreeNode} top
 * @param {TreeNode} zoomed
 * @param {number} width
 * @param {Fn | undefined} selected
 */
function layOutFrames(top, zoomed, width, selected) {
  /** @type {Map<Element, TreeNode>} */
  const frames = new Map();
  let deepest = 0;
  /**
   * @param {TreeNode} node
   * @param {number} depth
   * @param {number} left
   * @param {number} pixels
   */
  const add = (node, depth, left, pixels) => {
    const frame = h("div", `frame ${node.fn.system ? "system" : "own"}${Math.abs(node.fn.id) % 3}`);
    frame.classList.toggle("chosen", node.fn.identity === selected?.identity && node !== top);
    frame.classList.toggle("inlined", node.inlined && node !== top);
    frame.style.cssText = `top:${depth * FRAME_HEIGHT}px;left:${(left / width) * 100}%;width:${(pixels / width) * 100}%`;
    if (pixels > 28) frame.append(shortName(node.fn.name, Math.floor((pixels - 6) / FRAME_CHARACTER)));
    frames.set(frame, node);
    deepest = Math.max(deepest, depth);
    return frame;
  };
  const above = zoomed === top ? [] : [top, ...pathTo(zoomed).slice(0, -1).slice(-FRAMES_ABOVE)];
  for (const [depth, node] of above.entries()) add(node, depth, 0, width).classList.add("above");
  const scale = width / zoomed.total[0];
  const waiting = [{ node: zoomed, depth: 0, left: 0 }];
  for (const { node, depth, left } of waiting) {
    add(node, above.length + depth, left, node.total[0] * scale);
    let next = left;
    for (const child of depth < DEEPEST_FRAME ? node.children : []) {
      if (child.total[0] * scale >= NARROWEST_FRAME) waiting.push({ node: child, depth: depth + 1, left: next });
      next += child.total[0] * scale;
    }
  }
  return { frames, height: (deepest + 1) * FRAME_HEIGHT, isCut: deepest - above.length >= DEEPEST_FRAME };
}

/**
 * @param {Context} context
 * @param {Stacks} stacks
 * @param {TreeNode} top
 */
function flameGraph({ state, place, scope }, { measure }, top) {
  const zoomed = nodeAt(top, state.zoom);
  const key = ["flame", scope.number, state.invert, state.fold, state.under && state.fn, state.zoom].join(" ");
  const canvas = h("div", "frames");
  const found = h("span", { id: "found" });
  const status = h("span", { id: "pointed", "aria-live": "polite" });
  const element = h(
    "div",
    { id: "flame", class: "scroll", tabindex: 0, role: "application", "aria-label": "Flame graph", "data-scroll": key },
    canvas,
  );
  /** @type {Map<Element, TreeNode>} */
  let frames = new Map();
  let cursor = nodeAt(top, recall(`cursor ${key}`, state.zoom));

  /** @param {TreeNode} node */
  const describe = ({ fn, total, self, inlined, parent }) => {
    const own = !state.invert && self[0] > 0 && `, self ${shareText(measure, self)}`;
    const figures = `${shareText(measure, total)}, ${weightText(measure.unit, total[0])}${own || ""}`;
    fill(
      status,
      h("b", "", figures),
      " ",
      fn.name,
      inlined && parent && " (inlined)",
      h("span", "where", whereText(fn)),
    );
  };
  const markMatches = () => {
    const { search } = state;
    const hasWords = matcher(search);
    const matches = (/** @type {Fn} */ fn) => hasWords(placeWords({ fn }));
    canvas.classList.toggle("searching", search.trim() !== "");
    if (search.trim() === "") return fill(found);
    for (const [frame, node] of frames) frame.classList.toggle("match", node !== top && matches(node.fn));
    const weight = matchedWeight(top, matches);
    fill(found, weight > 0 ? `Matches hold ${percent(shareOf(measure, weight))}` : "No frame matches the search");
  };
  /** @param {Event} event */
  const nodeOf = (event) => (event.target instanceof Element ? frames.get(event.target) : undefined);
  element.addEventListener("mouseover", (event) => describe(nodeOf(event) ?? cursor));
  element.addEventListener("click", (event) => {
    const node = nodeOf(event);
    if (node) go(node === zoomed && functions[node.fn.id] ? toCode({ fn: node.fn }) : zoomingTo(node));
  });
  element.addEventListener("keydown", (event) => {
    const siblings = cursor.parent?.children ?? [];
    /** @type {Record<string, TreeNode | null | undefined>} */
    const moves = {
      ArrowUp: cursor.parent,
      ArrowDown: cursor.children[0],
      ArrowLeft: siblings[siblings.indexOf(cursor) - 1],
      ArrowRight: siblings[siblings.indexOf(cursor) + 1],
    };
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key === "Enter") go(zoomingTo(cursor));
    else if (event.key === "s" && functions[cursor.fn.id]) go(toCode({ fn: cursor.fn }));
    else if (!(event.key in moves)) return;
    event.preventDefault();
    const target = [...frames].find(([, node]) => node === moves[event.key]);
    if (!target) return;
    canvas.querySelector(".cursor")?.classList.remove("cursor");
    target[0].classList.add("cursor");
    target[0].scrollIntoView({ block: "nearest" });
    cursor = target[1];
    remember(`cursor ${key}`, pathText(cursor));
    describe(cursor);
  });
  const deeper = note("The stacks go deeper; click a frame at the bottom, or fold recursion.");
  let width = 0;
  const layOut = () => {
    if (canvas.clientWidth === width || canvas.clientWidth === 0) return;
    width = canvas.clientWidth;
    const layout = layOutFrames(top, zoomed, width, place.fn);
    frames = layout.frames;
    canvas.style.height = `${layout.height}px`;
    fill(canvas, [...frames.keys()]);
    if (layout.isCut) element.append(deeper);
    else deeper.remove();
    if (cursor !== zoomed) [...frames].find(([, node]) => node === cursor)?.[0].classList.add("cursor");
    markMatches();
  };
  onMount(() => {
    layOut();
    describe(cursor);
    // Laying out changes the height, which an observer may not do while it is called.
    new ResizeObserver(() => requestAnimationFrame(layOut)).observe(element);
  });
  return [element, h("footer", "status", status, found)];
}

/** @type {View} */
export const flameView = {
  name: "flame",
  title: "Flame graph",
  followsSpan: true,
  withFunctions: true,
  hasData: (scope) => scope.stacks !== null,
  render(context) {
    const { state, scope, metric } = context;
    const selected = context.place.fn;
    if (!scope.stacks) return null;
    const root = state.under ? selected : undefined;
    const top = buildTree(scope.stacks, {
      root,
      callers: !!state.invert,
      fold: !!state.fold,
      ignored: numbersIn(state.ignore),
    });
    /**
     * @param {"invert" | "fold" | "under"} key
     * @param {string} label
     */
    const option = (key, label) => checkbox(key, label, !!state[key], (on) => go({ [key]: on ? "1" : "", zoom: "" }));
    return [
      h(
        "div",
        "toolbar",
        option("invert", "Invert"),
        option("fold", "Fold recursion"),
        selected && option("under", "Start at this function"),
        state.zoom && link({ zoom: "" }, { id: "unzoom" }, "Zoom out"),
        h(
          "span",
          "key",
          h("i", "swatch own0"),
          "your code",
          h("i", "swatch system0"),
          "libraries",
          h("em", "", "inlined"),
        ),
      ),
      isCount(metric) &&
        note(
          `Counts have no stacks, so widths show ${scope.measure?.unit === "seconds" ? "time" : scope.measure?.unit} and not ${metric}.`,
        ),
      scope.stacks.note && note(scope.stacks.note),
      scope.isTimedAndSampled && note("Widths are sampled. The heading and the list have the times of timed calls."),
      top.total[0] > 0
        ? flameGraph(context, scope.stacks, top)
        : nothing("No sample fell in this function or below it."),
    ];
  },
};
