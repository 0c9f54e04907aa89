//! `--locality` and `--trace-accesses`: probes on every data access, read while the program runs.
//!
//! Internal to tallyprof: this API may change in any release.

mod choice;
mod naming;
mod openmp;
mod reading;
mod reuse;
mod trace;
mod worker;
mod x86_64;

pub use trace::Trace;

use crate::x86_64::{AccessProbes, Channel};
use choice::Choice;
use memmap2::MmapRaw;
use reading::Intake;
use std::sync::Arc;
use tallyprof_binary::Binary;
use tallyprof_naming::Namer;
use tallyprof_profile::{Note, ProcessId};
use tallyprof_record::extension::{Extension, Program, Stopped};
use tallyprof_record::stream::{Drain, Writer};
use tallyprof_record::{Patterns, Registers};
use tallyprof_rewrite::Probes;
use tallyprof_rewrite::x86_64::Request;
use tallyprof_rewrite::x86_64::RequestFrame;
use tallyprof_sample::ImageId;

const DEFAULT_LINE_SIZE: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Sampled,
    Exact,
}

pub struct Accesses {
    /// `None` when there is only a trace to write.
    mode: Option<Mode>,
    line_size: u32,
    choice: Choice,
    /// Until the memory is reserved.
    trace: Option<Trace>,
    running: Option<(Channel, Drain<Intake>)>,
    notes: Vec<Note>,
    stepped_back: Vec<ImageId>,
}

impl Accesses {
    /// A trace needs every access, so with one the mode is exact. `only` is empty for all the code.
    pub fn new(mode: Option<Mode>, line_size: Option<u32>, only: Patterns, trace: Option<Trace>) -> Self {
        let mode = mode.map(|mode| if trace.is_some() { Mode::Exact } else { mode });
        let line_size = line_size.unwrap_or(DEFAULT_LINE_SIZE);
        Self {
            mode,
            line_size,
            choice: Choice::new(only),
            trace,
            running: None,
            notes: Vec::new(),
            stepped_back: Vec::new(),
        }
    }
}

impl Extension for Accesses {
    fn needs_tracing(&self) -> Option<&'static str> {
        Some(if self.mode.is_some() { "--locality" } else { "--trace-accesses" })
    }

    fn prepare(&mut self, _: Program) -> Result<(), String> {
        self.trace.as_mut().map_or(Ok(()), Trace::open)
    }

    fn reserve(&mut self, offset: u32, _: Request) -> u32 {
        const HWCAP2_FSGSBASE: u64 = 2;
        let channel = Channel {
            offset,
            is_sampled: self.mode == Some(Mode::Sampled),
            line_size: self.line_size,
            // SAFETY: takes no pointer.
            reads_thread_pointer: unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_FSGSBASE != 0,
        };
        let intake = Intake::new(channel, self.mode.is_some(), self.trace.take());
        self.running = Some((channel, Drain::new(channel.stream(), intake)));
        channel.size()
    }

    fn probes(&mut self, binary: &Arc<Binary>, selected: bool) -> Result<Option<Arc<dyn Probes>>, String> {
        let Some((channel, drain)) = &mut self.running else { return Ok(None) };
        let chosen = self.choice.code_in(binary, selected);
        // The user's own code is probed even so, for its loops and calls.
        if !selected && chosen.as_ref().is_some_and(Vec::is_empty) {
            return Ok(None);
        }
        let probes = drain.sink(|intake| {
            let probes = Arc::new(AccessProbes::new(binary.clone(), *channel, intake.next_number(), chosen)?);
            intake.add_module(&probes);
            Some(probes as _)
        });
        if probes.is_none() {
            self.notes.push(Note::TooMuchCodeForAccesses { module: binary.path().display().to_string() });
        }
        Ok(probes)
    }

    fn thread_started(&mut self, stopped: Stopped, slab: &Arc<MmapRaw>) {
        let Some((_, drain)) = &mut self.running else { return };
        drain.sink(|intake| intake.start(Writer { image: stopped.image, tid: stopped.tid }, slab.clone()));
        drain.thread_started(stopped, slab);
    }

    fn thread_ended(&mut self, stopped: Stopped, _: Option<&Registers>) {
        self.running.iter_mut().for_each(|(_, drain)| drain.thread_ended(stopped, Intake::end));
    }

    fn serve(&mut self, stopped: Stopped, frame: &RequestFrame, _: &Registers) {
        self.running.iter_mut().for_each(|(_, drain)| _ = drain.serve(stopped, frame));
    }

    fn stepped_back(&mut self, image: ImageId) {
        self.stepped_back.push(image);
    }

    fn reset(&mut self) {
        self.running.iter_mut().for_each(|(_, drain)| drain.flushed(Intake::reset));
    }

    fn fill(&mut self, namer: &mut Namer, process_of: &dyn Fn(ImageId) -> Option<ProcessId>) {
        let Some((_, drain)) = &mut self.running else { return };
        let mut notes = [self.notes.clone(), self.choice.notes()].concat();
        for process in self.stepped_back.iter().copied().filter_map(process_of) {
            notes.push(Note::AccessesEndEarly { process: namer.profile_mut()[process].name.clone() });
        }
        drain.flushed(|intake| {
            let totals = intake.totals();
            let reader = &mut *intake.reader.finished();
            let mut places = naming::Places::new(namer, &reader.sites);
            for (process, totals) in totals.iter().filter_map(|(&image, totals)| Some((process_of(image)?, totals))) {
                places.add_process(process, self.line_size, totals);
            }
            notes.extend(reader.trace.as_mut().and_then(|trace| trace.finish(&mut places).err()));
            if totals.values().any(|totals| totals.overflowed) {
                notes.push(Note::TooMuchData);
            }
            if reader.is_damaged {
                notes.push(Note::AccessesOverwritten);
            }
        });
        namer.profile_mut().notes.extend(notes);
    }
}
