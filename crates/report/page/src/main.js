// Draws what the address asks for, each time that it changes.

import { isCount, loadScope, tables } from "./data.js";
import { fill, h, mounted, note, nothing } from "./dom.js";
import { restoreFocus } from "./keys.js";
import { restorePlace } from "./memory.js";
import { placeIn, selecting } from "./place.js";
import { spanIn } from "./samples.js";
import { searchInput } from "./search.js";
import { Shell } from "./shell.js";
import { scopeWithin } from "./span.js";
import { amend, currentState, followSteps } from "./state.js";
import { FunctionList, functionHeading } from "./views/functions.js";
import { viewsFor } from "./views/index.js";

/** @import { Context, Scope, State, View } from "./types.js" */

const shell = new Shell();
const functionList = new FunctionList();
const searchBar = h("div", "toolbar search");
const headingSlot = h("div");
const stage = h("div", "stage");
document.body.append(h("div", "panes", functionList.element, h("main", "", searchBar, headingSlot, stage)));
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

/**
 * The list of functions and the heading, which show the selection beside a view.
 * @param {Context} context
 * @param {View} view
 */
function showSelection(context, view) {
  const isShown = view.withFunctions && context.scope.rows.length > 0;
  functionList.element.hidden = !isShown;
  searchBar.hidden = isShown || view.ignoresSearch === true;
  const home = isShown ? functionList.toolbar : searchBar;
  if (searchInput.parentElement !== home) home.prepend(searchInput);
  if (searchInput.value !== context.state.search) searchInput.value = context.state.search;
  fill(headingSlot, isShown && functionHeading(context));
  if (isShown) functionList.show(context);
}

async function drawPage() {
  const drawing = ++latestDrawing;
  document.body.ariaBusy = "true";
  const state = currentState();
  const [whole, span] = await Promise.all([loadScope(scopeNumber(state)), spanIn(state)]);
  const views = viewsFor(whole);
  const view = views.find(({ name }) => name === state.view) ?? views[0];
  const isOfSamples = tables.scopes[whole.number].metric === tables.scopes[0].metric;
  const scope = span && view.followsSpan && isOfSamples ? await scopeWithin(whole, span) : whole;
  const metrics = metricsOf(scope);
  const ownMetric = tables.scopes[scope.number].metric;
  const metric =
    [isCount(state.metric) ? state.metric : ownMetric].find((each) => metrics.includes(each)) ?? metrics[0];
  /** @type {Context} */
  const context = {
    state,
    scope,
    metric,
    place: placeIn(state),
    moveTo(place) {
      const isOtherFunction = place.fn !== context.place.fn;
      amend(selecting(place));
      [context.place, context.state] = [place, currentState()];
      if (isOtherFunction) showSelection(context, view);
    },
  };
  context.place = (await view.complete?.(context)) ?? context.place;
  const content = view.hasData(scope) ? await view.render(context) : nothing("No sample fell in this span.");
  if (drawing !== latestDrawing) return;

  const hasTask = tables.scopes.some(({ task }) => task && task === state.task);
  const ignoresTask = hasTask && (view.wholeProfile || tables.scopes[scope.number].task === "");
  const ignoresSpan = span && !scope.span && view.name !== "timeline";
  shell.show(context, views, view, metrics, span);
  showSelection(context, view);
  fill(
    stage,
    ignoresTask && note("This view shows all processes and threads together."),
    ignoresSpan && note("This view is of the whole run."),
    content,
  );
  mounted();
  restorePlace();
  restoreFocus();
  document.body.ariaBusy = "false";
  document.body.dataset.drawn = location.hash;
  dispatchEvent(new Event("drawn"));
}

followSteps(() => drawPage().catch(reportError));
