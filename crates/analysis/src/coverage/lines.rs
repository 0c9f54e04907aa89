//! From nested regions to a count for each line, by the rules that llvm-cov's users know.
//!
//! A line's count is the greatest among the region that runs into it and the regions that start on it.

use super::{LineRun, push_run};
use std::cmp::Reverse;
use tallyprof_profile::{Position, Region, RegionKind};

/// Sorts regions of one file, outer before inner, and sums those that several instances have in common.
pub fn nest(regions: &mut Vec<Region>) {
    let rank = |region: &Region| match region.kind {
        RegionKind::Expansion(_) => RegionKind::Expansion(0),
        kind => kind,
    };
    regions.sort_unstable_by_key(|region| (region.span.start, Reverse(region.span.end), rank(region)));
    regions.dedup_by(|later, kept| {
        let same_place = (later.span.start, later.span.end) == (kept.span.start, kept.span.end);
        // A macro that is nothing but another macro has two regions of different kinds, for one execution.
        if same_place && rank(later) == rank(kept) {
            kept.count = kept.count.saturating_add(later.count);
        }
        same_place
    });
}

/// `nested` comes from [`nest`].
pub fn line_runs(nested: &[Region]) -> Vec<LineRun> {
    let mut runs = Vec::new();
    let mut carried: Option<(u32, u64)> = None;
    for on_line in changes(nested).chunk_by(|left, right| left.line == right.line) {
        let line = on_line[0].line;
        if let Some((from, count)) = carried.filter(|&(from, _)| from < line) {
            push_run(&mut runs, from, line - 1, count);
        }
        let started = on_line.iter().filter(|change| change.starts_code).filter_map(|change| change.count).max();
        let opens_skipped = on_line[0].starts_code && on_line[0].count.is_none();
        let carried_count = carried.map(|(_, count)| count).filter(|_| started.is_some() || !opens_skipped);
        if let Some(count) = started.max(carried_count) {
            push_run(&mut runs, line, line, count);
        }
        carried = on_line[on_line.len() - 1].count.map(|count| (line + 1, count));
    }
    runs
}

/// A place from which another count applies.
struct Change {
    line: u32,
    /// `None` between functions and in skipped text.
    count: Option<u64>,
    /// A region other than a gap starts here, rather than one resuming.
    starts_code: bool,
}

#[derive(Default)]
struct Sweep<'a> {
    changes: Vec<Change>,
    open: Vec<&'a Region>,
}

fn changes(nested: &[Region]) -> Vec<Change> {
    let mut sweep = Sweep::default();
    for (index, region) in nested.iter().enumerate() {
        let (start, next) = (region.span.start, nested.get(index + 1));
        let starts_code = region.kind != RegionKind::Gap;
        sweep.close_before(Some(start));
        if start != region.span.end {
            // Of regions that start together, the innermost speaks.
            if next.is_none_or(|next| next.span.start != start) {
                sweep.change(start, count_of(region), starts_code);
            }
            sweep.open.push(region);
            continue;
        }
        // An empty region has no count of its own to show.
        let around = sweep.open.last().copied();
        if next.is_some() && region.kind != RegionKind::Skipped {
            sweep.change(start, count_of(around.unwrap_or(region)), starts_code);
        } else {
            sweep.changes.push(Change { line: start.line, count: None, starts_code });
            around.into_iter().for_each(|around| sweep.change(start, count_of(around), false));
        }
    }
    sweep.close_before(None);
    sweep.changes
}

fn count_of(region: &Region) -> Option<u64> {
    (region.kind != RegionKind::Skipped).then_some(region.count)
}

impl Sweep<'_> {
    fn change(&mut self, at: Position, count: Option<u64>, starts_code: bool) {
        let repeats = self.changes.last().is_some_and(|last| !last.starts_code && last.count == count);
        if starts_code || !repeats {
            self.changes.push(Change { line: at.line, count, starts_code });
        }
    }

    /// Ends the regions that do not reach past `limit`. After each, the next to end takes over.
    fn close_before(&mut self, limit: Option<Position>) {
        let has_ended = |region: &mut &Region| limit.is_none_or(|limit| region.span.end <= limit);
        let mut ended: Vec<_> = self.open.extract_if(.., has_ended).collect();
        ended.sort_by_key(|region| region.span.end);
        let mut together = ended.chunk_by(|left, right| left.span.end == right.span.end).peekable();
        while let Some(group) = together.next() {
            let end = group[0].span.end;
            let successor = together.peek().and_then(|group| group.last()).or(self.open.last());
            if Some(end) != limit {
                self.change(end, successor.and_then(|region| count_of(region)), false);
            }
        }
    }
}
