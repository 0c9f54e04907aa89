//! The loops of a function: which inlined call each is a loop of, and whether a trip does the work of several.

use super::code::{Code, Operation, Scope};
use super::x86_64::{self, Role};
use tallyprof_profile::Doubt;

pub struct Loop {
    /// Ranks, in order. The first is its head.
    pub blocks: Vec<u32>,
    /// The scope whose source has the loop.
    pub owner: Scope,
    /// A scope within the owner that has the loop's tests and most of its code, and so may have the loop instead.
    pub rival: Scope,
    /// For each way back to the head: where it comes from, and the same for the code on that way alone.
    pub ways_back: Vec<(u32, Scope)>,
    pub doubt: Option<Doubt>,
    parent: Option<usize>,
}

impl Loop {
    pub fn head(&self) -> u32 {
        self.blocks[0]
    }

    pub fn contains(&self, rank: u32) -> bool {
        self.blocks.binary_search(&rank).is_ok()
    }

    pub fn operations<'a>(&'a self, code: &'a Code) -> impl Iterator<Item = &'a Operation> {
        self.blocks.iter().flat_map(|&rank| code.operations_of(rank))
    }

    /// Some instructions of a caller's can land in an inlined loop. But the test of a caller's loop can be an inlined
    /// call too, such as an iterator's `next`. Only the former has other code outside the loop.
    fn overlook_strays(&mut self, code: &Code) {
        let leaves = |rank: u32| code.flow.leaving(rank).iter().any(|it| it.to == self.head() || !self.contains(it.to));
        let tests = self.operations(code).filter(|it| it.role == Role::Branch && it.is_telling() && leaves(it.rank));
        let mut scope = tests.map(|test| test.scope).reduce(|a, b| code.common_scope(a, b)).flatten();
        let work: Vec<Operation> = self.operations(code).filter(|it| it.is_telling()).copied().collect();
        while let Some(call) = scope.filter(|_| scope != self.owner) {
            if 4 * work.iter().filter(|it| code.is_within(it.scope, scope)).count() >= 3 * work.len() {
                let is_other_code = |it: &Operation| {
                    code.is_within(it.scope, scope)
                        && it.is_telling()
                        && work.iter().all(|own| own.expression != it.expression)
                };
                if code.operations.iter().any(is_other_code) {
                    self.owner = scope;
                    break;
                }
                self.rival = self.rival.or(scope);
            }
            scope = code.calls[call as usize].parent;
        }
        for (_, owner) in self.ways_back.iter_mut().filter(|(_, owner)| !code.is_within(*owner, self.owner)) {
            *owner = self.owner;
        }
    }

    /// Without optimisation, every variable is in the frame.
    pub fn is_optimised(&self, code: &Code) -> bool {
        let in_frame: usize = self.blocks.iter().map(|&rank| x86_64::frame_accesses(code.bytes_of(rank))).sum();
        4 * in_frame < self.operations(code).count()
    }
}

pub struct Loops {
    pub all: Vec<Loop>,
    /// By rank.
    innermost: Vec<Option<usize>>,
}

impl Loops {
    pub fn new(code: &Code) -> Self {
        let flow = &code.flow;
        let mut back_edges: Vec<_> = flow.back_edges().collect();
        let mut loops = Self { all: Vec::new(), innermost: vec![None; flow.len()] };
        if back_edges.is_empty() {
            return loops;
        }
        let common = |a, b| code.common_scope(a, b);
        let scope_of_block: Vec<Option<Scope>> = (0..flow.len() as u32)
            .map(|rank| code.operations_of(rank).iter().filter(|it| it.is_telling()).map(|it| it.scope).reduce(common))
            .collect();
        let owner_of = |blocks: &[u32]| blocks.iter().filter_map(|&rank| scope_of_block[rank as usize]).reduce(common);
        // The head of a loop comes before those of the loops in it.
        back_edges.sort_by_key(|edge| edge.to);
        for edges in back_edges.chunk_by(|a, b| a.to == b.to) {
            let (mut blocks, mut ways_back) = (vec![edges[0].to], Vec::new());
            for edge in edges {
                let known = blocks.len();
                blocks.extend(flow.loop_body(edge));
                ways_back.push((edge.from, owner_of(&blocks[known..]).flatten()));
            }
            blocks.sort_unstable();
            blocks.dedup();
            let parent = loops.innermost[blocks[0] as usize];
            for &rank in &blocks {
                loops.innermost[rank as usize] = Some(loops.all.len());
            }
            let owner = owner_of(&blocks).flatten();
            let mut each = Loop { owner, rival: None, blocks, ways_back, doubt: None, parent };
            each.overlook_strays(code);
            loops.all.push(each);
        }
        for (index, each) in loops.all.iter_mut().enumerate() {
            if each.blocks.iter().all(|&rank| loops.innermost[rank as usize] == Some(index)) {
                each.doubt = widening(code, each);
            }
        }
        loops
    }

    /// Those that hold a block, innermost first.
    pub fn around(&self, rank: u32) -> impl Iterator<Item = &Loop> {
        std::iter::successors(self.innermost[rank as usize], |&index| self.all[index].parent).map(|it| &self.all[it])
    }

    pub fn headed_by(&self, rank: u32) -> Option<&Loop> {
        self.around(rank).next().filter(|each| each.head() == rank)
    }
}

/// Whether one trip of an innermost loop stands for several of the source's.
fn widening(code: &Code, each: &Loop) -> Option<Doubt> {
    let is_written_so = |operation: &Operation| operation.position.is_some_and(|it| is_intrinsic(code, it.file));
    let vectors = || each.operations(code).filter(|it| it.role == Role::Vector);
    let calls = each.operations(code).any(|it| it.role == Role::Call);
    if !calls && vectors().next().is_some() && !vectors().any(is_written_so) {
        return Some(Doubt::Vectorised);
    }
    let work = each.operations(code).filter(|it| it.is_telling());
    is_repeated(work.map(Operation::signature).collect()).then_some(Doubt::Unrolled)
}

/// Whether the file defines functions that each stand for one vector instruction.
pub fn is_intrinsic(code: &Code, file: tallyprof_binary::SourceFileId) -> bool {
    let path = code.info.path(file);
    let path = path.to_string_lossy();
    path.ends_with("intrin.h") || path.contains("/core_arch/") || path.contains("/core_simd/")
}

/// Whether at least half of some operations have a twin among them.
fn is_repeated(mut signatures: Vec<(u32, u32)>) -> bool {
    signatures.sort_unstable();
    let repeated: usize = signatures.chunk_by(PartialEq::eq).map(<[_]>::len).filter(|&twins| twins > 1).sum();
    repeated > 0 && 2 * repeated >= signatures.len()
}
