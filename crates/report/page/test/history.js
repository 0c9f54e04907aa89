// The reader's place outlives Back, Forward, a reload and sorting, and the keys always work.

import assert from "node:assert/strict";
import { queuePage, shopPage, storePage } from "./recordings.js";
import { back, check, choose, click, open, page, press, reload, select, text, texts } from "./session.js";

/** Low enough for every view to scroll. */
const SMALL_WINDOW = { width: 1024, height: 300 };

/** What is on the screen, and how far each part of it is scrolled. */
function sight() {
  return page.evaluate(async () => {
    // Lists draw their rows on the frame after they scroll.
    await new Promise((resume) => requestAnimationFrame(() => setTimeout(resume)));
    /** @param {string} selector */
    const shown = (selector) => [...document.querySelectorAll(selector)].filter((element) => element.checkVisibility());
    return {
      address: location.hash,
      scrolled: shown("[data-scroll]").map((element) => Math.round(element.scrollTop)),
      cursors: shown("[aria-selected=true], .cursor").map((row) => row.textContent),
      open: shown("[aria-expanded=true], details[open]").map((row) => row.textContent),
      rows: [...document.querySelectorAll("tbody")].map((body) => body.childElementCount),
      theme: getComputedStyle(document.body).backgroundColor,
    };
  });
}

/** Opens or closes something of each kind that the view has, and scrolls every part of it. */
async function rummage() {
  for (const selector of [".more", ".twist:enabled", "summary", "th button"]) {
    const found = page.locator(`.stage ${selector}`);
    if ((await found.count()) > 0) await found.last().dispatchEvent("click");
  }
  await press("ArrowDown");
  await page.evaluate(async () => {
    for (const element of document.querySelectorAll("[data-scroll]"))
      element.scrollTop = Math.ceil((element.scrollHeight - element.clientHeight) * 0.6);
  });
}

const focused = () => page.evaluate(() => document.activeElement?.id);

export async function history() {
  await check("Back and reload come back to the same place in every view", async () => {
    await page.setViewportSize(SMALL_WINDOW);
    const seen = new Set();
    for (const name of [storePage(), shopPage(), queuePage()]) {
      await open(name);
      await press("t");
      for (const title of (await texts("nav a")).filter((title) => !seen.has(title))) {
        seen.add(title);
        await click(`nav a:text-is("${title}")`);
        await rummage();
        const before = await sight();
        assert.ok(before.scrolled.some(Boolean) || title === "Counters", `${title} did not scroll`);
        await press(title === "Overview" ? "2" : "1");
        await back();
        assert.deepEqual(await sight(), before, `Back to ${title}`);
        await reload();
        assert.deepEqual(await sight(), before, `reloading ${title}`);
        assert.notEqual(await focused(), "", title);
      }
      await press("t");
    }
    assert.equal(seen.size, 15);
  });

  await check("sorting and closing a folder keep the place", async () => {
    await page.setViewportSize(SMALL_WINDOW);
    await open(storePage(), "view=heap");
    await page.locator("#sort-sites-allocations").scrollIntoViewIfNeeded();
    const { scrolled } = await sight();
    await click("#sort-sites-allocations");
    assert.deepEqual([(await sight()).scrolled, await focused()], [scrolled, "sort-sites-allocations"]);
    assert.ok(scrolled[0] > 0);
    await open(shopPage(), "view=coverage");
    await click('.folder:has-text("cart/")');
    const files = await texts("#folders a");
    await click("#folders a");
    await back();
    assert.deepEqual([await texts("#folders a"), await text('.folder:has-text("cart/")')], [files, "▸ cart/"]);
  });

  await check("the keys work after Enter, Back, a menu and the search", async () => {
    await open("tally.html", "view=calls");
    await select("dispatch");
    await page.focus("#descendants");
    await press("ArrowDown", "ArrowDown");
    const child = await text("#descendants [aria-selected=true] .name");
    await press("Enter", "ArrowDown");
    assert.deepEqual(
      [await text("#selected .name"), await text("#descendants [aria-selected=true] .name")],
      [child, child],
    );
    await back();
    assert.equal(await text("#descendants [aria-selected=true] .name"), child);
    await press("ArrowUp");
    assert.equal(await text("#descendants [aria-selected=true] .name"), "dispatch");

    await page.focus("#metric");
    await choose("#metric", "calls");
    assert.notEqual(await focused(), "metric");
    await page.focus("#metric");
    await press("5");
    assert.equal(await text("nav [aria-current]"), "Source");
    await press("/", "x", "Escape");
    assert.deepEqual([await focused(), await page.inputValue("#search")], ["functions", ""]);
  });

  await check("the flame graph starts at a function only while one is selected, and follows the window", async () => {
    await open("tally.html", "view=flame");
    await select("inner");
    await click("#under");
    assert.equal((await texts(".frame"))[1], "inner");
    await press("Escape");
    await select("leaf");
    assert.deepEqual([await page.isChecked("#under"), (await texts(".frame"))[1] === "leaf"], [false, false]);
    const named = () => page.evaluate(() => document.querySelector(".frames")?.textContent?.length ?? 0);
    const wide = await named();
    await page.setViewportSize({ width: 100, height: 768 });
    await page.waitForFunction((wide) => (document.querySelector(".frames")?.textContent?.length ?? 0) < wide, wide);
  });
}
