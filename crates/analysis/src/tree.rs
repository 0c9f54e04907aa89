//! The call tree, with a function that is already on the path folded back into its first place.

use crate::identity::{is_piece, separate_functions, source_functions};
use crate::measure::Amount;
use crate::walk::{self, frame_of, stack_ids};
use rustc_hash::{FxHashMap, FxHashSet};
use tallyprof_profile::{FunctionId, Profile};

#[derive(Clone, Debug, Default)]
pub struct TreeOptions {
    /// The rows of one function, at which every stack starts; empty for whole stacks.
    pub root: Vec<FunctionId>,
    /// Go from callees to their callers.
    pub callers: bool,
    /// Dispatchers, which get a new node each time they are entered.
    pub ignore_recursion: Vec<FunctionId>,
    pub no_fold: bool,
    /// Keep the inlined copies, the clones and the pieces of a function apart from it.
    pub separate_copies: bool,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub function: FunctionId,
    /// Always earlier in [`Tree::nodes`].
    pub parent: Option<usize>,
    /// The largest first.
    pub children: Vec<usize>,
    pub self_time: Amount,
    /// Its self time plus its children's totals.
    pub total_time: Amount,
    /// Whether it was only ever reached as inlined code.
    pub inlined: bool,
    /// Whether stacks were folded back into it.
    pub recursive: bool,
    /// The nodes at or above this one that stacks jumped to from here.
    pub folds_to: Vec<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Tree {
    pub nodes: Vec<Node>,
    /// The largest first.
    pub roots: Vec<usize>,
}

impl Tree {
    pub fn new(profile: &Profile, options: &TreeOptions) -> Self {
        let mut builder = Builder::new(profile, options);
        if options.callers {
            builder.add_callers()
        } else {
            builder.add_callees()
        }
        builder.finish()
    }
}

struct Builder<'a> {
    profile: &'a Profile,
    options: &'a TreeOptions,
    /// For each function, the one that stands for it and for its inlined copies.
    identity: Vec<FunctionId>,
    is_root: Vec<bool>,
    never_folded: FxHashSet<FunctionId>,
    has_node: Vec<bool>,
    steps: FxHashMap<(Option<usize>, FunctionId), usize>,
    nodes: Vec<Node>,
}

impl<'a> Builder<'a> {
    fn new(profile: &'a Profile, options: &'a TreeOptions) -> Self {
        let mut identity =
            if options.separate_copies { separate_functions(profile) } else { source_functions(profile) };
        let roots: Vec<FunctionId> = options.root.iter().map(|root| identity[root.index()]).collect();
        let is_root: Vec<bool> = identity.iter().map(|function| roots.contains(function)).collect();
        for function in identity.iter_mut().filter(|function| roots.contains(function)) {
            *function = roots[0];
        }
        let never_folded = options.ignore_recursion.iter().map(|function| identity[function.index()]).collect();
        let has_node = vec![false; profile.functions.len()];
        Self { profile, options, identity, is_root, never_folded, has_node, steps: Default::default(), nodes: vec![] }
    }

    /// A stack's node follows from its caller's, so one pass over the table places them all.
    fn add_callees(&mut self) {
        let profile = self.profile;
        let (selves, totals) = (walk::self_amounts(profile), walk::total_amounts(profile));
        let mut cursors: Vec<Option<usize>> = vec![None; profile.stacks.len()];
        for stack in stack_ids(profile).filter(|stack| totals[stack.index()] != Amount::default()) {
            let function = frame_of(profile, stack).function;
            let above = profile[stack].caller.and_then(|caller| cursors[caller.index()]);
            if above.is_some() || self.options.root.is_empty() || self.is_root[function.index()] {
                let node = self.step(above, function, self.is_united_piece(function));
                self.nodes[node].self_time += selves[stack.index()];
                cursors[stack.index()] = Some(node);
            }
        }
    }

    fn add_callers(&mut self) {
        let profile = self.profile;
        let starts =
            walk::nearest(profile, |frame| self.options.root.is_empty() || self.is_root[frame.function.index()]);
        let mut amounts = vec![Amount::default(); profile.stacks.len()];
        for sample in profile.samples() {
            if let Some(start) = starts[sample.stack.index()] {
                amounts[start.index()] += sample.into();
            }
        }
        for start in stack_ids(profile).filter(|stack| amounts[stack.index()] != Amount::default()) {
            let (mut end, mut comes_from_piece) = (None, false);
            for frame in profile.frames_of(start) {
                end = Some(self.step(end, frame.function, comes_from_piece));
                comes_from_piece = self.is_united_piece(frame.function);
            }
            if let Some(end) = end {
                self.nodes[end].self_time += amounts[start.index()];
            }
        }
    }

    fn is_united_piece(&self, function: FunctionId) -> bool {
        self.identity[function.index()] != function && is_piece(&self.profile[function])
    }

    /// Where the cursor goes on meeting `function`. Going between a function and its piece is no recursion.
    fn step(&mut self, cursor: Option<usize>, function: FunctionId, is_by_piece: bool) -> usize {
        let identity = self.identity[function.index()];
        let mut path = std::iter::successors(cursor.filter(|_| is_by_piece), |&node| self.nodes[node].parent);
        if let Some(node) = path.find(|&node| self.nodes[node].function == identity) {
            return node;
        }
        let node = match self.steps.get(&(cursor, identity)) {
            Some(&node) => node,
            None => {
                let node = self.fold(cursor, identity).unwrap_or_else(|| self.add_node(cursor, identity));
                self.steps.insert((cursor, identity), node);
                node
            }
        };
        self.nodes[node].inlined &= self.profile[function].inlined;
        node
    }

    fn fold(&mut self, cursor: Option<usize>, function: FunctionId) -> Option<usize> {
        if self.options.no_fold || !self.has_node[function.index()] || self.never_folded.contains(&function) {
            return None;
        }
        let mut path = std::iter::successors(cursor, |&node| self.nodes[node].parent);
        let target = path.find(|&node| self.nodes[node].function == function)?;
        self.nodes[target].recursive = true;
        self.nodes[cursor?].folds_to.push(target);
        Some(target)
    }

    fn add_node(&mut self, parent: Option<usize>, function: FunctionId) -> usize {
        self.has_node[function.index()] = true;
        self.nodes.push(Node {
            function,
            parent,
            children: Vec::new(),
            self_time: Amount::default(),
            total_time: Amount::default(),
            inlined: true,
            recursive: false,
            folds_to: Vec::new(),
        });
        self.nodes.len() - 1
    }

    fn finish(self) -> Tree {
        let mut tree = Tree { nodes: self.nodes, roots: Vec::new() };
        let sort = |nodes: &[Node], siblings: &mut Vec<usize>| {
            siblings.sort_by(|&a, &b| {
                let name = |node: usize| &self.profile[nodes[node].function].name;
                nodes[b].total_time.weight.total_cmp(&nodes[a].total_time.weight).then_with(|| name(a).cmp(name(b)))
            });
        };
        for index in (0..tree.nodes.len()).rev() {
            let mut children = std::mem::take(&mut tree.nodes[index].children);
            sort(&tree.nodes, &mut children);
            let mut total = tree.nodes[index].self_time;
            children.iter().for_each(|&child| total += tree.nodes[child].total_time);
            (tree.nodes[index].children, tree.nodes[index].total_time) = (children, total);
            match tree.nodes[index].parent {
                Some(parent) => tree.nodes[parent].children.push(index),
                None => tree.roots.push(index),
            }
        }
        sort(&tree.nodes, &mut tree.roots);
        tree
    }
}
