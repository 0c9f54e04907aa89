// Every kind of input, poor and odd ones too, and the command's own flags.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { gunzipSync } from "node:zlib";
import {
  cells,
  check,
  click,
  compile,
  digits,
  folder,
  json,
  lineOf,
  open,
  page,
  run,
  select,
  show,
  TALLYPROF,
  tallyprof,
  text,
  texts,
  tour,
} from "./session.js";

const STACK_VIEWS = ["Overview", "Functions", "Flame graph", "Call graph"];

/**
 * Everything that a page holds, unpacked.
 * @param {string} name
 */
function contents(name) {
  const chunks = readFileSync(join(folder, name), "utf8").matchAll(/id="chunk-[^"]+">([^<]+)</g);
  return [...chunks].map(([, packed]) => gunzipSync(Buffer.from(packed, "base64"))).join("");
}

/** @param {string[]} words */
function attempt(...words) {
  return spawnSync(TALLYPROF, words, {
    cwd: folder,
    encoding: "utf8",
    env: { ...process.env, BROWSER: join(folder, "browser") },
  });
}

export async function inputs() {
  await check("markup in names, paths and source stays text", async () => {
    const names = ["</script><script>alert(1)</script>", "<img src=x onerror=alert(1)>", "<!--", "__proto__"];
    writeFileSync(join(folder, "<b>.folded"), `${names.join(";")} 5\n${names[0]} 1\n`);
    await show("<b>.folded");
    assert.deepEqual(await tour(), STACK_VIEWS);
    assert.deepEqual((await texts("#functions .name")).sort(), [...names].sort());
    await click("#tab-flame");
    assert.deepEqual(await texts(".frame"), ["all", ...names]);
    await open("tally.html", "view=source&line=1");
    await page.locator("#source").evaluate((list) => list.scrollTo(0, 0));
    assert.match(await text('[data-line="1"] code'), /<\/script><img src=x onerror="alert\(1\)">$/);
    assert.equal(await page.locator("img").count(), 0);
    assert.match((await page.getAttribute("meta[http-equiv]", "content")) ?? "", /^default-src 'none';/);
  });

  await check("counts without samples, and samples without counts, give useful pages", async () => {
    tallyprof("record", "-F", "0", "-o", "counts.prof", "--", "./calculator", "8");
    await show("counts.prof");
    assert.match(await text("#unmeasured"), /Time was not measured/);
    assert.deepEqual(await tour(), ["Overview", "Functions", "Call graph", "Source", "Assembly", "Coverage"]);
    await click("#tab-calls");
    await select("leaf");
    assert.deepEqual((await cells("#arcs-in tbody tr"))[0].slice(0, 2), ["8", "dispatch"]);
    tallyprof("record", "--count", "none", "-o", "samples.prof", "--", "./calculator", "8");
    await show("samples.prof");
    assert.match(await text("#unmeasured"), /Calls were not counted/);
    assert.deepEqual(await tour(), [...STACK_VIEWS, "Source", "Assembly", "Timeline"]);
    tallyprof("record", "--count", "none", "-F", "1", "-o", "empty.prof", "--", "true");
    await show("empty.prof");
    assert.equal((await tour())[0], "Overview");
  });

  await check("a gmon.out, a trace.log and a .profraw give the views that they have data for", async () => {
    tallyprof("export", "--format", "gmon", "-o", "gmon.out");
    await show("gmon.out", "--exe", "calculator");
    assert.match(await text("#unmeasured"), /estimates/);
    assert.deepEqual(await tour(), [...STACK_VIEWS, "Source", "Assembly"]);
    tallyprof("export", "--format", "trace-log", "-o", "trace.log");
    await show("trace.log");
    assert.deepEqual(await tour(), STACK_VIEWS);
    await select("dispatch");
    assert.match(await text("#facts"), /calls 18,000/);
    run(
      "clang",
      "-fprofile-instr-generate=one.profraw",
      "-fcoverage-mapping",
      "-pthread",
      "calculator.c",
      "-o",
      "covered",
    );
    run("./covered", "8");
    await show("one.profraw", "--exe", "covered");
    assert.ok(!(await tour()).includes("Flame graph"));
    const { regions } = json("coverage", "one.profraw", "--exe", "covered").totals;
    assert.ok((await text("#folders")).includes(`${regions.covered} of ${regions.total}`));
  });

  await check("--no-sources leaves the code out and the numbers in", async () => {
    assert.match(attempt("html").stderr, /Wrote tally.html. It holds the text of \d source file.*--no-sources/);
    assert.match(contents("tally.html"), /a quarter/);
    const name = await show("--no-sources");
    assert.doesNotMatch(contents(name), /a quarter|%rax/);
    assert.match(await text("#left-out"), /--no-sources/);
    await click("#tab-source");
    await select("leaf");
    assert.equal(await text(`[data-line="${lineOf("calculator.c", "a quarter")}"] .count`), "6,000");
  });

  await check("a source or a binary that is gone is named, and --path-map finds the source", async () => {
    mkdirSync(join(folder, "moved"));
    for (const file of ["calculator.c", "calculator"]) renameSync(join(folder, file), join(folder, "moved", file));
    try {
      await show();
      assert.match(await text("#left-out"), /calculator is gone/);
      await click("#tab-source");
      assert.match(await text("main .note"), /calculator.c is missing/);
      assert.match(contents(await show("--path-map", `${folder}=moved`)), /a quarter/);
    } finally {
      rmSync(join(folder, "moved"), { recursive: true });
      compile("calculator.c", "calculator");
    }
  });

  await check("a huge profile is pruned with its totals kept, and says so", async () => {
    const deep = Array.from({ length: 5000 }, () => "down").join(";");
    const wide = Array.from(
      { length: 11_000 },
      (_, at) => `main;a${at % 110};b${Math.floor(at / 110)};c;d;e;f;g;h;i;j;k 1\n`,
    );
    writeFileSync(join(folder, "huge.folded"), `main;${deep} 9000\n${wide.join("")}`);
    await show("huge.folded");
    assert.match(await text("#left-out"), /15,111 lightest call paths.*--all/);
    await click("#tab-flame");
    assert.match(await text("#pointed"), new RegExp(`^100.0%, ${digits(20_000)} all`));
    assert.match(await text("#flame .note"), /go deeper/);
  });

  await check("the command opens a browser on request, and replaces no profile", async () => {
    writeFileSync(join(folder, "browser"), '#!/bin/sh\necho "$1" > opening && mv opening opened\n', { mode: 0o755 });
    writeFileSync(join(folder, "small.folded"), "main;work 3\n");
    assert.equal(attempt("html", "small.folded", "-o", "small.html", "--open").status, 0);
    for (let tries = 0; tries < 1000 && !existsSync(join(folder, "opened")); tries++) await setTimeout(50);
    assert.match(readFileSync(join(folder, "opened"), "utf8"), /^\/.*small.html\n$/);
    assert.equal(tallyprof("html", "small.folded", "-o", "-"), readFileSync(join(folder, "small.html"), "utf8"));
    const { status, stderr } = attempt("html", "small.folded", "-o", "./small.folded");
    assert.deepEqual([status, /would replace it/.test(stderr)], [2, true]);
    assert.equal(readFileSync(join(folder, "small.folded"), "utf8"), "main;work 3\n");
  });
}
