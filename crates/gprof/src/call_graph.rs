//! The call graph's entries, and their index.

use crate::graph::{Node, Time};
use crate::printer::{Printer, put};
use std::cmp::Ordering;

const HEADING: &str = "index % time    self  children    called     name\n";
const BSD_HEADING: &str = concat!(
    "                                  called/total       parents \n",
    "index  %time    self descendants  called+self    name    \tindex\n",
    "                                  called/total       children\n\n",
);
const INDEX_COLUMNS: usize = 3;

impl Printer<'_> {
    pub fn call_graph(&mut self) {
        const EXPLANATION: &str = include_str!("explanations/graph.txt");
        let (graph, options) = (self.graph, self.options);
        self.start_listing();
        match (options.bsd, options.brief) {
            (true, _) => self.explain(EXPLANATION),
            (false, true) => put!(self, "\t\t\tCall graph\n\n"),
            (false, false) => put!(self, "\t\t     Call graph (explanation follows)\n\n"),
        }
        self.granularity(graph.total_time, "no time propagated");
        put!(self, "{}", if options.bsd { BSD_HEADING } else { HEADING });
        let blank = if options.bsd { "\n" } else { "" };
        for &index in &graph.ranking {
            let node = &graph.nodes[index];
            let is_cycle = index >= graph.symbols();
            let unused = node.calls == 0 && node.inner_calls == 0 && node.weighted.total() == 0.0;
            let inside_function = options.by_line && (is_cycle || !self.symbol(index).is_entry);
            if !node.shown || inside_function || (unused && !options.unused) {
                continue;
            }
            if is_cycle {
                self.cycle_entry(index);
            } else {
                self.function_entry(index);
            }
            put!(self, "{blank}{}\n{blank}", "-".repeat(47));
        }
        if !options.bsd {
            self.explain(EXPLANATION);
        }
    }

    fn function_entry(&mut self, symbol: usize) {
        let graph = self.graph;
        let node = &graph.nodes[symbol];
        if node.callers.is_empty() {
            put!(self, "{:1$}<spontaneous>\n", "", 41 + self.children_width() + 1);
        }
        let mut callers: Vec<usize> = node.callers.iter().rev().copied().collect();
        callers.sort_by(|&left, &right| self.compare_arcs(left, right));
        callers.into_iter().for_each(|arc| self.arc_line(arc, graph.sums.arcs[arc].caller));
        self.primary_line(node, &self.reference(symbol));
        let mut callees: Vec<usize> = node.callees.iter().rev().copied().collect();
        callees.sort_by(|&left, &right| self.compare_arcs(right, left));
        callees.into_iter().for_each(|arc| self.arc_line(arc, graph.sums.arcs[arc].callee));
    }

    fn cycle_entry(&mut self, cycle: usize) {
        let nodes = &self.graph.nodes;
        let name = format!("<cycle {} as a whole> [{}]", self.graph.cycle_number(cycle), nodes[cycle].rank);
        self.primary_line(&nodes[cycle], &name);
        let all_calls = |member: usize| nodes[member].calls.saturating_add(nodes[member].inner_calls);
        let mut members = nodes[cycle].members.clone();
        members.sort_by(|&left, &right| {
            let by_time = nodes[right].weighted.total().total_cmp(&nodes[left].weighted.total());
            by_time.then(all_calls(right).cmp(&all_calls(left)))
        });
        for member in members {
            let node = &nodes[member];
            put!(self, "{:12} {} {}     {}\n", "", self.times(node.weighted), calls_of(node), self.reference(member));
        }
    }

    fn primary_line(&mut self, node: &Node, name: &str) {
        let total = if self.graph.total_time > 0.0 { self.graph.total_time } else { 1.0 };
        let calls = if node.calls == 0 && node.inner_calls == 0 && node.members.is_empty() {
            String::new()
        } else {
            calls_of(node)
        };
        let (number, percent) = (format!("[{}]", node.rank), 100.0 * node.weighted.total() / total);
        put!(self, "{number:6.6} {percent:5.1} {} {calls:15} {name}\n", self.times(node.weighted));
    }

    fn arc_line(&mut self, index: usize, other: usize) {
        let (graph, arc) = (self.graph, self.graph.sums.arcs[index]);
        if graph.is_inner(index) {
            put!(self, "{:1$} {2:7}{3:8}", "", 21 + self.children_width(), arc.count, "");
        } else {
            let all_calls = graph.nodes[graph.whole(arc.callee)].calls;
            put!(self, "{:12} {} {:7}/{all_calls:<7}", "", self.times(graph.arc_times[index]), arc.count);
        }
        put!(self, "     {}\n", self.reference(other));
    }

    fn children_width(&self) -> usize {
        if self.options.bsd { 11 } else { 7 }
    }

    fn times(&self, time: Time) -> String {
        format!("{:7.2} {:2$.2}", self.seconds(time.own), self.seconds(time.children), self.children_width())
    }

    /// Lowest is a call to itself, then calls within a cycle, then the rest by their time.
    fn compare_arcs(&self, left: usize, right: usize) -> Ordering {
        let (graph, arcs) = (self.graph, &self.graph.sums.arcs);
        let kind = |arc: usize| (arcs[arc].caller != arcs[arc].callee, !graph.is_inner(arc));
        let by_time = graph.arc_times[left].total().total_cmp(&graph.arc_times[right].total());
        kind(left).cmp(&kind(right)).then(by_time).then(arcs[left].count.cmp(&arcs[right].count))
    }

    pub fn index(&mut self) {
        let graph = self.graph;
        let used = |node: &Node| self.options.unused || node.calls > 0 || node.time.own != 0.0;
        let mut entries: Vec<usize> = (0..graph.symbols()).filter(|&symbol| used(&graph.nodes[symbol])).collect();
        entries.sort_by_key(|&symbol| &self.symbol(symbol).name);
        entries.extend(graph.symbols()..graph.nodes.len());
        put!(self, "\x0c\nIndex by function name\n\n");
        let rows = entries.len().div_ceil(INDEX_COLUMNS);
        let column_width = (self.options.width - 1) / INDEX_COLUMNS + 2;
        for row in 0..rows {
            let row_start = self.bytes.len();
            for (column, &node) in entries[row..].iter().step_by(rows).enumerate() {
                let (number, name) = (self.number(node), self.index_name(node));
                if self.options.bsd {
                    put!(self, "{number:>6.6} {name:19.19}");
                } else {
                    let room = (column * column_width + 6).saturating_sub(self.bytes.len() - row_start);
                    put!(self, " {number:>0$} {name}", room.saturating_sub(1));
                }
            }
            put!(self, "\n");
        }
    }

    fn index_name(&self, node: usize) -> String {
        if node >= self.graph.symbols() {
            return format!("<cycle {}>", self.graph.cycle_number(node));
        }
        let symbol = self.symbol(node);
        match symbol.source {
            _ if self.options.bsd => symbol.name.to_string(),
            Some(source) if symbol.is_static && !self.options.by_line => {
                format!("{} ({})", self.name(node), self.file_name(source.file))
            }
            _ => self.name(node),
        }
    }
}

fn calls_of(node: &Node) -> String {
    match node.inner_calls {
        0 => format!("{:7}{:8}", node.calls, ""),
        inner => format!("{:7}+{inner:<7}", node.calls),
    }
}
