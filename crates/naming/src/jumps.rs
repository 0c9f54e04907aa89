//! The lines that an indirect jump leads from and to.

use tallyprof_binary::{DebugInfo, FileAddress, InlineFrame, SourcePosition};
use tallyprof_rewrite::{FunctionRun, JumpRun};

pub(crate) struct PlacedJump {
    pub jump: JumpRun,
    pub from: Option<SourcePosition>,
    pub to: Option<SourcePosition>,
}

/// One for each jump and target, in address order.
pub(crate) fn place_jumps(info: Option<&DebugInfo>, run: &FunctionRun) -> Vec<PlacedJump> {
    let mut jumps = run.jumps.clone();
    jumps.sort_unstable_by_key(|jump| (jump.address, jump.target));
    jumps.dedup_by(|jump, kept| {
        let is_same = (jump.address, jump.target) == (kept.address, kept.target);
        kept.count = kept.count.saturating_add(if is_same { jump.count } else { 0 });
        is_same
    });
    let Some(info) = info else {
        return jumps.into_iter().map(|jump| PlacedJump { jump, from: None, to: None }).collect();
    };
    let mut placed = Vec::with_capacity(jumps.len());
    for arms in jumps.chunk_by(|a, b| a.address == b.address) {
        let origin = origin_of(info, run, arms[0].address);
        let origin = origin.map(|address| info.frames_at(address)).unwrap_or_default();
        let from = origin.last().and_then(|frame| frame.position);
        for &jump in arms {
            let starts = addresses_with_lines(info, run, jump.target).into_iter();
            let mut lines = starts.filter_map(|start| seen_from(&origin, &info.frames_at(start))).peekable();
            // Optimised code often starts an arm with moves that belong to the jump's own line.
            let first = lines.peek().copied();
            placed.push(PlacedJump { jump, from, to: lines.find(|&line| Some(line) != from).or(first) });
        }
    }
    placed
}

/// Clang may give the whole block of a jump no line. The check of the range, which leads to it, has the `switch`'s.
fn origin_of(info: &DebugInfo, run: &FunctionRun, jump: u64) -> Option<FileAddress> {
    addresses_with_lines(info, run, jump).pop().or_else(|| {
        let block = run.blocks.partition_point(|block| block.address <= jump).checked_sub(1)?;
        let way_in = run.edges.iter().filter(|edge| edge.to as usize == block).max_by_key(|edge| edge.count)?;
        let is_only = way_in.count == run.blocks[block].count;
        addresses_with_lines(info, run, run.blocks[way_in.from as usize].address).pop().filter(|_| is_only)
    })
}

/// Where each line starts in the block that holds `address`. Compilers give some instructions no line.
fn addresses_with_lines(info: &DebugInfo, run: &FunctionRun, address: u64) -> Vec<FileAddress> {
    let Some(block) = run.blocks[..run.blocks.partition_point(|block| block.address <= address)].last() else {
        return Vec::new();
    };
    let lines = info.lines_in(block.address..block.end()).into_iter().filter(|line| line.position.is_some());
    lines.map(|line| FileAddress(line.range.start)).collect()
}

/// The line of `target` in the innermost function that it shares with `origin`.
fn seen_from(origin: &[InlineFrame], target: &[InlineFrame]) -> Option<SourcePosition> {
    let same_calls = origin.iter().zip(target).take_while(|(a, b)| a == b).count();
    target.get(same_calls).or(target.last())?.position
}
