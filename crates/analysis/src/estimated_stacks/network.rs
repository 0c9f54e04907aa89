//! The greatest flow through a network, by Dinic's method.

use std::collections::VecDeque;

pub struct Network {
    /// Where each edge leads, and the room left in it. An odd one is the way back along the one before.
    edges: Vec<(usize, f64)>,
    leaving: Vec<Vec<usize>>,
    /// So little room counts as none.
    dust: f64,
}

impl Network {
    pub fn new(nodes: usize, dust: f64) -> Self {
        Self { edges: Vec::new(), leaving: vec![Vec::new(); nodes], dust }
    }

    /// Gives the edge's number.
    pub fn add(&mut self, from: usize, to: usize, room: f64) -> usize {
        let edge = self.edges.len();
        self.edges.extend([(to, room), (from, 0.0)]);
        self.leaving[from].push(edge);
        self.leaving[to].push(edge + 1);
        edge
    }

    pub fn widen(&mut self, edge: usize, room: f64) {
        self.edges[edge].1 += room;
    }

    pub fn flow(&self, edge: usize) -> f64 {
        Some(self.edges[edge + 1].1).filter(|&flow| flow > self.dust).unwrap_or(0.0)
    }

    /// Adds as much flow as there is room for, and gives how much that was.
    pub fn fill(&mut self, source: usize, sink: usize) -> f64 {
        let mut added = 0.0;
        loop {
            let steps = self.steps_to(sink);
            let round = self.fill_shortest_ways(source, sink, &steps);
            if round == 0.0 {
                return added;
            }
            added += round;
        }
    }

    /// For each node, the fewest edges with room that lead to `sink`.
    fn steps_to(&self, sink: usize) -> Vec<Option<usize>> {
        let (mut steps, mut pending) = (vec![None; self.leaving.len()], VecDeque::from([(sink, 0)]));
        steps[sink] = Some(0);
        while let Some((node, step)) = pending.pop_front() {
            for &edge in &self.leaving[node] {
                let before = self.edges[edge].0;
                if steps[before].is_none() && self.edges[edge ^ 1].1 > self.dust {
                    steps[before] = Some(step + 1);
                    pending.push_back((before, step + 1));
                }
            }
        }
        steps
    }

    /// From each node that the source feeds, however far off. Giving each its turn saves a round for each distance.
    fn fill_shortest_ways(&mut self, source: usize, sink: usize, steps: &[Option<usize>]) -> f64 {
        let (mut tried, mut way, mut added) = (vec![0; self.leaving.len()], Vec::<usize>::new(), 0.0);
        loop {
            let node = way.last().map_or(source, |&edge| self.edges[edge].0);
            if node == sink {
                let flow = way.iter().map(|&edge| self.edges[edge].1).fold(f64::INFINITY, f64::min);
                for edge in way.drain(..) {
                    self.edges[edge].1 -= flow;
                    self.edges[edge ^ 1].1 += flow;
                }
                added += flow;
            } else if let Some(&edge) = self.leaving[node].get(tried[node]) {
                let (next, room) = self.edges[edge];
                let is_nearer = steps[next].is_some_and(|step| node == source || Some(step + 1) == steps[node]);
                if room > self.dust && is_nearer && next != source { way.push(edge) } else { tried[node] += 1 }
            } else if let Some(edge) = way.pop() {
                tried[self.edges[edge ^ 1].0] += 1;
            } else {
                return added;
            }
        }
    }
}

/// Takes away what only flows in a circle. Each of `flows` is from a node, to a node, and how much.
pub fn remove_cycles(nodes: usize, flows: &mut [(usize, usize, f64)]) {
    let mut leaving = vec![Vec::new(); nodes];
    flows.iter().enumerate().for_each(|(edge, &(from, ..))| leaving[from].push(edge));
    // For a node on `way`, the position of the edge that leaves it.
    let mut position: Vec<Option<usize>> = vec![None; nodes];
    for start in 0..nodes {
        let mut way: Vec<usize> = Vec::new();
        loop {
            let node = way.last().map_or(start, |&edge| flows[edge].1);
            if let Some(first) = position[node] {
                let least = way[first..].iter().map(|&edge| flows[edge].2).fold(f64::INFINITY, f64::min);
                for edge in way.drain(first..) {
                    flows[edge].2 -= least;
                    position[flows[edge].0] = None;
                }
            } else if let Some(&edge) = leaving[node].last() {
                if flows[edge].2 > 0.0 {
                    position[node] = Some(way.len());
                    way.push(edge);
                } else {
                    leaving[node].pop();
                }
            } else if let Some(edge) = way.pop() {
                // No circle goes through a node that has no edge left.
                position[flows[edge].0] = None;
                leaving[flows[edge].0].pop();
            } else {
                break;
            }
        }
    }
}
