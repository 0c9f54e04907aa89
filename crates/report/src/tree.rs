//! The call tree as text and as JSON. Neither recurses, since a tree can be as deep as a stack.

use crate::numbers::counted;
use crate::page::{Page, full_name, location_cell, warnings, weight_cell};
use crate::table::{Cell, Column, DIM, PLAIN, Table};
use crate::text::cut_name;
use serde_json::json;
use std::io::{self, Write};
use tallyprof_analysis::measure::{Amount, Measure};
use tallyprof_analysis::tree::{Node, Tree};
use tallyprof_profile::Profile;

const FOLD_KEY: &str = "↺ marks a function that recursion was folded into, and ↩ a call that went back up to one.";
/// The columns that the numbers and a name need, beside the indentation.
const RESERVED_WIDTH: usize = 56;
const MAX_LEVELS: usize = 48;

/// How much of a tree to show.
#[derive(Clone, Copy, Debug)]
pub struct Pruning {
    /// Leave out nodes below this share, from 0 to 1, of the tree's total.
    pub min_share: f64,
    pub max_depth: usize,
}

enum Line {
    Node(usize),
    /// Siblings that were pruned: how many, and their total.
    Rest(usize, Amount),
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
    let mut page = Page::with_heading(profile, Some(measure), None, width);
    let mut table = Table::new([
        Column::number("share"),
        Column::number("total"),
        Column::number("self"),
        Column::name(if callers { "function, then its callers" } else { "function" }).at_least(64),
        Column::path("where").optional(1),
    ]);
    let least = pruning.min_share * tree.roots.iter().map(|&root| tree.nodes[root].total_time.weight).sum::<f64>();
    let levels = (width.saturating_sub(RESERVED_WIDTH) / 2).clamp(4, MAX_LEVELS);
    let (mut has_folds, mut has_rest) = (false, false);
    // Each level holds the lines still to come, the next one last.
    let mut pending = vec![lines_of(tree, &tree.roots, least)];
    while let Some(siblings) = pending.last_mut() {
        let Some(line) = siblings.pop() else {
            pending.pop();
            continue;
        };
        let guides = guides(&pending, levels);
        match line {
            Line::Rest(count, total) => {
                has_rest = true;
                let label = Cell::new(counted(count as u64, "smaller one"), DIM).before(guides);
                table.row([
                    page.share(Some(measure), total),
                    weight_cell(Some(measure), total.weight),
                    Cell::default(),
                    label,
                ]);
            }
            Line::Node(index) => {
                let node = &tree.nodes[index];
                let function = &profile[node.function];
                has_folds |= node.recursive || !node.folds_to.is_empty();
                table.row([
                    page.share(Some(measure), node.total_time),
                    weight_cell(Some(measure), node.total_time.weight),
                    weight_cell(Some(measure).filter(|_| !callers), node.self_time.weight),
                    Cell::new(full_name(function), PLAIN).before(guides).after(marks(profile, tree, index)),
                    location_cell(profile, function),
                ]);
                if pending.len() < pruning.max_depth {
                    pending.push(lines_of(tree, &node.children, least));
                }
            }
        }
    }
    if table.is_empty() {
        page.paragraph(PLAIN, "No sample fell here; `tallyprof graph` shows the counted calls.");
    }
    page.table(&table);
    let keys = [has_folds.then_some(FOLD_KEY), has_rest.then_some("--all shows the smaller ones.")];
    page.finish(&keys.into_iter().flatten().collect::<Vec<_>>(), &warnings(profile))
}

/// The siblings to show, in reverse.
fn lines_of(tree: &Tree, siblings: &[usize], least: f64) -> Vec<Line> {
    let (shown, pruned) =
        siblings.split_at(siblings.partition_point(|&node| tree.nodes[node].total_time.weight >= least));
    let mut rest = Amount::default();
    pruned.iter().for_each(|&node| rest += tree.nodes[node].total_time);
    let rest = (rest.weight >= least && !pruned.is_empty()).then_some(Line::Rest(pruned.len(), rest));
    rest.into_iter().chain(shown.iter().rev().map(|&node| Line::Node(node))).collect()
}

/// The branches before a name. Past `levels`, they start again from the left, after the number of levels skipped.
fn guides(pending: &[Vec<Line>], levels: usize) -> String {
    let Some((own, above)) = pending[1..].split_last() else { return String::new() };
    let skipped = above.len() - above.len() % levels;
    let mut guides = if skipped > 0 { format!("+{skipped} ") } else { String::new() };
    guides.extend(above[skipped..].iter().map(|siblings| if siblings.is_empty() { "  " } else { "│ " }));
    guides + if own.is_empty() { "└ " } else { "├ " }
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
