//! Judges a nest of loops by how its accesses walk through memory.

use rustc_hash::FxHashMap;
use tallyprof_profile::{CodeLoop, Locality, StackId, Walk};

/// An interchange is advised if it leaves at most this share of the changes of line.
const WORTHWHILE: f64 = 0.5;

/// The walks of one process, by their innermost loop.
pub struct Nests<'a> {
    line_size: f64,
    nests: FxHashMap<CodeLoop, Nest<'a>>,
}

#[derive(Default)]
struct Nest<'a> {
    walks: Vec<&'a Walk>,
    /// The level of a loop that would do much better as the innermost.
    better: Option<usize>,
}

impl<'a> Nests<'a> {
    pub fn new(locality: &'a Locality) -> Self {
        let mut nests = Self { line_size: locality.line_size.into(), nests: FxHashMap::default() };
        for walk in &locality.walks {
            walk.strides.first().inspect(|inner| nests.nests.entry(inner.of).or_default().walks.push(walk));
        }
        let line_size = nests.line_size;
        nests.nests.values_mut().for_each(|nest| nest.better = nest.better_level(line_size));
        nests
    }

    /// The loop to make the innermost instead of `inner`, if that shortens the reuses which `carrier` carries.
    pub fn interchange(&self, inner: CodeLoop, carrier: CodeLoop) -> Option<CodeLoop> {
        let nest = self.nests.get(&inner)?;
        let better = nest.better?;
        let crossed = nest.walks.iter().filter_map(|walk| walk.strides.get(1..=better));
        crossed.into_iter().find(|crossed| crossed.iter().any(|it| it.of == carrier)).map(|it| it[better - 1].of)
    }

    /// Whether the access at `place` moves evenly in `inner`, or in the loop around that.
    pub fn is_regular(&self, inner: CodeLoop, place: StackId) -> bool {
        let is_short = |bytes: i64| bytes != 0 && (bytes.unsigned_abs() as f64) < self.line_size;
        let mut walks = self.nests.get(&inner).into_iter().flat_map(|nest| &nest.walks);
        walks.any(|walk| {
            let is_even = |level: usize| walk.strides.get(level).and_then(|stride| stride.bytes);
            walk.place == place && (is_even(0).is_some() || is_even(1).is_some_and(is_short))
        })
    }
}

impl Nest<'_> {
    fn better_level(&self, line_size: f64) -> Option<usize> {
        // How often the accesses would come to another line, with the loop at this level innermost.
        let cost = |level: usize| -> f64 {
            let moves = |walk: &Walk| walk.strides.get(level)?.bytes.map(|bytes| bytes.unsigned_abs() as f64);
            self.walks.iter().map(|walk| walk.weight * moves(walk).map_or(1.0, |it| (it / line_size).min(1.0))).sum()
        };
        let depth = self.walks.iter().map(|walk| walk.strides.len()).max()?.min(16);
        // A loop that moves nothing only repeats the work, and those beyond it are not part of the nest.
        let costs = (1..depth).map(|level| (level, cost(level))).take_while(|&(_, cost)| cost > 0.0);
        let (level, least) = costs.min_by(|a, b| a.1.total_cmp(&b.1))?;
        (least <= WORTHWHILE * cost(0)).then_some(level)
    }
}
