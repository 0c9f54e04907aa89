//! The ways in which a gmon.out misleads or goes missing.

use super::{CallArc, Gmon};
use object::{Architecture, Object, ObjectSymbol};
use std::path::Path;
use tallyprof_binary::{Binary, FileAddress};
use tallyprof_profile::Note;

const CALL_COUNTERS: [&str; 5] = ["mcount", "_mcount", "__mcount", "__fentry__", "__gnu_mcount_nc"];
const FILE_WRITERS: [&str; 3] = ["_mcleanup", "__monstartup", "monstartup"];
const THREAD_STARTERS: [&str; 5] =
    ["pthread_create", "thrd_create", "GOMP_parallel", "__kmpc_fork_call", "_ZNSt6thread15_M_start_thread"];
const OTHER_PROFILERS: [&str; 2] = ["ProfilerStart", "runtime.sigprof"];
/// A function calls `mcount` within this many bytes of its start.
const LONGEST_PROLOGUE: u64 = 256;

/// Whether the program defines or imports one of these, or a C++ function whose symbol starts so.
fn mentions(binary: &Binary, names: &[&str]) -> bool {
    let Ok(elf) = object::File::parse(binary.data()) else { return false };
    let mut symbols = elf.symbols().chain(elf.dynamic_symbols()).filter_map(|symbol| symbol.name().ok());
    symbols
        .any(|symbol| names.iter().any(|name| symbol == *name || (name.starts_with("_Z") && symbol.starts_with(name))))
}

/// How badly a file disagrees with its executable, and the evidence.
#[derive(Debug, PartialEq)]
pub enum Misfit {
    Partly(String),
    Wholly(String),
}

impl Misfit {
    pub fn note(self, path: &Path, binary: &Binary) -> Note {
        let (Self::Partly(evidence) | Self::Wholly(evidence)) = self;
        Note::GmonMisfit { path: path.display().to_string(), program: binary.path().display().to_string(), evidence }
    }
}

/// The file holds no build ID, so this looks at whether its calls land where functions begin.
pub fn misfit(gmon: &Gmon, binary: &Binary) -> Option<Misfit> {
    let code = binary.code_ranges();
    let mut ranges = gmon.histograms.iter().map(|histogram| &histogram.range);
    if ranges.len() > 0 && !ranges.any(|range| code.iter().any(|code| code.start < range.end && range.start < code.end))
    {
        return Some(Misfit::Wholly("its histogram covers none of the program's code".into()));
    }
    let architecture = object::File::parse(binary.data()).ok()?.architecture();
    let is_x86 = matches!(architecture, Architecture::X86_64 | Architecture::X86_64_X32 | Architecture::I386);
    let lands_well = |arc: &CallArc| {
        let offset = binary.symbols().at(FileAddress(arc.to)).map(|function| arc.to.wrapping_sub(function.address));
        match offset {
            Some(0) => true,
            _ if is_x86 => follows_x86_call(binary, arc.to),
            Some(offset) => offset <= LONGEST_PROLOGUE,
            None => !binary.symbols().is_complete() && code.iter().any(|code| code.contains(&arc.to)),
        }
    };
    let strays = gmon.arcs.iter().filter(|arc| !lands_well(arc)).count();
    let evidence = format!("{strays} of its {} arcs do not lead to the start of a function", gmon.arcs.len());
    match strays {
        0 => None,
        _ if 2 * strays > gmon.arcs.len() => Some(Misfit::Wholly(evidence)),
        _ => Some(Misfit::Partly(evidence)),
    }
}

/// Direct, through the GOT, relaxed by the linker and padded, or through a register.
fn follows_x86_call(binary: &Binary, address: u64) -> bool {
    let before = address.checked_sub(6).and_then(|start| binary.bytes_at(FileAddress(start), 6));
    matches!(before, Some([_, 0xe8, ..] | [0xff, 0x15 | 0x90..=0x97, ..] | [0xe8, .., 0x90] | [.., 0xff, 0xd0..=0xd7]))
}

pub fn staleness(path: &Path, binary: &Binary) -> Option<Note> {
    let modified = |path: &Path| path.metadata().ok().filter(|meta| meta.is_file())?.modified().ok();
    (modified(path)? < modified(binary.path())?)
        .then(|| Note::GmonOlder { path: path.display().to_string(), program: binary.path().display().to_string() })
}

/// What the data lacks, or cannot be trusted for.
pub fn gaps(gmon: &Gmon, binary: &Binary) -> Vec<Note> {
    let mut gaps = Vec::new();
    if !gmon.histograms.is_empty() && gmon.samples() == 0 {
        gaps.push(Note::GmonUnsampled { has_other_profiler: mentions(binary, &OTHER_PROFILERS) });
    }
    if gmon.arcs.is_empty() {
        gaps.push(Note::GmonWithoutCalls { was_compiled_for_it: mentions(binary, &CALL_COUNTERS) });
    } else if mentions(binary, &THREAD_STARTERS) && mentions(binary, &FILE_WRITERS) {
        gaps.push(Note::GmonThreads);
    }
    gaps
}

/// Why this program may have left no gmon.out.
pub fn absence(binary: &Binary) -> String {
    let program = binary.path().display();
    let cause = match (mentions(binary, &FILE_WRITERS), mentions(binary, &CALL_COUNTERS)) {
        (true, _) => format!(
            "{program} writes it only when it returns from main or calls exit, not on a signal, _exit or exec; in the \
             folder where it then is; under another name if GMON_OUT_PREFIX is set; and not at all if its table of \
             arcs overflows"
        ),
        (false, true) => format!("{program} was compiled with -pg but not linked with it"),
        (false, false) => format!("{program} was not built with -pg"),
    };
    format!("{cause}. `tallyprof record -- {program}` needs neither -pg nor a clean exit")
}
