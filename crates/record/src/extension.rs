//! How a feature beyond counts and time takes part in a recording.

use crate::space::Space;
use crate::tracee::Registers;
use memmap2::MmapRaw;
use std::sync::Arc;
use tallyprof_binary::{Binary, Catalog};
use tallyprof_naming::Namer;
use tallyprof_profile::ProcessId;
use tallyprof_rewrite::Probes;
use tallyprof_rewrite::x86_64::{Request, RequestFrame};
use tallyprof_sample::ImageId;

/// One program in one process, with a thread of it that is stopped.
#[derive(Clone, Copy)]
pub struct Stopped<'a> {
    pub image: ImageId,
    pub pid: i32,
    pub tid: i32,
    pub space: &'a Space,
}

/// What is known of a program before any code of ours is in it.
#[derive(Clone, Copy)]
pub struct Program<'a> {
    /// `None` for a script.
    pub executable: Option<&'a Arc<Binary>>,
    /// Where it is running already.
    pub loaded_libraries: Option<&'a [Arc<Binary>]>,
    pub catalog: &'a Arc<Catalog>,
}

/// All methods are called on the tracer's thread, which serves no other thread meanwhile.
#[allow(unused_variables)]
pub trait Extension {
    /// The flag that asked for it, if it puts code into the program.
    fn needs_tracing(&self) -> Option<&'static str> {
        None
    }

    /// Before the program starts, or is attached to. An error ends the recording, and is shown as it is.
    fn prepare(&mut self, program: Program) -> Result<(), String> {
        Ok(())
    }

    /// Asks for memory in each thread's slab, which would start at `offset`, a multiple of the page size. Returns how
    /// many bytes it takes; they cost nothing until they are touched. `request` is the feature's own, with which its code
    /// can have [`Extension::serve`] called.
    fn reserve(&mut self, offset: u32, request: Request) -> u32 {
        0
    }

    /// Once for each module, before any of its code runs. `selected` says that it is an executable, one of the user's
    /// libraries, or named by `--instrument`. A module that gets probes is rewritten whether it is counted or not.
    fn probes(&mut self, binary: &Arc<Binary>, selected: bool) -> Result<Option<Arc<dyn Probes>>, String> {
        Ok(None)
    }

    /// `shares_memory` is true after `vfork`. Comes before the image's first thread is reported.
    fn image_started(&mut self, image: ImageId, pid: i32, forked_from: Option<ImageId>, shares_memory: bool) {}

    /// The image was running before it got any probes, so its threads start in the middle of their calls. Comes before
    /// they and its modules are reported.
    fn joined(&mut self, image: ImageId) {}

    /// After `exec`, and whenever libraries have been loaded or unloaded.
    fn modules_changed(&mut self, stopped: Stopped) {}

    /// Before the thread runs any probe, if memory was reserved. The slab may hold what an ended thread of the same
    /// image left there, and the program can write to it: it is untrusted.
    fn thread_started(&mut self, stopped: Stopped, slab: &Arc<MmapRaw>) {}

    /// The thread will run no more. `registers` are `None` if it vanished, or called `exec`.
    fn thread_ended(&mut self, stopped: Stopped, registers: Option<&Registers>) {}

    /// Its code made its request, or some stream is full. Registers that `frame` lacks are the program's.
    fn serve(&mut self, stopped: Stopped, frame: &RequestFrame, registers: &Registers) {}

    /// The last chance to read the process's memory: all its threads have ended, or it is about to call `exec`, or
    /// the recording is being saved or reset while it runs on. So it may come more than once, or, after `exec`, never.
    fn read_memory(&mut self, stopped: Stopped, ended: bool) {}

    /// The program is getting its own code back, in one module or in all, and runs on without those probes.
    fn stepped_back(&mut self, image: ImageId) {}

    fn image_ended(&mut self, image: ImageId) {}

    /// Forgets what was measured so far. Every thread is stopped, perhaps in a probe.
    fn reset(&mut self) {}

    /// Adds its findings so far to a profile. `process_of` is `None` for an image that a reset left out.
    fn fill(&mut self, namer: &mut Namer, process_of: &dyn Fn(ImageId) -> Option<ProcessId>);
}
