//! The call tree as text and as JSON. Neither recurses, since a tree can be as deep as a stack.

use crate::numbers::counted;
use crate::page::{Page, full_name, location_cell, place_of, warnings, weight_cell};
use crate::table::{Cell, Column, DIM, PLAIN, Table};
use crate::text::cut_name;
use serde_json::json;
use std::io::{self, Write};
use tallyprof_analysis::measure::{Amount, Measure};
use tallyprof_analysis::system::system_functions;
use tallyprof_analysis::tree::{Node, Tree};
use tallyprof_profile::{Count, Profile};

const FOLD_KEY: &str = "↺ marks a function that recursion was folded into, and ↩ a call that went back up to one.";
const CHAIN_KEY: &str = "↳ marks the only child of the line above.";
const PRUNED_KEY: &str = "--all also shows the small nodes and the start-up code.";
/// The columns that the numbers and a name need, beside the indentation.
const RESERVED_WIDTH: usize = 52;
const MAX_LEVELS: usize = 48;
/// In a tree that is deeper than this, a chain of only children is not indented at every step.
const SHALLOW: usize = 8;

/// How much of a tree to show.
#[derive(Clone, Copy, Debug)]
pub struct Pruning {
    /// Leave out nodes below this share, from 0 to 1, of the tree's total.
    pub min_share: f64,
    pub max_depth: usize,
    /// Leave out the frames that lead to `main`.
    pub skip_start_up: bool,
}

#[derive(Clone, Copy)]
enum Item {
    Node(usize),
    /// Siblings that were pruned: how many, and their total.
    Rest(usize, Amount),
}

#[derive(Clone, Copy)]
struct Line {
    item: Item,
    depth: usize,
    is_last: bool,
    is_only: bool,
}

/// In a tree of `callers`, self time is only where stacks begin, so it is not shown.
pub fn text(
    profile: &Profile,
    measure: &Measure,
    tree: &Tree,
    callers: bool,
    pruning: Pruning,
    width: usize,
) -> String {
    let mut page = Page::with_heading(profile, Some(measure), Count::Unknown, width);
    let mut table = Table::new([
        Column::number("share"),
        Column::number("total"),
        Column::number("self"),
        Column::name(if callers { "function, then its callers" } else { "function" }).at_least(64),
        Column::path("where").optional(1),
    ]);
    let lines = shown_lines(profile, tree, pruning);
    let mut guides = Guides {
        levels: (width.saturating_sub(RESERVED_WIDTH) / 2).clamp(4, MAX_LEVELS),
        joins_chains: lines.iter().any(|line| line.depth > SHALLOW),
        ..Guides::default()
    };
    let (mut has_folds, mut nodes_shown) = (false, 0);
    for line in &lines {
        let (total, own, label, location) = match line.item {
            Item::Rest(count, total) => {
                (total, 0.0, Cell::new(counted(count as u64, "smaller one"), DIM), Cell::default())
            }
            Item::Node(index) => {
                let node = &tree.nodes[index];
                let function = &profile[node.function];
                has_folds |= node.recursive || !node.folds_to.is_empty();
                nodes_shown += 1;
                let label = Cell::new(full_name(function), PLAIN)
                    .defined_at(place_of(profile, function))
                    .after(marks(profile, tree, index));
                (node.total_time, node.self_time.weight, label, location_cell(profile, function))
            }
        };
        table.row([
            page.share(Some(measure), total),
            weight_cell(Some(measure), total.weight),
            weight_cell(Some(measure).filter(|_| !callers), own),
            label.before(guides.next(line)),
            location,
        ]);
    }
    if table.is_empty() {
        page.paragraph(PLAIN, "No sample fell here; `tallyprof graph` shows the counted calls.");
    }
    page.table(&table);
    let is_pruned = pruning.min_share > 0.0 && nodes_shown < tree.nodes.len();
    let keys = [has_folds.then_some(FOLD_KEY), guides.has_chain.then_some(CHAIN_KEY), is_pruned.then_some(PRUNED_KEY)];
    page.finish(&keys.into_iter().flatten().collect::<Vec<_>>(), &warnings(profile))
}

fn shown_lines(profile: &Profile, tree: &Tree, pruning: Pruning) -> Vec<Line> {
    let least = pruning.min_share * tree.roots.iter().map(|&root| tree.nodes[root].total_time.weight).sum::<f64>();
    let mut pending = lines_of(tree, &tree.roots, least, 0);
    if pruning.skip_start_up {
        let system = system_functions(profile);
        for line in &mut pending {
            if let Item::Node(root) = &mut line.item {
                *root = past_start_up(profile, tree, &system, *root, least);
            }
        }
    }
    let mut lines = Vec::new();
    while let Some(line) = pending.pop() {
        if let (Item::Node(index), true) = (line.item, line.depth + 1 < pruning.max_depth) {
            pending.extend(lines_of(tree, &tree.nodes[index].children, least, line.depth + 1));
        }
        lines.push(line);
    }
    lines
}

/// Goes down through library code that only passes its time on, to the user's first function.
fn past_start_up(profile: &Profile, tree: &Tree, system: &[bool], root: usize, least: f64) -> usize {
    let function = |node: usize| &profile[tree.nodes[node].function];
    let mut node = root;
    while let Some(&child) = tree.nodes[node].children.first() {
        // Rust's own `main` is called by one that the compiler writes.
        let is_start_up =
            system[tree.nodes[node].function.index()] || function(child).name.starts_with("std::rt::lang_start");
        if !is_start_up || tree.nodes[root].total_time.weight - tree.nodes[child].total_time.weight >= least {
            break;
        }
        node = child;
    }
    if system[tree.nodes[node].function.index()] && tree.nodes[node].children.is_empty() { root } else { node }
}

/// The siblings to show, in reverse.
fn lines_of(tree: &Tree, siblings: &[usize], least: f64, depth: usize) -> Vec<Line> {
    let (shown, pruned) =
        siblings.split_at(siblings.partition_point(|&node| tree.nodes[node].total_time.weight >= least));
    let mut rest = Amount::default();
    pruned.iter().for_each(|&node| rest += tree.nodes[node].total_time);
    let rest = (rest.weight >= least && !pruned.is_empty()).then_some(Item::Rest(pruned.len(), rest));
    let is_only = shown.len() == 1 && rest.is_none();
    let items = rest.into_iter().chain(shown.iter().rev().map(|&node| Item::Node(node)));
    items.enumerate().map(|(at, item)| Line { item, depth, is_last: at == 0, is_only }).collect()
}

/// Draws the branches before each name.
#[derive(Default)]
struct Guides {
    /// Past this many, the branches start again from the left, after the number that were skipped.
    levels: usize,
    joins_chains: bool,
    has_chain: bool,
    /// For each line on the path to the last one: the columns of branches that it used, and whether it was in a chain.
    path: Vec<(usize, bool)>,
    /// For each column, whether more siblings follow.
    continues: Vec<bool>,
}

impl Guides {
    fn next(&mut self, line: &Line) -> String {
        self.path.truncate(line.depth);
        let Some(&(parent_columns, parent_is_chained)) = self.path.last() else {
            self.path.push((0, false));
            return String::new();
        };
        let is_chained = self.joins_chains && line.is_only;
        let column = parent_columns - usize::from(is_chained && parent_is_chained);
        self.has_chain |= is_chained;
        self.path.push((column + 1, is_chained));
        self.continues.truncate(column);
        let skipped = column - column % self.levels;
        let mut guides = if skipped > 0 { format!("+{skipped} ") } else { String::new() };
        guides.extend(self.continues[skipped..].iter().map(|&continues| if continues { "│ " } else { "  " }));
        self.continues.push(!line.is_last);
        guides
            + match (is_chained, line.is_last) {
                (true, _) => "↳ ",
                (false, true) => "└ ",
                (false, false) => "├ ",
            }
    }
}

fn marks(profile: &Profile, tree: &Tree, index: usize) -> String {
    let node = &tree.nodes[index];
    let mut marks = String::from(if node.inlined { " (inlined)" } else { "" });
    marks += if node.recursive { " ↺" } else { "" };
    let mut targets = node.folds_to.iter().filter(|&&target| target != index);
    if let Some(&target) = targets.next() {
        marks += &format!(" ↩ {}", cut_name(&profile[tree.nodes[target].function].name, 20));
        marks += if targets.next().is_some() { ", …" } else { "" };
    }
    marks
}

pub fn write_json(out: &mut dyn Write, profile: &Profile, measure: &Measure, tree: &Tree) -> io::Result<()> {
    write!(out, r#"{{"unit":"{}","warnings":{},"roots":["#, measure.unit.name(), json!(warnings(profile)))?;
    let mut pending = vec![tree.roots.iter().enumerate()];
    while let Some(siblings) = pending.last_mut() {
        match siblings.next() {
            Some((at, &index)) => {
                out.write_all(if at > 0 { b"," } else { b"" })?;
                open_node(out, profile, tree, &tree.nodes[index])?;
                pending.push(tree.nodes[index].children.iter().enumerate());
            }
            None => {
                out.write_all(b"]}")?;
                pending.pop();
            }
        }
    }
    writeln!(out)
}

fn open_node(out: &mut dyn Write, profile: &Profile, tree: &Tree, node: &Node) -> io::Result<()> {
    let folds_to: Vec<&str> = node.folds_to.iter().map(|&target| &*profile[tree.nodes[target].function].name).collect();
    write!(
        out,
        r#"{{"name":{},"self":{},"total":{},"inlined":{},"recursive":{},"folds_to":{},"children":["#,
        json!(profile[node.function].name),
        json!(node.self_time.weight),
        json!(node.total_time.weight),
        node.inlined,
        node.recursive,
        json!(folds_to),
    )
}
