// Just enough colour to read source by: comments, strings and the keywords that C's relatives share.

import { h } from "./dom.js";

/** @import { Child } from "./types.js" */

const KEYWORDS = `as break case catch class const continue default defer do else enum extern fn for foreach func goto if
  impl import in inline let loop match mod mut namespace new pub range return sizeof static struct switch template
  throw trait try type typedef union unsafe use using var where while`;
const TOKENS = new RegExp(
  [
    String.raw`(?<comment>//.*|/\*.*?(?:\*/|$))`,
    String.raw`(?<string>"(?:\\.|[^"\\])*"|'(?:\\.\w*|[^'\\])')`,
    String.raw`(?<keyword>^\s*#\s*\w+|\b(?:${KEYWORDS.split(/\s+/).join("|")})\b)`,
  ].join("|"),
  "g",
);
/** Generated code can have lines of megabytes. */
const LONGEST_LINE = 1000;
/** How far above a line the start of its comment is looked for. */
const LONGEST_COMMENT = 100;

/**
 * @param {(string | null)[]} lines
 * @param {number} index
 */
function startsInComment(lines, index) {
  for (let above = index - 1; above >= Math.max(0, index - LONGEST_COMMENT); above--) {
    const text = lines[above]?.slice(0, LONGEST_LINE);
    if (text === undefined) break;
    const opening = text.lastIndexOf("/*");
    if (text.lastIndexOf("*/") > opening) return false;
    if (opening >= 0 && !/"|\/\//.test(text.slice(0, opening))) return true;
  }
  return /^\s*\*+(\s|\/|$)/.test(lines[index] ?? "") && !lines[index]?.endsWith(";");
}

/**
 * @param {(string | null)[]} lines
 * @param {number} index
 */
export function highlighted(lines, index) {
  const whole = lines[index] ?? "";
  const text = whole.length > LONGEST_LINE ? `${whole.slice(0, LONGEST_LINE)}…` : whole;
  const commentEnd = text.includes("*/") ? text.indexOf("*/") + 2 : text.length;
  const start = startsInComment(lines, index) ? commentEnd : 0;
  /** @type {Child[]} */
  const pieces = [start > 0 && h("span", "comment", text.slice(0, start))];
  const code = text.slice(start);
  let done = 0;
  for (const match of code.matchAll(TOKENS)) {
    const kind = ["comment", "string"].find((kind) => match.groups?.[kind]) ?? "keyword";
    pieces.push(code.slice(done, match.index), h("span", kind, match[0]));
    done = match.index + match[0].length;
  }
  return [pieces, code.slice(done)];
}
