//! What a profile says about each symbol, before any time is passed up.

use crate::Options;
use crate::symbols::SymbolTable;
use crate::symspec::{Symspec, marks};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use tallyprof_formats::gmon::Gmon;

#[derive(Clone, Copy, Debug)]
pub struct Arc {
    pub caller: usize,
    pub callee: usize,
    pub count: u64,
}

/// What the times are in.
pub struct Sampling {
    /// Samples for each unit.
    pub rate: f64,
    pub unit: String,
    pub unit_letter: char,
    pub bytes_per_bin: u64,
}

/// Symbols are indexes into `table`, and times are numbers of samples.
pub struct SymbolSums {
    pub table: SymbolTable,
    /// `None` where the input has no times.
    pub sampling: Option<Sampling>,
    pub time: Vec<f64>,
    /// With the samples that no symbol earned.
    pub total_time: f64,
    /// Recursive ones too.
    pub calls: Vec<u64>,
    /// One for each pair, in the order first met.
    pub arcs: Vec<Arc>,
    pub has_arcs: bool,
    /// The count of the basic block at each address.
    pub blocks: BTreeMap<u64, u64>,
    /// By file and line, where the input counted lines and `-l` asks for them.
    pub line_counts: FxHashMap<(usize, u32), u64>,
    /// Sampled stacks, outermost first, where the input has them. They replace the estimate of each arc's time.
    pub stacks: Vec<(Vec<usize>, f64)>,
    arc_of_pair: FxHashMap<(usize, usize), usize>,
    /// For each `-k`, the callers and the callees that it names.
    deleted_arcs: Vec<[Vec<bool>; 2]>,
}

impl SymbolSums {
    pub fn new(table: SymbolTable, options: &Options) -> Self {
        let ends = |specs: &[Symspec; 2]| specs.clone().map(|spec| marks(&[spec], &table));
        let deleted_arcs = options.deleted_arcs.iter().map(ends).collect();
        let symbols = table.symbols.len();
        Self {
            table,
            sampling: None,
            time: vec![0.0; symbols],
            total_time: 0.0,
            calls: vec![0; symbols],
            arcs: Vec::new(),
            has_arcs: false,
            blocks: BTreeMap::new(),
            line_counts: FxHashMap::default(),
            stacks: Vec::new(),
            arc_of_pair: FxHashMap::default(),
            deleted_arcs,
        }
    }

    pub fn of_gmon(table: SymbolTable, gmon: &Gmon, options: &Options) -> Self {
        let mut sums = Self::new(table, options);
        sums.sampling = gmon.histograms.first().map(|histogram| Sampling {
            rate: histogram.rate.into(),
            unit: histogram.unit.clone(),
            unit_letter: histogram.unit_letter.into(),
            bytes_per_bin: (histogram.scale() as u64).saturating_mul(2),
        });
        sums.share_out_bins(gmon, options);
        sums.has_arcs = !gmon.arcs.is_empty();
        for arc in &gmon.arcs {
            let callee = sums.table.find(arc.to).and_then(|symbol| sums.table.entry_of(symbol));
            if let Some((caller, callee)) = sums.table.find(arc.from).zip(callee)
                && !sums.is_deleted(caller, callee)
            {
                sums.calls[callee] = sums.calls[callee].saturating_add(arc.count);
                sums.add_arc(caller, callee, arc.count);
            }
        }
        if options.by_line {
            gmon.blocks.iter().for_each(|&(address, count)| sums.add_block(address, count));
        }
        sums
    }

    /// A symbol earns the part of each bin that it covers. It ends where the next starts, so the last earns nothing.
    fn share_out_bins(&mut self, gmon: &Gmon, options: &Options) {
        let chosen = options.flat.without_runtime().apply(&self.table);
        let symbols = &self.table.symbols;
        for histogram in &gmon.histograms {
            for (bin, samples) in histogram.hits() {
                self.total_time += samples as f64;
                let first = symbols.partition_point(|symbol| symbol.address / 2 <= bin.start).saturating_sub(1);
                let spans = symbols[first..].windows(2).map(|pair| pair[0].address / 2..pair[1].address / 2);
                for (symbol, span) in (first..).zip(spans.take_while(|span| span.start < bin.end)) {
                    let overlap = bin.end.min(span.end).saturating_sub(bin.start.max(span.start));
                    let share = overlap as f64 * samples as f64 / histogram.scale();
                    match chosen.admits(symbol) {
                        true => self.time[symbol] += share,
                        false => self.total_time -= share,
                    }
                }
            }
        }
    }

    /// Whether `-k` removes this arc.
    pub fn is_deleted(&self, caller: usize, callee: usize) -> bool {
        self.deleted_arcs.iter().any(|[from, to]| from[caller] && to[callee])
    }

    pub fn add_arc(&mut self, caller: usize, callee: usize, count: u64) {
        let index = *self.arc_of_pair.entry((caller, callee)).or_insert(self.arcs.len());
        if index == self.arcs.len() {
            self.arcs.push(Arc { caller, callee, count: 0 });
        }
        self.arcs[index].count = self.arcs[index].count.saturating_add(count);
    }

    pub fn arc_between(&self, caller: usize, callee: usize) -> Option<usize> {
        self.arc_of_pair.get(&(caller, callee)).copied()
    }

    pub fn add_block(&mut self, address: u64, count: u64) {
        let sum = self.blocks.entry(address).or_default();
        *sum = sum.saturating_add(count);
    }

    /// The addresses and counts of the basic blocks within a symbol.
    pub fn blocks_of(&self, symbol: usize) -> impl Iterator<Item = (u64, u64)> {
        self.blocks.range(self.table.span(symbol)).map(|(&address, &count)| (address, count))
    }
}
