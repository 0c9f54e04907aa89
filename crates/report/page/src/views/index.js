// The views, in the order of their tabs.

import { assemblyView } from "./assembly.js";
import { callsView } from "./calls.js";
import { compareView } from "./compare.js";
import { countersView } from "./counters.js";
import { coverageView } from "./coverage.js";
import { flameView } from "./flame.js";
import { graphView } from "./graph.js";
import { heapView } from "./heap.js";
import { latencyView } from "./latency.js";
import { localityView } from "./locality.js";
import { overview } from "./overview.js";
import { probesView } from "./probes.js";
import { sourceView } from "./source.js";
import { timelineView } from "./timeline.js";
import { waitsView } from "./waits.js";

/** @import { Scope, View } from "../types.js" */

/** @type {View[]} */
const VIEWS = [
  {
    name: "",
    title: "Overview",
    followsSpan: true,
    hasData: () => true,
    render: (context) => overview(context, viewsFor(context.scope)),
  },
  callsView,
  flameView,
  graphView,
  sourceView,
  assemblyView,
  timelineView,
  latencyView,
  waitsView,
  heapView,
  probesView,
  localityView,
  coverageView,
  countersView,
  compareView,
];

/** @param {Scope} scope */
export function viewsFor(scope) {
  return VIEWS.filter((view) => view.hasData(scope));
}
