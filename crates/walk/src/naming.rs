//! Turns paths into the stacks of a profile.

use crate::paths::{Path, Paths, Step};
use crate::rules::Teacher;
use rustc_hash::FxHashMap;
use tallyprof_naming::{Namer, Spot};
use tallyprof_profile::StackId;
use tallyprof_sample::{ImageId, Place};

impl Teacher {
    /// The frames of a path, outermost first.
    pub fn places(&self, paths: &Paths, path: Path) -> Vec<Place> {
        let steps = std::iter::successors(paths.split(path), |&(caller, _)| paths.split(caller));
        let labels = steps.filter_map(|(_, step)| match step {
            Step::Label(number) => self.labels.get(number as usize),
            Step::Function(_) => None,
        });
        let frames: Vec<_> = labels.flat_map(|label| &label.frames).collect();
        frames.into_iter().rev().map(|&frame| self.unwinder.place(ImageId(0), frame)).collect()
    }
}

pub struct PathNamer<'a> {
    pub namer: &'a mut Namer,
    paths: &'a Paths,
    teacher: &'a Teacher,
    /// The stack of each path that has been named, and whether it is cut.
    named: FxHashMap<Path, (Option<StackId>, bool)>,
}

impl<'a> PathNamer<'a> {
    pub fn new(namer: &'a mut Namer, paths: &'a Paths, teacher: &'a Teacher) -> Self {
        Self { namer, paths, teacher, named: FxHashMap::default() }
    }

    /// The feature's number for the function that the walk started at.
    pub fn function(&self, path: Path) -> Option<u32> {
        let (_, Step::Function(number)) = self.paths.split(path)? else { return None };
        Some(number)
    }

    /// The callers of that function, and whether the outermost are missing.
    pub fn stack(&mut self, mut path: Path) -> (StackId, bool) {
        let mut unnamed = Vec::new();
        while let Some((caller, step)) = self.paths.split(path).filter(|_| !self.named.contains_key(&path)) {
            unnamed.push((path, caller, step));
            path = caller;
        }
        let (mut stack, mut cut) = self.named.get(&path).copied().unwrap_or((None, true));
        for (path, caller, step) in unnamed.into_iter().rev() {
            if let Step::Label(number) = step
                && let Some(label) = self.teacher.labels.get(number as usize)
            {
                cut &= !(caller == Path::default() && label.is_outermost);
                for &frame in label.frames.iter().rev() {
                    stack = match self.teacher.unwinder.place(ImageId(0), frame) {
                        Place::File { binary, address } => self.namer.push(stack, Spot::File(&binary, address)),
                        _ => self.namer.push(stack, Spot::Jit(None)),
                    };
                }
            }
            self.named.insert(path, (stack, cut));
        }
        (stack.unwrap_or_else(|| self.namer.stack([])), cut)
    }
}
