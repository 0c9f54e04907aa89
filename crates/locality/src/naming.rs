//! Turns the totals of a process into its section of the profile.

use crate::openmp::shared_loop_line;
use crate::reuse::{Between, Kind, SiteId, Sites, Totals};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use tallyprof_binary::FileAddress;
use tallyprof_naming::{Namer, Spot};
use tallyprof_profile::{
    Carrier, CodeLoop, DistanceBucket, FileId, FirstTouches, Frame, Locality, ProcessId, ReuseOrigin, Reuses,
    SourceLine, Stack, StackId, StackInterner, Step, Stride, Walk, decode_text, read_source,
};

/// A use, a reuse and a carrier get their own row if, at some cache size, they have this share of the misses.
const NOTABLE_SHARE: f64 = 1e-4;

pub struct Places<'a> {
    pub namer: &'a mut Namer,
    pub sites: &'a Sites,
    by_instruction: FxHashMap<u32, StackId>,
    loops: FxHashMap<SiteId, CodeLoop>,
    /// The loops whose test has the same line as that of a loop within them.
    repeat_inner_line: FxHashSet<SiteId>,
    /// `None` for a file that does not use OpenMP.
    openmp_sources: FxHashMap<FileId, Option<String>>,
}

/// By distance; and the sum of the reference distances.
type Row = (BTreeMap<DistanceBucket, f64>, f64);

impl<'a> Places<'a> {
    pub fn new(namer: &'a mut Namer, sites: &'a Sites) -> Self {
        let (by_instruction, loops, repeat_inner_line, openmp_sources) = Default::default();
        Self { namer, sites, by_instruction, loops, repeat_inner_line, openmp_sources }
    }

    fn of_instruction(&mut self, number: u32) -> StackId {
        *self.by_instruction.entry(number).or_insert_with(|| {
            let module = self.sites.module_of(number);
            self.namer.stack(module.map(|module| Spot::File(&module.binary, FileAddress(module.address_of(number)))))
        })
    }

    pub fn of_site(&mut self, site: SiteId) -> StackId {
        self.of_instruction(self.sites[site].instruction)
    }

    fn code_loop(&mut self, site: SiteId) -> CodeLoop {
        if let Some(&known) = self.loops.get(&site) {
            return known;
        }
        let header = self.sites[site].instruction;
        let test = self.loop_test(site);
        let place = self.shared_loop(test, self.repeat_inner_line.contains(&site)).unwrap_or(test);
        let address = self.sites.module_of(header).map_or(0, |module| module.address_of(header));
        *self.loops.entry(site).or_insert(CodeLoop { place, address })
    }

    /// The same place, on the line of the OpenMP loop whose test it is.
    fn shared_loop(&mut self, test: StackId, repeats_inner: bool) -> Option<StackId> {
        let profile = self.namer.profile_mut();
        let Stack { caller, frame } = profile[test];
        let SourceLine { file, line } = profile[frame].source?;
        let source = self.openmp_sources.entry(file).or_insert_with(|| {
            let text = decode_text(&read_source(profile[file].path.as_path())?).to_lowercase();
            (text.contains(" omp ") || text.contains("$omp")).then_some(text)
        });
        let line = shared_loop_line(source.as_ref()?, line, repeats_inner)?;
        let frame = Frame { source: Some(SourceLine { file, line }), ..profile[frame] };
        Some(StackInterner::default().push(profile, caller, frame))
    }

    fn note_repeated_lines(&mut self, mut inner: SiteId) {
        while inner != SiteId::NONE
            && let Kind::Loop { parent, .. } = self.sites[inner].kind
            && parent != SiteId::NONE
        {
            let tests = [inner, parent].map(|site| self.loop_test(site));
            let profile = self.namer.profile_mut();
            let [own, outer] = tests.map(|test| profile[profile[test].frame].source);
            if own == outer {
                self.repeat_inner_line.insert(parent);
            }
            inner = parent;
        }
    }

    fn loop_test(&mut self, site: SiteId) -> StackId {
        let header = self.sites[site].instruction;
        let branch = if let Kind::Loop { branch, .. } = self.sites[site].kind { branch } else { header };
        let mut place = self.of_instruction(branch);
        let profile = self.namer.profile_mut();
        if profile[profile[place].frame].source.is_none() && profile[place].caller.is_none() {
            place = self.of_instruction(header);
        }
        place
    }

    fn step(&mut self, site: SiteId) -> Step {
        match self.sites[site].kind {
            Kind::Loop { .. } => Step::Loop(self.code_loop(site)),
            Kind::Call { callee, through_pointer } => {
                let is_function = self.sites.module_of(callee).is_some_and(|module| {
                    module.binary.symbols().at(FileAddress(module.address_of(callee))).is_some_and(|it| !it.is_plt)
                });
                let callee = is_function.then(|| self.of_instruction(callee));
                Step::Call { place: self.of_site(site), callee, through_pointer }
            }
            _ => Step::Access(self.of_site(site)),
        }
    }

    fn carrier(&mut self, between: Between) -> Carrier {
        match between {
            Between::Iterations { outer, step, inner } => Carrier::Iterations {
                outer: self.code_loop(outer),
                step: self.step(step),
                inner: (inner != SiteId::NONE).then(|| self.code_loop(inner)),
            },
            Between::Sequence { first, second } => {
                Carrier::Sequence { first: self.step(first), second: self.step(second) }
            }
        }
    }

    pub fn add_process(&mut self, process: ProcessId, line_size: u32, totals: &Totals) {
        let rows = rows(totals);
        for &(reuse, origin) in rows.keys() {
            for access in origin.map(|(used, _)| used).into_iter().chain([reuse]) {
                self.note_repeated_lines(self.sites[access].within);
            }
        }
        let mut inner_loops = FxHashSet::default();
        let mut reuses = Vec::new();
        for ((reuse, origin), (distances, references)) in rows {
            if let Some((_, Between::Iterations { inner, .. })) = origin {
                inner_loops.insert(inner);
            }
            let origin =
                origin.map(|(used, between)| ReuseOrigin { used: self.of_site(used), carrier: self.carrier(between) });
            let distances = distances.into_iter().collect();
            reuses.push(Reuses { reuse: self.of_site(reuse), origin, distances, references });
        }
        let mut walks = Vec::new();
        for (&site, walk) in BTreeMap::from_iter(&totals.walks) {
            if walk.strides.first().is_some_and(|(inner, _)| inner_loops.contains(inner)) {
                let strides =
                    walk.strides.iter().map(|&(of, bytes)| Stride { of: self.code_loop(of), bytes }).collect();
                walks.push(Walk { place: self.of_site(site), weight: walk.executions as f64, strides });
            }
        }
        let first_touches = BTreeMap::from_iter(&totals.first_touches).into_iter();
        let sparse = |counts: &[f64]| {
            (0..).map(DistanceBucket).zip(counts.iter().copied()).filter(|&(_, count)| count > 0.0).collect()
        };
        let locality = Locality {
            process,
            line_size,
            accesses: totals.accesses,
            reuse_distances: sparse(&totals.reuse_distances),
            reference_distances: sparse(&totals.reference_distances),
            first_touches: first_touches
                .map(|(&site, &count)| FirstTouches { place: self.of_site(site), count })
                .collect(),
            reuses,
            walks,
            variances: totals.variances.map(|all| all.iter().map(|it| it.min(tallyprof_profile::MAX_WEIGHT)).collect()),
            caches: data_caches(),
        };
        self.namer.profile_mut().locality.push(locality);
    }
}

/// By reusing site, and by use and carrier where those are notable.
fn rows(totals: &Totals) -> BTreeMap<(SiteId, Option<(SiteId, Between)>), Row> {
    let mut misses = totals.reuse_distances;
    (1..misses.len()).rev().for_each(|bucket| misses[bucket - 1] += misses[bucket]);
    let cold: f64 = totals.first_touches.values().sum();
    let mut pairs: Vec<_> = totals.pairs.iter().collect();
    pairs.sort_unstable_by_key(|&(pair, _)| std::cmp::Reverse(pair));
    let mut rows = BTreeMap::<_, Row>::new();
    for group in pairs.chunk_by(|(a, _), (b, _)| (a.reuse, a.used, a.between) == (b.reuse, b.used, b.between)) {
        let mut own_misses = 0.0;
        let is_notable = group.iter().any(|(pair, [count, _])| {
            own_misses += count;
            own_misses >= NOTABLE_SHARE * (cold + misses[usize::from(pair.distance.0)])
        });
        let first = group[0].0;
        let row = rows.entry((first.reuse, is_notable.then_some((first.used, first.between)))).or_default();
        for (pair, [count, references]) in group {
            *row.0.entry(pair.distance).or_default() += count;
            row.1 = (row.1 + references).min(tallyprof_profile::MAX_WEIGHT);
        }
    }
    rows
}

fn data_caches() -> Vec<u64> {
    let size = |index: u32| {
        let read =
            |name| std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{name}")).ok();
        let kilobytes: u64 = read("size")?.trim().strip_suffix('K')?.parse().ok()?;
        (read("type")?.trim() != "Instruction" && kilobytes > 0).then_some(kilobytes << 10)
    };
    let mut sizes: Vec<u64> = (0..8).filter_map(size).collect();
    sizes.sort_unstable();
    sizes.dedup();
    sizes
}
