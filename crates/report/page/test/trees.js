// Holds the page's call trees to those of `tallyprof tree`, row for row.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { assertShare, BROWSER, check, click, folder, json, open, page, press, select, show } from "./session.js";

/** @typedef {{name: string, self: number, total: number, inlined: boolean, recursive: boolean, children: Branch[]}} Branch */

/**
 * @param {Branch[]} branches
 * @param {string} above
 * @returns {[string, Branch][]}
 */
function byPath(branches, above = "") {
  return branches.flatMap((branch) => [
    [`${above}/${branch.name}`, branch],
    ...byPath(branch.children, `${above}/${branch.name}`),
  ]);
}

/**
 * Opens every row of a pane, and reads them all, a screenful at a time.
 * @param {string} pane
 */
async function readPane(pane) {
  await page.focus(pane);
  await press("Home", "*");
  return page.locator(pane).evaluate((list) => {
    const rows = new Map();
    for (let top = 0; top < list.scrollHeight; top += list.clientHeight - 24) {
      list.scrollTop = top;
      list.dispatchEvent(new Event("scroll"));
      for (const row of list.querySelectorAll("[role=treeitem]")) {
        const figures = [...row.querySelectorAll(".cell")]
          .slice(0, list.id === "callers" ? 1 : 2)
          .map((cell) => [cell.textContent, cell.getAttribute("title")]);
        const [inlined, recursive] = ["i.tag", ".loop"].map((mark) => row.querySelector(mark) !== null);
        rows.set(row.id, {
          level: Number(row.ariaLevel),
          name: row.querySelector(".name")?.textContent,
          figures,
          inlined,
          recursive,
        });
      }
    }
    return [...rows.values()];
  });
}

/** @param {string[]} words */
async function assertPanesMatch(...words) {
  const whole = json("report", words[0]).total;
  for (const pane of ["#descendants", "#callers"]) {
    const tree = json("tree", ...words, ...(pane === "#callers" ? ["--callers"] : []));
    const expected = new Map(byPath(tree.roots));
    const rows = await readPane(pane);
    assert.equal(rows.length, expected.size, `rows of ${pane} for ${words}`);
    const path = [""];
    for (const { level, name, figures, inlined, recursive } of rows) {
      path.splice(level, Infinity, name);
      const branch = expected.get(path.join("/"));
      assert.ok(branch, `${path.join("/")} in ${pane} for ${words}`);
      assert.deepEqual([inlined, recursive], [branch.inlined, branch.recursive]);
      for (const [at, [share, exact]] of figures.entries()) {
        /** @type {number} */
        const weight = at === 0 ? branch.total : branch.self;
        assertShare(share, weight / whole);
        if (tree.unit === "weight") assert.equal(Number(exact.replaceAll(",", "")), weight);
      }
    }
  }
}

/** @param {number} seed */
function randomStacks(seed) {
  /** @param {number} limit */
  const below = (limit) => {
    seed = (seed * 48271) % 2147483647;
    return seed % limit;
  };
  const stack = () => Array.from({ length: 1 + below(9) }, () => "abcde"[below(5)]).join(";");
  return Array.from({ length: 40 }, () => `${stack()} ${1 + below(500)}\n`).join("");
}

export async function trees() {
  await check("trees of random stacks equal the command's", async () => {
    writeFileSync(join(folder, "random.folded"), randomStacks(BROWSER === "chromium" ? 1 : 2));
    await show("random.folded");
    await click("#tab-calls");
    await select("a");
    await assertPanesMatch("random.folded", "--root", "a");
    await click("#ignore");
    await assertPanesMatch("random.folded", "--root", "a", "--ignore-recursion", "a");
    await select("b");
    await assertPanesMatch("random.folded", "--root", "b", "--ignore-recursion", "a");
    await click("#fold");
    await assertPanesMatch("random.folded", "--root", "b", "--no-fold");
  });

  await check("trees of a recording with inlined code equal the command's", async () => {
    await open("tally.html", "view=calls");
    for (const root of ["dispatch", "leaf"]) {
      await select(root);
      await assertPanesMatch("tally.prof", "--root", root);
    }
  });
}
