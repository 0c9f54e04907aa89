//! Signs that code does not run where the source has it.

use super::code::{Code, Scope};
use super::loops::Loops;
use super::x86_64::Role;
use tallyprof_binary::SourcePosition;

/// Whether code of `line` in `scope`, which starts in the block `rank`, was moved across a branch or out of a loop.
pub fn is_out_of_order(code: &Code, loops: &Loops, scope: Scope, line: SourcePosition, rank: u32) -> bool {
    let branch_line = |rank: u32| {
        let branch = code.operations_of(rank).last().filter(|it| it.role == Role::Branch)?;
        let is_fork = code.flow.leaving(rank).iter().all(|edge| edge.to > rank && loops.headed_by(edge.to).is_none());
        code.line_in(scope, branch).filter(|it| is_fork && it.file == line.file).map(|it| it.line)
    };
    let mut before = code.flow.arriving(rank).iter().filter(|edge| edge.from < rank);
    let has_sunk = before.any(|edge| branch_line(edge.from).is_some_and(|branch| branch > line.line));
    has_sunk || is_hoisted(code, loops, scope, line, rank)
}

/// Whether the block leads into a loop that has lines before and after `line`, but not the line itself.
pub fn is_hoisted(code: &Code, loops: &Loops, scope: Scope, line: SourcePosition, rank: u32) -> bool {
    let mut next = rank;
    // Padding may stand between the two.
    for _ in 0..2 {
        let Some(edge) = code.flow.leaving(next).iter().find(|edge| edge.to > next) else { return false };
        next = edge.to;
        let Some(each) = loops.headed_by(next) else { continue };
        let lines = each.operations(code).filter(|it| it.is_telling()).filter_map(|it| code.line_in(scope, it));
        let (mut has_earlier, mut has_later) = (false, false);
        for other in lines.filter(|other| other.file == line.file) {
            if other.line == line.line {
                return false;
            }
            has_earlier |= other.line < line.line;
            has_later |= other.line > line.line;
        }
        return has_earlier && has_later;
    }
    false
}
