//! The distinct call stacks, as a tree, and the one that each row of a slab stands for.

use crate::layout::{ReturnRule, StackRecord, WalkLayout};
use rustc_hash::FxHashMap;

/// A call stack. The default is the empty one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Path(pub u32);

/// The innermost part of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Label(u32),
    /// The function that the walk started at, by the feature's number for it.
    Function(u32),
}

const FUNCTION: u32 = 1 << 31;

pub struct Paths {
    /// The caller and the step of each.
    nodes: Vec<(Path, u32)>,
    children: FxHashMap<u64, Path>,
}

impl Default for Paths {
    fn default() -> Self {
        Self { nodes: vec![(Path(0), 0)], children: FxHashMap::default() }
    }
}

impl Paths {
    fn child(&mut self, caller: Path, step: u32) -> Path {
        *self.children.entry(u64::from(caller.0) << 32 | u64::from(step)).or_insert_with(|| {
            self.nodes.push((caller, step));
            Path(self.nodes.len() as u32 - 1)
        })
    }

    /// `None` for the empty path.
    pub fn split(&self, path: Path) -> Option<(Path, Step)> {
        let (caller, step) = *self.nodes.get(path.0 as usize).filter(|_| path != Path(0))?;
        Some((caller, if step & FUNCTION == 0 { Step::Label(step) } else { Step::Function(step & !FUNCTION) }))
    }
}

pub struct Rows {
    paths: Vec<Path>,
    /// Outermost first: each step of the row, and the path up to it.
    steps: Vec<Vec<(u32, Path)>>,
}

impl Default for Rows {
    fn default() -> Self {
        Self { paths: vec![Path(0); WalkLayout::ROWS], steps: vec![Vec::new(); WalkLayout::ROWS] }
    }
}

impl Rows {
    /// Only the frames inside those that the row already had are looked up.
    pub fn define(&mut self, StackRecord { row, function, rules }: StackRecord, paths: &mut Paths) {
        let steps = &mut self.steps[row];
        let labels = || rules.iter().rev().map(|&rule| ReturnRule::label_of(rule));
        let same = steps.iter().zip(labels()).take_while(|(known, label)| known.0 == *label).count();
        steps.truncate(same);
        let mut path = steps.last().map_or(Path(0), |&(_, path)| path);
        for label in labels().skip(same) {
            path = paths.child(path, label);
            steps.push((label, path));
        }
        self.paths[row] = paths.child(path, function | FUNCTION);
    }

    pub fn path(&self, row: usize) -> Path {
        self.paths[row]
    }

    pub(crate) fn used(&self) -> impl Iterator<Item = usize> {
        (0..WalkLayout::ROWS).filter(|&row| self.paths[row] != Path(0))
    }
}
