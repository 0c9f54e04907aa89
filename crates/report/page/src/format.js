// Numbers as the terminal views write them.

/** @import { Amount, Count, Measure } from "./types.js" */

const GROUPING = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

/**
 * Blank for what was not measured.
 * @param {number | null | undefined} number
 */
export function grouped(number) {
  if (number === null || number === undefined) return "";
  return (Math.abs(number) > Number.MAX_SAFE_INTEGER ? "≈" : "") + GROUPING.format(number);
}

/**
 * @param {number} value
 * @param {string[]} units
 * @param {number} base
 */
function scaled(value, units, base = 1000) {
  let unit = 0;
  for (; Math.abs(value) >= 999.5 && unit + 1 < units.length; unit++) value /= base;
  return `${value.toFixed(Number(Math.abs(value) < 99.95) + Number(Math.abs(value) < 9.995))} ${units[unit]}`;
}

/** @param {number | null} number */
export function compact(number) {
  if (number === null || Math.abs(number) < 10_000) return grouped(number);
  return scaled(number / 1e3, ["k", "M", "G", "T", "P", "E"]);
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function counted(number, noun) {
  return `${grouped(number)} ${noun}${number === 1 ? "" : /(s|ch)$/.test(noun) ? "es" : "s"}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds === 0) return "0";
  return Math.abs(seconds) >= 999.5 ? `${seconds.toFixed(0)} s` : scaled(seconds * 1e9, ["ns", "µs", "ms", "s"]);
}

/** @param {number} bytes */
export function byteSize(bytes) {
  if (Math.abs(bytes) < 1024) return `${grouped(bytes)} B`;
  return scaled(bytes / 1024, ["KiB", "MiB", "GiB", "TiB", "PiB"], 1024).replace(/\.0+ /, " ");
}

/**
 * Something is never shown as nothing.
 * @param {number} part From 0 to 1.
 */
export function percent(part) {
  return part > 0 && part < 0.0005 ? "<0.1%" : `${(part * 100).toFixed(1)}%`;
}

/**
 * @param {Measure | null} measure
 * @param {number} weight
 */
export function shareOf(measure, weight) {
  return measure && measure.whole[0] > 0 ? weight / measure.whole[0] : 0;
}

/**
 * Blank for nothing, and after a `~` where it is uncertain, as `Measure::is_uncertain` has it.
 * @param {Measure | null} measure
 * @param {Amount} amount
 */
export function shareText(measure, [weight, samples, doubt]) {
  if (!measure || weight === 0) return "";
  const part = shareOf(measure, weight);
  const sampling = 1.96 * Math.sqrt((part * (1 - part)) / measure.whole[1]);
  const [own, others] = [doubt + measure.whole[2] * part, measure.whole[2] * (2 - part) - doubt];
  const margin = sampling + shareOf(measure, own * (1 - part) + others * part);
  const text = percent(part);
  return samples > 0 && (samples < 25 || margin > 0.05) && !text.startsWith("<") ? `~${text}` : text;
}

/**
 * @param {string | null | undefined} unit
 * @param {number} weight
 */
export function weightText(unit, weight) {
  if (!unit) return "";
  if (unit === "seconds") return duration(weight);
  if (unit === "bytes") return byteSize(weight);
  return Math.abs(weight) >= 1000 ? grouped(weight) : String(Number(weight.toPrecision(4)));
}

/**
 * The least that a count can be.
 * @param {Count | undefined} count
 */
export function atLeast(count) {
  return Array.isArray(count) ? count[0] : (count ?? null);
}

/**
 * Blank for an unknown count, after a `≥` for a lower bound, and after a `~` for an estimate.
 * @param {Count | undefined} count
 * @param {(number: number | null) => string} format
 */
export function countText(count, format = grouped) {
  return (Array.isArray(count) ? (count[1] ?? "≥") : "") + format(atLeast(count));
}

/**
 * @param {NonNullable<Count>} count
 * @param {string} noun
 */
export function countedText(count, noun) {
  return Array.isArray(count) ? `${count[1] ? "about" : "at least"} ${counted(count[0], noun)}` : counted(count, noun);
}
