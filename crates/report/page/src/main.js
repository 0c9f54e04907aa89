// Draws what the address asks for, each time that it changes.

import { functions, isCount, loadScope, tables } from "./data.js";
import { fill, h, mounted, note } from "./dom.js";
import { Shell } from "./shell.js";
import { currentState, itemAt } from "./state.js";
import { FunctionList, functionHeading } from "./views/functions.js";
import { viewsFor } from "./views/index.js";

/** @import { Context, Scope, State } from "./types.js" */

const shell = new Shell();
const functionList = new FunctionList();
const stage = h("main");
document.body.append(h("div", "panes", functionList.element, stage));
let latestDrawing = 0;

/** @param {State} state */
function scopeNumber({ metric, task }) {
  const sampled = tables.scopes.some((scope) => scope.metric === metric) ? metric : tables.scopes[0].metric;
  const [exact, whole] = [task, ""].map((task) =>
    tables.scopes.findIndex((scope) => scope.metric === sampled && scope.task === task),
  );
  return exact >= 0 ? exact : whole;
}

/**
 * Those that have data, with the default first.
 * @param {Scope} scope
 */
function metricsOf({ instructions, calls, measure, number }) {
  const sampled = new Set(tables.scopes.filter(({ total }) => total).map(({ metric }) => metric));
  if (measure?.whole[0]) sampled.add(tables.scopes[number].metric);
  const counts = [instructions !== null && "instructions", calls !== null && "calls"].filter((name) => name !== false);
  const first = tables.scopes[0].metric;
  const metrics = sampled.delete(first) ? [first, ...counts, ...sampled] : [...counts, ...sampled];
  return metrics.length > 0 ? metrics : ["time"];
}

async function drawPage() {
  const drawing = ++latestDrawing;
  document.body.ariaBusy = "true";
  const state = currentState();
  const scope = await loadScope(scopeNumber(state));
  const metrics = metricsOf(scope);
  const ownMetric = tables.scopes[scope.number].metric;
  const metric =
    [isCount(state.metric) ? state.metric : ownMetric].find((each) => metrics.includes(each)) ?? metrics[0];
  const views = viewsFor(scope);
  const view = views.find(({ name }) => name === state.view) ?? views[0];
  /** @type {Context} */
  const context = { state, scope, metric, selected: itemAt(functions, state.fn) };
  context.selected ??= view.fallback?.(context);
  const content = await view.render(context);
  if (drawing !== latestDrawing) return;

  const focused = document.activeElement?.id;
  const withFunctions = view.withFunctions && scope.rows.length > 0;
  const hasTask = tables.scopes.some(({ task }) => task && task === state.task);
  const ignoresTask = hasTask && (view.wholeProfile || tables.scopes[scope.number].task === "");
  shell.show(context, views, view, metrics);
  functionList.element.hidden = !withFunctions;
  if (withFunctions) functionList.show(context);
  const heading = withFunctions && (context.selected || view.name !== "source") && functionHeading(context);
  fill(stage, heading, ignoresTask && note("This view shows all processes and threads together."), content);
  mounted();
  if (focused) document.getElementById(focused)?.focus();
  document.body.ariaBusy = "false";
  document.body.dataset.drawn = location.hash;
  dispatchEvent(new Event("drawn"));
}

addEventListener("hashchange", () => drawPage().catch(reportError));
await drawPage();
