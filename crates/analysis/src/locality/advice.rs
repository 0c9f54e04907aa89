//! Groups the misses at one cache size by the change that could remove them.

use super::nests::Nests;
use super::{Distances, Summary, missing};
use crate::system::system_functions;
use crate::walk::{self, frame_of};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use tallyprof_profile::{Carrier, CodeLoop, FunctionId, Profile, ReuseOrigin, SourceLine, StackId, Step};

/// A smaller share of the misses is not worth a suggestion.
const SMALLEST_SHARE: f64 = 0.01;
/// Tiling is advised if it could remove this share of the misses that its accesses would have after any interchange.
const WORTH_TILING: f64 = 0.3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    Interchange,
    Tiling,
    Fusion,
    /// A loop comes back to its data in no even order, or has no loop inside it to cut into tiles.
    Scattered,
    /// A call through a pointer lies between, so no one piece of source holds both ends.
    ThroughPointer,
    /// One end is a lone access or a loop that repeats itself, or all the loops are a library's.
    Elsewhere,
    /// The loop carries only a small part of the misses of its accesses, as at the edges of tiles.
    Minor,
}

impl Cause {
    pub fn is_suggestion(self) -> bool {
        self <= Self::Fusion
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Interchange => "interchange",
            Self::Tiling => "tiling",
            Self::Fusion => "fusion",
            Self::Scattered => "scattered",
            Self::ThroughPointer => "through-pointer",
            Self::Elsewhere | Self::Minor => "other",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    Loop,
    /// The location is that of the function that is called.
    Call,
    Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    pub role: Role,
    pub function: FunctionId,
    pub source: Option<SourceLine>,
    /// In the ELF file; given only without a line, so that the copies of one line's code are one location.
    pub address: Option<u64>,
    /// The function and line of the call, inlined or not, that leads here from where the two ends part.
    pub called_from: Option<(FunctionId, Option<SourceLine>)>,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub cause: Cause,
    /// Interchange and tiling: the outer loop, then the inner. Fusion: the earlier part, then the later.
    pub locations: Vec<Location>,
    pub misses: f64,
    /// Of all the misses at this cache size.
    pub share: f64,
    /// Of its misses.
    pub distances: Distances,
    /// The mean number of accesses between use and reuse.
    pub references: f64,
    /// The pair with the most misses.
    pub used: Location,
    pub reuse: Location,
}

pub struct Advice {
    pub cache: u64,
    pub misses: f64,
    /// Best first.
    pub suggestions: Vec<Finding>,
    /// Large groups of misses that no change to a nest of loops is known to remove.
    pub others: Vec<Finding>,
}

#[derive(Default)]
struct Group {
    distances: Distances,
    references: f64,
    pairs: BTreeMap<(Location, Location), f64>,
    inner_loops: BTreeMap<Location, f64>,
    reusing: BTreeSet<StackId>,
}

impl Advice {
    pub fn new(summary: &Summary, cache: u64) -> Self {
        let (judge, lines) = (Judge::new(summary.profile), summary.lines_in(cache));
        let mut groups = FxHashMap::<(Cause, Vec<Location>), Group>::default();
        let mut by_place = FxHashMap::<StackId, f64>::default();
        summary.misses_by_place(cache).for_each(|(place, misses)| *by_place.entry(place).or_default() += misses);
        for locality in &summary.profile.locality {
            let nests = Nests::new(locality);
            for row in &locality.reuses {
                let missed: Vec<_> = missing(row.distances.iter().copied(), lines).collect();
                let Some(origin) = row.origin.filter(|_| !missed.is_empty()) else { continue };
                let [misses, all] = [&missed, &row.distances].map(|it| it.iter().map(|(_, count)| count).sum::<f64>());
                let (cause, locations) = judge.judge(&nests, origin, row.reuse);
                let group = groups.entry((cause, locations)).or_default();
                group.distances.add(missed);
                group.reusing.insert(row.reuse);
                if cause == Cause::Interchange {
                    *by_place.entry(row.reuse).or_default() -= misses;
                }
                group.references += row.references * misses / all;
                let pair = (judge.locate(Role::Access, origin.used), judge.locate(Role::Access, row.reuse));
                *group.pairs.entry(pair).or_default() += misses;
                if let (Cause::Tiling, Carrier::Iterations { inner: Some(inner), .. }) = (cause, origin.carrier) {
                    *group.inner_loops.entry(judge.locate_loop(inner)).or_default() += misses;
                }
            }
        }
        let all_misses = summary.misses(cache);
        let findings = groups.into_iter().filter_map(|((mut cause, mut locations), group)| {
            let misses = group.distances.total();
            let (used, reuse) = heaviest(group.pairs)?;
            let of_its_accesses: f64 = group.reusing.iter().filter_map(|place| by_place.get(place)).sum();
            match cause {
                Cause::Tiling if misses < WORTH_TILING * of_its_accesses => cause = Cause::Minor,
                _ => locations.extend(heaviest(group.inner_loops)),
            }
            let (share, references) = (misses / all_misses.max(misses), group.references / misses);
            Some(Finding { cause, locations, misses, share, distances: group.distances, references, used, reuse })
        });
        let mut findings: Vec<Finding> = findings.filter(|finding| finding.share >= SMALLEST_SHARE).collect();
        spare_repeating_loops(&mut findings);
        findings
            .sort_by(|a, b| b.misses.total_cmp(&a.misses).then((a.cause, &a.locations).cmp(&(b.cause, &b.locations))));
        let (suggestions, others) = findings.into_iter().partition(|finding| finding.cause.is_suggestion());
        Self { cache, misses: all_misses, suggestions, others }
    }
}

/// A loop that goes over its data again and again is no single pass, to be fused with another.
fn spare_repeating_loops(findings: &mut [Finding]) {
    let place = |location: &Location| Location { called_from: None, ..*location };
    let is_repetition = |it: &&Finding| it.cause == Cause::Tiling || it.locations.len() == 1;
    let repeating: Vec<_> = findings.iter().filter(is_repetition).map(|it| (it.locations[0], it.misses)).collect();
    for fusion in findings.iter_mut().filter(|finding| finding.cause == Cause::Fusion) {
        let outweighs = |&(outer, misses): &(Location, f64)| {
            misses > 2.0 * fusion.misses && fusion.locations.iter().any(|location| place(location) == outer)
        };
        if repeating.iter().any(outweighs) {
            fusion.cause = Cause::Elsewhere;
        }
    }
}

fn heaviest<K>(weights: BTreeMap<K, f64>) -> Option<K> {
    weights.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(key, _)| key)
}

struct Judge<'a> {
    profile: &'a Profile,
    /// By stack: the innermost frame that is the user's own.
    own_frames: Vec<Option<StackId>>,
}

impl<'a> Judge<'a> {
    fn new(profile: &'a Profile) -> Self {
        let system = system_functions(profile);
        Self { profile, own_frames: walk::nearest(profile, |frame| !system[frame.function.index()]) }
    }

    fn is_own(&self, place: StackId) -> bool {
        self.own_frames[place.index()].is_some()
    }

    fn own(&self, place: StackId) -> StackId {
        self.own_frames[place.index()].unwrap_or(place)
    }

    /// Outermost first.
    fn chain(&self, place: StackId) -> Vec<StackId> {
        let mut chain: Vec<_> = std::iter::successors(Some(place), |&stack| self.profile[stack].caller).collect();
        chain.reverse();
        chain
    }

    fn locate(&self, role: Role, place: StackId) -> Location {
        let frame = frame_of(self.profile, self.own(place));
        let address = frame.address.filter(|_| frame.source.is_none());
        Location { role, function: frame.function, source: frame.source, address, called_from: None }
    }

    fn locate_loop(&self, code: CodeLoop) -> Location {
        self.locate(Role::Loop, code.place)
    }

    fn judge(&self, nests: &Nests, origin: ReuseOrigin, reuse: StackId) -> (Cause, Vec<Location>) {
        let is_through_pointer = |step| matches!(step, Step::Call { through_pointer: true, .. });
        match origin.carrier {
            Carrier::Iterations { outer, step, inner } => {
                let cause = match inner {
                    _ if is_through_pointer(step) => Cause::ThroughPointer,
                    _ if !self.is_own(outer.place) => Cause::Elsewhere,
                    Some(inner) => match nests.interchange(inner, outer) {
                        Some(better) if self.is_own(better.place) && self.is_own(inner.place) => {
                            return (Cause::Interchange, vec![self.locate_loop(better), self.locate_loop(inner)]);
                        }
                        _ if nests.is_regular(inner, reuse) => Cause::Tiling,
                        _ => Cause::Scattered,
                    },
                    None => Cause::Scattered,
                };
                (cause, vec![self.locate_loop(outer)])
            }
            Carrier::Sequence { first, second } => {
                let places = [first, second].map(place_of);
                let cause = if is_through_pointer(first) || is_through_pointer(second) {
                    Cause::ThroughPointer
                } else if [first, second].iter().any(|step| matches!(step, Step::Access(_)))
                    || !places.iter().all(|&place| self.is_own(place))
                {
                    Cause::Elsewhere
                } else {
                    Cause::Fusion
                };
                (
                    cause,
                    vec![self.locate_step(first, origin.used, places[1]), self.locate_step(second, reuse, places[0])],
                )
            }
        }
    }

    /// `access` is in the step, and `other` is the place of the step at the other end.
    fn locate_step(&self, step: Step, access: StackId, other: StackId) -> Location {
        let origin = |stack: StackId| {
            let frame = frame_of(self.profile, stack);
            (frame.function, frame.source)
        };
        match step {
            Step::Access(place) => self.locate(Role::Access, place),
            Step::Loop(code) => {
                // The two may be in different inlined functions: then their calls are what stand side by side.
                let (own, other) = (self.chain(self.own(code.place)), self.chain(other));
                let parting = own.iter().zip(&other).position(|(&own, &other)| origin(own) != origin(other));
                let called_from = parting.filter(|&parting| parting + 1 < own.len()).map(|at| origin(own[at]));
                Location { called_from, ..self.locate_loop(code) }
            }
            Step::Call { place, callee, .. } => {
                let function = frame_of(self.profile, self.chain(callee.unwrap_or(access))[0]).function;
                let (source, called_from) = (self.profile[function].source, Some(origin(self.own(place))));
                Location { role: Role::Call, function, source, address: None, called_from }
            }
        }
    }
}

fn place_of(step: Step) -> StackId {
    match step {
        Step::Access(place) | Step::Loop(CodeLoop { place, .. }) | Step::Call { place, .. } => place,
    }
}
