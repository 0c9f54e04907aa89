//! The scopes of a function, and the variables in each.

use super::{DeclarationId, Entry, Variables};
use crate::SourcePosition;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScopeKind {
    Function,
    Inlined { site: Option<SourcePosition> },
    Block,
}

#[derive(Debug)]
pub struct Scope {
    pub id: DeclarationId,
    pub kind: ScopeKind,
    /// The function or inlined call that it is a block of, or else itself.
    pub frame: usize,
    pub ranges: Vec<Range<u64>>,
    /// `None` where it has no code.
    pub entry: Option<u64>,
    variables: Vec<DeclarationId>,
}

impl Scope {
    pub fn contains(&self, address: u64) -> bool {
        self.ranges.iter().any(|range| range.contains(&address))
    }
}

/// The function itself comes first, and each scope after those that hold it.
pub type FunctionScopes = Vec<Scope>;

fn is_variable(entry: &Entry) -> bool {
    matches!(entry.tag, gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter)
        && !entry.has_attr(gimli::DW_AT_declaration)
}

impl Variables<'_> {
    /// `None` for a function that the linker dropped.
    pub fn scopes(&self, function: DeclarationId) -> Option<FunctionScopes> {
        let mut scopes = vec![self.scope(function, &self.entry(function)?, ScopeKind::Function, 0)];
        scopes[0].entry?;
        // `None` stands for a nested function or type, whose variables are its own.
        let mut open = vec![(0, Some(0))];
        for (id, entry) in self.descendants(function) {
            open.truncate(open.partition_point(|&(depth, _)| depth < entry.depth));
            let Some(&(_, Some(around))) = open.last() else { continue };
            let (kind, frame) = match entry.tag {
                gimli::DW_TAG_lexical_block => (ScopeKind::Block, scopes[around].frame),
                gimli::DW_TAG_inlined_subroutine => {
                    let number = |name| entry.attr(name).and_then(gimli::Attribute::udata_value);
                    let site = number(gimli::DW_AT_call_file).zip(number(gimli::DW_AT_call_line));
                    let site = site.and_then(|(file, line)| self.info.position(id.unit, file, line));
                    (ScopeKind::Inlined { site }, scopes.len())
                }
                gimli::DW_TAG_GNU_formal_parameter_pack => continue,
                _ => {
                    scopes[around].variables.extend(is_variable(&entry).then_some(id));
                    open.push((entry.depth, None));
                    continue;
                }
            };
            open.push((entry.depth, Some(scopes.len())));
            scopes.push(self.scope(id, &entry, kind, frame));
        }
        Some(scopes)
    }

    fn scope(&self, id: DeclarationId, entry: &Entry, kind: ScopeKind, frame: usize) -> Scope {
        let unit = self.info.entries_of(id.unit);
        let mut stated = unit.and_then(|unit| unit.die_ranges(entry).ok());
        let ranges = std::iter::from_fn(|| stated.as_mut()?.next().ok()?).map(|range| range.begin..range.end);
        let ranges: Vec<_> = ranges.filter(|range| self.info.is_live(range)).collect();
        let stated_entry = entry.attr_value(gimli::DW_AT_entry_pc).and_then(|value| unit?.attr_address(value).ok()?);
        let entry = stated_entry.filter(|at| self.info.code.contains(at)).or(ranges.first().map(|range| range.start));
        Scope { id, kind, frame, ranges, entry, variables: Vec::new() }
    }

    /// In order.
    pub fn arguments(&self, function: DeclarationId) -> Vec<DeclarationId> {
        let mut arguments = Vec::new();
        for (id, entry) in self.children(function) {
            match entry.tag {
                gimli::DW_TAG_formal_parameter => arguments.push(id),
                gimli::DW_TAG_GNU_formal_parameter_pack => arguments.extend(self.children(id).map(|(id, _)| id)),
                _ => {}
            }
        }
        arguments
    }

    /// The arguments and locals that code of `frame` at `address` can name. Of namesakes, the first hides the others.
    pub fn visible(&self, scopes: &[Scope], frame: usize, address: u64) -> Vec<(String, DeclarationId)> {
        let holds =
            |&(index, scope): &(usize, &Scope)| scope.frame == frame && (index == frame || scope.contains(address));
        let mut visible = Vec::new();
        for (_, scope) in scopes.iter().enumerate().rev().filter(holds) {
            visible.extend(scope.variables.iter().rev().copied());
            // A copy lists only what it has a place for, and no statics.
            let origin = self.linked(scope.id, gimli::DW_AT_abstract_origin);
            let listed = origin.into_iter().flat_map(|origin| self.children(origin));
            visible.extend(listed.filter(|(_, entry)| is_variable(entry)).map(|(id, _)| id));
        }
        visible.into_iter().filter_map(|id| Some((self.name(id)?, id))).collect()
    }

    /// Whether the compiler may have made one trip of a loop do the work of several, with nothing to show it. GCC marks
    /// each copy in a loop that it has unrolled, but cannot in one that it has vectorised.
    pub fn may_hide_passes(&self, scopes: &[Scope]) -> bool {
        let producer = self.root(scopes[0].id).and_then(|root| self.text(root, gimli::DW_AT_producer));
        if let Some(producer) = producer.filter(|producer| producer.starts_with("GNU ")) {
            return ["-O3", "-Ofast", "-ftree-vectorize"].iter().any(|flag| producer.contains(flag));
        }
        // Without optimisation, nearly every variable stays in one place.
        let stays = |&&id: &&DeclarationId| {
            self.attribute(id, gimli::DW_AT_location).is_some_and(|(_, place)| place.exprloc_value().is_some())
        };
        let variables = || scopes.iter().flat_map(|scope| &scope.variables);
        2 * variables().filter(stays).count() < variables().count()
    }

    /// GCC splits functions in two, and describes the second half, where it is inlined, as a call from the function's
    /// own heading.
    pub fn is_split_half(&self, copy: DeclarationId) -> bool {
        let same = |call, own| self.number(copy, call).is_some_and(|call| Some(call) == self.number(copy, own));
        same(gimli::DW_AT_call_line, gimli::DW_AT_decl_line) && same(gimli::DW_AT_call_column, gimli::DW_AT_decl_column)
    }
}
