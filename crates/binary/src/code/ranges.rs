//! Reconciles symbols and unwind entries into one list of functions and cold parts.

use super::{CodeFacts, CodeRange, Elf, frames};
use crate::symbols::whole_of_part;
use object::{Object, ObjectSymbol, SymbolKind};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

pub(super) fn read(elf: &Elf, facts: &mut CodeFacts) {
    let ((frames, landing_pads), symbols) = rayon::join(|| frames::read(elf, facts), || Symbols::read(elf, facts));
    facts.landing_pads = landing_pads;
    let mut spans: Vec<_> = frames.iter().map(|frame| frame.range.clone()).chain(symbols.spans).collect();
    spans.retain(|span| {
        !span.is_empty() && facts.text.iter().any(|text| text.start <= span.start && span.end <= text.end)
    });
    let mut ranges = split_at(join_overlaps(spans), &symbols.starts);

    let mut described: Vec<u64> = frames.iter().map(|frame| frame.range.start).collect();
    described.sort();
    ranges.iter_mut().for_each(|code| code.has_unwind_entry = described.binary_search(&code.range.start).is_ok());
    let foreign_pads = frames.iter().flat_map(|frame| frame.foreign_pads.iter().map(|&pad| (frame.range.start, pad)));
    facts.foreign_pads = foreign_pads.collect();
    facts.foreign_pads.sort_unstable();
    facts.foreign_pads.dedup();

    let hazards = frames.iter().filter_map(|frame| Some((frame.range.clone(), frame.hazard?)));
    for (span, hazard) in
        hazards.chain(symbols.data.into_iter().map(|span| (span, "it has data among its instructions")))
    {
        let first = ranges.partition_point(|code| code.range.end <= span.start);
        for code in ranges[first..].iter_mut().take_while(|code| code.range.start < span.end) {
            code.hazard = Some(hazard);
        }
    }

    // GCC writes a cold part's unwind entry straight after its function's, which is all that a stripped file shows.
    let unnamed = frames.windows(2).filter(|pair| {
        pair[1].starts_inside_frame
            && !pair[0].starts_inside_frame
            && symbols.starts.binary_search(&pair[1].range.start).is_err()
    });
    for (cold, parent) in unnamed.map(|pair| (pair[1].range.start, pair[0].range.start)).chain(symbols.cold_parts) {
        let find = |start| ranges.binary_search_by_key(&start, |code| code.range.start);
        if let (Ok(cold), Ok(_)) = (find(cold), find(parent)) {
            ranges[cold].parent = Some(parent);
        }
    }
    let cold_starts: Vec<_> = ranges.iter().filter(|code| code.parent.is_some()).map(|code| code.range.start).collect();
    for code in &mut ranges {
        code.parent = code.parent.filter(|parent| cold_starts.binary_search(parent).is_err());
    }

    facts.ranges = ranges;
    facts.labels = symbols.labels;
    facts.labels.push(elf.entry());
    facts.exports =
        elf.dynamic_symbols().filter(|symbol| !symbol.is_undefined()).map(|symbol| symbol.address()).collect();
    for list in [&mut facts.exports, &mut facts.labels, &mut facts.landing_pads] {
        list.sort_unstable();
        list.dedup();
    }
}

#[derive(Default)]
struct Symbols {
    spans: Vec<Range<u64>>,
    starts: Vec<u64>,
    labels: Vec<u64>,
    data: Vec<Range<u64>>,
    /// Each with its function's entry.
    cold_parts: Vec<(u64, u64)>,
}

impl Symbols {
    fn read(elf: &Elf, facts: &CodeFacts) -> Self {
        let mut found = Self::default();
        // Static functions share names, so each is known by its source file's place in the table; globals by 0.
        let mut functions = Vec::new();
        let mut cold_parts = Vec::new();
        let mut file = 0;
        for symbol in elf.symbols().chain(elf.dynamic_symbols()) {
            let (start, name) = (symbol.address(), symbol.name_bytes().unwrap_or_default());
            let span = start..start.saturating_add(symbol.size());
            match symbol.kind() {
                SymbolKind::File => file += 1,
                _ if symbol.is_undefined() || !facts.text.iter().any(|text| text.contains(&start)) => {}
                SymbolKind::Text | SymbolKind::Unknown if let Some(whole) = whole_of_part(name) => {
                    found.starts.push(start);
                    found.spans.push(span);
                    cold_parts.push((start, file, whole));
                }
                SymbolKind::Text => {
                    found.starts.push(start);
                    found.spans.push(span);
                    functions.push((file, name, start));
                }
                SymbolKind::Data if !span.is_empty() => found.data.push(span),
                SymbolKind::Unknown if symbol.is_global() => found.labels.push(start),
                _ => {}
            }
        }
        let wanted: FxHashSet<&[u8]> = cold_parts.iter().map(|&(.., name)| name).collect();
        let parents = functions.into_iter().filter(|(_, name, _)| !wanted.is_empty() && wanted.contains(name));
        let parents: FxHashMap<_, _> =
            parents.flat_map(|(file, name, start)| [((file, name), start), ((0, name), start)]).collect();
        for (start, file, name) in cold_parts {
            let parent = parents.get(&(file, name)).or_else(|| parents.get(&(0, name)));
            found.cold_parts.extend(parent.map(|&parent| (start, parent)));
        }
        found.starts.sort_unstable();
        found.starts.dedup();
        found
    }
}

fn join_overlaps(mut spans: Vec<Range<u64>>) -> Vec<Range<u64>> {
    // Most come in sorted runs, which this sort merges.
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    spans
}

/// A function symbol inside another function starts a new one, which the first falls into.
fn split_at(spans: Vec<Range<u64>>, starts: &[u64]) -> Vec<CodeRange> {
    let mut ranges = Vec::with_capacity(spans.len());
    for span in spans {
        let inner = starts[starts.partition_point(|&start| start <= span.start)..].iter().copied();
        let mut start = span.start;
        for end in inner.take_while(|&inner| inner < span.end).chain([span.end]) {
            ranges.push(CodeRange { range: start..end, ..CodeRange::default() });
            start = end;
        }
    }
    ranges
}
