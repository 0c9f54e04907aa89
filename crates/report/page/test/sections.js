// The views of what else a profile can hold.

import assert from "node:assert/strict";
import { countersLibrary } from "./recordings.js";
import {
  cells,
  check,
  click,
  digits,
  json,
  named,
  near,
  open,
  page,
  run,
  select,
  show,
  tallyprof,
  text,
  texts,
} from "./session.js";

export async function sections() {
  await check("coverage has the command's figures, and leads to what never ran", async () => {
    await open("tally.html", "view=coverage");
    const { lines, branches, functions } = json("coverage").totals;
    const [folder, file] = await cells("#folders tbody tr");
    assert.equal(file[0], "calculator.c");
    for (const [at, { covered, total }] of [lines, branches, functions].entries()) {
      for (const row of [folder, file]) assert.ok(row[at + 1].startsWith(`${covered} of ${total}`), row[at + 1]);
    }
    await click('a:has-text("never_called")');
    assert.match(await text("#source [aria-selected=true]"), /never.*void never_called/);
  });

  await check("a comparison has diff's figures", async () => {
    tallyprof("record", "-o", "shorter.prof", "--", "./calculator", "2000");
    await show("--baseline", "shorter.prof");
    await click("#tab-compare");
    /** @type {{name: string, old: {instructions: number}, new: {instructions: number}}[]} */
    const changes = json("diff", "shorter.prof", "tally.prof").functions;
    const dispatch = named(changes, "dispatch");
    const row = (await cells("tbody tr")).find((row) => row.at(-1) === "dispatch") ?? [];
    const exact = `${digits(dispatch.old.instructions)} → ${digits(dispatch.new.instructions)}`;
    assert.equal(await page.locator(`#changes [title="${exact}"]`).count(), 1);
    assert.deepEqual([row[0].endsWith("+200.0%"), row[2]], [true, "6,000 → 18.0 k+200.0%"]);
  });

  await check("timed calls have a histogram of their latencies", async () => {
    tallyprof("record", "--trace-calls", "-o", "timed.prof", "--", "./calculator", "400");
    await show("timed.prof");
    await click("#tab-latency");
    await select("leaf");
    /** @type {{name: string, median_seconds: number}[]} */
    const functions = json("report", "timed.prof").functions;
    const [calls, , median] = await texts(".tiles dd");
    const [number, unit] = median.split(" ");
    const seconds = Number(number) / 1000 ** ["s", "ms", "µs", "ns"].indexOf(unit);
    assert.ok(Math.abs(seconds / named(functions, "leaf").median_seconds - 1) < 0.006, median);
    const inBuckets = (await cells(".histogram tbody tr")).reduce((sum, row) => sum + Number(row[1]), 0);
    assert.deepEqual([calls, inBuckets], ["400", 400]);
  });

  await check("named counters have their figures and histograms", async () => {
    const source = near("../../../tallyprof/tests/rust/programs/counted_letters.rs");
    run("rustc", "--edition=2024", countersLibrary(), source, "-o", "letters");
    tallyprof("record", "--count", "none", "-o", "counters.prof", "--", "./letters");
    await show("counters.prof");
    await click("#tab-counters");
    /** @type {{name: string, count: number, buckets: {count: number}[] | null}[]} */
    const counters = json("report", "counters.prof").counters;
    const rows = await cells("#counters tbody tr");
    assert.deepEqual(
      rows.map((row) => row.slice(0, 2)),
      counters.map(({ name, count }) => [name, digits(count)]),
    );
    assert.deepEqual(rows.find(([name]) => name === "bytes")?.slice(2, 6), ["28", "14", "11", "17"]);
    const buckets = (await cells(".histogram tbody tr")).map((row) => Number(row[1]));
    assert.deepEqual(
      buckets,
      named(counters, "word length").buckets?.map(({ count }) => count),
    );
  });
}
