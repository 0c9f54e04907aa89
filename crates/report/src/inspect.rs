//! What a binary offers to a profiler, as text and as JSON.

use crate::numbers::{counted, grouped, percent};
use crate::page::Page;
use crate::table::{BOLD, DIM, PLAIN};
use serde::Serialize;

/// How many functions are named for each reason, unless all are asked for.
const EXAMPLES: usize = 3;

#[derive(Serialize)]
pub struct Inspection {
    pub path: String,
    pub kind: &'static str,
    pub architecture: String,
    #[serde(rename = "static")]
    pub is_static: bool,
    pub position_independent: bool,
    pub build_id: Option<String>,
    pub symbols: Symbols,
    pub debug_info: Option<DebugInfo>,
    pub unwind_tables: bool,
    /// Whether running it writes this kind of file.
    pub gmon: Option<bool>,
    pub profraw: bool,
    pub gcda: bool,
    pub countable: Countable,
    pub advice: Vec<String>,
}

#[derive(Serialize)]
pub struct Symbols {
    pub complete: bool,
    pub functions: usize,
    pub named: usize,
}

#[derive(Serialize)]
pub struct DebugInfo {
    pub path: String,
    pub version: u16,
    /// Of the code, from 0 to 1.
    pub share: f64,
    /// A `.dwo` file that was not found.
    pub missing: Option<String>,
}

#[derive(Serialize)]
pub struct Countable {
    pub share: f64,
    pub bytes: u64,
    pub functions: usize,
    /// The largest first.
    pub uncounted: Vec<Obstacle>,
}

#[derive(Default, Serialize)]
pub struct Obstacle {
    pub reason: &'static str,
    pub bytes: u64,
    pub functions: Vec<String>,
}

impl Inspection {
    pub fn render(&self, all: bool, width: usize) -> String {
        let mut page = Page::new(width);
        page.line(BOLD, &self.path);
        let linking = if self.is_static { "statically linked" } else { "dynamically linked" };
        let placement = if self.position_independent { "position-independent" } else { "at a fixed address" };
        page.paragraph(PLAIN, &format!("{} {}, {linking}, {placement}", self.architecture, self.kind));
        page.gap();
        for (label, value) in self.facts() {
            page.line(PLAIN, &format!("{label:<19}{value}"));
        }
        for Obstacle { reason, bytes, functions } in &self.countable.uncounted {
            page.gap();
            page.paragraph(PLAIN, &format!("Sampled but not counted, {}: {reason}", counted(*bytes, "byte")));
            let shown = if all { functions.len() } else { functions.len().min(EXAMPLES) };
            functions[..shown].iter().for_each(|name| page.line(DIM, &format!("  {name}")));
            page.more(functions.len() - shown, "function");
        }
        page.finish(&[], &self.advice)
    }

    fn facts(&self) -> [(&str, String); 7] {
        let yes_or_no = |holds| if holds { "yes" } else { "no" };
        let Symbols { complete, functions, named } = self.symbols;
        let symbols = format!(
            "{}: names for {} of {}",
            if complete { "yes" } else { "stripped" },
            grouped(named as u64),
            counted(functions as u64, "function")
        );
        let debug_info = self.debug_info.as_ref().map_or("no".into(), |info| {
            let place = if info.path == self.path { String::new() } else { format!(", in {}", info.path) };
            format!("DWARF {} for {} of the code{place}", info.version, percent(info.share))
        });
        let counters = match (self.profraw, self.gcda) {
            (true, true) => "LLVM's and gcov's",
            (true, false) => "LLVM's",
            (false, true) => "gcov's",
            (false, false) => "no",
        };
        let Countable { share, functions, .. } = self.countable;
        [
            ("Build ID", self.build_id.as_deref().unwrap_or("no").into()),
            ("Symbols", symbols),
            ("Debug info", debug_info),
            ("Unwind tables", yes_or_no(self.unwind_tables).into()),
            ("Built with -pg", self.gmon.map_or("unknown, without symbols", yes_or_no).into()),
            ("Coverage counters", counters.into()),
            ("Can be counted", format!("{} of the code, in {}", percent(share), counted(functions as u64, "function"))),
        ]
    }
}
