// Opens pages in Chromium or Firefox, from disk, for the tests, the benchmark and the README's picture.

import { execFileSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import { chromium, firefox } from "playwright-core";

/** @import { Browser, Page } from "playwright-core" */

/** Long enough for a loaded machine: only a hang reaches it. */
const PATIENCE_MS = 90_000;

/**
 * The one that a variable names, or else the first on the path.
 * @param {string} variable
 * @param {string[]} commands
 */
function programFor(variable, ...commands) {
  const script = commands.map((command) => `command -v ${command}`).join(" || ");
  return process.env[variable] ?? execFileSync("sh", ["-c", script], { encoding: "utf8" }).trim();
}

/** @param {string} name */
export function startBrowser(name = "chromium") {
  if (name === "firefox") {
    // This channel drives an ordinary Firefox, through WebDriver BiDi.
    const executablePath = programFor("FIREFOX", "firefox-esr", "firefox");
    const firefoxUserPrefs = {
      "general.smoothScroll": false,
      // It would otherwise ask its maker's servers for settings and experiments.
      "app.normandy.enabled": false,
      "app.shield.optoutstudies.enabled": false,
      "datareporting.healthreport.uploadEnabled": false,
      "nimbus.rollouts.enabled": false,
      "network.dns.disabled": true,
    };
    return firefox.launch({ channel: "moz-firefox", executablePath, firefoxUserPrefs, timeout: PATIENCE_MS });
  }
  const executablePath = programFor("CHROMIUM", "chromium");
  const args = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-smooth-scrolling",
  ];
  return chromium.launch({ executablePath, args, timeout: PATIENCE_MS });
}

/**
 * A laptop's window. `faults` gathers every error, warning and request but that for the page itself.
 * @param {Browser} browser
 * @param {import("playwright-core").BrowserContextOptions} options
 */
export async function newWindow(browser, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1366, height: 768 }, ...options });
  page.setDefaultTimeout(PATIENCE_MS);
  /** @type {string[]} */
  const faults = [];
  page.on("console", (message) => ["error", "warning"].includes(message.type()) && faults.push(message.text()));
  page.on("pageerror", (error) => faults.push(error.stack ?? error.message));
  page.on(
    "request",
    (request) =>
      !(request.isNavigationRequest() && request.url().startsWith("file:")) &&
      faults.push(`request for ${request.url()}`),
  );
  return { page, faults };
}

/**
 * Waits until the page shows what its address asks for.
 * @param {Page} page
 */
export function drawn(page) {
  return page.evaluate(async (patience) => {
    const deadline = performance.now() + patience;
    const isDone = () => document.body.ariaBusy === "false" && document.body.dataset.drawn === location.hash;
    while (!isDone()) {
      const fault = document.querySelector("[role=alert]")?.textContent;
      if (fault || performance.now() > deadline) throw new Error(fault ?? `${location.hash} was never drawn`);
      await new Promise((resume) => setTimeout(resume, 2));
    }
  }, PATIENCE_MS);
}

/**
 * @param {Page} page
 * @param {string} path
 * @param {string} hash
 */
export async function visit(page, path, hash = "") {
  await page.goto(`${pathToFileURL(path)}#${hash}`);
  await drawn(page);
}
