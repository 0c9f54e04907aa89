// What a reader does with the page of one recording.

import assert from "node:assert/strict";
import {
  assertShare,
  back,
  cells,
  check,
  choose,
  click,
  digits,
  json,
  lineOf,
  named,
  open,
  page,
  press,
  reload,
  select,
  text,
  texts,
  type,
} from "./session.js";

/** @typedef {{name: string, calls: number | null, instructions: number, self: number, total: number}} Reported */

/** @param {string[]} words */
async function assertListMatchesReport(...words) {
  const report = json("report", ...words);
  /** @type {Reported[]} */
  const functions = report.functions;
  // The page folds inlined code of the standard library, and gives a function one row with its copies.
  const unfolded = report.functions.filter(
    (/** @type {{inlined: boolean, file: string | null}} */ fn) => !(fn.inlined && fn.file?.startsWith("/usr/")),
  );
  const identity = (/** @type {Record<string, unknown>} */ fn) => `${fn.name} ${fn.module} ${fn.line ?? fn.address}`;
  assert.equal(await text("#tally"), digits(new Set(unfolded.map(identity)).size));
  const rows = await cells("#functions .rows .row");
  const unique = functions.filter((fn) => functions.filter((other) => other.name === fn.name).length === 1);
  const pairs = rows.flatMap((row) => unique.filter((fn) => fn.name === row.at(-1)).map((fn) => ({ row, fn })));
  assert.ok(pairs.length >= 2);
  for (const { row, fn } of pairs) {
    assertShare(row[0], fn.self / report.total);
    assertShare(row[1], fn.total / report.total);
    if (fn.calls !== null && fn.calls < 10_000) assert.equal(row[2], digits(fn.calls));
  }
}

export async function exploring() {
  await check("the overview has the command, the totals and what was not measured", async () => {
    await open("tally.html");
    assert.equal(await text("h1"), "./calculator 6000");
    assert.equal(await page.getAttribute("#instructions", "title"), digits(json("report").instructions));
    assert.match(await text("#unmeasured"), /Nothing was counted inside .*libc/);
    assert.match(await text("#colophon"), /holds the text of \d source file/);
    await click('.card a:has-text("stir")');
    assert.match(await text("#source [aria-selected=true]"), /sink = sink \* 31|i < times/);
  });

  await check("the functions have the report's numbers, and can be sorted and searched", async () => {
    await open("tally.html", "view=calls");
    await assertListMatchesReport();
    await click("#sort-functions-calls");
    assert.equal(await text("#functions-0 .name"), "dispatch");
    await type("#search", "CALCULATOR.c er");
    assert.deepEqual((await texts("#functions .name")).sort(), ["helper", "inner", "outer"]);
    await select("inner");
    /** @type {{name: string, own_instructions: number}[]} */
    const reported = json("report").functions;
    const instructions = named(reported, "inner").own_instructions;
    assert.match(await text("#facts"), new RegExp(`calls 6,000instructions ${digits(instructions)}$`));
    await reload();
    assert.deepEqual([await text("#selected"), await page.inputValue("#search")], ["inner", "CALCULATOR.c er"]);
  });

  await check("recursion is folded, one click ignores it, and Back undoes each step", async () => {
    await open("tally.html", "view=calls");
    await select("dispatch");
    const dispatchers = async () => (await texts("#descendants .name")).filter((name) => name === "dispatch").length;
    assert.equal(await dispatchers(), 1);
    await click("#descendants .loop");
    assert.equal(await dispatchers(), 3);
    assert.ok(await page.isChecked("#ignore"));
    await back();
    assert.equal(await dispatchers(), 1);
    await click("#descendants .twist");
    assert.deepEqual(await texts("#descendants .name"), ["dispatch"]);
    await back();
    assert.equal(await text(".selected h2"), "Whole program");
  });

  await check("the flame graph zooms, searches, inverts and leads to the source", async () => {
    await open("tally.html", "view=flame");
    const report = json("report");
    const leaf = named(/** @type {Reported[]} */ (report.functions), "leaf");
    const frame = '.frame:text-is("leaf")';
    const width = async () =>
      ((await page.locator(frame).boundingBox())?.width ?? 0) /
      ((await page.locator(".frames").boundingBox())?.width ?? 0);
    assert.ok(Math.abs((await width()) - leaf.total / report.total) < 0.005);
    await type("#search", "leaf");
    assert.deepEqual(await texts(".frame.match"), ["leaf"]);
    assertShare((await text("#found")).replace("Matches hold ", ""), leaf.total / report.total);
    await click(frame);
    assert.ok((await width()) > 0.999);
    await click(frame);
    assert.equal(await text("nav [aria-current]"), "Source");
    await back();
    await click("#unzoom");
    assert.ok((await width()) < 0.95);
    await click("#invert");
    assert.equal((await texts(".frame"))[1], json("tree", "--callers", "--no-fold").roots[0].name);
  });

  await check("the call graph has calls on its arcs, and its boxes select", async () => {
    await open("tally.html", "view=graph");
    await select("dispatch");
    const callers = (await cells("#arcs-in tbody tr")).map(([, calls, name]) => `${name} ${calls}`);
    assert.deepEqual(callers.sort(), ["inner 6,000", "main 6,000", "outer 6,000"]);
    assert.ok(
      (await texts("#graph .arc-label")).filter((label) => /^6,000 calls · [\d.]+ m?s$/.test(label)).length >= 6,
    );
    await click('#graph a:has(text:text-is("leaf"))');
    assert.equal(await text("#selected"), "leaf");
  });

  await check("source and assembly have annotate's counts and branches", async () => {
    await page.setViewportSize({ width: 1366, height: 2000 });
    await open("tally.html", "view=calls");
    await select("leaf");
    await click("#selected");
    /** @type {{path: string, lines: {line: number, count: number | null, self: number}[]}[]} */
    const files = json("annotate").files;
    const counted = files
      .filter(({ path }) => path.endsWith("calculator.c"))
      .flatMap(({ lines }) => lines.filter(({ count }) => count !== null));
    const [rows, { total }] = [await cells("#source .rows .row"), json("report")];
    assert.ok(counted.length > 30);
    for (const { line, count, self } of counted) {
      assert.equal(rows[line - 1][2], count ? digits(count) : "never", `line ${line}`);
      assertShare(rows[line - 1][0], self / total);
    }
    const quarter = `[data-line="${lineOf("calculator.c", "a quarter")}"]`;
    assert.match(await text(`${quarter} .ratio`), /^[27]5%$/);
    await click(quarter);
    assert.match(await text("#details"), /taken (1,500, not taken 4,500|4,500, not taken 1,500)/);

    await click("#tab-assembly");
    /** @type {{address: number, count: number, text: string}[]} */
    const instructions = json("annotate", "--asm", "--function", "leaf").functions[0].instructions;
    const shown = (await cells("#assembly [data-address]")).map((row) => [row[2], row[4], row[5].replace(/[↑↓]/, "")]);
    assert.deepEqual(
      shown,
      instructions.map(({ count, address, text }) => [count ? digits(count) : "never", address.toString(16), text]),
    );
    await back();
    assert.match(await text("#source [aria-selected=true]"), /a quarter/);
  });

  await check("a metric, a process and a thread can be chosen", async () => {
    await open("tally.html", "view=calls");
    await choose("#metric", "calls");
    await select("inner");
    assert.deepEqual(
      (await cells("#arcs-in tbody tr")).map((row) => row.slice(1, 3)),
      [["6,000", "dispatch"]],
    );
    await choose("#metric", "time");
    const tasks = (await texts("#task option")).slice(1);
    assert.deepEqual(
      tasks.map((task) => task.split(" ")[0]),
      ["process", "process", "thread", "thread", "thread"],
    );
    for (const label of tasks) {
      await choose("#task", { label });
      const [kind, , number] = label.split(" ");
      await assertListMatchesReport(`--${kind}`, number);
    }
  });

  await check("the keyboard reaches the views, the functions and the source", async () => {
    await open("tally.html");
    await press("/");
    await page.keyboard.type("outer");
    await press("Enter");
    assert.equal(await text("#selected"), "outer");
    await press("Escape", "Home", "ArrowDown");
    assert.equal(await text("#selected .name"), await text("#functions-1 .name"));
    await press("3");
    await page.focus("#flame");
    await press("ArrowDown", "Enter");
    assert.equal(await text("#selected"), json("tree").roots[0].name);
    const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    const light = await background();
    await press("t");
    assert.notEqual(await background(), light);
  });

  await check("an address that makes no sense still shows a page", async () => {
    for (const view of ["calls", "flame", "graph", "source", "assembly", "nonsense"]) {
      await open(
        "tally.html",
        `view=${view}&fn=99999&file=-1&line=x&zoom=7.7.z&ignore=88888&task=a&metric=b&sort=functions:constructor&address=3.`,
      );
      assert.notEqual(await text("main"), "");
    }
  });
}
