//! The bytes of a module's code that belong to no function.

use crate::instruction::Unit;
use crate::outline::within;
use crate::x86_64::decode::Source;
use rayon::prelude::*;
use std::ops::Range;

/// Each list is in address order.
pub struct Gaps {
    /// What patches may overwrite.
    pub padding: Vec<Range<u64>>,
    /// Code of unknown bounds, or data.
    pub unknown: Vec<Range<u64>>,
}

impl Gaps {
    pub fn find(source: Source, ranges: &[(Range<u64>, u32)]) -> Self {
        let split = |gap: Range<u64>| {
            let middle = source.padding_end(&gap);
            let tail = source.alignment_start(&(middle..gap.end));
            ([gap.start..middle, tail..gap.end], middle..tail)
        };
        let (padding, mut unknown): (Vec<_>, Vec<_>) =
            between(source, ranges).into_par_iter().with_min_len(1024).map(split).unzip();
        let mut padding = padding.into_flattened();
        padding.retain(|part| !part.is_empty());
        unknown.retain(|part| !part.is_empty());
        Self { padding, unknown }
    }

    /// Each unknown part as if it were a function, to learn where it may lead.
    pub fn unknown_code(&self) -> Vec<Unit> {
        self.unknown.iter().map(|gap| Unit { ranges: vec![gap.clone()] }).collect()
    }

    /// What looks like padding is none if the program refers to it.
    pub fn keep_unused_padding<const N: usize>(&mut self, used: [&[u64]; N]) {
        self.padding.retain(|gap| used.iter().all(|sorted| within(sorted, gap).is_empty()));
    }
}

fn between(source: Source, ranges: &[(Range<u64>, u32)]) -> Vec<Range<u64>> {
    let mut gaps = Vec::new();
    for text in &source.facts.text {
        let mut from = text.start;
        let inside = ranges.iter().map(|(range, _)| range.clone()).filter(|range| text.contains(&range.start));
        let end = source.section_padding_end(text.end);
        for range in inside.chain(std::iter::once(end..end)) {
            if from < range.start {
                gaps.push(from..range.start);
            }
            from = range.end;
        }
    }
    gaps
}
