//! Names the addresses that another profiler sampled.

use crate::jit::JitNames;
use crate::{Namer, Spot};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use tallyprof_binary::Binary;
use tallyprof_profile::{FrameId, Note, Profile};
use tallyprof_sample::{ImageId, Place};

/// A system library gets lines when it holds this share of the samples,
const SHARE_WORTH_LINES: f64 = 0.1;
/// and decompressing them takes about as long as reading those, or less.
const BYTES_PER_SAMPLE: u64 = 300;
const SHARE_WORTH_JIT_ADVICE: f64 = 0.01;

/// A place that some stack passes through.
#[derive(Clone)]
pub struct Visit {
    /// The number of an image is that of its process.
    pub place: Place,
    /// Of the samples that end there.
    pub share: f64,
}

impl Visit {
    pub fn binary(&self) -> Option<&Arc<Binary>> {
        match &self.place {
            Place::File { binary, .. } => Some(binary),
            _ => None,
        }
    }
}

impl Namer {
    /// Gives a profile with only its tables of code, and the frames of each visit, outermost first. A PLT stub has none.
    pub fn name_visits(visits: &[Visit], samples: u64) -> (Profile, Vec<Vec<FrameId>>) {
        let mut namer = Self::default();
        namer.profile.notes.extend(crate::fetch_debug_info(visits.iter().filter_map(Visit::binary)));
        let mut generated: FxHashMap<ImageId, Vec<u64>> = FxHashMap::default();
        for visit in visits {
            if let Place::Anonymous { image, address } = visit.place {
                generated.entry(image).or_default().push(address);
            } else if let Some(binary) = visit.binary() {
                let index = namer.index_of(binary);
                namer.binaries[index].weight.1 += visit.share;
            }
        }
        for named in namer.binaries.iter_mut().filter(|named| !named.wants_lines) {
            named.wants_lines = named.weight.1 > SHARE_WORTH_LINES
                && named.binary.compressed_dwarf_bytes() <= samples.saturating_mul(BYTES_PER_SAMPLE);
        }
        let read =
            |(image, addresses): (ImageId, _)| (image, JitNames::of_process(image.0.cast_signed(), None, addresses));
        let jit_names: FxHashMap<ImageId, JitNames> = generated.into_iter().map(read).collect();
        let spots = visits.iter().map(|visit| match &visit.place {
            Place::File { binary, address } => Spot::File(binary, *address),
            Place::Anonymous { image, address } => Spot::Jit(jit_names[image].at(*address)),
            _ => Spot::Label("[unknown]"),
        });
        let spots: Vec<Spot> = spots.collect();
        let unnamed = spots.iter().zip(visits).filter(|(spot, _)| matches!(spot, Spot::Jit(None)));
        if unnamed.map(|(_, visit)| visit.share).sum::<f64>() > SHARE_WORTH_JIT_ADVICE {
            namer.profile.notes.push(Note::UnnamedJitCode);
        }
        let frames = namer.frames(&spots);
        (namer.finish(), frames)
    }
}
