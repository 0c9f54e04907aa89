//! Takes the cost of counting out of each function's time, and says how much of the rest is in doubt.
//!
//! The sampler has left out the samples that lay wholly within our code. Of the rest, an increment or a jump runs beside
//! the program's work, and taking those out bends shares more than it mends them. Looking up an indirect call's target
//! does hold the program up, so its share of a function's instructions, by the exact counts, is taken out.
//!
//! There are two witnesses to what may remain: the share of the instructions that were ours, and the samples that came
//! just after one. The greater is the doubt. An interrupt that falls due at a call comes in the callee, so the time of
//! its first instruction is in doubt for both.

use crate::{Namer, entry_of};
use rustc_hash::FxHashMap;
use tallyprof_profile::{Note, Percent, TimeDoubt};
use tallyprof_sample::{Place, Samples};

/// Beyond this share of the time in doubt, the report says so in words as well as in its margins.
const DOUBT_WORTH_A_NOTE: f64 = 0.5;

/// Of one function, over all processes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Instructions {
    pub own: f64,
    pub added: f64,
    pub in_lookups: f64,
    pub calls: f64,
}

impl Instructions {
    /// The share of them that were the first of a call.
    fn at_entry(self) -> f64 {
        if self.own > 0.0 { self.calls / self.own } else { 0.0 }
    }
}

#[derive(Clone, Copy, Default)]
struct Seconds {
    all: f64,
    after_probes: f64,
    /// Those of its callees that may be its own.
    at_callees_entries: f64,
}

/// For the samples in one function's own code.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Correction {
    pub factor: f64,
    /// As `Sample::doubt`.
    pub doubt: f32,
}

impl Correction {
    pub const NONE: Self = Self { factor: 1.0, doubt: 0.0 };

    fn of(seconds: Seconds, instructions: Instructions) -> Self {
        if seconds.all <= 0.0 {
            return Self::NONE;
        }
        let Instructions { own, added, in_lookups, .. } = instructions;
        let share_of = |ours: f64| if own > 0.0 { ours / (own + ours) } else { 0.0 };
        let (by_counts, by_samples) = (share_of(added + in_lookups), seconds.after_probes / seconds.all);
        let factor = 1.0 - share_of(in_lookups);
        let doubted = by_counts.max(by_samples) + seconds.at_callees_entries / seconds.all;
        Self { factor, doubt: (doubted / factor + instructions.at_entry()) as f32 }
    }
}

impl Namer {
    /// By place.
    pub(crate) fn corrections(&mut self, samples: &Samples) -> Vec<Correction> {
        let mut function_at = |place: &Place| {
            let Place::File { binary, address } = place else { return None };
            Some((self.index_of(binary), entry_of(binary, *address)))
        };
        let functions: Vec<_> = samples.places.iter().map(&mut function_at).collect();
        let instructions_of = |function: Option<(usize, u64)>| {
            function
                .and_then(|(index, entry)| self.binaries[index].instructions.get(&entry).copied())
                .unwrap_or_default()
        };
        let mut seconds: FxHashMap<_, Seconds> = FxHashMap::default();
        let mut total = 0.0;
        for sample in samples.threads.iter().flat_map(|thread| &thread.samples) {
            let node = &samples.nodes[sample.node as usize];
            let (function, own) = (functions[node.place as usize], if sample.in_kernel { 0.0 } else { sample.seconds });
            seconds.entry(function).or_default().all += own;
            if let Some(caller) = node.caller.map(|caller| functions[samples.nodes[caller as usize].place as usize]) {
                seconds.entry(caller).or_default().at_callees_entries += own * instructions_of(function).at_entry();
            }
            total += sample.seconds;
        }
        for (function, after_probes) in functions.iter().zip(&samples.seconds_after_probes) {
            seconds.entry(*function).or_default().after_probes += after_probes;
        }

        let correction = |function: &Option<(usize, u64)>| {
            function.map_or(Correction::NONE, |_| Correction::of(seconds[function], instructions_of(*function)))
        };
        let corrections = functions.iter().map(correction).collect();
        let in_doubt = |(function, seconds): (_, &Seconds)| {
            let Correction { factor, doubt } = correction(function);
            seconds.all * factor * f64::from(doubt)
        };
        let share = seconds.iter().map(in_doubt).sum::<f64>() / total;
        if share >= DOUBT_WORTH_A_NOTE && !samples.notes.iter().any(|note| matches!(note, Note::FewSamples { .. })) {
            self.profile.notes.push(Note::ShareOfTime { doubt: TimeDoubt::TightLoops, share: Percent::of(share) });
        }
        corrections
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(after_probes: f64, own: f64, added: f64, in_lookups: f64) -> (f64, f32) {
        let Correction { factor, doubt } = Correction::of(
            Seconds { all: 8.0, after_probes, ..Seconds::default() },
            Instructions { own, added, in_lookups, calls: 0.0 },
        );
        (factor, doubt)
    }

    #[test]
    fn lookups_are_taken_out_and_the_greater_witness_is_the_doubt() {
        assert_eq!(of(6.0, 1.0, 1.0, 0.0), (1.0, 0.75));
        assert_eq!(of(4.0, 1.0, 3.0, 0.0), (1.0, 0.75));
        assert_eq!(of(0.0, 1.0, 2.0, 1.0), (0.5, 1.5));
    }

    #[test]
    fn the_first_instruction_of_each_call_is_in_doubt() {
        let instructions = Instructions { own: 40.0, calls: 10.0, ..Instructions::default() };
        let of_callee = Correction::of(Seconds { all: 8.0, ..Seconds::default() }, instructions);
        assert_eq!(of_callee, Correction { factor: 1.0, doubt: 0.25 });
        let of_caller = Seconds { all: 1.0, at_callees_entries: 2.0, ..Seconds::default() };
        assert_eq!(Correction::of(of_caller, Instructions::default()), Correction { factor: 1.0, doubt: 2.0 });
    }

    #[test]
    fn without_counts_of_blocks_nothing_is_taken_out() {
        assert_eq!(of(2.0, 0.0, 0.0, 0.0), (1.0, 0.25));
        assert_eq!(of(0.0, 0.0, 0.0, 0.0), (1.0, 0.0));
    }
}
