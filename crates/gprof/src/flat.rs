//! The flat profile.

use crate::printer::{Printer, general, put};
use crate::sums::Sampling;
use std::cmp::Reverse;

const PREFIXES: [(char, f64); 11] = [
    ('T', 1e-12),
    ('G', 1e-9),
    ('M', 1e-6),
    ('K', 1e-3),
    (' ', 1.0),
    ('m', 1e3),
    ('u', 1e6),
    ('n', 1e9),
    ('p', 1e12),
    ('f', 1e15),
    ('a', 1e18),
];

impl Printer<'_> {
    pub fn flat_profile(&mut self, sampling: &Sampling) {
        const EXPLANATION: &str = include_str!("explanations/flat.txt");
        let (graph, bsd, unit) = (self.graph, self.options.bsd, self.unit());
        let total = graph.sums.total_time;
        self.start_listing();
        if bsd {
            self.explain(EXPLANATION);
            self.granularity(total, "no time accumulated");
        } else {
            put!(self, "Flat profile:\n\nEach sample counts as {} {unit}.\n", general(1.0 / sampling.rate));
            if total <= 0.0 {
                put!(self, " no time accumulated\n\n");
            }
        }
        let (prefix, factor) = if bsd { ('m', 1e3) } else { self.per_call_unit(sampling) };
        let per_call = format!("{prefix}{}/call", sampling.unit_letter);
        put!(self, "  %   cumulative   self              self     total           \n");
        put!(self, " time {unit:>9.9}  {unit:>8.8}    calls {per_call:>8} {per_call:>8}  name    \n");

        let runtime_and_excluded = self.options.flat.without_runtime().apply(&graph.sums.table);
        let mut cumulative = 0.0;
        for symbol in self.flat_order() {
            let (time, calls) = (graph.nodes[symbol].time, graph.nodes[symbol].calls);
            if (time.own == 0.0 && calls == 0 && !self.options.unused) || !runtime_and_excluded.admits(symbol) {
                continue;
            }
            cumulative += time.own;
            let percent = 100.0 * time.own / if total > 0.0 { total } else { 1.0 };
            let percent = if bsd { format!("{percent:5.1} ") } else { format!("{percent:6.2}") };
            put!(self, "{percent} {:9.2} {:8.2}", self.seconds(cumulative), self.seconds(time.own));
            let each = |samples: f64| factor * samples / sampling.rate / calls as f64;
            match calls {
                0 => put!(self, "{:29}", ""),
                _ => put!(self, " {calls:8} {:8.2} {:8.2}  ", each(time.own), each(time.total())),
            }
            put!(self, "{}\n", if bsd { self.reference(symbol) } else { self.name(symbol) });
        }
        if !bsd {
            self.explain(EXPLANATION);
        }
    }

    fn flat_order(&self) -> Vec<usize> {
        let nodes = &self.graph.nodes;
        let tie_break = |symbol: usize| (Reverse(nodes[symbol].calls), &self.symbol(symbol).name);
        let mut order: Vec<usize> = (0..self.graph.symbols()).collect();
        order.sort_by(|&left, &right| {
            nodes[right].time.own.total_cmp(&nodes[left].time.own).then_with(|| tie_break(left).cmp(&tie_break(right)))
        });
        order
    }

    /// The unit in which the longest total for each call is between 1 and 1000.
    fn per_call_unit(&self, sampling: &Sampling) -> (char, f64) {
        let called = self.graph.nodes[..self.graph.symbols()].iter().filter(|node| node.calls > 0);
        let longest = called.map(|node| node.time.total() / node.calls as f64).fold(0.0, f64::max) / sampling.rate;
        PREFIXES.into_iter().find(|(_, factor)| (1.0..1000.0).contains(&(factor * longest))).unwrap_or(PREFIXES[0])
    }
}
