// Draws a function's source as the page shows it.
// Usage: node test/screenshot.js PAGE FUNCTION PICTURE

import assert from "node:assert/strict";
import { drawn, newWindow, startBrowser, visit } from "./browser.js";

const [path, name, picture] = process.argv.slice(2);
const browser = await startBrowser();
const { page, faults } = await newWindow(browser, { viewport: { width: 1366, height: 720 }, deviceScaleFactor: 1.5 });
await visit(page, path, "view=source");
await page.locator(`#functions .name:text-is("${name}")`).first().click();
await drawn(page);
await page.mouse.move(0, 0);
assert.deepEqual(faults, []);
assert.doesNotMatch(await page.locator("body").innerText(), /(^|\s)\/\w+\/\w/, "the picture would show a path");
await page.screenshot({ path: picture });
await browser.close();
