// The timeline, and the other views of a span, which must agree with `--from` and `--to`.

import assert from "node:assert/strict";
import { drawn } from "./browser.js";
import { assertShare, back, cells, check, click, json, open, page, reload, select, text, texts } from "./session.js";

/** The span in the address, as the flags of a command. */
function spanFlags() {
  const address = new URLSearchParams(new URL(page.url()).hash.slice(1));
  return ["from", "to"].flatMap((end) => [`--${end}`, address.get(end) ?? ""]);
}

/**
 * @param {number} from How far along the first thread's lane.
 * @param {number} to
 */
async function drag(from, to) {
  const box = await page.locator("#lanes .track").nth(1).boundingBox();
  assert.ok(box);
  await page.mouse.move(box.x + from * box.width, box.y + 10);
  await page.mouse.down();
  await page.mouse.move(box.x + to * box.width, box.y + 10, { steps: 2 });
  await page.mouse.up();
  await page.waitForSelector("#span");
  await drawn(page);
}

export async function timeline() {
  await check(
    "a span that is dragged narrows the other views as --from and --to do, and stays in the address",
    async () => {
      await open("tally.html", "view=timeline");
      await drag(0.3, 0.9);
      const [flags, { seconds }] = [spanFlags(), json("timeline")];
      for (const [flag, part] of [
        [flags[1], 0.3],
        [flags[3], 0.9],
      ])
        assert.ok(Math.abs(Number(flag) / seconds - Number(part)) < 0.01, `${flags} of ${seconds}`);
      await reload();

      await click("#tab-overview");
      /** @type {{seconds: number, functions: {name: string, inlined: boolean, self: number, total: number}[]}} */
      const report = json("report", ...flags);
      const rows = await cells("#costliest tbody tr:not(.left-out)");
      const names = await texts("#costliest tbody .name");
      assert.ok(rows.length > 0);
      for (const [at, [self, total]] of rows.entries()) {
        const [row, namesake] = report.functions.filter(({ name }) => name === names[at]);
        if (namesake) continue;
        assertShare(self, row.self / report.seconds);
        assertShare(total, row.total / report.seconds);
      }
      assert.match(await text("#unmeasured"), /Counts are for the whole run/);

      await click("#tab-source");
      /** @type {{line: number, self: number}[]} */
      const lines = json("annotate", ...flags).files[0].lines;
      const hottest = lines.reduce((best, line) => (line.self > best.self ? line : best));
      await open("tally.html", `view=source&file=0&line=${hottest.line}&from=${flags[1]}&to=${flags[3]}`);
      assertShare(await text("#source [aria-selected=true] .self"), hottest.self / report.seconds);
      assert.equal(await page.locator("#source .count").count(), 0);
      await click("#tab-assembly");
      assert.notEqual(await text("#assembly [aria-selected=true] .self"), "");
      assert.equal(await page.locator("#assembly .count").count(), 0);
      await click("#tab-coverage");
      assert.match(await text(".note"), /whole run/);

      await click("#span");
      assert.equal(await page.locator("#span").count(), 0);
      await back();
      assert.deepEqual(spanFlags(), flags);
    },
  );

  await check("the timeline marks the selected function, and passes over a span that cannot be", async () => {
    await open("tally.html", "view=timeline&from=9999&to=x");
    assert.equal(await page.locator("#span, #lanes .under").count(), 0);
    await select(json("report").functions[0].name);
    assert.ok((await page.locator("#lanes .under").count()) > 0);
  });
}
