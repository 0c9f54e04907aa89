// What stands around every view: the tabs, the choices and the theme.

import { tables } from "./data.js";
import { fill, h, menu } from "./dom.js";
import { KEY_HELP, pressKey } from "./keys.js";
import { link } from "./links.js";
import { chooseTheme, chosenTheme } from "./memory.js";
import { momentText, spanning } from "./samples.js";
import { go } from "./state.js";

/** @import { Context, Span, View } from "./types.js" */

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
  chooseTheme(style.colorScheme);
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
    document.documentElement.style.colorScheme = chosenTheme();
    addEventListener("keydown", (event) => {
      if (this.context && !helpDialog.open) pressKey(event, this.context, this.views);
    });
  }

  /**
   * @param {Context} context
   * @param {View[]} views
   * @param {View} shown
   * @param {string[]} metrics
   * @param {Span} [span]
   */
  show(context, views, shown, metrics, span) {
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
      span &&
        link(
          spanning(),
          { id: "span", class: "tag", title: "Back to the whole run" },
          `${momentText(span.from)} s to ${momentText(span.to)} s ×`,
        ),
      metrics.length > 1 &&
        menu("metric", "Metric", metricNames, context.metric, (metric) => go({ metric, sort: "", zoom: "" })),
      tasks.length > 1 && menu("task", "Of", tasks, chosen.task, (task) => go({ task, zoom: "" })),
      h(
        "button",
        {
          id: "theme",
          "data-key": "t",
          title: "Light or dark (t)",
          "aria-label": "Light or dark",
          onclick: switchTheme,
        },
        "◐",
      ),
      h(
        "button",
        { id: "help", "data-key": "?", title: "Keys (?)", "aria-label": "Keys", onclick: () => helpDialog.showModal() },
        "?",
      ),
    );
  }
}
