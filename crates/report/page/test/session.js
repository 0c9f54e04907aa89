// What the tests share: a folder to record in, one window, and ways to read the page as a person would.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { copyFileSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { drawn, newWindow, startBrowser, visit } from "./browser.js";

/** @param {string} path From this folder. */
export const near = (path) => fileURLToPath(new URL(path, import.meta.url));

export const TALLYPROF = resolve(process.env.TALLYPROF ?? near("../../../../target/debug/tallyprof"));
export const folder = mkdtempSync(join(tmpdir(), "tallyprof-page-"));
export const BROWSER = process.argv[2] ?? "chromium";
const browser = await startBrowser(BROWSER);
const { page, faults } = await newWindow(browser);

export { page };

export async function finish() {
  await browser.close();
  rmSync(folder, { recursive: true });
}

/**
 * A test that also fails on any error in the console and on any request.
 * @param {string} name
 * @param {() => Promise<void>} body
 */
export function check(name, body) {
  return test(`${BROWSER}: ${name}`, async () => {
    faults.length = 0;
    await page.setViewportSize({ width: 1366, height: 768 });
    await body();
    assert.deepEqual(faults, []);
  });
}

/**
 * @param {string} program
 * @param {string[]} words
 */
export function run(program, ...words) {
  return execFileSync(program, words, { cwd: folder, encoding: "utf8", stdio: "pipe", maxBuffer: 1 << 28 });
}

/** @param {string[]} words */
export const tallyprof = (...words) => run(TALLYPROF, ...words);

/** @param {string[]} words */
export const json = (...words) => JSON.parse(tallyprof(...words, "--json"));

/**
 * @template {{name: string}} T
 * @param {T[]} rows
 * @param {string} name
 */
export function named(rows, name) {
  const found = rows.filter((row) => row.name === name);
  assert.equal(found.length, 1, `rows named ${name}`);
  return found[0];
}

/**
 * Builds a copy of one of the test programs.
 * @param {string} source
 * @param {string} program
 * @param {string[]} flags
 */
export function compile(source, program, ...flags) {
  copyFileSync(near(`programs/${source}`), join(folder, source));
  run("gcc", "-g", "-O1", "-pthread", source, "-o", program, ...flags);
}

/**
 * The number of the first line of a test program that holds some text.
 * @param {string} source
 * @param {string} text
 */
export function lineOf(source, text) {
  return (
    1 +
    readFileSync(near(`programs/${source}`), "utf8")
      .split("\n")
      .findIndex((line) => line.includes(text))
  );
}

/**
 * @param {string} name
 * @param {string} [hash]
 */
export async function open(name, hash) {
  await visit(page, join(folder, name), hash);
}

let pages = 0;

/**
 * Writes a page, and opens it.
 * @param {string[]} words
 */
export async function show(...words) {
  const name = `page-${pages++}.html`;
  tallyprof("html", "-o", name, ...words);
  await open(name);
  return name;
}

/** @param {string} selector */
export async function click(selector) {
  await page.locator(selector).first().click();
  await drawn(page);
}

/** @param {string[]} keys */
export async function press(...keys) {
  for (const key of keys) {
    await page.keyboard.press(key);
    await drawn(page);
  }
}

export async function back() {
  await page.evaluate(
    () =>
      new Promise((resume) => {
        addEventListener("drawn", () => resume(null), { once: true });
        history.back();
      }),
  );
}

export async function reload() {
  await page.reload();
  await drawn(page);
}

/**
 * @param {string} box
 * @param {string} words
 */
export async function type(box, words) {
  await page.fill(box, words);
  await drawn(page);
}

/**
 * @param {string} menu
 * @param {string | {label: string}} option
 */
export async function choose(menu, option) {
  await page.selectOption(menu, option);
  await drawn(page);
}

/**
 * Only the rows near those in sight exist, and chance samples decide how far down a function is.
 * @param {string} name
 */
export async function select(name) {
  const row = `#functions .name:text-is("${name}")`;
  let hasScrolled = true;
  while (hasScrolled && !(await page.locator(row).count())) {
    hasScrolled = await page.locator("#functions").evaluate(async (list) => {
      const before = list.scrollTop;
      list.scrollTop += list.clientHeight;
      await new Promise(requestAnimationFrame);
      return list.scrollTop > before;
    });
  }
  await click(row);
}

/** @param {string} selector */
export const text = async (selector) => (await page.locator(selector).first().textContent()) ?? "";

/** @param {string} selector */
export const texts = (selector) => page.locator(selector).allTextContents();

/**
 * The text of each cell of each row.
 * @param {string} selector
 */
export function cells(selector) {
  return page
    .locator(selector)
    .evaluateAll((rows) => rows.map((row) => [...row.children].map((cell) => cell.textContent ?? "")));
}

/** @param {number} number */
export const digits = (number) => number.toLocaleString("en-US");

/**
 * Asserts that a percentage on the page is a rounding of `part`.
 * @param {string} shown
 * @param {number} part
 */
export function assertShare(shown, part) {
  const value = shown === "<0.1%" ? 0 : Number(shown.replace(/[~%]/g, ""));
  assert.ok(Math.abs(value - part * 100) <= 0.0501, `${shown} for ${part}`);
}

/** Shows every view in turn, and returns their titles. */
export async function tour() {
  const titles = await texts("nav a");
  for (const title of titles) {
    await click(`nav a:text-is("${title}")`);
    assert.doesNotMatch(await page.locator("main").innerText(), /NaN|undefined|Infinity|\[object/, title);
  }
  return titles;
}
