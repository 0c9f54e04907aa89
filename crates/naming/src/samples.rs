//! Adds what the sampler found.

use crate::bias::Correction;
use crate::jit::JitNames;
use crate::{Namer, Spot};
use rustc_hash::FxHashMap;
use tallyprof_profile::{Metric, Note, ProcessId, Sample, StackId, ThreadState, Unit};
use tallyprof_sample::{ImageId, KernelStacks, Place, Samples, Thread, spinning_nodes};

/// A system library gets lines when it holds this share of the time,
const SHARE_WORTH_LINES: f64 = 0.1;
/// and decompressing them adds at most about 1% to the run.
const BYTES_PER_SAMPLED_SECOND: f64 = 300_000.0;
const SHARE_WORTH_JIT_ADVICE: f64 = 0.01;

impl Namer {
    /// Adds the samples with their threads and notes. `process_of` says which process each thread was part of.
    pub fn add_samples(&mut self, samples: Samples, mut process_of: impl FnMut(&Thread) -> ProcessId) {
        let mut seconds_at = vec![0.0; samples.places.len()];
        for sample in samples.threads.iter().flat_map(|thread| &thread.samples) {
            seconds_at[samples.nodes[sample.node as usize].place as usize] += sample.seconds;
        }
        self.weigh_modules(&samples.places, &seconds_at);
        let jit_names = self.read_jit_names(&samples);
        let spots: Vec<Spot<'_>> = samples.places.iter().map(|place| spot_of(place, &jit_names)).collect();
        self.advise_on_jit(&spots, &seconds_at);

        let frames = self.frames(&spots.iter().copied().filter(|spot| !is_label(spot)).collect::<Vec<_>>());
        let mut frames = frames.into_iter();
        let frames: Vec<_> = spots.iter().map(|spot| if is_label(spot) { None } else { frames.next() }).collect();
        let mut stacks: Vec<Option<StackId>> = Vec::with_capacity(samples.nodes.len());
        for node in &samples.nodes {
            let caller = node.caller.and_then(|caller| stacks[caller as usize]);
            stacks.push(self.push_frames(caller, frames[node.place as usize].as_deref().unwrap_or_default()));
        }

        let (mut rows, corrections) = (Vec::new(), self.corrections(&samples));
        let is_spinning = spinning_nodes(&samples.nodes, &samples.places);
        let mut stack_of: FxHashMap<(u32, bool, Option<u32>), StackId> = FxHashMap::default();
        for source in &samples.threads {
            let thread = self.thread(process_of(source), source.tid.map(i32::cast_unsigned), &source.name);
            for sample in &source.samples {
                let &tallyprof_sample::Sample { node, count, in_kernel, cut, kernel_node, state, more_slices, .. } =
                    sample;
                let stack = *stack_of.entry((node, in_kernel, kernel_node)).or_insert_with(|| {
                    let place = &samples.places[samples.nodes[node as usize].place as usize];
                    let stack = self.sampled_stack(place, stacks[node as usize], in_kernel);
                    self.push_kernel_frames(stack, &samples.kernel, kernel_node)
                });
                let state = match state {
                    None | Some(ThreadState::Running) if is_spinning[node as usize] => Some(ThreadState::Spinning),
                    state => state,
                };
                let place = samples.nodes[node as usize].place as usize;
                let Correction { factor, doubt } = if in_kernel { Correction::NONE } else { corrections[place] };
                let (weight, slice) = (sample.seconds * factor, Some(sample.slice));
                rows.push(Sample { stack, thread, count, weight, in_kernel, cut, slice, more_slices, state, doubt });
            }
        }
        self.profile.metrics.push(Metric::sampled(Unit::Seconds, rows));
        if let Some(run) = self.profile.runs.last_mut() {
            run.frequency = Some(samples.frequency);
            run.slice_nanoseconds = Some(samples.slice_nanoseconds);
        }
        self.profile.notes.extend(samples.notes);
    }

    /// `stack` lacks the label of an innermost `place` that has no code.
    fn sampled_stack(&mut self, place: &Place, stack: Option<StackId>, in_kernel: bool) -> StackId {
        match place {
            Place::Unknown => self.stack([Spot::Label(if in_kernel { "[kernel]" } else { "[unsampled]" })]),
            Place::Unreadable => {
                let unknown = self.push(stack, Spot::Label("[unknown]"));
                self.or_unknown(unknown)
            }
            _ => self.or_unknown(stack),
        }
    }

    fn push_kernel_frames(&mut self, stack: StackId, kernel: &KernelStacks, innermost: Option<u32>) -> StackId {
        let node_at = |node: Option<u32>| kernel.nodes.get(node? as usize);
        let nodes = Vec::from_iter(std::iter::successors(node_at(innermost), |node| node_at(node.caller)));
        let spots = nodes.iter().rev().map(|node| Spot::Kernel(&kernel.names[node.place as usize]));
        spots.fold(stack, |caller, spot| self.push(Some(caller), spot).unwrap_or(caller))
    }

    fn weigh_modules(&mut self, places: &[Place], seconds_at: &[f64]) {
        for (place, seconds) in places.iter().zip(seconds_at) {
            if let Place::File { binary, .. } = place {
                let index = self.index_of(binary);
                self.binaries[index].weight.1 += seconds;
            }
        }
        let total: f64 = seconds_at.iter().sum();
        for named in self.binaries.iter_mut().filter(|named| !named.wants_lines) {
            named.wants_lines = named.weight.1 > SHARE_WORTH_LINES * total
                && named.binary.compressed_dwarf_bytes() as f64 <= BYTES_PER_SAMPLED_SECOND * total;
        }
    }

    fn read_jit_names(&self, samples: &Samples) -> FxHashMap<ImageId, JitNames> {
        let mut addresses: FxHashMap<ImageId, Vec<u64>> = FxHashMap::default();
        for place in &samples.places {
            if let Place::Anonymous { image, address } = *place {
                addresses.entry(image).or_default().push(address);
            }
        }
        let started = self.profile.runs.last().and_then(|run| run.started);
        let read = |image: &tallyprof_sample::Image| {
            let addresses = addresses.remove(&image.id)?;
            let names = match &image.jit_map {
                Some(map) => JitNames::of_map(map, addresses),
                None => JitNames::of_process(image.pid, started, addresses),
            };
            Some((image.id, names))
        };
        samples.images.iter().filter_map(read).collect()
    }

    fn advise_on_jit(&mut self, spots: &[Spot<'_>], seconds_at: &[f64]) {
        let unnamed = spots.iter().zip(seconds_at).filter(|(spot, _)| matches!(spot, Spot::Jit(None)));
        if unnamed.map(|(_, seconds)| seconds).sum::<f64>() > SHARE_WORTH_JIT_ADVICE * seconds_at.iter().sum::<f64>() {
            self.profile.notes.push(Note::UnnamedJitCode);
        }
    }
}

/// A label's text depends on the sample, so it gets no frame ahead of time.
fn is_label(spot: &Spot<'_>) -> bool {
    matches!(spot, Spot::Label(_))
}

fn spot_of<'a>(place: &'a Place, jit_names: &'a FxHashMap<ImageId, JitNames>) -> Spot<'a> {
    match place {
        Place::File { binary, address } => Spot::File(binary, *address),
        Place::Anonymous { image, address } => Spot::Jit(jit_names.get(image).and_then(|names| names.at(*address))),
        Place::Unreadable | Place::Unknown => Spot::Label(""),
    }
}
