// What ran, what is most worth a look, and what was not measured.

import { barCell, countColumn, functionFigures, placeColumn, shareColumn } from "../cells.js";
import { costOf, functions, hasChunk, isCount, lineIndex, sourceText, tables, unpackLine } from "../data.js";
import { card, h, sheet, tiles } from "../dom.js";
import { compact, counted, countText, duration, grouped, percent, shareOf, shareText, weightText } from "../format.js";
import { codeLink, link, placeWords, whereLink } from "../links.js";
import { pathEnd } from "../names.js";
import { linePlace, selecting } from "../place.js";
import { table } from "../table.js";
import { buildTree } from "../tree.js";

/** @import { Child, Context, Scope, TreeNode, View } from "../types.js" */

const OVERVIEW_ROWS = 8;
/** The heaviest path ends where it holds less than this. */
const PATH_SHARE = 0.05;

/**
 * @param {Scope} scope
 * @param {string} metric
 */
function topFunctions(scope, metric) {
  const { figures, order } = functionFigures(scope, metric);
  const items = scope.rows.filter((row) => costOf(row, metric) > 0);
  const rows = table({
    id: metric === "calls" ? "most-called" : "costliest",
    noun: "function",
    columns: [...figures, placeColumn(({ fn }) => ({ fn }), 36)],
    items,
    order,
    words: placeWords,
    limit: OVERVIEW_ROWS,
  });
  return items.length > 0 && card(metric === "calls" ? "Most called" : "Costliest functions", rows);
}

/** @param {Context} context */
async function topLines({ scope, metric }) {
  const { measure, byTime, byCount } = await lineIndex(scope);
  const byCounts = isCount(metric) || byTime.length === 0;
  const items = await Promise.all(
    (byCounts ? byCount : byTime).map(async ([file, packed]) => {
      const line = unpackLine(packed);
      const text = (await sourceText(file))[line.number - 1]?.trim().slice(0, 200) ?? "";
      return { line, text, place: linePlace(file, line.number, line) };
    }),
  );
  const rows = table({
    id: "hot-lines",
    noun: "line",
    columns: [
      !byCounts && shareColumn("share", measure, ({ line }) => line.withLibraries),
      byCounts &&
        scope.instructions !== null &&
        countColumn("instrs", ({ line }) => line.instructions, scope.instructions),
      items.some(({ line }) => line.count !== null) && countColumn("count", ({ line }) => line.count),
      ["line", "text", ({ place }) => whereLink(place, {}), ({ place }) => placeWords({ ...place, fn: undefined })],
      ["", "wide", ({ text }) => h("code", "faint", text)],
    ],
    items,
    order: byCounts ? (scope.instructions === null ? "count" : "instrs") : "share",
    words: ({ place, text }) => `${placeWords(place)} ${text}`,
    limit: OVERVIEW_ROWS,
  });
  const basis = scope.isTimedAndSampled ? " by samples" : "";
  const title = byCounts ? "Busiest lines" : `Costliest lines${basis}, with the library code that they call`;
  return items.length > 0 && card(title, rows);
}

/** @param {Scope} scope */
function heaviestPath({ stacks, isTimedAndSampled }) {
  if (!stacks) return null;
  const top = buildTree(stacks, { callers: false, fold: true, ignored: [] });
  /** @type {TreeNode[]} */
  const path = [];
  for (
    let node = top.children[0];
    node && shareOf(stacks.measure, node.total[0]) >= PATH_SHARE;
    node = node.children[0]
  )
    path.push(node);
  // A function that hands on nearly everything says little.
  const turns = path.filter(
    (node, at) => functions[node.fn.id] && (path[at + 1]?.total[0] ?? 0) < node.total[0] * 0.98,
  );
  const rows = table({
    id: "heaviest-path",
    noun: "function",
    columns: [
      shareColumn("total", stacks.measure, (node) => node.total),
      shareColumn("self", stacks.measure, (node) => node.self),
      ["function", "wide", (node) => [turns[0] !== node && h("span", "faint", "↳ "), codeLink({ fn: node.fn }, 50)]],
      ["", "number", ({ fn }) => link({ ...selecting({ fn }), view: "calls" }, { class: "where" }, "tree")],
    ],
    items: turns,
    words: placeWords,
    limit: OVERVIEW_ROWS,
  });
  const basis = stacks.note ? " (approximate)" : isTimedAndSampled ? ", by samples" : "";
  return turns.length > 1 && card(`Where the heaviest path divides${basis}`, rows);
}

/** @param {Context} context */
function busiestTasks({ scope, state }) {
  const { metric, total: whole } = tables.scopes[0];
  const tasks = tables.scopes.filter((each) => each.task && each.total && each.metric === metric);
  if (state.task || tasks.length === 0 || !whole || scope.number !== 0 || scope.span) return null;
  const rows = table({
    id: "tasks",
    columns: [
      [
        "share",
        "number",
        ({ total }) => barCell((total ?? 0) / whole, percent((total ?? 0) / whole)),
        (it) => it.total,
      ],
      ["", "number", ({ total }) => weightText(scope.measure?.unit, total ?? 0)],
      ["name", "wide", ({ task, label }) => link({ task }, {}, `${task.split("-")[0]} ${label}`), (it) => it.label],
    ],
    items: tasks,
    words: ({ task, label }) => `${task.split("-")[0]} ${label}`,
    limit: OVERVIEW_ROWS,
  });
  return card("Processes and threads", rows);
}

/** @param {Scope} scope */
function notMeasured({ warnings, measure, calls, instructions, rows, span }) {
  const reasons = new Set(warnings);
  if (!measure) reasons.add("Time was not measured; tallyprof record samples it unless -F is 0.");
  if (span) reasons.add("Counts are for the whole run, so in a span they are unknown.");
  else if (calls === null) reasons.add("Calls were not counted.");
  else if (instructions === null)
    reasons.add("Instructions were not counted; tallyprof record --count lines counts them.");
  const uncounted = new Set(
    rows.flatMap(({ fn }) => (fn.module !== null && !tables.modules[fn.module].counted ? [fn.module] : [])),
  );
  if (calls !== null && uncounted.size > 0) {
    const names = [...uncounted].map((module) => pathEnd(tables.modules[module].path, 1));
    const inside = rows.filter(({ fn }) => uncounted.has(fn.module ?? -1)).reduce((sum, row) => sum + row.self[0], 0);
    const held = inside > 0 ? `, with ${shareText(measure, [inside, 0, 0])} of the whole` : "";
    reasons.add(
      `Nothing was counted inside ${names.join(", ")}${held}. Calls into such code are shown as "at least" (≥).`,
    );
  }
  return [...reasons];
}

/**
 * @param {string} title
 * @param {string} id
 * @param {string[]} sentences
 */
function sentenceCard(title, id, sentences) {
  return (
    sentences.length > 0 &&
    card(
      title,
      h(
        "ul",
        { id },
        sentences.map((sentence) => h("li", "", sentence)),
      ),
    )
  );
}

/** @param {Context} context */
function totals({ scope, metric }) {
  const { measure, instructions, calls } = scope;
  const [run] = tables.runs.length === 1 ? tables.runs : [];
  const isTime = measure?.unit === "seconds";
  return tiles([
    !!measure && [
      isTime ? "measured time" : isCount(metric) || metric === "time" ? `total ${measure.unit}` : metric,
      weightText(measure.unit, measure.whole[0]),
    ],
    typeof run?.seconds === "number" && [
      "elapsed",
      duration(scope.span ? scope.span.to - scope.span.from : run.seconds),
    ],
    instructions !== null && [
      "instructions",
      h("span", { id: "instructions", title: countText(instructions) }, countText(instructions, compact)),
    ],
    calls !== null && ["calls", h("span", { title: countText(calls) }, countText(calls, compact))],
    ["functions", grouped(scope.rows.length)],
    tables.runs.length > 1 && ["runs", grouped(tables.runs.length)],
    !!run?.status && ["exit status", String(run.status)],
  ]);
}

/**
 * @param {Context} context
 * @param {View[]} others
 */
export async function overview(context, others) {
  const { scope } = context;
  const embedded = tables.files.filter((_, file) => hasChunk(`source-${file}`)).length;
  const findings = await Promise.all(others.map(async (view) => ({ view, text: await view.finding?.() })));
  /** @type {Child[]} */
  const items = findings.flatMap(({ view, text }) =>
    text ? [h("li", "", link({ view: view.name }, {}, view.title), ": ", text)] : [],
  );
  const also = items.length > 0 && card("Also in this profile", h("ul", "", items));
  const unmeasured = sentenceCard("Not measured", "unmeasured", notMeasured(scope));
  // A warning, or something that the user asked to measure, goes before the usual tables.
  const isUrgent = scope.warnings.length > 0 || findings.some(({ view, text }) => text && view.name !== "coverage");
  return sheet(
    "overview",
    h("h1", "", tables.title || "Profile"),
    h(
      "p",
      "faint",
      scope.description && `${scope.description}. `,
      !!scope.measure?.whole[1] && "~ marks a share that rests on few samples, or may be off by 5 points.",
    ),
    totals(context),
    h(
      "div",
      "cards",
      isUrgent && [unmeasured, also],
      topFunctions(scope, context.metric),
      await topLines(context),
      heaviestPath(scope),
      context.metric !== "calls" && topFunctions(scope, "calls"),
      busiestTasks(context),
      !isUrgent && [unmeasured, also],
      sentenceCard("Left out of this page", "left-out", tables.leftOut),
    ),
    h(
      "p",
      { class: "faint", id: "colophon" },
      `Written by tallyprof ${tables.version}. `,
      embedded > 0 && `This file holds the text of ${counted(embedded, "source file")}.`,
    ),
  );
}
