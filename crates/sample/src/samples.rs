//! What sampling found.

use crate::{FileArguments, ImageId};
use std::sync::Arc;
use tallyprof_binary::{Binary, FileAddress};
use tallyprof_profile::{Note, Sampler, ThreadState};

/// Where a frame is: the sampled instruction or, in a caller, a byte of the call (as a rule its last).
#[derive(Clone)]
pub enum Place {
    File {
        binary: Arc<Binary>,
        address: FileAddress,
    },
    /// Code that no ELF file holds, such as a JIT's. The address is the process's own.
    Anonymous {
        image: ImageId,
        address: u64,
    },
    /// Code of a file that could not be opened.
    Unreadable,
    /// The only frame of time that was measured but that no sample located. Show it as `[kernel]` where
    /// [`Sample::in_kernel`] is set, and as `[unsampled]` otherwise.
    Unknown,
}

/// A frame under its caller. Stacks share their outer frames, so they form a tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    /// An earlier entry of [`Samples::nodes`].
    pub caller: Option<u32>,
    /// An entry of [`Samples::places`].
    pub place: u32,
}

/// The samples of one thread on one stack, in some slices of time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    /// The innermost frame: an entry of [`Samples::nodes`].
    pub node: u32,
    /// How many samples stand behind `seconds`; 0 for [`Place::Unknown`].
    pub count: u64,
    pub seconds: f64,
    /// In a system call or a page fault, or waiting.
    pub in_kernel: bool,
    /// The outermost frames are missing.
    pub cut: bool,
    /// The innermost of the kernel's frames below `node`, where [`Samples::kernel`] has them.
    pub kernel_node: Option<u32>,
    /// These three are as in the profile's own samples, but that [`spinning_nodes`](crate::spinning_nodes) tells
    /// spinning from running.
    pub state: Option<ThreadState>,
    pub slice: u32,
    pub more_slices: u32,
}

/// The kernel's frames, which have only names.
#[derive(Clone, Debug, Default)]
pub struct KernelStacks {
    pub names: Vec<String>,
    /// Their places are entries of `names`.
    pub nodes: Vec<Node>,
}

/// A thread that has samples.
#[derive(Clone, Debug)]
pub struct Thread {
    /// Without a tracer, images are numbered here, from 0.
    pub image: ImageId,
    pub pid: i32,
    /// `None` where the row stands for many short threads.
    pub tid: Option<i32>,
    pub name: String,
    pub samples: Vec<Sample>,
}

/// One program in one process.
#[derive(Clone, Debug)]
pub struct Image {
    pub id: ImageId,
    pub pid: i32,
    /// The kernel's name for the process, which has at most 15 bytes.
    pub name: String,
    /// Only if no tracer saw it start.
    pub files: FileArguments,
    /// What it had mapped while no tracer followed it.
    pub binaries: Vec<Arc<Binary>>,
    /// The names of its generated code, if they are not in `/tmp/perf-PID.map` as the recorder sees that.
    pub jit_map: Option<Arc<[u8]>>,
}

#[derive(Clone)]
pub struct Samples {
    pub sampler: Sampler,
    /// Samples a second. The kernel may allow fewer than were asked for.
    pub frequency: f64,
    /// Every image that was seen, by rising id.
    pub images: Vec<Image>,
    pub threads: Vec<Thread>,
    /// Each distinct place once.
    pub places: Vec<Place>,
    pub nodes: Vec<Node>,
    pub kernel: KernelStacks,
    /// Slices are counted from the start of sampling, or from its last reset.
    pub slice_nanoseconds: u64,
    /// By place: the time of the samples there that came straight after an instruction of the profiler's.
    pub seconds_after_probes: Vec<f64>,
    /// What was lost, cut or estimated.
    pub notes: Vec<Note>,
}

impl Samples {
    /// The frames of a stack, innermost first.
    pub fn frames(&self, node: u32) -> impl Iterator<Item = &Place> {
        std::iter::successors(Some(node), |&node| self.nodes[node as usize].caller)
            .map(|node| &self.places[self.nodes[node as usize].place as usize])
    }
}
