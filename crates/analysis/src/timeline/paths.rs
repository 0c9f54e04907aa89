//! Stacks as paths of functions, without the places within them.

use rustc_hash::FxHashMap;
use tallyprof_profile::{FunctionId, Profile, StackId};

/// Numbered so that a caller comes before its callees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PathId(u32);

pub struct Paths {
    /// Each path's caller, and its last function.
    rows: Vec<(Option<PathId>, FunctionId)>,
    by_stack: Vec<PathId>,
}

impl Paths {
    pub fn new(profile: &Profile) -> Self {
        let mut paths = Self { rows: Vec::new(), by_stack: Vec::with_capacity(profile.stacks.len()) };
        let mut known = FxHashMap::default();
        for stack in &profile.stacks {
            let row = (stack.caller.map(|caller| paths.of(caller)), profile[stack.frame].function);
            let path = *known.entry(row).or_insert_with(|| {
                paths.rows.push(row);
                PathId(paths.rows.len() as u32 - 1)
            });
            paths.by_stack.push(path);
        }
        paths
    }

    pub fn of(&self, stack: StackId) -> PathId {
        self.by_stack[stack.index()]
    }

    pub fn function(&self, path: PathId) -> FunctionId {
        self.rows[path.0 as usize].1
    }

    pub fn caller(&self, path: PathId) -> Option<PathId> {
        self.rows[path.0 as usize].0
    }

    /// The path itself, and then those of its callers.
    pub fn upwards(&self, path: PathId) -> impl Iterator<Item = PathId> {
        std::iter::successors(Some(path), |&path| self.caller(path))
    }

    /// The longest path that both begin with.
    pub fn common(&self, mut one: Option<PathId>, mut other: Option<PathId>) -> Option<PathId> {
        while one != other {
            let later = if one? > other? { &mut one } else { &mut other };
            *later = self.caller((*later)?);
        }
        one
    }

    /// Those that lie on the way from `outer` to `inner`, outermost first and without `outer`.
    pub fn between(&self, outer: Option<PathId>, inner: Option<PathId>) -> Vec<PathId> {
        let upwards = inner.into_iter().flat_map(|inner| self.upwards(inner));
        let mut way: Vec<PathId> = upwards.take_while(|&path| Some(path) != outer).collect();
        way.reverse();
        way
    }
}
