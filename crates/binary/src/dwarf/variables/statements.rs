//! The rows of line tables as debuggers use them: with statement marks, and several at one address.

use super::{DeclarationId, Variables};
use crate::{SourceFileId, SourcePosition};
use std::path::Path;

#[derive(Clone, Copy, Debug)]
pub struct LineRow {
    pub address: u64,
    pub position: Option<SourcePosition>,
    pub is_statement: bool,
    pub ends_prologue: bool,
}

impl Variables<'_> {
    /// Every source file, with each unit that names it.
    fn files_of_units(&self) -> impl Iterator<Item = (usize, SourceFileId)> {
        (0..self.info.own_units).flat_map(move |unit| {
            let numbers = (0..).take_while(move |&number| self.info.units[unit].file_slot(number).is_some());
            numbers.filter_map(move |number| Some((unit, self.info.position(unit, number, 1)?.file)))
        })
    }

    pub fn files(&self) -> Vec<SourceFileId> {
        let mut files: Vec<_> = self.files_of_units().map(|(_, file)| file).collect();
        files.sort_unstable();
        files.dedup();
        files
    }

    pub fn file_path(&self, file: SourceFileId) -> std::sync::Arc<Path> {
        self.info.path(file)
    }

    /// The rows of the code that comes from these files.
    pub fn rows_of_files(&self, files: &[SourceFileId]) -> Vec<LineRow> {
        let mut units: Vec<_> = self.files_of_units().filter(|(_, file)| files.contains(file)).map(|it| it.0).collect();
        units.dedup();
        let rows = units.into_iter().flat_map(|unit| self.rows_of_unit(unit));
        rows.filter(|row| row.position.is_some_and(|position| files.contains(&position.file))).copied().collect()
    }

    /// The rows of a function, in address order and at one address in the table's.
    pub fn rows_of(&self, function: &super::Scope) -> Vec<LineRow> {
        let rows = self.rows_of_unit(function.id.unit);
        let mut ranges = function.ranges.clone();
        ranges.sort_by_key(|range| range.start);
        let from = |address| rows.partition_point(|row| row.address < address);
        ranges.iter().flat_map(|range| &rows[from(range.start)..from(range.end)]).copied().collect()
    }

    /// Whether statement marks stand only where statements begin, as in GCC's optimised code. Other compilers mark
    /// every return to a line.
    pub fn marks_statements_exactly(&self, function: DeclarationId) -> bool {
        self.is_from_gcc(function)
            && self
                .rows_of_unit(function.unit)
                .windows(2)
                .any(|rows| rows[0].address == rows[1].address && rows[0].is_statement && !rows[1].is_statement)
    }

    fn rows_of_unit(&self, unit: usize) -> &[LineRow] {
        let Some(rows) = self.rows.get(unit) else { return &[] };
        rows.get_or_init(|| self.read_rows(unit).unwrap_or_default())
    }

    fn read_rows(&self, unit: usize) -> Option<Vec<LineRow>> {
        let mut program = self.info.units[unit].skeleton()?.line_program.clone()?.rows();
        let (mut rows, mut sequence) = (Vec::<LineRow>::new(), Vec::<LineRow>::new());
        while let Ok(Some((_, row))) = program.next_row() {
            let address = row.address();
            if !row.end_sequence() {
                let position = row.line().and_then(|line| self.info.position(unit, row.file_index(), line.get()));
                let (is_statement, ends_prologue) = (row.is_stmt(), row.prologue_end());
                sequence.push(LineRow { address, position, is_statement, ends_prologue });
                continue;
            }
            if sequence.first().is_some_and(|first| self.info.is_live(&(first.address..address))) {
                rows.extend(sequence.iter().filter(|row| row.address < address));
            }
            sequence.clear();
        }
        rows.sort_by_key(|row| row.address);
        Some(rows)
    }
}
