// Names of functions and files, shortened. `shortName` repeats `cut_name` of crates/report/src/text.rs, and a test holds
// the two together.

const USUAL_SPELLINGS = [
  ["[abi:cxx11]", ""],
  ["std::__cxx11::", "std::"],
  ["std::basic_string<char, std::char_traits<char>, std::allocator<char> >", "std::string"],
  ["std::basic_string_view<char, std::char_traits<char> >", "std::string_view"],
];

/**
 * Replaces what is `deepest` brackets deep by an ellipsis.
 * @param {string} name
 * @param {number} deepest
 */
function withoutArguments(name, deepest) {
  // The type in Rust's `<Type as Trait>::method` is the point of the name.
  let inLeadingType = name.startsWith("<");
  let limit = deepest + Number(inLeadingType);
  let short = "";
  let depth = 0;
  for (let at = 0; at < name.length; at++) {
    const character = name[at];
    const isOperator = "<>".includes(character) && /(operator[<>=-]*|-)$/.test(name.slice(Math.max(0, at - 12), at));
    const step = isOperator ? 0 : Number("<(".includes(character)) - Number(">)".includes(character));
    if (step < 0) depth = Math.max(0, depth - 1);
    if (depth < limit) short += character;
    if (step > 0 && ++depth === limit && name[at + 1] !== ")") short += "…";
    if (step < 0 && depth === 0 && inLeadingType) [inLeadingType, limit] = [false, limit - 1];
  }
  return short;
}

/**
 * Nested arguments go first, then the outer scopes.
 * @param {string} name
 * @param {number} room In characters.
 */
export function shortName(name, room) {
  if (name.length <= room) return name;
  const usual = USUAL_SPELLINGS.reduce((name, [long, short]) => name.replaceAll(long, short), name);
  let short = usual;
  for (const depth of [3, 2, 1]) if (short.length > room) short = withoutArguments(usual, depth);
  if (short.length > room) short = short.replace(/^<(.*?) as .*>::/, "$1::");
  if (short.length <= room) return short;
  const separator = short.includes("::") ? "::" : short.includes(".") && !/(^|\.)\d/.test(short) ? "." : "";
  if (!separator) return `${short.slice(0, Math.max(0, room - 1))}…`;
  const end = short.slice(short.length - room + 1);
  return `…${end.includes(separator) ? end.slice(end.indexOf(separator)) : end.replace(/^:/, "")}`;
}

/**
 * @param {string} path
 * @param {number} parts
 */
export function pathEnd(path, parts) {
  return path.split("/").slice(-parts).join("/");
}

/**
 * For each path, the shortest ending that no other has.
 * @param {string[]} paths
 */
export function distinctEndings(paths) {
  /** @type {Map<string, string>} */
  const endings = new Map();
  let waiting = [...new Set(paths)];
  for (let parts = 1; waiting.length > 0; parts++) {
    /** @type {Map<string, number>} */
    const uses = new Map();
    for (const path of waiting) {
      endings.set(path, pathEnd(path, parts));
      uses.set(pathEnd(path, parts), (uses.get(pathEnd(path, parts)) ?? 0) + 1);
    }
    waiting = waiting.filter((path) => uses.get(pathEnd(path, parts)) !== 1 && pathEnd(path, parts) !== path);
  }
  return paths.map((path) => endings.get(path) ?? path);
}
