// Times a page for the benchmark, and prints JSON: seconds until it is usable, and until a selection shows in each view.
// Usage: node test/bench.js PAGE REPEATS

import { drawn, newWindow, startBrowser, visit } from "./browser.js";

const SELECTIONS = 8;

const [path, repeats] = process.argv.slice(2);
const browser = await startBrowser();
/** @type {{usable: number[], select: Record<string, number[]>}} */
const seconds = { usable: [], select: {} };
for (let run = 0; run < Number(repeats); run++) {
  const { page, faults } = await newWindow(browser);
  await visit(page, path);
  // A task that is queued from an animation frame runs once that frame is painted.
  /** @type {number} */
  const usable = await page.evaluate(
    () => new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now())))),
  );
  seconds.usable.push(usable / 1e3);
  for (const view of ["calls", "flame", "graph", "source", "assembly"]) {
    if ((await page.locator(`#tab-${view}`).count()) === 0) continue;
    await visit(page, path, `view=${view}&sort=functions:total`);
    seconds.select[view] ??= [];
    for (let row = 1; row <= SELECTIONS; row++) {
      /** @type {number} */
      const took = await page.evaluate((row) => {
        const list = document.getElementById("functions");
        list?.scrollTo(0, 0);
        list?.dispatchEvent(new Event("scroll"));
        const element = document.getElementById(`functions-${row * 2}`);
        if (!element) throw new Error("the page lists too few functions");
        const clientY = element.getBoundingClientRect().top + 1;
        const start = performance.now();
        element.dispatchEvent(new MouseEvent("click", { bubbles: true, clientY }));
        return new Promise((done, fail) => {
          setTimeout(() => fail(new Error("the click drew nothing")), 60_000);
          addEventListener(
            "drawn",
            () => requestAnimationFrame(() => setTimeout(() => done(performance.now() - start))),
            { once: true },
          );
        });
      }, row);
      seconds.select[view].push(took / 1e3);
      await drawn(page);
    }
  }
  if (faults.length > 0) throw new Error(faults.join("\n"));
  await page.close();
}
await browser.close();
console.log(JSON.stringify(seconds));
