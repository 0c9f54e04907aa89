// Drives the page in Chromium, from disk, and holds its numbers to those of --json. One browser serves every file.

import { exploring } from "./exploring.js";
import { features } from "./features.js";
import { inputs } from "./inputs.js";
import { sections } from "./sections.js";
import { compile, finish, tallyprof } from "./session.js";
import { trees } from "./trees.js";

try {
  compile("calculator.c", "calculator");
  tallyprof("record", "--", "./calculator", "6000");
  tallyprof("html");
  for (const tests of [exploring, trees, inputs, sections, features]) await tests();
} finally {
  await finish();
}
