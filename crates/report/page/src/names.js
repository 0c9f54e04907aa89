// Names of functions and files, shortened. `shortName` repeats `cut_name` of crates/report/src/names.rs, and a test holds
// the two together.

const USUAL_SPELLINGS = [
  ["[abi:cxx11]", ""],
  ["std::__cxx11::", "std::"],
  ["std::basic_string<char, std::char_traits<char>, std::allocator<char> >", "std::string"],
  ["std::basic_string_view<char, std::char_traits<char> >", "std::string_view"],
  ["{{closure}}", "{closure}"],
  ["(anonymous namespace)::", ""],
];
/** A part of a name that is cut to less than this says nothing. */
const LEAST_PART = 4;
/** A closure, or what calls one, is known only by the function that holds it. */
const ANONYMOUS = /^(\{|\$_|__lambda|__foreachbody|func\d+$|operator\(\))/;

/**
 * @param {string} text
 * @param {number} room
 */
function cutEnd(text, room) {
  return text.length <= room ? text : `${text.slice(0, Math.max(0, room - 1))}…`;
}

/**
 * For each character, the number of brackets around it. A bracket is not within itself.
 * @param {string} name
 */
function depthsOf(name) {
  let depth = 0;
  return name.split("").map((character, at) => {
    if ("<>".includes(character) && /(operator[<>=-]*|-)$/.test(name.slice(Math.max(0, at - 12), at))) return depth;
    if ("<({[".includes(character)) return depth++;
    if (">)}]".includes(character)) depth = Math.max(0, depth - 1);
    return depth;
  });
}

/**
 * At the separators that are in no brackets. Rust's `::<` starts arguments, not a part.
 * @param {string} name
 * @param {string} separator
 */
function split(name, separator) {
  const parts = [];
  let start = 0;
  for (const [at, depth] of depthsOf(name).entries()) {
    const isTurbofish = name.startsWith("::<", at) && !name.startsWith("::<impl ", at);
    if (depth > 0 || at < start || !name.startsWith(separator, at) || isTurbofish) continue;
    parts.push(name.slice(start, at));
    start = at + separator.length;
  }
  return [...parts, name.slice(start)];
}

/**
 * `f<a::b::C>` as `f<C>`.
 * @param {string} name
 */
function withoutInnerScopes(name) {
  const [depths, scope] = [depthsOf(name), name.includes("::") ? /\w+::(?=[a-z_])/gi : /\w\w+\.(?=[a-z_])/gi];
  return name.replace(scope, (found, at) => (depths[at] > 0 ? "" : found));
}

/**
 * Rust's `<Type as Trait>::method` and `module::<impl Trait for Type>::method` as `Type::method`.
 * @param {string} name
 */
function withoutTrait(name) {
  const parts = split(name, "::");
  const at = parts.findLastIndex((part) => part.startsWith("<") && part.endsWith(">"));
  if (at < 0) return name;
  const inner = parts[at].slice(1, -1);
  const type = inner.startsWith("impl ") ? split(inner.slice(5), " for ").at(-1) : split(inner, " as ")[0];
  return [type, ...parts.slice(at + 1)].join("::");
}

/**
 * Replaces by an ellipsis what is `limit` deep in one of these brackets.
 * @param {string} name
 * @param {number} limit
 * @param {string} brackets
 */
function withoutArguments(name, limit, brackets = "<(") {
  const depths = depthsOf(name);
  let [short, isSkipping] = ["", false];
  for (const [at, depth] of depths.entries()) {
    isSkipping &&= depth >= limit;
    if (isSkipping) continue;
    isSkipping = depths[at + 1] > depth && depth + 1 >= limit && brackets.includes(name[at]);
    short += name[at] + (isSkipping ? "…" : "");
  }
  return short;
}

/**
 * The last part that has a name, with the closures after it and, for a method, with its type.
 * @param {string[]} parts
 * @param {boolean} hasTrait
 */
function essence(parts, hasTrait) {
  const named = [...parts.keys()].filter((at) => !ANONYMOUS.test(parts[at]));
  const isMethod = hasTrait || /^[A-Z]|</.test(parts[named.at(-2) ?? -1] ?? "");
  return parts.slice(named.slice(isMethod ? -2 : -1)[0] ?? 0);
}

/**
 * Cuts the longest part again and again, so that something of each stays.
 * @param {string} name
 * @param {string} separator
 * @param {number} room
 */
function squeeze(name, separator, room) {
  const bare = name.replace(/(::)?<…>|!?\(…\)/g, "");
  /** @type {string[]} */
  const parts = [];
  for (const part of split(bare, separator)) {
    if (!ANONYMOUS.test(part) || !ANONYMOUS.test(parts.at(-1) ?? "")) parts.push(part);
    else if (!part.startsWith("operator()")) parts[parts.length - 1] = part;
  }
  const widths = parts.map((part) => part.length);
  for (let excess = parts.join(separator).length - room; excess > 0; excess--) {
    const spare = widths.map((width, at) => (width > LEAST_PART ? width * (ANONYMOUS.test(parts[at]) ? 3 : 1) : 0));
    if (Math.max(...spare) === 0)
      return parts.length > 1 ? `…${bare.slice(bare.length - room + 1)}` : cutEnd(bare, room);
    widths[spare.indexOf(Math.max(...spare))]--;
  }
  return parts.map((part, at) => cutEnd(part, widths[at])).join(separator);
}

/**
 * What identifies a function goes last.
 * @param {string} name
 * @param {number} room In characters.
 */
export function shortName(name, room) {
  if (name.length <= room) return name;
  const usual = USUAL_SPELLINGS.reduce((name, [long, short]) => name.replaceAll(long, short), name);
  if (usual.length <= room) return usual;
  const [, file, address] = /^(.*)(\+0x.*)$/.exec(usual) ?? [];
  if (address && address.length + LEAST_PART <= room) return cutEnd(file, room - address.length) + address;
  const scoped = withoutInnerScopes(usual);
  if (scoped.length <= room) return scoped;
  const separator = usual.includes("::") || split(usual, ".").some((part) => /^\d/.test(part)) ? "::" : ".";
  const [hasTrait, path] = [usual.startsWith("<") || usual.includes("<impl "), withoutTrait(scoped)];
  const flat = withoutArguments(path, 2);
  let least = "";
  for (const form of [withoutArguments(path, 3), flat, withoutArguments(flat, 1, "("), withoutArguments(flat, 1)]) {
    const parts = split(form, separator);
    least = essence(parts, hasTrait).join(separator);
    const ends = parts
      .map((_, first) => parts.slice(first).join(separator))
      .filter((end) => end.length >= least.length);
    const candidates = [form, ...ends.slice(1).map((end) => `…${separator}${end}`), `…${least}`];
    const short = candidates.find((candidate) => candidate.length <= room);
    if (short) return short;
  }
  return squeeze(least, separator, room);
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
