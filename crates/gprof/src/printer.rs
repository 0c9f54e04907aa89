//! The output, and the names and numbers on it.

use crate::Options;
use crate::graph::Graph;
use crate::options::Demangling;
use crate::symbols::Symbol;
use std::fmt::{self, Display};
use tallyprof_binary::{demangle, demangle_as_binutils};

/// Appends formatted text to a [`Printer`].
macro_rules! put {
    ($printer:expr, $($format:tt)*) => {{
        let text = format!($($format)*);
        $printer.bytes.extend_from_slice(text.as_bytes());
    }};
}
pub(crate) use put;

/// Source text goes through unchanged, so this is not a `String`.
pub struct Printer<'a> {
    pub bytes: Vec<u8>,
    pub options: &'a Options,
    pub graph: &'a Graph<'a>,
    pub started: bool,
}

impl<'a> Printer<'a> {
    /// Listings are separated by form feeds.
    pub fn start_listing(&mut self) {
        if std::mem::replace(&mut self.started, true) {
            put!(self, "\x0c\n");
        }
    }

    pub fn explain(&mut self, text: &str) {
        if !self.options.brief {
            put!(self, "\n{text}");
        }
    }

    pub fn symbol(&self, index: usize) -> &'a Symbol {
        &self.graph.sums.table.symbols[index]
    }

    /// The function's name, with its place where the options ask for that.
    pub fn name(&self, index: usize) -> String {
        let symbol = self.symbol(index);
        let name = self.demangled(&symbol.name);
        match symbol.source {
            Some(source) if self.options.by_line => {
                format!("{name} ({}:{} @ {:x})", self.file_name(source.file), source.line, symbol.address)
            }
            Some(source) if self.options.inline_file_names => {
                format!("{name} ({}:{})", self.file_name(source.file), source.line)
            }
            _ => name,
        }
    }

    fn demangled(&self, symbol: &str) -> String {
        match self.options.demangling {
            _ if self.options.bsd => symbol.into(),
            Demangling::None => symbol.into(),
            Demangling::D if symbol.starts_with("_D") => demangle(symbol).into(),
            Demangling::D => symbol.into(),
            Demangling::CppAndRust => demangle_as_binutils(symbol).unwrap_or_else(|| symbol.into()),
        }
    }

    pub fn file_name(&self, file: usize) -> &'a str {
        let table = &self.graph.sums.table;
        if self.options.full_paths { &table.files[file] } else { table.base_name(file) }
    }

    /// The name with its cycle and its number in the call graph.
    pub fn reference(&self, index: usize) -> String {
        let cycle = self.graph.nodes[index].cycle.map(|cycle| format!(" <cycle {}>", self.graph.cycle_number(cycle)));
        format!("{}{} {}", self.name(index), cycle.unwrap_or_default(), self.number(index))
    }

    /// In round brackets where the options hide its entry.
    pub fn number(&self, node: usize) -> String {
        let node = &self.graph.nodes[node];
        if node.shown { format!("[{}]", node.rank) } else { format!("({})", node.rank) }
    }

    pub fn unit(&self) -> &'a str {
        self.graph.sums.sampling.as_ref().map_or("", |sampling| &sampling.unit)
    }

    /// Samples as seconds, or whatever the unit is.
    pub fn seconds(&self, samples: f64) -> Seconds {
        Seconds(self.graph.sums.sampling.as_ref().map(|sampling| samples / sampling.rate))
    }

    /// Leaves the line open, to be ended with what the time is out of.
    pub fn granularity(&mut self, samples: f64, when_none: &str) {
        let bytes = self.graph.sums.sampling.as_ref().map_or(0, |sampling| sampling.bytes_per_bin);
        put!(self, "\ngranularity: each sample hit covers {bytes} byte(s)");
        match samples > 0.0 {
            true => put!(self, " for {:.2}% of {:.2} {}\n\n", 100.0 / samples, self.seconds(samples), self.unit()),
            false => put!(self, " {when_none}\n\n"),
        }
    }
}

/// Without a histogram there is no rate, and GNU gprof prints what dividing 0 by 0 gives.
#[derive(Clone, Copy)]
pub struct Seconds(Option<f64>);

impl Display for Seconds {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            Some(seconds) => seconds.fmt(out),
            None => write!(out, "{:>1$}", "-nan", out.width().unwrap_or(0)),
        }
    }
}

/// C's `%g`: six significant digits, without trailing zeros.
pub fn general(value: f64) -> String {
    let trimmed = |digits: &str| match digits.contains('.') {
        true => digits.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => digits.to_owned(),
    };
    let scientific = format!("{value:.5e}");
    let (digits, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
    match exponent.parse::<i32>().unwrap_or(0) {
        exponent @ -4..6 => trimmed(&format!("{value:.*}", (5 - exponent) as usize)),
        exponent => format!("{}e{exponent:+03}", trimmed(digits)),
    }
}
