//! How control flowed through a function, cut into passes: a pass ends where a loop turns back.

use tallyprof_rewrite::{BlockRun, EdgeRun, FunctionRun};

const NOT_RUN: u32 = u32::MAX;

/// The blocks that ran, in an order in which only loops lead backwards. A rank is a place in that order.
pub(crate) struct Flow {
    /// By block.
    ranks: Vec<u32>,
    /// By rank.
    counts: Vec<u64>,
    blocks: Vec<u32>,
    /// The blocks before this rank are reached only by exceptions and the like.
    entry: u32,
    /// Between ranks.
    leaving: Adjacency,
    arriving: Adjacency,
}

/// Edges grouped by one of their ends.
struct Adjacency {
    edges: Vec<EdgeRun>,
    starts: Vec<usize>,
}

impl Adjacency {
    fn new(mut edges: Vec<EdgeRun>, nodes: usize, end: fn(&EdgeRun) -> u32) -> Self {
        edges.sort_by_key(end);
        let mut starts = vec![0; nodes + 1];
        edges.iter().for_each(|edge| starts[end(edge) as usize + 1] += 1);
        (0..nodes).for_each(|node| starts[node + 1] += starts[node]);
        Self { edges, starts }
    }

    fn of(&self, node: u32) -> &[EdgeRun] {
        &self.edges[self.starts[node as usize]..self.starts[node as usize + 1]]
    }
}

impl Flow {
    pub fn new(run: &FunctionRun) -> Self {
        let ran = |block: u32| run.blocks.get(block as usize).is_some_and(|block| block.count > 0);
        let taken = run.edges.iter().filter(|edge| edge.count > 0 && ran(edge.from) && ran(edge.to));
        let edges: Vec<EdgeRun> = taken.copied().collect();
        let from_outside = arrivals_by_no_edge(run, &edges);
        let edges = Adjacency::new(edges, run.blocks.len(), |edge| edge.from);
        let order = reverse_postorder(run, &edges, &from_outside);
        let mut ranks = vec![NOT_RUN; run.blocks.len()];
        (0..).zip(&order).for_each(|(rank, &block)| ranks[block as usize] = rank);
        let ranked = |edge: &EdgeRun| EdgeRun { from: ranks[edge.from as usize], to: ranks[edge.to as usize], ..*edge };
        let edges: Vec<EdgeRun> = edges.edges.iter().map(ranked).collect();
        Self {
            counts: order.iter().map(|&block| run.blocks[block as usize].count).collect(),
            leaving: Adjacency::new(edges.clone(), order.len(), |edge| edge.from),
            arriving: Adjacency::new(edges, order.len(), |edge| edge.to),
            entry: order.iter().position(|&block| run.blocks[block as usize].address == run.entry).unwrap_or(0) as u32,
            blocks: order,
            ranks,
        }
    }

    pub fn len(&self) -> usize {
        self.counts.len()
    }

    pub fn rank(&self, block: usize) -> Option<u32> {
        Some(self.ranks[block]).filter(|&rank| rank != NOT_RUN)
    }

    pub fn block(&self, rank: u32) -> usize {
        self.blocks[rank as usize] as usize
    }

    pub fn count(&self, rank: u32) -> u64 {
        self.counts[rank as usize]
    }

    pub fn is_reached_from_entry(&self, rank: u32) -> bool {
        rank >= self.entry
    }

    pub fn leaving(&self, rank: u32) -> &[EdgeRun] {
        self.leaving.of(rank)
    }

    pub fn arriving(&self, rank: u32) -> &[EdgeRun] {
        self.arriving.of(rank)
    }

    pub fn back_edges(&self) -> impl Iterator<Item = &EdgeRun> {
        self.leaving.edges.iter().filter(|edge| edge.to <= edge.from)
    }

    /// The blocks of the loop that `back` closes.
    pub fn loop_body(&self, back: &EdgeRun) -> impl Iterator<Item = u32> {
        let mut found = rustc_hash::FxHashSet::from_iter([back.from]);
        let mut pending = vec![back.from];
        let head = back.to;
        std::iter::from_fn(move || {
            let block = pending.pop()?;
            if block != head {
                let sources = self.arriving.of(block).iter().map(|edge| edge.from);
                pending.extend(sources.filter(|&source| source >= head && found.insert(source)));
            }
            Some(block)
        })
    }

    /// How many passes met at least one of `blocks`, which are ranks in order. Each comes with the number of its
    /// runs that go on with a pass although a loop turned back.
    ///
    /// Edge counts do not say which way each pass took at a fork. Those that had met a block are taken to have gone
    /// every way that they could, so this is exact for nested control flow and otherwise errs low.
    pub fn passes_through(&self, blocks: &[(u32, u64)], met: &mut Vec<u64>) -> u64 {
        let (Some(&(first, _)), Some(&(last, _))) = (blocks.first(), blocks.last()) else { return 0 };
        met.clear();
        met.resize((last - first) as usize + 1, 0);
        let mut blocks = blocks.iter().peekable();
        let mut passes = 0_u64;
        for rank in first..=last {
            let count = self.counts[rank as usize];
            let mut have_met = met[(rank - first) as usize].min(count);
            if let Some((_, going_on)) = blocks.next_if(|(block, _)| *block == rank) {
                passes = passes.saturating_add((count - have_met).saturating_sub(*going_on));
                have_met = count;
            }
            if have_met > 0 {
                for edge in self.leaving.of(rank).iter().filter(|edge| rank < edge.to && edge.to <= last) {
                    let target = &mut met[(edge.to - first) as usize];
                    *target = target.saturating_add(edge.count.min(have_met));
                }
            }
        }
        passes
    }
}

/// For each block, the runs that neither an edge nor a call of the function explains.
fn arrivals_by_no_edge(run: &FunctionRun, edges: &[EdgeRun]) -> Vec<u64> {
    let uncalled =
        |block: &BlockRun| block.count.saturating_sub(if block.address == run.entry { run.calls } else { 0 });
    let mut arrivals: Vec<u64> = run.blocks.iter().map(uncalled).collect();
    for edge in edges {
        arrivals[edge.to as usize] = arrivals[edge.to as usize].saturating_sub(edge.count);
    }
    arrivals
}

/// From the entry first, then from the blocks that control came to from outside.
fn reverse_postorder(run: &FunctionRun, edges: &Adjacency, from_outside: &[u64]) -> Vec<u32> {
    let mut roots: Vec<usize> = (0..run.blocks.len()).filter(|&block| run.blocks[block].count > 0).collect();
    roots.sort_by_key(|&block| (run.blocks[block].address != run.entry, from_outside[block] == 0));
    let mut visited = vec![false; run.blocks.len()];
    let mut order = Vec::with_capacity(roots.len());
    let mut path = Vec::new();
    for root in roots {
        if !std::mem::replace(&mut visited[root], true) {
            path.push((root as u32, edges.of(root as u32).iter()));
        }
        while let Some((block, onward)) = path.last_mut() {
            if let Some(edge) = onward.find(|edge| !std::mem::replace(&mut visited[edge.to as usize], true)) {
                path.push((edge.to, edges.of(edge.to).iter()));
            } else {
                order.push(*block);
                path.pop();
            }
        }
    }
    order.reverse();
    order
}
