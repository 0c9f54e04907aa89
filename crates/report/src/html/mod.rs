//! The page of `tallyprof html`: the scripts and styles in `page/src`, around compressed chunks of JSON.
//!
//! `page/src/types.ts` describes the chunks. They are no promise: a page carries the scripts that read it.

mod code;
mod compare;
mod document;
mod functions;
mod lines;
mod scope;
mod sections;
mod stacks;
mod timeline;

use crate::annotate::asm::Disassembly;
use crate::annotate::sources::Sources;
use crate::numbers::counted;
use crate::page::title;
use document::Document;
use functions::Functions;
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use tallyprof_analysis::flat::Flat;
use tallyprof_analysis::heap::HeapMetric;
use tallyprof_analysis::{groups, select};
use tallyprof_profile::{Counting, FileId, Function, FunctionId, ModuleId, Profile, RawPath, SourceLine};

const EVERYTHING: &str = "Everything";

/// How much of a large profile goes into the page.
#[derive(Clone, Copy)]
pub struct Limits {
    /// Of the source files that are kept whole. Of the others, only the parts that have code are kept.
    source_bytes: usize,
    /// Of those parts.
    excerpt_bytes: usize,
    /// Of the machine code that is disassembled.
    code_bytes: u64,
    /// In each tree of call paths.
    stacks: usize,
    /// The stacks in the timeline, and its rows of samples beyond one for each stack and thread.
    timed_rows: usize,
    /// The processes, and the threads, that can be chosen.
    tasks: usize,
    /// No further process or thread is added to a page of this size.
    page_bytes: usize,
}

impl Limits {
    pub const DEFAULT: Self = Self {
        source_bytes: 4 << 20,
        excerpt_bytes: 10 << 20,
        code_bytes: 512 << 10,
        stacks: 100_000,
        timed_rows: 300_000,
        tasks: 32,
        page_bytes: 16 << 20,
    };
    pub const NONE: Self = Self {
        source_bytes: usize::MAX,
        excerpt_bytes: usize::MAX,
        code_bytes: u64::MAX,
        stacks: usize::MAX,
        timed_rows: usize::MAX,
        tasks: usize::MAX,
        page_bytes: usize::MAX,
    };
}

/// A page that is being filled.
pub struct Html<'a> {
    profile: &'a Profile,
    /// The name of what the profile's samples weigh.
    metric: String,
    limits: Limits,
    separate_copies: bool,
    files: FileNumbers<'a>,
    document: Document,
    scopes: Vec<Value>,
    /// What the profile has and the page lacks, as whole sentences.
    left_out: Vec<String>,
    functions: Functions,
    source_states: BTreeMap<usize, &'static str>,
    without_sources: bool,
    /// Those of which every function is known.
    covered_files: BTreeSet<usize>,
    /// Why a module's machine code cannot be read.
    without_code: BTreeMap<ModuleId, String>,
}

/// Several builds may each have a row for one path; the page knows a path by the first.
struct FileNumbers<'a> {
    by_path: BTreeMap<&'a RawPath, usize>,
    by_id: Vec<usize>,
}

impl<'a> FileNumbers<'a> {
    fn new(profile: &'a Profile) -> Self {
        let by_path: BTreeMap<_, _> =
            profile.files.iter().enumerate().rev().map(|(at, file)| (&file.path, at)).collect();
        Self { by_id: profile.files.iter().map(|file| by_path[&file.path]).collect(), by_path }
    }

    fn of(&self, file: FileId) -> usize {
        self.by_id[file.index()]
    }

    fn place(&self, source: SourceLine) -> (usize, u32) {
        (self.of(source.file), source.line)
    }
}

pub use code::functions_to_disassemble;
pub use sections::HEAP_METRICS;

impl<'a> Html<'a> {
    /// Starts with the functions, stacks and lines of the whole profile. `metric` is what has taken the place of its time.
    pub fn new(profile: &'a Profile, metric: Option<HeapMetric>, limits: Limits, separate_copies: bool) -> Self {
        let (scopes, left_out, source_states, covered_files, without_code) = Default::default();
        let (files, document) = (FileNumbers::new(profile), Document::default());
        let metric = sections::own_metric_name(profile, metric);
        let (functions, without_sources) = (Functions::new(profile, &files, separate_copies), false);
        let mut html = Self {
            profile,
            metric: metric.clone(),
            limits,
            separate_copies,
            files,
            document,
            scopes,
            left_out,
            functions,
            source_states,
            without_sources,
            covered_files,
            without_code,
        };
        html.add_scope(&metric, "", EVERYTHING, profile.clone());
        html.add_imported_metrics();
        html.add_probes();
        html.add_counters();
        html.add_locality();
        html.add_heap();
        html.add_waits();
        html
    }

    /// Adds the busiest processes and threads, to be seen alone.
    pub fn add_tasks(&mut self) {
        let profile = self.profile;
        let label = |name: &str, number: Option<u32>| number.map_or(name.into(), |number| format!("{name} {number}"));
        let processes = groups::by_process(profile);
        self.add_each("process", processes.len(), |at| {
            let (id, mut part) = (processes[at].0, profile.clone());
            select::keep_processes(&mut part, |process| process == id);
            (id.index(), crate::groups::process_label(profile, id), part)
        });
        let threads = groups::by_thread(profile);
        let mut owners: Vec<_> = threads.iter().map(|(thread, _)| profile[*thread].process).collect();
        owners.sort_unstable();
        if owners.windows(2).any(|pair| pair[0] == pair[1]) {
            self.add_each("thread", threads.len(), |at| {
                let (id, mut part) = (threads[at].0, profile.clone());
                select::keep_threads(&mut part, |thread| thread == id);
                (id.index(), label(&profile[id].name, profile[id].tid), part)
            });
        }
    }

    fn add_each(&mut self, kind: &str, count: usize, task: impl Fn(usize) -> (usize, String, Profile)) {
        for at in (0..count).filter(|_| count > 1) {
            if at >= self.limits.tasks || self.document.size() > self.limits.page_bytes {
                let rest = counted((count - at) as u64, &format!("less busy {kind}"));
                return self.leave_out(format!("{rest} count in the sum but cannot be chosen; --all adds them."));
            }
            let (id, label, part) = task(at);
            self.add_scope(&self.metric.clone(), &format!("{kind}-{id}"), &label, part);
        }
    }

    /// `part` is the page's profile with other samples or fewer tasks, and the same tables.
    fn add_scope(&mut self, metric: &str, task: &str, label: &str, part: Profile) {
        let number = self.scopes.len();
        let total = scope::add(self, number, part);
        self.scopes.push(json!({"metric": metric, "task": task, "label": label, "total": total}));
    }

    /// Adds the data of one of the page's further views.
    pub fn add_section(&mut self, name: &str, section: &impl Serialize) {
        self.document.add(name, section);
    }

    pub fn leave_out(&mut self, sentence: String) {
        if !self.left_out.contains(&sentence) {
            self.left_out.push(sentence);
        }
    }

    /// Functions that the program has only inlined, and that the profile may not name.
    pub fn add_inlined_functions(&mut self, functions: &[Function]) {
        for function in functions {
            if let Some(source) =
                function.source.filter(|source| self.covered_files.contains(&self.files.of(source.file)))
            {
                self.functions.add_inlined(&function.name, self.files.place(source));
            }
        }
    }

    /// `reason` is the message of an error.
    pub fn leave_out_code(&mut self, module: ModuleId, reason: String) {
        if self.profile[module].path.as_path().is_absolute() {
            self.leave_out(format!("Some assembly is not here: {reason}."));
        }
        self.without_code.insert(module, reason);
    }

    pub fn leave_out_sources(&mut self) {
        self.without_sources = true;
        self.leave_out("Source text and machine code were left out with --no-sources.".into());
    }

    /// Returns how many files' text went in.
    pub fn add_sources(&mut self, sources: &Sources) -> usize {
        code::add_sources(self, sources)
    }

    /// Says which files [`Self::add_sources`] found, and did not trust.
    pub fn withheld_sources(&self) -> Vec<String> {
        code::withheld_sources(self)
    }

    /// `name_at` is that of [`Disassembly::new`].
    pub fn add_assembly(&mut self, functions: &[FunctionId], name_at: impl Fn(FunctionId, u64) -> Option<String>) {
        let mut profile = self.profile.clone();
        tallyprof_analysis::times::prefer_samples(&mut profile);
        select::fold_inlined(&mut profile);
        let flat = Flat::new(&profile);
        code::add_assembly(self, functions, &Disassembly::new(&profile, &flat, functions, name_at));
    }

    pub fn write(mut self, out: &mut dyn Write) -> io::Result<()> {
        let tables = self.tables();
        self.document.add("tables", &tables);
        self.document.write(out)
    }

    fn tables(&self) -> Value {
        let profile = self.profile;
        let files = profile.files.iter().enumerate().map(|(at, file)| {
            let all_functions = self.covered_files.contains(&at);
            json!({"path": file.path.text(), "source": self.source_states.get(&at), "allFunctions": all_functions})
        });
        let modules = profile.modules.iter().enumerate().map(|(at, module)| {
            let no_code = self.without_code.get(&ModuleId::from_index(at));
            json!({"path": module.path.text(), "counted": module.counting != Counting::None, "noCode": no_code})
        });
        let runs = profile.runs.iter().map(|run| json!({"seconds": run.wall_seconds, "status": run.exit_status}));
        json!({
            "title": title(profile),
            "version": env!("CARGO_PKG_VERSION"),
            "runs": runs.collect::<Value>(),
            "functions": self.functions.json(),
            "files": files.collect::<Value>(),
            "modules": modules.collect::<Value>(),
            "scopes": self.scopes,
            "withoutSources": self.without_sources,
            "leftOut": self.left_out,
        })
    }
}
