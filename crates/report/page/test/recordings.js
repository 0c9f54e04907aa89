// The pages that have every view between them: of C programs, and of a Rust program.

import { cpSync } from "node:fs";
import { join } from "node:path";
import { compile, folder, near, run, tallyprof } from "./session.js";

/** @type {Set<string>} */
const written = new Set();

/**
 * @param {string} name
 * @param {() => void} write
 */
function once(name, write) {
  if (!written.has(name)) write();
  written.add(name);
  return name;
}

export function storePage() {
  return once("store.html", () => {
    cpSync(near("programs/shelf.c"), join(folder, "shelf.c"));
    compile("store.c", "store", "-O2", "shelf.c");
    const probe = ["--probe", "name_of print number", "--probe-stacks"];
    const features = [
      "--heap",
      "--locality",
      "--accesses-in",
      "fill",
      "--accesses-in",
      "total",
      "--trace-calls",
      ...probe,
    ];
    tallyprof("record", "--heap", "--trace-calls", "-o", "store-before.prof", "--", "./store", "1000");
    tallyprof("record", ...features, "-F", "4000", "-o", "store.prof", "--", "./store", "3000");
    tallyprof("html", "store.prof", "--baseline", "store-before.prof", "-o", "store.html");
  });
}

export function queuePage() {
  return once("queue.html", () => {
    compile("queue.c", "queue");
    tallyprof("record", "--waits", "-o", "queue.prof", "--", "./queue");
    tallyprof("html", "queue.prof", "-o", "queue.html");
  });
}

/** Returns the flag with which a program uses the library of named counters. */
export function countersLibrary() {
  const library = once("libcounters.rlib", () => {
    const flags = ["--crate-type=rlib", "--crate-name=tallyprof_counters", '--cfg=feature="enabled"'];
    run("rustc", "--edition=2024", ...flags, near("../../../counters/src/lib.rs"), "-o", "libcounters.rlib");
  });
  return `--extern=tallyprof_counters=${library}`;
}

/**
 * @param {string} program
 * @param {string[]} flags
 */
function compileShop(program, ...flags) {
  cpSync(near("programs/shop"), join(folder, "shop-source"), { recursive: true });
  run(
    "rustc",
    "--edition=2024",
    "--crate-name=shop",
    countersLibrary(),
    ...flags,
    "shop-source/main.rs",
    "-o",
    program,
  );
}

export function shopPage() {
  return once("shop.html", () => {
    compileShop("shop", "-g", "-O");
    tallyprof("record", "-F", "4000", "-o", "shop.prof", "--", "./shop", "8000");
    tallyprof("html", "shop.prof", "-o", "shop.html");
  });
}

/** From the compiler's own counters, in shop.profraw. */
export function coveredShopPage() {
  return once("covered-shop.html", () => {
    compileShop("covered-shop", "-Cinstrument-coverage");
    run("env", "LLVM_PROFILE_FILE=shop.profraw", "./covered-shop", "3");
    tallyprof("html", "shop.profraw", "--exe", "covered-shop", "--include", "shop-source", "-o", "covered-shop.html");
  });
}
