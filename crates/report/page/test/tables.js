// Every table sorts and obeys the search, and labels say what they stand for.

import assert from "node:assert/strict";
import { appendFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { shortName } from "../src/names.js";
import { coveredShopPage, shopPage, storePage } from "./recordings.js";
import {
  cells,
  check,
  choose,
  click,
  compile,
  folder,
  json,
  lineOf,
  open,
  page,
  press,
  run,
  select,
  show,
  TALLYPROF,
  tallyprof,
  text,
  texts,
  type,
} from "./session.js";

/** @param {string} duration Such as `1.5 µs`. */
function nanoseconds(duration) {
  const [number, unit] = duration.split(" ");
  return Number(number) * 1000 ** ["ns", "µs", "ms", "s"].indexOf(unit);
}

const cursorLine = () => text("#source [aria-selected=true] code");

export async function tables() {
  await check("latencies sort by a percentile, both ways, and obey the search", async () => {
    await open(storePage(), "view=latency");
    assert.match(await text("#latencies th"), /^total ▾/);
    const medians = async () => (await cells("#latencies tbody tr")).map((row) => nanoseconds(row[3]));
    await click("#sort-latencies-median");
    const falling = await medians();
    assert.ok(falling.length > 5 && falling.every((median, at) => at === 0 || median <= falling[at - 1]), `${falling}`);
    await click("#sort-latencies-median");
    assert.deepEqual(await medians(), falling.toReversed());
    await type("#search", "setup shelf");
    assert.deepEqual(await texts("#latencies .name"), ["setup"]);
    await type("#search", "no such thing");
    assert.deepEqual(
      (await texts(".filtered")).map((note) => note.split(" “")[0]),
      ["No function that ran matches", "No timed function matches"],
    );
  });

  await check("coverage sorts and is searched, and the source steps through what never ran", async () => {
    await open(storePage(), "view=coverage");
    assert.deepEqual(await texts("#folders a"), ["shelf.c", "store.c"]);
    await click("#sort-folders-lines");
    assert.deepEqual(await texts("#folders a"), ["store.c", "shelf.c"]);
    await type("#search", "audit");
    assert.deepEqual([await texts("#folders td"), await texts("#uncalled .name")], [[], ["unused_audit"]]);
    await click('#uncalled a:has-text("unused_audit")');
    assert.match(await cursorLine(), /unused_audit/);
    await press("n");
    assert.match(await cursorLine(), /nor this/);
    await press("N");
    assert.match(await cursorLine(), /"never"/);
  });

  await check("text is found in the source and in the assembly", async () => {
    await open(storePage(), "view=source");
    await select("main");
    await press("f");
    await page.keyboard.type("PUTS");
    assert.deepEqual([await text("#matches"), await cursorLine()], ["2 found", '    puts("never");']);
    await press("Enter");
    assert.match(await cursorLine(), /nor this/);
    await press("Escape");
    await select("name_of");
    await click("#tab-assembly");
    await type("#find", "release");
    assert.match(await text("#assembly .found:not(.origin)"), /call.*release/);
  });

  await check("a comparison has the order and the words of diff, for every metric", async () => {
    await open(storePage(), "view=compare");
    /** @param {string[]} names */
    const firstNames = (names) => names.slice(0, 5).map((name) => name.split(/[ .]/)[0]);
    const shown = async () => firstNames(await texts("#changes .name"));
    /** @param {string[]} words */
    const inTerminal = (...words) => {
      const lines = tallyprof("diff", "store-before.prof", "store.prof", ...words).split("\n");
      const header = lines.findIndex((line) => line.endsWith("  function"));
      return firstNames(lines.slice(header + 1).map((line) => line.slice(lines[header].lastIndexOf("function"))));
    };
    assert.deepEqual(await shown(), inTerminal());
    const rows = await cells("#changes tbody tr");
    assert.equal(rows.find((row) => row[3].startsWith("name_of"))?.[2], "1,000 → 3,000+200.0%");
    assert.equal(rows.find((row) => /^(__libc_)?malloc/.test(row[3]))?.[2], "≥2,002 → ≥6,002");
    assert.ok(rows.every((row) => !row[1].includes("-100.0%") || row[3].includes("vanished")));
    await choose("#metric", "bytes");
    assert.deepEqual(
      [await text("#changes th:nth-child(2)"), await shown()],
      ["self bytes", inTerminal("--metric", "bytes")],
    );
  });

  await check("library functions are among the most called, and trees have calls", async () => {
    await open(storePage());
    const [first] = await cells("#most-called tbody tr");
    assert.deepEqual([first[2], /malloc/.test(first[3])], ["≥6,002", true]);
    await open("tally.html", "view=calls");
    await select("leaf");
    const callers = (await cells("#callers .rows .row")).slice(0, 2).map((row) => row[1]);
    assert.deepEqual(callers, ["6,000", "6,000"]);
  });

  await check("the last matches of a probe and all the stacks of a double free are shown", async () => {
    await open(storePage(), "view=probes");
    const matches = await cells("#probe-0-matches tbody tr");
    assert.deepEqual([matches[0][1], matches.at(-1)?.[1]], ["0", "2999"]);
    await click("#tab-heap");
    assert.deepEqual(await texts("#bad-frees .labelled > .faint"), ["freed by", "freed before by", "allocated by"]);
  });

  await check("timed and sampled shares, and a thread's lines, say what they are", async () => {
    await open(storePage(), "view=calls");
    await select("name_of");
    assert.match(await text("#facts"), /^timed self .*timed total/);
    assert.match(await text("#descendants .head"), /sampled, not timed/);
    await open("tally.html", "view=source");
    await choose("#task", { label: (await texts("#task option")).find((label) => label.startsWith("thread")) ?? "" });
    assert.match(await text("#details"), /% with what it calls.*a thread has no counts/);
  });

  await check("time on no line is named", async () => {
    const loop = String.raw`asm volatile(".loc 0 0\n1: dec %0\njnz 1b" : "+r"(n))`;
    writeFileSync(join(folder, "lineless.c"), `int main(void) {\n  long n = 200000000;\n  ${loop};\n}\n`);
    run("clang", "-gdwarf-5", "-O1", "lineless.c", "-o", "lineless");
    tallyprof("record", "--count", "none", "-o", "lineless.prof", "--", "./lineless");
    await show("lineless.prof");
    await click("#tab-source");
    assert.match(await text("#facts"), /on no line ~?\d\d+\.\d%/);
  });

  await check("names are shortened as in the terminal, and files are told apart", async () => {
    const names = [
      "std.algorithm.iteration.MapResult!(app.square, std.range.iota!(int, int).Result).MapResult.popFront()",
      "<alloc::vec::Vec<regex_automata::util::primitives::StateID> as core::ops::drop::Drop>::drop_everything",
      "std::vector<std::pair<int, std::__cxx11::list<long> > >::operator<<(std::allocator<int> const&) const",
      "a_function_with_a_very_long_name_that_the_compiler_has_cloned_once_more.constprop.0",
      "my_application::orders::validation::check_all_the_orders_of_one_customer::{{closure}}::{{closure}}",
      "core::ptr::drop_in_place<alloc::vec::Vec<my_application::orders::validation::Complaint>>",
      "libboost_program_options_with_a_long_suffix_for_its_variant.so.1.74.0+0x4a10",
    ];
    writeFileSync(join(folder, "names.folded"), names.map((name, at) => `${name} ${9 - at}\n`).join(""));
    for (const columns of [50, 72]) {
      const report = run("env", `COLUMNS=${columns}`, TALLYPROF, "report", "names.folded").split("\n");
      const start = report.find((line) => line.includes("function"))?.indexOf("function") ?? 0;
      const shown = report.filter((line) => line.includes("%")).map((line) => line.slice(start));
      assert.deepEqual(
        names.map((name) => shortName(name, columns - start)),
        shown,
      );
      assert.match(shown[0], /popFront\(\)$/);
    }
    await page.setViewportSize({ width: 1024, height: 700 });
    await open(shopPage(), "view=source");
    await select("shop::cart::price");
    const files = (await texts("#file option")).map((option) => option.split(" ")[0]);
    assert.ok(["cart/mod.rs", "stock/mod.rs"].every((file) => files.includes(file)) && !files.includes("mod.rs"));
    assert.match(await text("#path"), /shop-source\/cart\/mod.rs$/);
    assert.match(await text("aside footer"), /Grey names/);
  });

  await check("the labels of a suggestion cover no code", async () => {
    await page.setViewportSize({ width: 1024, height: 700 });
    await open(storePage(), "view=locality");
    const row = "#source .row:has(mark)";
    const [mark, code] = await Promise.all(
      ["mark", "code"].map((part) => page.locator(`${row} ${part}`).first().boundingBox()),
    );
    assert.ok(mark && code && mark.x + mark.width <= code.x && code.x < 800);
  });

  await check("a view with nothing to show says why", async () => {
    const program =
      "volatile char once[1 << 20];\nint main(void) { for (int i = 0; i < 1 << 20; i += 64) once[i] = 1; }\n";
    writeFileSync(join(folder, "once.c"), program);
    run("gcc", "-g", "-O1", "once.c", "-o", "once");
    tallyprof("record", "--locality=exact", "--heap", "-o", "once.prof", "--", "./once");
    await show("once.prof");
    await click("#tab-locality");
    assert.match(await text("main"), /misses are first touches of their data/);
    await click("#tab-heap");
    assert.equal(await text(".nothing"), "Nothing was allocated.");
  });

  await check("coverage by the compiler has the command's figures, and marks what never ran", async () => {
    await open(coveredShopPage(), "view=coverage");
    const { lines, regions } = json(
      "coverage",
      "shop.profraw",
      "--exe",
      "covered-shop",
      "--include",
      "shop-source",
    ).totals;
    const [top] = await cells("#folders tbody tr");
    assert.deepEqual(
      [lines, regions].map(({ covered, total }, at) => top[at + 1].startsWith(`${covered} of ${total}`)),
      [true, true],
    );
    await click('#uncalled a:has-text("refund")');
    assert.equal(await text(`[data-line="${lineOf("shop/cart/mod.rs", "println")}"] .count`), "never");
  });

  await check("what is left out for size, or has changed, is said at the spot", async () => {
    compile("matrix.c", "matrix");
    const padding = `// ${"-".repeat(200)}\n`.repeat(25_000);
    appendFileSync(join(folder, "matrix.c"), `${padding}void far_away(void) {\n    puts("far");\n}\n`);
    run("gcc", "-g", "matrix.c", "-o", "padded");
    tallyprof("record", "-F", "0", "-o", "padded.prof", "--", "./padded");
    await show("padded.prof");
    await click("#tab-coverage");
    await click('#uncalled a:has-text("far_away")');
    assert.match(await cursorLine(), /void far_away/);
    assert.match(await text(".gap"), /^24,9\d\d lines left out for size; --all/);
    compile("matrix.c", "matrix");
    await show("padded.prof");
    assert.match(await text("#left-out"), /changed since it was recorded: .*matrix.c/);
    await click("#tab-source");
    assert.match(await text("main .note"), /matrix.c has changed/);
  });

  await check("counts of a part of the runs are lower bounds, and nothing is said never to have run", async () => {
    tallyprof("record", "--count", "none", "-o", "uncounted.prof", "--", "./calculator", "8");
    await show("tally.prof", "uncounted.prof");
    assert.match(await text("#instructions"), /^≥/);
    await click("#tab-source");
    await select("leaf");
    assert.match(await text("#facts"), /calls ≥6,000/);
    assert.equal(await text(`[data-line="${lineOf("calculator.c", "a quarter")}"] .count`), "≥6,000");
    assert.deepEqual(await texts(".never"), []);
    await click("#tab-coverage");
    assert.deepEqual([(await text(".tiles dd"))[0], await texts("#uncalled")], ["≥", []]);
  });
}
