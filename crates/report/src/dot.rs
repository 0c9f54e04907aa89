//! The call graph for Graphviz, cut down to what a picture can hold.

use crate::counts::with_noun;
use crate::numbers::{counted, lone_weight, share};
use crate::page::{describe, title};
use crate::text::{cut_end, cut_name, markup};
use std::io::{self, Write};
use tallyprof_analysis::flat::{ArcKind, Flat, FunctionRow};
use tallyprof_profile::Profile;

const MAX_NODES: usize = 80;
const MAX_EDGES: usize = 240;

/// Give it a profile whose inlined code has been charged to its holders.
pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let flat = Flat::new(profile);
    let measure = flat.measure.filter(|measure| measure.whole.weight > 0.0);
    let all_instructions = flat.instructions.seen().max(1) as f64;
    let importance = |row: &FunctionRow| {
        let of_time = measure.map_or(0.0, |measure| measure.share(row.total_time.weight));
        of_time.max(row.instructions.seen() as f64 / all_instructions)
    };
    let mut nodes: Vec<&FunctionRow> = flat.functions.iter().collect();
    nodes.sort_by(|a, b| importance(b).total_cmp(&importance(a)));
    nodes.truncate(MAX_NODES);

    let mut heading = vec![cut_end(&title(profile), 120).into_owned()];
    heading.extend(flat.measure.map(|measure| describe(profile, &measure)));
    heading.extend(with_noun(flat.instructions, "instruction"));
    heading.push(format!("{} of {}", nodes.len(), counted(flat.functions.len() as u64, "function")));
    writeln!(out, "digraph profile {{\n  graph [label={} labelloc=t fontname=sans];", label(&heading))?;
    writeln!(out, "  node [shape=box style=\"filled,rounded\" fontname=sans];\n  edge [fontname=sans fontsize=10];")?;
    let mut shown = vec![false; profile.functions.len()];
    for row in nodes {
        shown[row.function.index()] = true;
        let mut lines = vec![cut_name(&profile[row.function].name, 60).into_owned()];
        if let Some(measure) = &measure {
            lines.push(format!("{} total, {} self", share(measure, row.total_time), share(measure, row.self_time)));
        }
        lines.extend(with_noun(row.calls, "call"));
        let saturation = 0.03 + 0.6 * importance(row).clamp(0.0, 1.0).sqrt();
        writeln!(out, "  f{} [label={} fillcolor=\"0.07 {saturation:.2} 1\"];", row.function.0, label(&lines))?;
    }

    let mut edges: Vec<_> = flat.arcs.iter().filter(|arc| arc.kind != ArcKind::FromInlined).collect();
    edges.retain(|arc| shown[arc.caller.index()] && shown[arc.callee.index()]);
    let weight = |time: Option<tallyprof_analysis::measure::Amount>| time.unwrap_or_default().weight;
    edges.sort_by(|a, b| weight(b.time).total_cmp(&weight(a.time)).then(b.calls.cmp(&a.calls)));
    for arc in edges.into_iter().take(MAX_EDGES) {
        let timed = measure.filter(|_| weight(arc.time) > 0.0 && arc.caller != arc.callee);
        let time = timed.map(|measure| lone_weight(measure.unit, weight(arc.time)));
        let lines: Vec<String> = time.into_iter().chain(with_noun(arc.calls, "call")).collect();
        let thickness = 1.0 + 4.0 * timed.map_or(0.0, |measure| measure.share(weight(arc.time)).min(1.0));
        writeln!(out, "  f{} -> f{} [label={} penwidth={thickness:.1}];", arc.caller.0, arc.callee.0, label(&lines))?;
    }
    writeln!(out, "}}")
}

/// Graphviz reads both entities and backslashes in a quoted label.
fn label(lines: &[String]) -> String {
    let escaped = lines.iter().filter(|line| !line.is_empty()).map(|line| markup(line).replace('\\', r"\\"));
    format!("\"{}\"", escaped.collect::<Vec<_>>().join(r"\n"))
}
