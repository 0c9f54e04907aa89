//! Line tables and the paths of source files.

use super::DebugInfo;
use super::units::UnitRef;
use crate::debug_files::path_of;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, PoisonError};

/// Stands for one path within one [`DebugInfo`], whichever units name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceFileId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourcePosition {
    pub file: SourceFileId,
    /// From 1.
    pub line: u32,
}

/// Instructions of one line, or of none, as with code that the compiler made up.
#[derive(Clone, Debug, PartialEq)]
pub struct LineRange {
    pub range: Range<u64>,
    pub position: Option<SourcePosition>,
    /// Of the first instruction; 0 where it is not known.
    pub column: u16,
}

#[derive(Default)]
pub(super) struct SourceFiles {
    paths: Vec<Arc<Path>>,
    /// By every spelling seen, so that each is tidied once.
    ids: FxHashMap<std::ffi::OsString, SourceFileId>,
}

impl SourceFiles {
    fn intern(&mut self, spelled: PathBuf) -> SourceFileId {
        if let Some(&id) = self.ids.get(spelled.as_os_str()) {
            return id;
        }
        let path = tidy(&spelled);
        let id = *self.ids.entry(path.clone().into()).or_insert_with(|| {
            self.paths.push(path.into());
            SourceFileId(self.paths.len() as u32 - 1)
        });
        self.ids.insert(spelled.into(), id);
        id
    }
}

/// Without `.` and `..`. Only the file system knows where `..` leads after a link, so it is asked first.
fn tidy(path: &Path) -> PathBuf {
    let climbs = path.is_absolute() && path.components().any(|part| part == Component::ParentDir);
    if let Some(real) = climbs.then(|| path.canonicalize().ok()).flatten() {
        return real;
    }
    let mut tidy = PathBuf::new();
    for part in path.components().filter(|&part| part != Component::CurDir) {
        if part == Component::ParentDir && tidy.file_name().is_some() {
            tidy.pop();
        } else {
            tidy.push(part);
        }
    }
    tidy
}

/// Holds until the next row of its sequence.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub address: u64,
    pub file: u32,
    pub line: u32,
    pub column: u16,
}

#[derive(Default)]
pub(super) struct LineTable {
    rows: Vec<Row>,
    /// The addresses and rows of each stretch of code, in address order. A last row marks the end.
    sequences: Vec<(Range<u64>, Range<usize>)>,
    /// Where GCC marks that a statement begins, in address order. A mark need not have instructions of its own.
    statements: Vec<Row>,
}

impl LineTable {
    pub fn statements_in(&self, range: &Range<u64>) -> &[Row] {
        let from = |address| self.statements.partition_point(|row| row.address < address);
        &self.statements[from(range.start)..from(range.end)]
    }

    pub fn sequences(&self) -> impl Iterator<Item = Range<u64>> {
        self.sequences.iter().map(|(addresses, _)| addresses.clone())
    }

    /// The rows from the one that holds `address` to the end of its sequence.
    fn rows_from(&self, address: u64) -> Option<&[Row]> {
        let before = &self.sequences[..self.sequences.partition_point(|(range, _)| range.start <= address)];
        let (_, rows) = before.last().filter(|(range, _)| range.contains(&address))?;
        let rows = &self.rows[rows.clone()];
        Some(&rows[rows.partition_point(|row| row.address <= address) - 1..])
    }

    fn next_start(&self, address: u64) -> Option<u64> {
        let next = self.sequences.partition_point(|(range, _)| range.start <= address);
        self.sequences.get(next).map(|(range, _)| range.start)
    }
}

impl DebugInfo {
    pub fn path(&self, file: SourceFileId) -> Arc<Path> {
        self.files.lock().unwrap_or_else(PoisonError::into_inner).paths[file.0 as usize].clone()
    }

    /// The lines of the code in `range`, in address order and cut to it. Code without debug info is left out.
    pub fn lines_in(&self, range: Range<u64>) -> Vec<LineRange> {
        let mut lines = self.columns_in(range);
        lines.dedup_by(|next, kept| {
            let goes_on = next.position == kept.position && next.range.start == kept.range.end;
            if goes_on {
                kept.range.end = next.range.end;
            }
            goes_on
        });
        lines
    }

    /// As [`Self::lines_in`], with a range for each column.
    pub fn columns_in(&self, range: Range<u64>) -> Vec<LineRange> {
        let mut lines = Vec::new();
        let mut address = range.start;
        while address < range.end {
            let units = || self.by_address.at(address).map(|(_, unit)| (unit, self.line_table(unit)));
            let Some((unit, rows)) = units().find_map(|(unit, table)| Some((unit, table.rows_from(address)?))) else {
                let starts = units().filter_map(|(_, table)| table.next_start(address));
                address = starts.chain(self.by_address.next_start(address)).min().unwrap_or(range.end);
                continue;
            };
            for pair in rows.windows(2).take_while(|pair| pair[0].address < range.end) {
                let position = self.position(unit, pair[0].file.into(), pair[0].line.into());
                let range = address..pair[1].address.min(range.end);
                lines.push(LineRange { range, position, column: pair[0].column });
                address = pair[1].address;
            }
        }
        lines
    }

    /// The path for `address` as binutils 2.40 prints it: not tidied, and with DWARF 5 the unit's main file wherever a
    /// sequence has not yet moved on from file 1.
    pub fn path_in_binutils(&self, address: u64) -> Option<PathBuf> {
        self.by_address.at(address).find_map(|(_, unit)| {
            let (table, unit) = (self.line_table(unit), self.units[unit].skeleton()?);
            let file = table.rows_from(address)?[0].file;
            let sequence = table.sequences.partition_point(|(range, _)| range.start <= address) - 1;
            let mut before =
                table.rows[table.sequences[sequence].1.clone()].iter().take_while(|row| row.address <= address);
            let misread =
                file == 1 && unit.line_program.as_ref()?.header().version() >= 5 && before.all(|row| row.file == 1);
            file_path(unit, if misread { 0 } else { file.into() })
        })
    }

    pub(super) fn position(&self, unit: usize, file: u64, line: u64) -> Option<SourcePosition> {
        let line = u32::try_from(line).ok().filter(|&line| line > 0)?;
        let unit = &self.units[unit];
        let file = unit.file_slot(file)?.get_or_init(|| {
            let path = file_path(unit.skeleton()?, file)?;
            Some(self.files.lock().unwrap_or_else(PoisonError::into_inner).intern(path))
        });
        Some(SourcePosition { file: (*file)?, line })
    }

    pub(super) fn line_table(&self, unit: usize) -> &LineTable {
        self.units[unit].lines.get_or_init(|| self.read_line_table(unit).unwrap_or_default())
    }

    fn read_line_table(&self, unit: usize) -> Option<LineTable> {
        let mut program = self.units[unit].skeleton()?.line_program.clone()?.rows();
        let LineTable { mut rows, mut sequences, mut statements } = LineTable::default();
        let (mut first, mut first_statement) = (0, 0);
        let marks_statements = self.is_from_gcc(unit);
        while let Ok(Some((_, read))) = program.next_row() {
            let line = read.line().and_then(|line| u32::try_from(line.get()).ok()).unwrap_or(0);
            let column = match read.column() {
                gimli::ColumnType::Column(column) => column.get() as u16,
                gimli::ColumnType::LeftEdge => 0,
            };
            let file = read.file_index().try_into().unwrap_or(u32::MAX);
            let row = Row { address: read.address(), file, line, column };
            if marks_statements && read.is_stmt() && !read.end_sequence() {
                statements.push(row);
            }
            // Of several rows at one address, only the last has instructions.
            while rows[first..].last().is_some_and(|last| last.address >= row.address) {
                rows.pop();
            }
            if read.end_sequence() {
                rows.push(row);
                let addresses = rows[first].address..row.address;
                if self.is_live(&addresses) {
                    sequences.push((addresses, first..rows.len()));
                    (first, first_statement) = (rows.len(), statements.len());
                    // The next function may start where this one ends.
                    while statements.pop_if(|last| last.address == row.address).is_some() {
                        first_statement -= 1;
                    }
                }
                rows.truncate(first);
                statements.truncate(first_statement);
            } else if rows[first..].last().is_none_or(|it| (it.file, it.line, it.column) != (file, line, column)) {
                rows.push(row);
            }
        }
        sequences.sort_by_key(|(addresses, _)| addresses.start);
        sequences.dedup_by_key(|(addresses, _)| addresses.start);
        statements.sort_by_key(|row| row.address);
        Some(LineTable { rows, sequences, statements })
    }

    pub(super) fn is_from_gcc(&self, unit: usize) -> bool {
        let producer = || {
            let unit = self.entries_of(unit)?;
            unit.attr_string(unit.entry(unit.header.root_offset()).ok()?.attr_value(gimli::DW_AT_producer)?).ok()
        };
        producer().is_some_and(|producer| producer.slice().starts_with(b"GNU "))
    }
}

fn file_path(unit: UnitRef<'_>, number: u64) -> Option<PathBuf> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(number)?;
    let mut path = PathBuf::from(path_of(unit.comp_dir.map(|folder| folder.slice()).unwrap_or_default()));
    // Folder 0 is the one just taken, which must not be added twice if it is relative.
    if (file.directory_index() != 0 || unit.comp_dir.is_none())
        && let Some(folder) = file.directory(header)
    {
        path.push(path_of(unit.attr_string(folder).ok()?.slice()));
    }
    path.push(path_of(unit.attr_string(file.path_name()).ok()?.slice()));
    Some(path)
}
