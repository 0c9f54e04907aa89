//! A function's coverage mapping: stretches of source, each with a sum or difference of counters.

use super::bytes::{Cursor, Flaw};
use tallyprof_profile::{Condition, FileId, MappedFunction, Position, Region, RegionKind, Span};

/// In the two low bits of an operand; the rest indexes the counters or the expressions.
const ZERO: u64 = 0;
const COUNTER: u64 = 1;
const SUBTRACTION: u64 = 2;

/// Where a region's operand is `ZERO`, this bit and those above it tell its kind.
const EXPANSION: u64 = 4;
const CODE: u64 = 0;
const SKIPPED: u64 = 2;
const BRANCH: u64 = 4;
const MCDC_DECISION: u64 = 5;
const MCDC_BRANCH: u64 = 6;

const GAP_COLUMN_BIT: u32 = 1 << 31;

pub struct Decoded {
    pub function: MappedFunction,
    /// How many counts came out below zero, and were raised to it.
    pub below_zero: usize,
}

/// `counters` is `None` for a function that never ran. `file` looks up an index of the function's file table.
pub fn decode(
    mapping: &[u8],
    counters: Option<&[u64]>,
    mut file: impl FnMut(usize) -> Option<FileId>,
) -> Result<Decoded, Flaw> {
    let mut cursor = Cursor::new(mapping);
    let mut function = MappedFunction::default();
    for _ in 0..cursor.item_count()? {
        function.parts.push(file(cursor.leb128_u32()? as usize).ok_or("a function names a file that is not listed")?);
    }
    let operands = (0..cursor.item_count()?).map(|_| Ok([cursor.leb128()?, cursor.leb128()?]));
    let mut counts = Evaluator::new(operands.collect::<Result<_, Flaw>>()?, counters);
    for part in 0..function.parts.len() as u32 {
        let mut line = 0;
        for _ in 0..cursor.item_count()? {
            let item = read_item(&mut cursor, &mut counts)?;
            let (span, is_gap) = read_span(&mut cursor, part, &mut line)?;
            match item {
                Item::Region(_, count) if is_gap => {
                    function.regions.push(Region { span, kind: RegionKind::Gap, count })
                }
                Item::Region(kind, count) => function.regions.push(Region { span, kind, count }),
                Item::Condition(outcomes) => function.conditions.push(Condition { span, outcomes }),
                Item::Decision => {}
            }
        }
    }
    function.validate().map_err(|invalid| invalid.0)?;
    count_expansions(&mut function);
    function.unused = !counts.met_a_counter;
    Ok(Decoded { function, below_zero: counts.below_zero })
}

enum Item {
    Region(RegionKind, u64),
    Condition([Option<u64>; 2]),
    Decision,
}

fn read_item(cursor: &mut Cursor, counts: &mut Evaluator) -> Result<Item, Flaw> {
    let head = cursor.leb128()?;
    if head & 3 != ZERO {
        return Ok(Item::Region(RegionKind::Code, counts.count(head)?));
    }
    if head & EXPANSION != 0 {
        return Ok(Item::Region(RegionKind::Expansion((head >> 3).try_into().unwrap_or(u32::MAX)), 0));
    }
    let mut outcome = || {
        let operand = cursor.leb128()?;
        (operand & 3 != ZERO).then(|| counts.count(operand)).transpose()
    };
    let (item, unread_numbers) = match head >> 3 {
        CODE => (Item::Region(RegionKind::Code, 0), 0),
        SKIPPED => (Item::Region(RegionKind::Skipped, 0), 0),
        BRANCH => (Item::Condition([outcome()?, outcome()?]), 0),
        MCDC_BRANCH => (Item::Condition([outcome()?, outcome()?]), 3),
        MCDC_DECISION => (Item::Decision, 2),
        _ => return Err("a region is of an unknown kind"),
    };
    for _ in 0..unread_numbers {
        cursor.leb128()?;
    }
    Ok(item)
}

/// Each region's first line counts from that of the one before.
fn read_span(cursor: &mut Cursor, part: u32, line: &mut u32) -> Result<(Span, bool), Flaw> {
    *line = line.saturating_add(cursor.leb128_u32()?);
    let (start_column, more_lines, last) = (cursor.leb128_u32()?, cursor.leb128_u32()?, cursor.leb128_u32()?);
    let (start_column, end_column) = match (start_column, last & !GAP_COLUMN_BIT) {
        // Whole lines.
        (0, 0) => (1, u32::MAX),
        columns => columns,
    };
    let start = Position { line: *line, column: start_column };
    let end = Position { line: line.saturating_add(more_lines), column: end_column };
    Ok((Span { part, start, end }, last & GAP_COLUMN_BIT != 0))
}

/// The use of a macro has the count of the first region of its text, which may itself be the use of a macro.
fn count_expansions(function: &mut MappedFunction) {
    if function.parts.len() < 2 {
        return;
    }
    let mut uses = vec![None; function.parts.len()];
    let mut firsts = vec![None; function.parts.len()];
    for (index, region) in function.regions.iter().enumerate() {
        firsts[region.span.part as usize].get_or_insert(index);
        if let RegionKind::Expansion(part) = region.kind {
            uses[part as usize] = Some(index);
        }
    }
    for &first in firsts.iter().flatten() {
        let mut inner = first;
        if matches!(function.regions[inner].kind, RegionKind::Expansion(_)) {
            continue;
        }
        while let Some(outer) = uses[function.regions[inner].span.part as usize].take() {
            function.regions[outer].count = function.regions[inner].count;
            if firsts[function.regions[outer].span.part as usize] != Some(outer) {
                break;
            }
            inner = outer;
        }
    }
}

#[derive(Clone, Copy)]
enum Progress {
    Untouched,
    Started,
    /// Both operands; whoever refers to an expression says whether they are added or subtracted.
    Known([i64; 2]),
}

struct Evaluator<'a> {
    expressions: Vec<[u64; 2]>,
    progress: Vec<Progress>,
    counters: Option<&'a [u64]>,
    below_zero: usize,
    met_a_counter: bool,
}

impl<'a> Evaluator<'a> {
    fn new(expressions: Vec<[u64; 2]>, counters: Option<&'a [u64]>) -> Self {
        let progress = vec![Progress::Untouched; expressions.len()];
        Self { expressions, progress, counters, below_zero: 0, met_a_counter: false }
    }

    fn count(&mut self, operand: u64) -> Result<u64, Flaw> {
        self.met_a_counter = true;
        let Some(counters) = self.counters else { return Ok(0) };
        // A long `match` nests thousands deep, so this keeps a stack of its own.
        let mut pending = Vec::new();
        loop {
            let Some(&index) = pending.last() else {
                match self.look_up(operand, counters)? {
                    Ok(value) => {
                        self.below_zero += usize::from(value < 0);
                        return Ok(value.max(0) as u64);
                    }
                    Err(needed) => pending.push(needed),
                }
                continue;
            };
            self.progress[index] = Progress::Started;
            let [left, right] = self.expressions[index];
            match (self.look_up(left, counters)?, self.look_up(right, counters)?) {
                (Ok(left), Ok(right)) => {
                    self.progress[index] = Progress::Known([left, right]);
                    pending.pop();
                }
                (Err(needed), _) | (_, Err(needed)) => pending.push(needed),
            }
        }
    }

    /// An operand's value, or the expression that must be worked out first.
    fn look_up(&self, operand: u64, counters: &[u64]) -> Result<Result<i64, usize>, Flaw> {
        let index = usize::try_from(operand >> 2).unwrap_or(usize::MAX);
        Ok(Ok(match (operand & 3, self.progress.get(index)) {
            (ZERO, _) => 0,
            (COUNTER, _) => {
                let count = *counters.get(index).ok_or("a region names a counter that does not exist")?;
                count.try_into().unwrap_or(i64::MAX)
            }
            (_, None) => return Err("a region names an expression that does not exist"),
            (_, Some(Progress::Started)) => return Err("an expression contains itself"),
            (_, Some(Progress::Untouched)) => return Ok(Err(index)),
            (SUBTRACTION, Some(Progress::Known([left, right]))) => left.saturating_sub(*right),
            (_, Some(Progress::Known([left, right]))) => left.saturating_add(*right),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One file, the expression (counter 0, counter 1), and regions for counter 0 and for the difference.
    const IF_ELSE: [u8; 16] = [1, 0, 1, 1, 5, 2, 1, 1, 1, 4, 2, 2, 2, 5, 0, 9];

    fn counts(mapping: &[u8], counters: &[u64]) -> Result<(Vec<u64>, usize), Flaw> {
        let decoded = decode(mapping, Some(counters), |_| Some(FileId(0)))?;
        Ok((decoded.function.regions.iter().map(|region| region.count).collect(), decoded.below_zero))
    }

    #[test]
    fn a_difference_below_zero_is_zero_and_is_noticed() {
        assert_eq!(counts(&IF_ELSE, &[10, 3]), Ok((vec![10, 7], 0)));
        assert_eq!(counts(&IF_ELSE, &[10, 12]), Ok((vec![10, 0], 1)));
    }

    #[test]
    fn loops_and_missing_counters_are_flaws() {
        let mut looping = IF_ELSE;
        looping[3] = SUBTRACTION as u8;
        assert_eq!(counts(&looping, &[1, 1]), Err("an expression contains itself"));
        assert_eq!(counts(&IF_ELSE, &[1]), Err("a region names a counter that does not exist"));
    }
}
