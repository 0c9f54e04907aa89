// The views of what --probe, --locality, --heap and --waits record.

import assert from "node:assert/strict";
import { byteSize, duration } from "../src/format.js";
import { queuePage } from "./recordings.js";
import {
  assertShare,
  cells,
  check,
  choose,
  click,
  compile,
  digits,
  json,
  lineOf,
  open,
  page,
  show,
  tallyprof,
  text,
  texts,
  tour,
} from "./session.js";

export async function features() {
  compile("matrix.c", "matrix");

  await check("probes keep their values as text, to the last digit", async () => {
    const probes = ["--probe", "label if size >= 20 print text, key, size", "--probe-stacks"];
    tallyprof("record", ...probes, "-o", "probes.prof", "--", "./matrix");
    await show("probes.prof");
    await click("#tab-probes");
    const [{ hits, matches, expressions }] = json("probes", "probes.prof").probes;
    assert.deepEqual(await texts(".tiles dd"), [digits(hits), digits(matches)]);
    /** @param {string} name */
    const rows = async (name) =>
      (await cells(`.card:has(h2 code:text-is("${name}")) tbody tr`)).map((row) => row.slice(0, 2));
    assert.deepEqual(await rows("text"), [
      ['"<img src=x>"', "60"],
      ['"plain"', "20"],
    ]);
    assert.deepEqual(await rows("key"), [["18446744073709551615", "80"]]);
    /** @type {{count: number}[]} */
    const buckets = expressions[2].histogram;
    assert.deepEqual(
      (await rows("size")).map((row) => row[1]),
      buckets.map(({ count }) => digits(count)),
    );
    assert.match(await text("summary"), /^label ← main/);
  });

  await check("a suggestion marks the use, the reuse and the carrying loop in the source", async () => {
    tallyprof("record", "--locality=exact", "-o", "locality.prof", "--", "./matrix");
    await show("locality.prof");
    await click("#tab-locality");
    const locality = json("locality", "locality.prof");
    assert.equal(await page.getAttribute("#misses", "title"), digits(locality.cache_misses));
    assert.deepEqual(
      await texts(".point title"),
      Object.values(locality.misses).map(
        (_, at) => `${byteSize(4096 << at)}: ${digits(locality.misses[4096 << at])} misses`,
      ),
    );
    /** @type {{kind: string, share: number}[]} */
    const suggestions = locality.suggestions;
    const at = suggestions.findIndex(({ kind }) => kind === "interchange");
    await click(`#finding-${at}`);
    assertShare(await text(`#finding-${at} b`), suggestions[at].share);
    assert.ok((await page.locator(`rect.series${at}.chosen`).count()) > 0);
    /** @param {string} comment */
    const marks = (comment) => texts(`[data-line="${lineOf("matrix.c", comment)}"] mark`);
    assert.deepEqual(await marks("uses and reuses"), ["use, reuse"]);
    assert.deepEqual(await marks("carries the reuse"), ["carrying loop"]);
  });

  await check("waits have the command's figures, and lead to the lines that asked and let go", async () => {
    await open(queuePage(), "view=waits");
    /** @type {{name: string, seconds: number}[]} */
    const locks = json("waits", "queue.prof").locks;
    assert.deepEqual(
      (await cells("#locks tbody tr")).map((row) => [row[0], row[4].split("queue.c")[0]]),
      locks.map(({ name, seconds }) => [duration(seconds), name]),
    );
    for (const [choice, table, comment] of [
      ["", "#waiters", "asks for the till"],
      ["", "#holders", "lets go of the till"],
      ["door", "#waiters", "asks for the door"],
    ]) {
      if (choice) await click(`#locks a:text-is("${choice}")`);
      await click(`${table} a`);
      assert.ok((await text("#source [aria-selected=true] code")).endsWith(comment));
      await click("#tab-waits");
    }
  });

  await check("the heap has the command's figures, and each of them is a metric", async () => {
    tallyprof("record", "--heap", "-o", "heap.prof", "--", "./matrix");
    await show("heap.prof");
    await click("#tab-heap");
    const heap = json("heap", "heap.prof");
    for (const field of ["allocations", "bytes", "peak_bytes", "leaked_bytes"]) {
      assert.equal(await page.getAttribute(`#${field}`, "title"), digits(heap[field]));
    }
    assert.equal(await text("#sites .name"), "matrix");
    await click("#sort-sites-allocations");
    assert.equal(await text("#sites .name"), "label");
    await click('#sites a:text-is("callers")');
    assert.match(await text("#facts"), /^self 100 /);
    assert.deepEqual((await texts("#callers .name")).slice(0, 2), ["label", "main"]);
    await choose("#metric", "peak");
    await tour();
    await show("heap.prof", "--metric", "peak");
    assert.equal(await page.inputValue("#metric"), "peak");
  });
}
