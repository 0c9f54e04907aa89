//! Execution counts: as a list, and beside the source.

use crate::Error;
use crate::printer::{Printer, put};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use tallyprof_profile::{read_source, write_atomically};

const MARGIN: usize = 16;

/// The symbols that start on one line.
struct Line {
    first: usize,
    symbols: usize,
    calls: u64,
}

impl Printer<'_> {
    pub fn execution_counts(&mut self) {
        let sums = self.graph.sums;
        let chosen = self.options.counts.apply(&sums.table);
        self.start_listing();
        let symbols: Vec<usize> = (0..self.graph.symbols()).filter(|&symbol| chosen.admits(symbol)).collect();
        let place = |symbol: usize| self.symbol(symbol).source.map(|at| (&sums.table.files[at.file], at.line));
        let symbols = merge_sort(&symbols, &|left, right| match place(left).zip(place(right)) {
            Some((left_place, right_place)) => (left_place, left) < (right_place, right),
            None => left < right,
        });
        for index in symbols {
            let (symbol, calls) = (self.symbol(index), self.graph.nodes[index].calls);
            let (file, line) = symbol.source.map_or(("<unknown>", 0), |at| (&sums.table.files[at.file], at.line));
            let entry = Some((symbol.address, calls));
            for (address, count) in entry.into_iter().chain(sums.blocks_of(index)) {
                if count > 0 || self.options.unused {
                    put!(self, "{file}:{line}: ({}:{address:#x}) {count} executions\n", symbol.name);
                }
            }
        }
    }

    pub fn annotated_source(&mut self, warn: &mut dyn FnMut(String)) -> Result<(), Error> {
        let (table, line_counts) = (&self.graph.sums.table, &self.graph.sums.line_counts);
        let chosen = self.options.source.apply(table);
        let mut files: BTreeMap<usize, BTreeMap<u32, Line>> = BTreeMap::new();
        for (index, symbol) in table.symbols.iter().enumerate() {
            if let Some(source) = symbol.source.filter(|_| chosen.admits(index)) {
                let line = files.entry(source.file).or_default().entry(source.line).or_insert(Line {
                    first: index,
                    symbols: 0,
                    calls: 0,
                });
                line.symbols += 1;
                line.calls = match line_counts.is_empty() {
                    true => line.calls.saturating_add(self.graph.nodes[index].calls),
                    false => line_counts.get(&(source.file, source.line)).copied().unwrap_or(0),
                };
            }
        }
        files.retain(|_, lines| self.options.unused || lines.values().any(|line| line.calls > 0));
        let (mut first_file, mut latest_count) = (true, 0);
        for (&file, lines) in files.iter().rev() {
            let path = &table.files[file];
            let Some(text) = self.find_source(Path::new(path)) else {
                warn(format!("cannot find {path}, so it is not annotated; name its folder with -I"));
                continue;
            };
            if !self.options.separate_files {
                if !std::mem::take(&mut first_file) {
                    put!(self, "\n");
                }
                self.start_listing();
                put!(self, "*** File {path}:\n");
            }
            let start = self.bytes.len();
            self.annotate(&text, lines, &mut latest_count);
            if self.options.separate_files {
                let path = PathBuf::from(format!("{}-ann", table.base_name(file)));
                let listing = self.bytes.split_off(start);
                write_atomically(&path, |out| out.write_all(&listing)).map_err(|cause| Error::Write { path, cause })?;
            }
        }
        Ok(())
    }

    fn find_source(&self, path: &Path) -> Option<Vec<u8>> {
        let folders = || [Path::new(".")].into_iter().chain(self.options.source_folders.iter().map(PathBuf::as_path));
        let whole_paths = folders().map(|folder| folder.join(path));
        let base_names = folders().map(|folder| folder.join(path.file_name().unwrap_or_default()));
        whole_paths.chain(base_names).find_map(|path| read_source(&path))
    }

    fn annotate(&mut self, text: &[u8], lines: &BTreeMap<u32, Line>, latest_count: &mut u64) {
        let (mut executable, mut executed, quirks) = (0u32, 0u32, self.graph.sums.table.quirks);
        for (source, number) in text.split_inclusive(|&byte| byte == b'\n').zip(1..) {
            let line = lines.get(&number);
            let counts = line.map(|line| self.counts_on(line, latest_count)).unwrap_or_default();
            executable += u32::from(line.is_some());
            executed += u32::from(counts.iter().any(|&count| count > 0 || quirks));
            let sum = counts.iter().fold(0u64, |sum, &count| sum.saturating_add(count));
            let label = match counts.is_empty() {
                true => String::new(),
                false if sum < self.options.min_count => "##### -> ".into(),
                false => counts.iter().map(u64::to_string).collect::<Vec<_>>().join(",") + " -> ",
            };
            let longest = if quirks { MARGIN } else { label.len() };
            put!(self, "{label:>MARGIN$.longest$}");
            self.bytes.extend(source);
        }
        self.top_lines(lines);
        let total = lines.values().fold(0u64, |sum, line| sum.saturating_add(line.calls));
        let (percent, average) = match f64::from(executable) {
            0.0 => (100.0, 0.0),
            executable => (100.0 * f64::from(executed) / executable, total as f64 / executable),
        };
        put!(self, "\nExecution Summary:\n\n{executable:9}   Executable lines in this file\n");
        put!(self, "{executed:9}   Lines executed\n{percent:9.2}   Percent of the file executed\n");
        put!(self, "\n{total:9}   Total number of line executions\n{average:9.2}   Average executions per line\n");
    }

    /// The calls of a function that starts on the line, then the counts of its blocks.
    fn counts_on(&self, line: &Line, latest: &mut u64) -> Vec<u64> {
        if !self.graph.sums.line_counts.is_empty() {
            return vec![line.calls];
        }
        let symbol = self.symbol(line.first);
        let mut blocks = self.graph.sums.blocks_of(line.first).peekable();
        let mut counts = Vec::new();
        if symbol.is_entry {
            counts.push(line.calls);
        } else if self.options.all_lines
            && (line.symbols > 1 || blocks.peek().is_none_or(|&(address, _)| address > symbol.address))
        {
            counts.push(*latest);
        }
        counts.extend(blocks.map(|(_, count)| count));
        if self.options.all_lines {
            counts.dedup();
        }
        *latest = counts.last().copied().unwrap_or(*latest);
        counts
    }

    fn top_lines(&mut self, lines: &BTreeMap<u32, Line>) {
        let limit = self.options.top_lines;
        if limit == 0 {
            return;
        }
        put!(self, "\n\nTop {limit} Lines:\n\n     Line      Count\n\n");
        let mut top: Vec<_> = lines.iter().filter(|(_, line)| line.calls > 0).collect();
        top.sort_by_key(|(_, line)| Reverse(line.calls));
        for ((number, line), _) in top.into_iter().zip(0..limit) {
            put!(self, "{number:9} {:10}\n", line.calls);
        }
    }
}

/// Symbols go by line, but by address when one has no file. That is no total order, so the result depends on the
/// method: halving and merging gives GNU gprof's.
fn merge_sort(items: &[usize], precedes: &dyn Fn(usize, usize) -> bool) -> Vec<usize> {
    if items.len() < 2 {
        return items.to_vec();
    }
    let (front, back) = items.split_at(items.len() / 2);
    let mut back = merge_sort(back, precedes).into_iter().peekable();
    let mut merged = Vec::with_capacity(items.len());
    for item in merge_sort(front, precedes) {
        merged.extend(std::iter::from_fn(|| back.next_if(|&other| precedes(other, item))));
        merged.push(item);
    }
    merged.extend(back);
    merged
}
