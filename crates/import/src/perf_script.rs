//! The text that `perf script` prints: a line for each sample, and under it a line for each frame.

use crate::events::{Event, Key, Tally};
use crate::tables::Tables;
use crate::{Source, excerpt};
use rustc_hash::FxHashMap;
use tallyprof_analysis::metrics::clock_of;
use tallyprof_profile::{
    Frame, FrameId, Function, MAX_STACK_DEPTH, Module, ModuleId, Note, Process, ProcessId, Profile, Run, Stack,
    StackId, StackInterner, Thread, ThreadId,
};

const UNKNOWN: &str = "[unknown]";
const INLINED: &str = "inlined";
/// What is counted where the text has no event or no periods.
const SAMPLES: &str = "samples";

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("line {line} is neither a sample nor a frame: `{found}`; print it with plain `perf script`")]
    Line { line: usize, found: String },
    #[error("the stack at line {line} has more than the limit of {MAX_STACK_DEPTH} frames")]
    TooDeep { line: usize },
    #[error("it has no samples")]
    Empty,
}

pub fn recognises(head: &str) -> bool {
    let mut lines = lines(head).map(|(_, line)| line).filter(|line| !line.contains("PERF_RECORD_"));
    let Some(heading) = lines.next().and_then(Heading::parse) else { return false };
    let has_frame = Code::parse(heading.rest).is_some() || lines.next().and_then(Code::of_frame).is_some();
    heading.tid.is_some() && (has_frame || (heading.time.is_some() && heading.event.is_some()))
}

pub fn read(text: &str, source: Source) -> Result<Profile, Error> {
    let mut reader = Reader::default();
    // perf ends every line, so a last one without an end is not whole. An editor may have taken only the end, though.
    let (whole, last) = text.rsplit_once('\n').unwrap_or((text, ""));
    let is_cut = !last.trim().is_empty() && !last.trim_end().ends_with(')') && whole.trim_end().ends_with(')');
    let mut open: Option<(Heading, Vec<Code>)> = None;
    for (number, line) in lines(if is_cut { whole } else { text }) {
        if let Some((code, (_, frames))) = Code::of_frame(line).zip(open.as_mut()) {
            frames.push(code);
            if frames.len() > MAX_STACK_DEPTH as usize {
                return Err(Error::TooDeep { line: number });
            }
        } else if let Some(heading) = Heading::parse(line) {
            let is_sample = !line.contains("PERF_RECORD_");
            let finished = std::mem::replace(&mut open, is_sample.then_some((heading, Vec::new())));
            finished.into_iter().for_each(|(heading, frames)| reader.add(&heading, frames));
        } else if let Some((_, frames)) = open.as_mut().filter(|_| line.starts_with([' ', '\t'])) {
            // Under `-F +srcline`, the mark moves to the line that follows the frame.
            frames.last_mut().filter(|_| line.ends_with(" (inlined)")).into_iter().for_each(|it| it.module = INLINED);
        } else if !line.contains("PERF_RECORD_") {
            return Err(Error::Line { line: number, found: excerpt(line) });
        }
    }
    open.into_iter().for_each(|(heading, frames)| reader.add(&heading, frames));
    if reader.tally.is_empty() {
        return Err(Error::Empty);
    }
    let Reader { tables: Tables { mut profile, .. }, tally, events, has_callers, .. } = reader;
    let stated = |key: &str| {
        let mut comments = text.lines().map_while(|line| line.strip_prefix('#'));
        comments.find_map(|line| line.split_once(':').filter(|(name, _)| name.trim() == key)).map(|it| it.1.trim())
    };
    let command = stated("cmdline").map(|line| line.split_once(" -- ").map_or(line, |(_, command)| command).into());
    let run = Run { host: stated("hostname").map(Into::into), command: Vec::from_iter(command), ..Run::default() };
    tally.finish(&mut profile, run, &events, StackId);
    // The text has no order of events, and it is chance which of them is sampled first.
    profile.metrics.sort_by_key(|metric| clock_of(&metric.name).is_none() && !metric.name.contains("cycles"));
    profile.runs[0].clock = profile.metric().and_then(|metric| clock_of(&metric.name));
    profile.notes.extend(is_cut.then(|| Note::InputCutShort { path: source.name() }));
    profile.notes.extend((!has_callers).then_some(Note::WithoutStacks));
    profile.notes.push(Note::OnlySamples);
    Ok(profile)
}

/// Those that are neither blank nor comments, with their numbers.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}').trim_end());
    (1..).zip(lines).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

/// `NAME PID/TID [CPU] TIME: PERIOD EVENT: REST`, of which `-F` can leave out any part.
#[derive(Debug, Default, PartialEq)]
struct Heading<'a> {
    name: &'a str,
    pid: Option<i32>,
    tid: Option<i32>,
    /// In nanoseconds.
    time: Option<u64>,
    period: Option<u64>,
    event: Option<&'a str>,
    rest: &'a str,
}

impl<'a> Heading<'a> {
    /// A thread's name can hold anything, so this works outwards from the time, or else from the event.
    fn parse(line: &'a str) -> Option<Self> {
        let mut heading = Self::default();
        let labels = || line.match_indices(':').filter_map(|(colon, _)| split_at_label(line, colon));
        let mut before;
        if let Some((start, time, after)) = labels().find_map(|(a, label, b)| Some((a, nanoseconds(label)?, b))) {
            (before, heading.time, heading.rest) = (start, Some(time), after);
            let (first, after_first) = first_word(after);
            let period = first.parse().ok();
            let (second, after_second) = if period.is_some() { first_word(after_first) } else { (first, after_first) };
            if let Some(event) = second.strip_suffix(':') {
                (heading.period, heading.event, heading.rest) = (period, Some(event), after_second);
            } else if period.is_some() && (after_first.is_empty() || is_address(second)) {
                (heading.period, heading.rest) = (period, after_first);
            }
        } else {
            let (start, event, after) =
                labels().find(|(start, ..)| ids(last_word(start).1).is_some() || start.ends_with(']'))?;
            (before, heading.event, heading.rest) = (start, Some(event), after);
            let (rest, last) = last_word(before);
            if rest.ends_with(']') || ids(last_word(rest).1).is_some() {
                (before, heading.period) = (rest, last.parse().ok());
            }
        }
        if let (rest, cpu) = last_word(before)
            && cpu.starts_with('[')
            && cpu.trim_matches(['[', ']']).parse::<i32>().is_ok()
        {
            before = rest;
        }
        if let (rest, last) = last_word(before)
            && let Some((pid, tid)) = ids(last)
        {
            (before, heading.pid, heading.tid) = (rest, pid, Some(tid));
        }
        Some(Self { name: before.trim(), ..heading })
    }
}

/// What is before the word that ends in this colon, the word without it, and what follows.
fn split_at_label(line: &str, colon: usize) -> Option<(&str, &str, &str)> {
    let after = &line[colon + 1..];
    let (before, label) = (after.is_empty() || after.starts_with(' ')).then(|| last_word(&line[..colon]))?;
    Some((before, label, after.trim_start()))
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once([' ', '\t']).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

fn last_word(text: &str) -> (&str, &str) {
    text.rsplit_once([' ', '\t']).map_or(("", text), |(rest, word)| (rest.trim_end(), word))
}

fn ids(word: &str) -> Option<(Option<i32>, i32)> {
    match word.split_once('/') {
        Some((pid, tid)) => Some((Some(pid.parse().ok()?), tid.parse().ok()?)),
        None => Some((None, word.parse().ok()?)),
    }
}

fn nanoseconds(word: &str) -> Option<u64> {
    let (seconds, fraction) = word.split_once('.')?;
    let scale = 10u64.pow(9u32.checked_sub(fraction.len().try_into().ok()?)?);
    seconds.parse::<u64>().ok()?.checked_mul(1_000_000_000)?.checked_add(fraction.parse::<u64>().ok()? * scale)
}

fn is_address(word: &str) -> bool {
    (1..=16).contains(&word.len()) && word.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// `ADDRESS SYMBOL+0xOFFSET (MODULE)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Code<'a> {
    is_kernels: bool,
    symbol: &'a str,
    module: &'a str,
}

impl<'a> Code<'a> {
    /// perf starts it with a tab, which may have become spaces. So does a sample of a thread named `cc` or `dd`.
    fn of_frame(line: &'a str) -> Option<Self> {
        let is_frame = line.starts_with('\t') || (line.starts_with(' ') && Heading::parse(line).is_none());
        Self::parse(line.trim_start()).filter(|_| is_frame)
    }

    fn parse(text: &'a str) -> Option<Self> {
        let (address, rest) = first_word(text);
        let (symbol, module) = is_address(address).then(|| split_off_module(rest))?;
        let symbol = symbol.rsplit_once("+0x").filter(|(_, offset)| is_address(offset)).map_or(symbol, |it| it.0);
        Some(Self {
            is_kernels: address.len() == 16 && address.starts_with("ffff") && !module.contains("vsyscall"),
            symbol,
            module,
        })
    }
}

/// Both a symbol and a path can hold brackets.
fn split_off_module(text: &str) -> (&str, &str) {
    let mut depth = 0_isize;
    let opening = text.bytes().rposition(|byte| {
        depth += isize::from(byte == b')') - isize::from(byte == b'(');
        depth <= 0
    });
    match opening.map(|opening| text.split_at_checked(opening)) {
        Some(Some((symbol, module))) if module.starts_with('(') && (symbol.is_empty() || symbol.ends_with(' ')) => {
            (symbol.trim_end(), module[1..].strip_suffix(')').unwrap_or_default())
        }
        _ => (text, ""),
    }
}

#[derive(Default)]
struct Reader<'a> {
    tables: Tables,
    interner: StackInterner,
    /// By the code, and the module of the function that holds it.
    frames: FxHashMap<(&'a str, bool, &'a str), FrameId>,
    processes: FxHashMap<(Option<i32>, &'a str), ProcessId>,
    threads: FxHashMap<(Option<i32>, &'a str), ThreadId>,
    event_numbers: FxHashMap<(&'a str, bool), u32>,
    events: Vec<Option<Event>>,
    tally: Tally,
    has_callers: bool,
}

impl<'a> Reader<'a> {
    /// `frames` are innermost first.
    fn add(&mut self, heading: &Heading<'a>, mut frames: Vec<Code<'a>>) {
        self.has_callers |= frames.len() > 1;
        if frames.is_empty() {
            frames.push(Code::parse(heading.rest).unwrap_or(Code { is_kernels: false, symbol: UNKNOWN, module: "" }));
        }
        let (mut stack, mut holder) = (None, "");
        for code in frames.iter().rev() {
            let inlined = code.module == INLINED;
            holder = if inlined { holder } else { code.module };
            let frame = self.frame(code.symbol, inlined, if code.is_kernels { Module::KERNEL } else { holder });
            stack = Some(self.interner.stack(&mut self.tables.profile, Stack { caller: stack, frame }));
        }
        let (event, thread) = (self.event(heading), self.thread(heading));
        let key =
            Key { event, thread, stack: stack.unwrap_or_default().0, in_kernel: frames[0].is_kernels, cut: false };
        self.tally.add(key, heading.time, heading.period.unwrap_or(1));
    }

    fn frame(&mut self, symbol: &'a str, inlined: bool, module: &'a str) -> FrameId {
        *self.frames.entry((symbol, inlined, module)).or_insert_with(|| {
            let module: Option<ModuleId> = (!["", UNKNOWN].contains(&module)).then(|| self.tables.module(module));
            let function = if ["", UNKNOWN].contains(&symbol) {
                self.tables.unnamed_code(module)
            } else {
                let name = tallyprof_binary::demangle(symbol.split_once("@@").map_or(symbol, |(name, _)| name)).into();
                self.tables.function(Function { name, module, inlined, ..Function::default() })
            };
            self.interner.frame(&mut self.tables.profile, Frame { function, ..Frame::default() })
        })
    }

    fn event(&mut self, heading: &Heading<'a>) -> u32 {
        let (name, has_period) = (heading.event.unwrap_or_default(), heading.period.is_some());
        *self.event_numbers.entry((name, has_period)).or_insert_with(|| {
            let is_clock = has_period && clock_of(name).is_some();
            let name = match (name, has_period) {
                ("", true) => "events".into(),
                ("", false) => SAMPLES.into(),
                (name, true) => name.into(),
                (name, false) => format!("{SAMPLES} of {name}"),
            };
            self.events.push(Some(Event { name, is_clock }));
            self.events.len() as u32 - 1
        })
    }

    /// By default perf prints no process id, and then the threads of one name stand for a process.
    fn thread(&mut self, heading: &Heading<'a>) -> ThreadId {
        let (&Heading { name, pid, tid, .. }, profile) = (heading, &mut self.tables.profile);
        let number = |id: Option<i32>| id?.try_into().ok();
        *self.threads.entry((tid, name)).or_insert_with(|| {
            let process = *self.processes.entry((pid, if pid.is_some() { "" } else { name })).or_insert_with(|| {
                profile.processes.push(Process { pid: number(pid), name: name.into(), ..Process::default() });
                ProcessId::from_index(profile.processes.len() - 1)
            });
            if pid == tid {
                profile[process].name = name.into();
            }
            profile.threads.push(Thread { process, tid: number(tid), name: name.into(), ..Thread::default() });
            ThreadId::from_index(profile.threads.len() - 1)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headings_are_read_whatever_their_fields() {
        let fields =
            |line| Heading::parse(line).map(|it| (it.name, it.pid, it.tid, it.time, it.period, it.event, it.rest));
        let cases = [
            (
                "GC 2: a 7/8 [001] 5.5: 250 cycles:u: ",
                ("GC 2: a", Some(7), Some(8), Some(5_500_000_000), Some(250), Some("cycles:u"), ""),
            ),
            (
                "  dd 8 0.000001: sched:sched_switch: a=1",
                ("dd", None, Some(8), Some(1000), None, Some("sched:sched_switch"), "a=1"),
            ),
            (
                "app 8 250 cpu-clock: 4011 main (/app)",
                ("app", None, Some(8), None, Some(250), Some("cpu-clock"), "4011 main (/app)"),
            ),
            ("app 8 cycles:", ("app", None, Some(8), None, None, Some("cycles"), "")),
            (
                "app 8 1.0: 4011 main (/app)",
                ("app", None, Some(8), Some(1_000_000_000), None, None, "4011 main (/app)"),
            ),
        ];
        cases.into_iter().for_each(|(line, expected)| assert_eq!(fields(line), Some(expected), "{line}"));
    }

    #[test]
    fn brackets_stay_with_their_symbol_or_path() {
        let parts = |line| Code::of_frame(line).map(|code| (code.symbol, code.module));
        assert_eq!(parts("\t 1f f(int (*)())+0x1a (/a (deleted))"), Some(("f(int (*)())", "/a (deleted)")));
        assert_eq!(parts("\t1f operator()(int)"), Some(("operator()(int)", "")));
        assert_eq!(parts("   dd 8 1.0: 5 cycles: 1f main (/dd)"), None);
    }
}
