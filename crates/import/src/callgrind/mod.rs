//! The files of callgrind and cachegrind, and of the tools that write their format.

mod costs;
mod events;

use crate::tables::{Tables, source_line};
use crate::{Source, excerpt};
use costs::{Costs, Node};
use events::Events;
use rustc_hash::FxHashMap;
use tallyprof_formats::callgrind::{ENTRIES_COMMENT, SAMPLED_COMMENT};
use tallyprof_profile::{
    ArcCount, BranchCount, FileId, Function, FunctionId, Gap, ModuleId, Note, Origin, Process, ProcessId, Profile, Run,
};

const UNKNOWN: &str = "???";
const HEADER_KEYS: &str = "version creator pid cmd part thread desc positions event events summary totals";

/// What is wrong with a line.
type Fault = &'static str;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("line {line}, `{found}`: {fault}")]
    Line { line: usize, found: String, fault: Fault },
    #[error("it holds no costs; valgrind writes them when the program ends")]
    Empty,
}

pub fn recognises(head: &str) -> bool {
    let lines = head.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let keys = lines.map_while(|line| Some(line.split_once(':')?.0));
    head.trim_start().starts_with("# callgrind format")
        || keys.take_while(|key| HEADER_KEYS.split(' ').any(|known| known == *key)).any(|key| key == "events")
}

pub fn read(text: &str, source: Source) -> Result<Profile, Error> {
    let mut reader = Reader::default();
    let mut lines = text.split('\n').zip(1..).peekable();
    let mut is_cut = false;
    while let Some((line, number)) = lines.next() {
        match reader.add_line(line.trim_start_matches('\u{feff}').trim()) {
            Err(_) if lines.peek().is_none() => is_cut = true,
            Err(fault) => return Err(Error::Line { line: number, found: excerpt(line), fault }),
            Ok(()) => {}
        }
    }
    if reader.nodes.is_empty() {
        return Err(Error::Empty);
    }
    let trouble = if is_cut || reader.lacks_its_end() {
        Some(Note::InputCutShort { path: source.name() })
    } else if reader.stated_total.is_some_and(|stated| stated != reader.summed_total) {
        Some(Note::InputDamaged { path: source.name(), cause: "its costs do not add up to its totals".into() })
    } else {
        None
    };
    let mut profile = reader.finish();
    profile.gaps.extend(trouble.map(|cause| Gap { process: ProcessId(0), module: None, cause }));
    Ok(profile)
}

/// What the next line of numbers belongs to.
#[derive(Clone, Copy, Default)]
enum Pending {
    #[default]
    Cost,
    Call {
        callee: Node,
        calls: u64,
    },
    Branch {
        taken: u64,
        reached: u64,
    },
    Jump,
}

#[derive(Clone, Copy, Default)]
struct Position {
    address: u64,
    line: u64,
}

#[derive(Default)]
struct Reader<'a> {
    tables: Tables,
    events: Events,
    costs: Costs,
    creator: &'a str,
    command: &'a str,
    pid: Option<u32>,
    /// The names of the numbers that start each line of costs; none for `line` alone.
    positions: Vec<&'a str>,
    has_estimated_calls: bool,
    /// Before its costs, cachegrind writes nothing but `desc:`, `cmd:` and `events:`.
    has_callgrinds_header: bool,
    /// Of the first event.
    stated_total: Option<i128>,
    summed_total: i128,
    /// No cost has followed the last line of totals.
    is_closed: bool,

    /// What each number stands for, by the kind of name.
    names: FxHashMap<(Names, &'a str), &'a str>,
    nodes: FxHashMap<(Option<ModuleId>, Option<FileId>, &'a str), Node>,
    functions: FxHashMap<(Option<ModuleId>, Option<FileId>, &'a str), FunctionId>,
    module: Option<ModuleId>,
    /// Of the function, and of the lines at hand, which may be inlined.
    home_file: Option<FileId>,
    file: Option<FileId>,
    node: Option<Node>,
    callee_module: Option<Option<ModuleId>>,
    callee_file: Option<Option<FileId>>,
    callee_name: Option<&'a str>,
    is_call_sampled: bool,
    position: Position,
    pending: Pending,
    values: Vec<(usize, i64)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Names {
    Module,
    File,
    Function,
}

impl<'a> Reader<'a> {
    fn is_ours(&self) -> bool {
        self.creator.starts_with("tallyprof")
    }

    fn is_cachegrinds(&self) -> bool {
        !self.has_callgrinds_header && !self.command.is_empty()
    }

    fn lacks_its_end(&self) -> bool {
        !self.is_closed && (self.is_ours() || self.is_cachegrinds() || self.creator.starts_with("callgrind-"))
    }

    fn add_line(&mut self, line: &'a str) -> Result<(), Fault> {
        match line.bytes().next() {
            None => Ok(()),
            Some(b'0'..=b'9' | b'+' | b'-' | b'*') => self.add_numbers(line),
            Some(b'#') => {
                self.add_comment(line);
                Ok(())
            }
            Some(_) => {
                let (key, rest) = line.split_at(line.find([':', '=']).ok_or("expected costs, `KEY=` or `KEY:`")?);
                let value = rest[1..].trim_start();
                if rest.starts_with(':') { self.add_header(key, value) } else { self.add_specification(key, value) }
            }
        }
    }

    fn add_comment(&mut self, line: &str) {
        let entries = line.strip_prefix(ENTRIES_COMMENT).and_then(|entries| entries.parse().ok());
        if let Some((node, entries)) = self.node.zip(entries) {
            self.costs.add_entries(node.function, entries);
        }
        self.is_call_sampled |= line == SAMPLED_COMMENT;
    }

    fn add_header(&mut self, key: &str, value: &'a str) -> Result<(), Fault> {
        self.has_callgrinds_header |= self.nodes.is_empty() && !["desc", "cmd", "events"].contains(&key);
        match key {
            "version" if !["0", "1"].contains(&value.split('.').next().unwrap_or(value)) => {
                return Err("only version 1 of the format is known");
            }
            "creator" => self.creator = value,
            "cmd" => self.command = value,
            "pid" => self.pid = value.parse().ok(),
            "desc" => self.has_estimated_calls |= value.starts_with("Ir:") && value.contains("estimated"),
            "positions" => self.positions = value.split_whitespace().take(3).collect(),
            "events" => self.events.set_columns(value)?,
            "event" => self.events.define(value)?,
            // Callgrind's summary comes first, and may be larger than the costs that follow.
            "summary" if self.events.names().is_empty() => {}
            "summary" if !self.is_cachegrinds() => {
                self.events.read(value.split_whitespace(), &mut self.values)?;
                self.costs.add_summary(&self.values);
            }
            "totals" | "summary" => {
                let first = value.split_whitespace().next().map_or(Ok(0), cost)?;
                *self.stated_total.get_or_insert(0) += i128::from(first);
                self.is_closed = true;
            }
            _ => {}
        }
        Ok(())
    }

    fn add_specification(&mut self, key: &str, value: &'a str) -> Result<(), Fault> {
        match key {
            "ob" => self.module = self.module_named(value)?,
            "fl" => {
                self.file = self.file_named(value)?;
                self.home_file = self.file;
            }
            "fi" | "fe" => self.file = self.file_named(value)?,
            "fn" => {
                let name = self.name(Names::Function, value)?;
                self.file = self.home_file;
                self.node = Some(self.node_of(self.module, self.file, name));
            }
            "cob" => self.callee_module = Some(self.module_named(value)?),
            "cfi" | "cfl" => self.callee_file = Some(self.file_named(value)?),
            "cfn" => self.callee_name = Some(self.name(Names::Function, value)?),
            "jfi" => drop(self.name(Names::File, value)?),
            "jfn" | "frfn" => drop(self.name(Names::Function, value)?),
            "calls" => self.pending = self.start_call(value)?,
            "jump" => self.pending = Pending::Jump,
            "jcnd" => {
                // valgrind writes `taken/reached`, and its manual `reached taken`.
                let mut counts = value.split([' ', '/']).map(count);
                let [one, other] = [counts.next(), counts.next()].map(|it| it.unwrap_or(Err("a count is missing")));
                self.pending = Pending::Branch { taken: one?.min(other?), reached: one?.max(other?) };
            }
            _ => return Err("this key is not one of callgrind's"),
        }
        Ok(())
    }

    /// `(7) name` defines a number, and `(7)` uses it.
    fn name(&mut self, kind: Names, text: &'a str) -> Result<&'a str, Fault> {
        let numbered = text.strip_prefix('(').and_then(|rest| rest.split_once(')'));
        match numbered.filter(|(number, _)| count(number).is_ok()) {
            None => Ok(text),
            Some((number, "")) => self.names.get(&(kind, number)).copied().ok_or("no line before names this number"),
            Some((number, name)) => {
                self.names.insert((kind, number), name.trim_start());
                Ok(name.trim_start())
            }
        }
    }

    fn module_named(&mut self, text: &'a str) -> Result<Option<ModuleId>, Fault> {
        let name = self.name(Names::Module, text)?;
        Ok((!["", UNKNOWN].contains(&name)).then(|| self.tables.module(name)))
    }

    fn file_named(&mut self, text: &'a str) -> Result<Option<FileId>, Fault> {
        let name = self.name(Names::File, text)?;
        Ok((!["", UNKNOWN].contains(&name)).then(|| self.tables.file(name)))
    }

    /// Callgrind calls a function `f'2` while it runs under itself.
    fn node_of(&mut self, module: Option<ModuleId>, file: Option<FileId>, name: &'a str) -> Node {
        // Cachegrind does not say whose file is the function's own, and whose lines are only inlined into it.
        let file = file.filter(|_| !self.is_cachegrinds());
        *self.nodes.entry((module, file, name)).or_insert_with(|| {
            let outermost = name.rsplit_once('\'').filter(|(_, level)| count(level).is_ok()).map(|(name, _)| name);
            let name = outermost.unwrap_or(name);
            let function = *self.functions.entry((module, file, name)).or_insert_with(|| {
                let name =
                    if ["", UNKNOWN].contains(&name) { "[unknown]".into() } else { tallyprof_binary::demangle(name) };
                self.tables.profile.functions.push(Function { name: name.into(), module, ..Function::default() });
                FunctionId::from_index(self.tables.profile.functions.len() - 1)
            });
            Node { function, is_nested: outermost.is_some() }
        })
    }

    /// `value` has the calls, and then where they lead.
    fn start_call(&mut self, value: &str) -> Result<Pending, Fault> {
        let mut words = value.split_ascii_whitespace();
        let calls = count(words.next().unwrap_or_default())?;
        let name = self.callee_name.ok_or("no `cfn=` names the callee")?;
        let (module, file) = (self.callee_module.take(), self.callee_file.take().unwrap_or(self.file));
        let callee = self.node_of(module.unwrap_or(self.module), file, name);
        let entry = self.position_in(&mut words).ok().and_then(|target| source_line(file, target.line));
        let definition = &mut self.tables.profile[callee.function].source;
        *definition = definition.or(entry);
        Ok(Pending::Call { callee, calls })
    }

    /// Each number may be relative to that of the line of costs before.
    fn position_in<'w>(&self, words: &mut impl Iterator<Item = &'w str>) -> Result<Position, Fault> {
        let mut position = self.position;
        for &kind in self.positions.iter().chain(self.positions.is_empty().then_some(&"line")) {
            let word = words.next().ok_or("a position is missing")?;
            let last = if kind == "line" { self.position.line } else { self.position.address };
            let number = match word.split_at_checked(1) {
                Some(("*", "")) => last,
                Some(("+", step)) => last.wrapping_add(count(step)?),
                Some(("-", step)) => last.wrapping_sub(count(step)?),
                _ => count(word)?,
            };
            match kind {
                "line" => position.line = number,
                "instr" => position.address = number,
                _ => {}
            }
        }
        Ok(position)
    }

    fn add_numbers(&mut self, line: &str) -> Result<(), Fault> {
        let mut words = line.split_ascii_whitespace();
        self.position = self.position_in(&mut words)?;
        let first = self.events.read(words, &mut self.values)?;
        let node = self.node.ok_or("no `fn=` names the function of these costs")?;
        let (function, source) = (node.function, source_line(self.file, self.position.line));
        match std::mem::take(&mut self.pending) {
            Pending::Cost => {
                let definition = &mut self.tables.profile[function].source;
                *definition = definition.or(source.filter(|_| self.file == self.home_file));
                self.summed_total += i128::from(first);
                self.is_closed = false;
                self.costs.add_own(node, source, &self.values);
            }
            Pending::Call { callee, calls } => {
                let is_counted = !std::mem::take(&mut self.is_call_sampled);
                let arc = ArcCount { caller: function, callee: callee.function, source, calls, ..ArcCount::default() };
                self.costs.add_call([node, callee], is_counted.then_some(arc), &self.values);
            }
            Pending::Branch { taken, reached } => {
                let address = self.position.address;
                self.costs.add_branch(BranchCount { function, address, source, taken, not_taken: reached - taken });
            }
            Pending::Jump => {}
        }
        Ok(())
    }

    fn finish(self) -> Profile {
        let (is_ours, mut profile) = (self.is_ours(), self.tables.profile);
        let command: Vec<String> = self.command.split_whitespace().map(String::from).collect();
        let name = command.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default().into();
        profile.processes.push(Process { pid: self.pid, name, ..Process::default() });
        profile.runs.push(Run { origin: Origin::Callgrind, command, ..Run::default() });
        self.costs.finish(&mut profile, self.events.names(), is_ours, self.has_estimated_calls);
        profile
    }
}

fn count(word: &str) -> Result<u64, Fault> {
    let (digits, radix) = word.strip_prefix("0x").map_or((word, 10), |digits| (digits, 16));
    u64::from_str_radix(digits, radix).map_err(|_| "expected a whole number")
}

/// Profilers of memory write what was freed as a negative cost, and cachegrind may write 0 as a dot.
fn cost(word: &str) -> Result<i64, Fault> {
    let (digits, sign) = word.strip_prefix('-').map_or((word, 1), |digits| (digits, -1));
    let size = if word == "." { 0 } else { count(digits)? };
    Ok(sign * i64::try_from(size).map_err(|_| "a cost is past the limit of 2^63")?)
}
