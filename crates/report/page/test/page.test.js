// Drives the page from disk, and holds its numbers to those of --json. One browser serves every file.
// Usage: node [--test-name-pattern=WORDS] test/page.test.js chromium|firefox

import { exploring } from "./exploring.js";
import { features } from "./features.js";
import { history } from "./history.js";
import { inputs } from "./inputs.js";
import { links } from "./links.js";
import { sections } from "./sections.js";
import { compile, finish, tallyprof } from "./session.js";
import { tables } from "./tables.js";
import { timeline } from "./timeline.js";
import { trees } from "./trees.js";

try {
  compile("calculator.c", "calculator");
  tallyprof("record", "--", "./calculator", "6000");
  tallyprof("html");
  for (const tests of [exploring, trees, inputs, sections, features, links, history, tables, timeline]) await tests();
} finally {
  await finish();
}
