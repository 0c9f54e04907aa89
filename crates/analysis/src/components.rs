//! The strongly connected components of a graph, by Tarjan's method.

/// Groups of nodes that all reach each other, each after every group that it reaches.
///
/// Nodes and successors are searched in the order given, and a group lists its members as they were met.
pub fn components(successors: &[Vec<usize>]) -> Vec<Vec<usize>> {
    const UNSEEN: usize = usize::MAX;
    const GROUPED: usize = usize::MAX - 1;
    // For a node on `open`: the lowest position there that it is known to reach.
    let mut reach = vec![UNSEEN; successors.len()];
    let (mut groups, mut open) = (Vec::new(), Vec::new());
    for root in 0..successors.len() {
        if reach[root] != UNSEEN {
            continue;
        }
        reach[root] = 0;
        open.push(root);
        let mut path = vec![(root, 0, successors[root].iter())];
        while let Some((node, position, rest)) = path.last_mut() {
            let (node, position) = (*node, *position);
            match rest.next() {
                Some(&next) if reach[next] == UNSEEN => {
                    reach[next] = open.len();
                    path.push((next, open.len(), successors[next].iter()));
                    open.push(next);
                }
                Some(&next) => reach[node] = reach[node].min(reach[next]),
                None if reach[node] == position => {
                    path.pop();
                    let group = open.split_off(position);
                    group.iter().for_each(|&member| reach[member] = GROUPED);
                    groups.push(group);
                }
                None => {
                    path.pop();
                    if let Some(&(parent, ..)) = path.last() {
                        reach[parent] = reach[parent].min(reach[node]);
                    }
                }
            }
        }
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callees_come_first_and_rings_are_grouped() {
        let graph = [vec![1, 4], vec![2], vec![3, 1], vec![3], vec![2, 5], vec![4], vec![0]];
        assert_eq!(components(&graph), [vec![3], vec![1, 2], vec![4, 5], vec![0], vec![6]]);
    }

    #[test]
    fn a_long_ring_needs_no_deep_stack() {
        let ring: Vec<_> = (0..200_000).map(|node| vec![(node + 1) % 200_000]).collect();
        assert_eq!(components(&ring).len(), 1);
    }
}
