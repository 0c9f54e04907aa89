//! Source text and machine code: the bulk of a page, and so what is cut down first.

use super::scope::Bound;
use super::{Html, Limits};
use crate::annotate::asm::Disassembly;
use crate::annotate::sources::{Source, Sources, State};
use crate::numbers::counted;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use tallyprof_analysis::flat::Flat;
use tallyprof_analysis::select;
use tallyprof_analysis::source::{FileFacts, line_facts};
use tallyprof_profile::{Count, FunctionId, Profile, is_system_source};

const CHANGED: &str = "changed";
const UNVERIFIED: &str = "unverified";
/// Lines that are kept on each side of one that ran.
const CONTEXT: u32 = 6;
/// Even a tiny function costs the page as much as this many bytes of code.
const LEAST_CODE_BYTES: u64 = 128;
const INSTRUCTION_FIELDS: [&str; 10] =
    ["address", "text", "file", "line", "count", "self", "total", "taken", "not_taken", "targets"];

/// The costliest functions whose code fits the limits, and how many others have code.
pub fn functions_to_disassemble(profile: &Profile, limits: Limits) -> (Vec<FunctionId>, usize) {
    let mut folded = profile.clone();
    select::fold_inlined(&mut folded);
    let mut functions: Vec<_> = Flat::new(&folded).functions.iter().map(|row| row.function).collect();
    functions.retain(|&id| profile[id].address.is_some());
    let (count, mut room) = (functions.len(), limits.code_bytes);
    functions.retain(|&id| {
        let left = room.checked_sub(profile[id].size.unwrap_or(0).max(LEAST_CODE_BYTES));
        left.inspect(|&left| room = left).is_some()
    });
    let others = count - functions.len();
    (functions, others)
}

/// A chunk for each function, in columns, which compress far better than rows.
pub fn add_assembly(html: &mut Html, functions: &[FunctionId], disassembly: &Disassembly) {
    let numbers: BTreeMap<_, _> = html.files.by_path.iter().map(|(path, &number)| (path.text(), number)).collect();
    let mut json = disassembly.json();
    for (function, listing) in functions.iter().zip(json["functions"].as_array_mut().into_iter().flatten()) {
        let Some(rows) = listing["instructions"].as_array_mut() else { continue };

        for row in rows.iter_mut() {
            ["count", "taken", "not_taken"].into_iter().for_each(|field| join_bound(row, field));
            row["targets"].as_array_mut().into_iter().flatten().for_each(|target| join_bound(target, "calls"));
            row["address"] = row["address"].as_u64().map(|address| format!("{address:x}")).into();
            row["file"] = row["file"].as_str().and_then(|path| numbers.get(path).copied()).into();
        }
        let column = |field| rows.iter_mut().map(|row| row[field].take()).collect::<Vec<Value>>();
        let columns: BTreeMap<_, _> = INSTRUCTION_FIELDS.into_iter().zip(INSTRUCTION_FIELDS.map(column)).collect();
        html.document.add(&format!("code-{}", function.index()), &columns);
    }
}

/// The page has a lower bound in the count's own field.
fn join_bound(object: &mut Value, field: &str) {
    if let Some(least) = object.as_object_mut().and_then(|fields| fields.remove(&format!("{field}_at_least"))) {
        object[field] = json!(Bound(Count::at_least(least.as_u64().unwrap_or(0))));
    }
}

pub fn add_sources(html: &mut Html, sources: &Sources) -> usize {
    let profile = html.profile;
    let mut facts = line_facts(profile, &Flat::new(profile), None);
    for source in profile.functions.iter().filter_map(|function| function.source) {
        let line = facts.entry(&profile[source.file].path).or_default().lines.entry(source.line).or_default();
        line.instructions.add_known(Count::Exact(0));
    }
    let unreached = profile.coverage.unreached.iter().flat_map(|code| &code.functions);
    for source in unreached.filter_map(|function| function.source) {
        facts.entry(&profile[source.file].path).or_default().lines.entry(source.line).or_default();
    }
    let mut files = Vec::from_iter(facts);
    files.sort_by(|(a_path, a), (b_path, b)| {
        (is_system_source(a_path.as_path()).cmp(&is_system_source(b_path.as_path())))
            .then(b.own_time.weight.total_cmp(&a.own_time.weight))
            .then(b.instructions.cmp(&a.instructions))
    });
    let Limits { mut source_bytes, mut excerpt_bytes, .. } = html.limits;
    let take = |room: &mut usize, bytes| room.checked_sub(bytes).inspect(|&left| *room = left).is_some();
    let (mut added, mut cut, mut dropped) = (0, 0, 0);
    for (path, facts) in files {
        let (number, source) = (html.files.by_path[path], sources.read(profile, path));
        if source.text.is_empty() {
            let state = match source.state {
                State::Edited => CHANGED,
                State::Unverified => UNVERIFIED,
                _ => "missing",
            };
            html.source_states.insert(number, state);
            continue;
        }
        // Nobody reads a library's header for its own sake.
        let is_library = is_system_source(path.as_path()) && html.limits.source_bytes < usize::MAX;
        let is_whole = !is_library && take(&mut source_bytes, source.text.len());
        let mut fitting = |with_unreached| {
            let lines = excerpts(&source, &facts, with_unreached);
            take(&mut excerpt_bytes, lines.iter().flatten().map(|line| line.len()).sum()).then_some(lines)
        };
        let lines = if is_whole { Some(text(&source, |_| true)) } else { fitting(true).or_else(|| fitting(false)) };
        let Some(lines) = lines else {
            dropped += 1;
            html.source_states.insert(number, "no-room");
            continue;
        };
        cut += u64::from(lines.contains(&None));
        added += 1;
        html.source_states.insert(number, if source.state == State::Edited { "edited" } else { "found" });
        html.document.add(&format!("source-{number}"), &lines);
    }
    withheld_sources(html).into_iter().for_each(|sentence| html.leave_out(sentence));
    if cut > 0 {
        let files = counted(cut, "large or library source file");
        html.leave_out(format!("Of {files}, only the parts around the code are here; --all keeps whole files."));
    }
    if dropped > 0 {
        let files = counted(dropped, "source file");
        html.leave_out(format!("There was no room for the text of {files}; --all keeps every file."));
    }
    added
}

/// Names the files that are there, but could not be shown to be the sources.
pub fn withheld_sources(html: &Html) -> Vec<String> {
    const NAMED: usize = 5;
    let reasons = [
        (CHANGED, "changed since it was recorded", "record again"),
        (
            UNVERIFIED,
            "has no checksum in the profile and lies outside the current folder",
            "--path-map DIR=DIR admits a folder",
        ),
    ];
    let mut sentences = Vec::new();
    for (state, reason, way_out) in reasons {
        let files =
            html.source_states.iter().filter(|(_, own)| **own == state).map(|(&at, _)| &html.profile.files[at].path);
        let paths: Vec<_> = files.filter(|path| !is_system_source(path.as_path())).map(|path| path.text()).collect();
        if !paths.is_empty() {
            let more = if paths.len() > NAMED { format!(" and {} more", paths.len() - NAMED) } else { String::new() };
            let named = paths[..paths.len().min(NAMED)].join(", ");
            sentences.push(format!("The page leaves out source that {reason}: {named}{more}; {way_out}."));
        }
    }
    sentences
}

fn text(source: &Source, keep: impl Fn(u32) -> bool) -> Vec<Option<&str>> {
    (1..=source.line_count()).map(|line| source.raw_line(line).filter(|_| keep(line)).map(str::trim_end)).collect()
}

fn excerpts<'a>(source: &'a Source, facts: &FileFacts, with_unreached: bool) -> Vec<Option<&'a str>> {
    let ran = facts.lines.iter().filter(|(_, line)| {
        with_unreached
            || line.instructions.is_known()
            || line.count.seen() > 0
            || line.total_time.weight + line.self_time.weight > 0.0
    });
    let ran: BTreeSet<u32> = ran.map(|(&number, _)| number).collect();
    text(source, |line| ran.range(line.saturating_sub(CONTEXT)..=line.saturating_add(CONTEXT)).next().is_some())
}
