// Every link leads to the function and the line that it names. The source files on disk are the judge.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { coveredShopPage, shopPage, storePage } from "./recordings.js";
import { check, click, folder, lineOf, open, page, select, text, texts } from "./session.js";

/** Of each kind of link in each view: the first few, and the last. */
const LINKS_OF_A_KIND = 2;

/**
 * @typedef {object} Visit
 * @property {string} kind
 * @property {string | undefined} namedFunction
 * @property {string | undefined} namedLine As `file:line`.
 * @property {string | undefined} view
 * @property {string | undefined} heading The whole name of the selected function.
 * @property {{path: string, line: number, code: string, isInSight: boolean} | undefined} source
 */

/**
 * Follows links of each kind in the view that is shown, and comes back after each.
 * @returns {Promise<Visit[]>}
 */
function followLinks() {
  return page.evaluate(async (most) => {
    /** @param {() => void} step */
    const afterDrawing = (step) =>
      new Promise((resume) => {
        addEventListener("drawn", resume, { once: true });
        step();
      });
    /** @param {string} selector */
    const find = (selector) => document.querySelector(selector);
    /** @param {Element} anchor */
    const kindOf = (anchor) => {
      const shape = anchor.querySelector(".name") ? "name" : (anchor.getAttribute("class") ?? "plain").split(" ")[0];
      return `${find("nav [aria-current]")?.textContent} ${anchor.parentElement?.closest("[id]:not(.row)")?.id ?? ""} ${shape}`;
    };
    const anchors = () => [...document.querySelectorAll("main a")];
    const kinds = anchors().map(kindOf);
    const visits = [];
    for (const [at, kind] of kinds.entries()) {
      const before = kinds.slice(0, at).filter((other) => other === kind).length;
      if (before >= most && kinds.lastIndexOf(kind) !== at) continue;
      const anchor = anchors()[at];
      const beside =
        anchor.matches(".where") && !anchor.closest(".origin")
          ? anchor.closest("div, tr, .spot, .labelled > span")
          : anchor;
      const name = beside?.querySelector(".name");
      const namedFunction = name?.getAttribute("title") ?? anchor.querySelector("title")?.textContent ?? undefined;
      const namedLine = /(\S+:\d+)$/.exec(name && beside === anchor ? "" : (anchor.textContent ?? ""))?.[1];
      const [from, step] = [location.hash, history.state];
      await afterDrawing(() => anchor.dispatchEvent(new MouseEvent("click", { bubbles: true, cancelable: true })));
      const [row, list] = [find("#source [aria-selected=true]"), find("#source")?.getBoundingClientRect()];
      const { top = 0, bottom = 0 } = row?.getBoundingClientRect() ?? {};
      const source = row &&
        list && {
          path: find("#path")?.getAttribute("title") ?? "",
          line: Number(row.getAttribute("data-line")),
          code: row.querySelector("code")?.textContent ?? "",
          isInSight: top > list.top && bottom <= list.bottom,
        };
      const view = find("nav [aria-current]")?.textContent ?? undefined;
      const heading = find("#selected .name")?.getAttribute("title") ?? undefined;
      visits.push({ kind, namedFunction, namedLine, view, heading, source: source ?? undefined });
      if (history.state !== step) await afterDrawing(() => history.back());
      if (location.hash !== from) throw new Error(`Back from ${kind} led to ${location.hash}, not ${from}`);
    }
    return visits;
  }, LINKS_OF_A_KIND);
}

/**
 * In the test programs, the header of a function is the only line that starts in the first column and opens a brace.
 * @param {string[]} lines
 * @param {number} line
 */
function functionAround(lines, line) {
  const header = lines.slice(0, line).findLast((text) => /^\w.*\).*\{$/.test(text));
  return /(\w+)(?:<.*>)?\([^(]*$/.exec(header ?? "")?.[1];
}

/** @param {Visit} visit */
function assertArrived(visit) {
  const { namedFunction, namedLine, view, heading, source } = visit;
  const story = JSON.stringify(visit);
  if (namedFunction && view !== "Locality") assert.equal(heading, namedFunction, story);
  if (namedLine) assert.ok(`${source?.path}:${source?.line}`.endsWith(namedLine), story);
  if (!source) return;
  assert.ok(source.isInSight, story);
  const path = resolve(folder, source.path);
  if (!path.startsWith(folder)) return;
  const lines = readFileSync(path, "utf8").split("\n");
  assert.equal(source.code, lines[source.line - 1], story);
  if (view === "Source") assert.match(heading ?? "", new RegExp(`\\b${functionAround(lines, source.line)}\\b`), story);
}

/**
 * @param {string} name Of a page.
 * @param {string} selected The function to select for the views that show one.
 * @param {string[]} expected Kinds of link that must be among those that were followed.
 */
async function assertLinksArrive(name, selected, expected) {
  await open(name, "view=calls");
  await select(selected);
  const kinds = new Set();
  for (const title of await texts("nav a")) {
    await click(`nav a:text-is("${title}")`);
    await page.locator("summary").evaluateAll((all) => {
      for (const summary of all.slice(0, 4)) /** @type {HTMLElement} */ (summary).click();
    });
    for (const visit of await followLinks()) {
      assertArrived(visit);
      kinds.add(visit.kind);
    }
  }
  assert.deepEqual(
    expected.filter((kind) => !kinds.has(kind)),
    [],
    [...kinds].join("; "),
  );
}

const COMMON_KINDS = [
  "Overview costliest name",
  "Overview hot-lines plain",
  "Overview most-called where",
  "Functions descendants name",
  "Functions callers where",
  "Call graph graph name",
  "Call graph arcs-in name",
  "Source hottest tag",
  "Assembly assembly where",
  "Coverage folders plain",
  "Coverage uncalled name",
];

/** The line of source that the assembly's cursor is under. */
function lineOfInstruction() {
  return page.locator("#assembly [aria-selected=true]").evaluate((cursor) => {
    let row = cursor.previousElementSibling;
    while (row && !row.matches(".origin")) row = row.previousElementSibling;
    return row?.querySelector("a")?.textContent;
  });
}

export async function links() {
  await check("links of every kind lead to what they name, in C", () =>
    assertLinksArrive(storePage(), "name_of", [
      ...COMMON_KINDS,
      "Latency latencies name",
      "Heap sites name",
      "Heap bad-frees where",
      "Probes probe-0-stacks where",
      "Locality marks tag",
      "Comparison changes name",
    ]),
  );

  await check("links of every kind lead to what they name, in Rust", async () => {
    await assertLinksArrive(shopPage(), "shop::cart::price", [...COMMON_KINDS, "Counters counters where"]);
    await assertLinksArrive(coveredShopPage(), "shop::cart::price", [
      "Coverage folders plain",
      "Coverage uncalled name",
    ]);
  });

  await check("the selection is one, from a hot line to its instructions and back", async () => {
    await open(storePage(), "view=calls");
    await select("fill");
    await click("#tab-overview");
    const lines = (await texts("#hot-lines a")).filter((line) => /^(store|shelf)\.c/.test(line));
    assert.ok(lines.length >= 2, String(lines));
    for (const line of lines.slice(0, 3)) {
      await click(`#hot-lines a:text-is("${line}")`);
      const heading = await text("#selected");
      await click("#tab-assembly");
      assert.deepEqual([await lineOfInstruction(), await text("#selected")], [line, heading]);
      await click("#tab-source");
      assert.equal(await page.getAttribute("#source [aria-selected=true]", "data-line"), line.split(":")[1]);
      await click("#tab-overview");
    }
  });

  await check("the heading follows the cursor into another function", async () => {
    await open(storePage(), "view=source");
    await select("fill");
    await click(`[data-line="${lineOf("store.c", 'puts("never")')}"]`);
    assert.deepEqual([await text("#selected"), await text("#facts")], ["unused_report", "never ran"]);
    await click("#tab-assembly");
    assert.match(await text(".nothing"), /never ran/);
  });

  await check("a clone, a line of the heap, and a suggestion across files are found", async () => {
    await open(storePage(), "view=compare");
    await click('#changes a:has-text("scaled")');
    assert.equal(await text("#selected"), "scaled.constprop.0");
    for (const site of ["malloc(8)", "malloc(64)"]) {
      await click("#tab-heap");
      await click(`#sites tr:has-text("store.c:${lineOf("store.c", site)}") a`);
      assert.ok((await text("#source [aria-selected=true] code")).includes(site));
    }
    await click("#tab-locality");
    await click("#finding-0");
    for (const [label, file, code] of [
      ["use", "store.c", "items[i] = i"],
      ["reuse", "shelf.c", "sum += items"],
    ]) {
      await click(`#marks a:text-is("${label} ${file}:${lineOf(file, code)}")`);
      assert.ok((await text("#path")).endsWith(file));
      assert.ok((await text(`#source .row:has(mark:text-is("${label}")) code`)).includes(code));
    }
  });
}
