// What stands around every view: the tabs, the choices, the theme and the keys.

import { tables } from "./data.js";
import { fill, h, menu } from "./dom.js";
import { link, toCode } from "./links.js";
import { currentState, go } from "./state.js";

/** @import { Context, View } from "./types.js" */

const KEY_HELP = [
  ["1 to 9", "show a view"],
  ["/", "search the functions"],
  ["↑ ↓ j k", "move in a list, a tree or the flame graph"],
  ["← →", "close and open a row of a tree; * opens all below it"],
  ["Enter", "list: go to the source; tree: select; flame graph: zoom; assembly: follow a jump"],
  ["s", "go to the source"],
  ["r", "ignore recursion for a row of a tree"],
  ["Esc", "clear the search, then the zoom, then the selection"],
  ["t", "switch between light and dark"],
  ["Alt ←", "go back"],
];

const helpDialog = h(
  "dialog",
  { onclick: () => helpDialog.close() },
  h("h2", "", "Keys"),
  h(
    "dl",
    "",
    KEY_HELP.map(([keys, action]) => [h("dt", "", keys), h("dd", "", action)]),
  ),
  h("p", "faint", "In the flame graph a click zooms, and a click on the frame that is zoomed to goes to its source."),
);

function switchTheme() {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
}

export class Shell {
  /** @type {View[]} */
  views = [];
  /** @type {Context | undefined} */
  context;
  bar = h("header", "top");

  constructor() {
    document.title = `${tables.title || "Profile"} · tallyprof`;
    document.body.append(this.bar, helpDialog);
    addEventListener("keydown", (event) => this.press(event));
  }

  /**
   * @param {Context} context
   * @param {View[]} views
   * @param {View} shown
   * @param {string[]} metrics
   */
  show(context, views, shown, metrics) {
    [this.context, this.views] = [context, views];
    const chosen = tables.scopes[context.scope.number];
    /** @type {[string, string][]} */
    const tasks = tables.scopes
      .filter(({ metric }) => metric === chosen.metric)
      .map(({ task, label }) => [task, task ? `${task.split("-")[0]} ${label}` : label]);
    /** @type {[string, string][]} */
    const metricNames = metrics.map((metric) => {
      const unit = context.scope.measure?.unit;
      return [
        metric,
        metric === "time" && (unit === "weight" || unit === "ticks") && chosen.metric === "time" ? unit : metric,
      ];
    });
    const tabs = views.map((view) => {
      const attributes = { id: `tab-${view.name || "overview"}`, "aria-current": view === shown ? "page" : undefined };
      return link({ view: view.name, item: "" }, attributes, view.title);
    });
    fill(
      this.bar,
      h("b", { class: "brand", title: tables.title }, "tallyprof"),
      h("nav", "", tabs),
      metrics.length > 1 &&
        menu("metric", "Metric", metricNames, context.metric, (metric) => go({ metric, sort: "", zoom: "" })),
      tasks.length > 1 && menu("task", "Of", tasks, chosen.task, (task) => go({ task, zoom: "" })),
      h(
        "button",
        { id: "theme", title: "Light or dark (t)", "aria-label": "Light or dark", onclick: switchTheme },
        "◐",
      ),
      h("button", { id: "help", title: "Keys (?)", "aria-label": "Keys", onclick: () => helpDialog.showModal() }, "?"),
    );
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const { key } = event;
    const isTyping = event.target instanceof Element && event.target.matches("input[type=search], select");
    if (event.defaultPrevented || event.altKey || event.ctrlKey || event.metaKey || isTyping || helpDialog.open) return;
    const state = currentState();
    const view = /^[1-9]$/.test(key) && this.views[Number(key) - 1];
    if (view) go({ view: view.name, item: "" });
    else if (key === "/") this.focusSearch();
    else if (key === "s" && this.context?.selected) go(toCode(this.context.selected));
    else if (key === "Escape")
      go(state.search ? { search: "" } : state.zoom && state.view === "flame" ? { zoom: "" } : { fn: "" });
    else if (key === "t") switchTheme();
    else if (key === "?") helpDialog.showModal();
    else return;
    event.preventDefault();
  }

  focusSearch() {
    const search = document.getElementById("search");
    if (search?.checkVisibility()) return search.focus();
    addEventListener("drawn", () => search?.focus(), { once: true });
    go({ view: "calls" });
  }
}
