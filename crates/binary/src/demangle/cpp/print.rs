//! A tree as text. A type has a part before the place of a declared name and a part after it, as in `int (*` `)[3]`.

use super::names::arguments_of;
use super::{NESTING_LIMIT, Node, Style, Tree};
use crate::demangle::LONGEST_NAME;
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// Nodes that print nothing cost time too.
const MOST_STEPS: usize = 4 * LONGEST_NAME;

/// The template arguments of the functions being printed, innermost first.
struct Frame<'a> {
    arguments: &'a [Tree],
    outer: Scope<'a>,
}

type Scope<'a> = Option<Rc<Frame<'a>>>;

#[derive(Default)]
struct Printer<'a> {
    out: String,
    depth: usize,
    steps: usize,
    /// Which element of each pack the current expansion has reached.
    element: Option<usize>,
    in_lambda: bool,
    /// The length of the output when a comma was last taken back.
    retracted_at: Option<usize>,
    /// binutils reads a reference to a template parameter in the scope where it first met that parameter.
    first_scopes: Option<FxHashMap<*const Node, Scope<'a>>>,
}

pub fn print(tree: &Tree, style: Style) -> Option<String> {
    let first_scopes = (style == Style::Binutils).then(FxHashMap::default);
    let mut printer = Printer { first_scopes, ..Printer::default() };
    printer.whole(tree, &None)?;
    Some(printer.out)
}

impl<'a> Printer<'a> {
    fn nested<T>(&mut self, print: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        (self.depth, self.steps) = (self.depth + 1, self.steps + 1);
        let within_limits = self.depth <= NESTING_LIMIT && self.steps <= MOST_STEPS && self.out.len() <= LONGEST_NAME;
        let result = if within_limits { print(self) } else { None };
        self.depth -= 1;
        result
    }

    fn put(&mut self, text: &str) -> Option<()> {
        self.out.push_str(text);
        Some(())
    }

    fn whole(&mut self, node: &'a Node, scope: &Scope<'a>) -> Option<()> {
        self.before(node, scope)?;
        let (node, scope) = self.resolved(node, scope)?;
        if let Node::Function { name: None, result: Some(result), .. } = node
            && !self.surrounds(result, &scope)?
        {
            self.put(" ");
        }
        self.after(node, &scope)
    }

    /// What a template parameter stands for, with the scope in which to read that.
    fn resolved(&self, mut node: &'a Node, scope: &Scope<'a>) -> Option<(&'a Node, Scope<'a>)> {
        let mut scope = scope.clone();
        while let (&Node::Parameter(index), false) = (node, self.in_lambda) {
            let frame = scope?;
            (node, scope) = (frame.arguments.get(index)?, frame.outer.clone());
            if let (Node::Pack(elements), Some(element)) = (node, self.element) {
                node = elements.get(element)?;
            }
        }
        Some((node, scope))
    }

    /// What a pointer or reference leads to, and its sign. A reference to a reference is one reference.
    fn target(
        &mut self,
        inner: &'a Node,
        sign: &'static str,
        scope: &Scope<'a>,
    ) -> Option<(&'a Node, Scope<'a>, &'static str)> {
        let is_affected = sign != "*" && !self.in_lambda && matches!(inner, Node::Parameter(_));
        let first_scopes = self.first_scopes.as_mut().filter(|_| is_affected);
        let scope = first_scopes.map_or(scope, |scopes| scopes.entry(inner).or_insert_with(|| scope.clone())).clone();
        Some(match self.resolved(inner, &scope)? {
            (Node::Pointer(inner, other), scope) if sign != "*" && *other != "*" => (inner, scope, sign.min(other)),
            _ => (inner, scope, sign),
        })
    }

    /// The function or array that a type is, under any qualifiers. Pointers to those need brackets.
    fn bracketed(&mut self, node: &'a Node, scope: &Scope<'a>) -> Option<Option<&'a Node>> {
        self.nested(|printer| match printer.resolved(node, scope)? {
            (Node::Qualified(inner, _), scope) => printer.bracketed(inner, &scope),
            (node, _) => Some(matches!(node, Node::Function { .. } | Node::Array { .. }).then_some(node)),
        })
    }

    /// Whether a type has a part after the name.
    fn surrounds(&mut self, node: &'a Node, scope: &Scope<'a>) -> Option<bool> {
        self.nested(|printer| match printer.resolved(node, scope)? {
            (Node::Qualified(inner, _) | Node::Pointer(inner, _) | Node::Member { member: inner, .. }, scope) => {
                printer.surrounds(inner, &scope)
            }
            (node, _) => Some(matches!(node, Node::Function { .. } | Node::Array { .. })),
        })
    }

    fn before(&mut self, node: &'a Node, scope: &Scope<'a>) -> Option<()> {
        let (node, scope) = self.resolved(node, scope)?;
        self.nested(|printer| printer.before_resolved(node, &scope))
    }

    fn before_resolved(&mut self, node: &'a Node, scope: &Scope<'a>) -> Option<()> {
        match node {
            Node::Name(text) | Node::Text(text) => self.put(text),
            Node::Joined(parts) => parts.iter().try_for_each(|part| self.whole(part, scope)),
            Node::List(items) | Node::Pack(items) => self.list(items, scope),
            Node::Special(name) => self.whole(name, scope),
            Node::Scoped(outer, name) => {
                self.whole(outer, scope)?;
                self.put("::");
                self.whole(name, scope)
            }
            Node::Template(name, arguments) => self.template(name, arguments, scope),
            Node::Parameter(index) => self.put(&format!("auto:{}", index + 1)),
            Node::Expansion(pattern) => self.expansion(pattern, scope),
            Node::PackSize(pack) => {
                let size = self.pack_size(pack, scope)?;
                self.put(&size.unwrap_or(0).to_string())
            }
            Node::Lambda(parameters) => {
                let outer = std::mem::replace(&mut self.in_lambda, true);
                self.whole(parameters, scope).map(|()| self.in_lambda = outer)
            }
            Node::Operand(inner) => self.operand(inner, scope),
            Node::Qualified(inner, qualifiers) => {
                self.before(inner, scope)?;
                if self.out.ends_with(qualifiers) { Some(()) } else { self.put(qualifiers) }
            }
            Node::Pointer(inner, sign) => {
                let (inner, scope, sign) = self.target(inner, sign, scope)?;
                self.open(inner, &scope, "")?;
                self.put(sign)
            }
            Node::Member { class, member } => {
                self.open(member, scope, " ")?;
                self.whole(class, scope)?;
                self.put("::*")
            }
            Node::Array { element, .. } => self.before(element, scope),
            Node::Function { name: None, result, .. } => {
                result.iter().try_for_each(|result| self.before(result, scope))
            }
            Node::Function { name: Some(name), result, parameters, suffix } => {
                let frame = arguments_of(name).map(|arguments| Rc::new(Frame { arguments, outer: scope.clone() }));
                let inner = frame.or(scope.clone());
                if let Some(result) = result {
                    self.before(result, &inner)?;
                    self.surrounds(result, &inner)?.then_some(()).or_else(|| self.put(" "));
                }
                // Only the target of a conversion refers to the function's own arguments.
                let is_conversion =
                    |name: &Node| matches!(name, Node::Scoped(_, last) if matches!(**last, Node::Special(_)));
                let converts = matches!(&**name, Node::Template(name, _) if is_conversion(name));
                self.whole(name, if converts && scope.is_none() { &inner } else { scope })?;
                self.signature(parameters, suffix, result, &inner)
            }
        }
    }

    /// The part of a pointer's target that comes before the pointer's sign.
    fn open(&mut self, target: &'a Node, scope: &Scope<'a>, otherwise: &str) -> Option<()> {
        self.before(target, scope)?;
        match self.bracketed(target, scope)? {
            Some(Node::Function { result: Some(result), .. }) if self.surrounds(result, scope) == Some(true) => {
                self.put("(")
            }
            Some(_) => self.put(" ("),
            None => self.put(otherwise),
        }
    }

    fn after(&mut self, node: &'a Node, scope: &Scope<'a>) -> Option<()> {
        let close = |printer: &mut Self, target: &'a Node, scope: &Scope<'a>| {
            printer.bracketed(target, scope)?.and_then(|_| printer.put(")"));
            printer.after(target, scope)
        };
        self.nested(|printer| match printer.resolved(node, scope)? {
            (Node::Qualified(inner, _), scope) => printer.after(inner, &scope),
            (Node::Member { member, .. }, scope) => close(printer, member, &scope),
            (Node::Pointer(inner, sign), scope) => {
                let (inner, scope, _) = printer.target(inner, sign, &scope)?;
                close(printer, inner, &scope)
            }
            (Node::Array { element, length }, scope) => {
                printer.put(if printer.out.ends_with(']') { "[" } else { " [" });
                printer.whole(length, &scope)?;
                printer.put("]");
                printer.after(element, &scope)
            }
            (Node::Function { name: None, result, parameters, suffix }, scope) => {
                printer.signature(parameters, suffix, result, &scope)
            }
            _ => Some(()),
        })
    }

    fn signature(
        &mut self,
        parameters: &'a Node,
        suffix: &'a Node,
        result: &'a Option<Tree>,
        scope: &Scope<'a>,
    ) -> Option<()> {
        self.put("(");
        self.whole(parameters, scope)?;
        self.put(")");
        self.whole(suffix, scope)?;
        result.iter().try_for_each(|result| self.after(result, scope))
    }

    fn template(&mut self, name: &'a Node, arguments: &'a [Tree], scope: &Scope<'a>) -> Option<()> {
        self.whole(name, scope)?;
        self.put(if self.out.ends_with('<') { " <" } else { "<" });
        self.list(arguments, scope)?;
        // c++filt leaves the space out after an empty pack.
        let spaced = self.out.ends_with('>') && self.retracted_at != Some(self.out.len());
        self.put(if spaced { " >" } else { ">" })
    }

    /// Empty packs at the end leave no commas.
    fn list(&mut self, items: &'a [Tree], scope: &Scope<'a>) -> Option<()> {
        let mut end = self.out.len();
        for (index, item) in items.iter().enumerate() {
            self.put(if index > 0 { ", " } else { "" });
            let start = self.out.len();
            self.whole(item, scope)?;
            end = if self.out.len() > start { self.out.len() } else { end };
        }
        if end < self.out.len() {
            self.out.truncate(end);
            self.retracted_at = Some(end);
        }
        Some(())
    }

    fn operand(&mut self, node: &'a Node, scope: &Scope<'a>) -> Option<()> {
        let is_braced = matches!(node, Node::Joined(parts) if matches!(parts.last().map(|last| &**last), Some(Node::Text(end)) if end == "}"));
        let is_plain = is_braced || matches!(node, Node::Name(_) | Node::Scoped(..));
        self.put(if is_plain { "" } else { "(" });
        self.whole(node, scope)?;
        self.put(if is_plain { "" } else { ")" })
    }

    fn expansion(&mut self, pattern: &'a Node, scope: &Scope<'a>) -> Option<()> {
        let Some(size) = self.pack_size(pattern, scope)? else {
            self.operand(pattern, scope)?;
            return self.put("...");
        };
        let outer = self.element;
        for element in 0..size {
            self.put(if element > 0 { ", " } else { "" });
            self.element = Some(element);
            self.whole(pattern, scope)?;
        }
        self.element = outer;
        Some(())
    }

    /// Of the first pack that a pattern mentions, outside any expansion of its own.
    fn pack_size(&mut self, node: &Node, scope: &Scope) -> Option<Option<usize>> {
        let parts: Vec<&Tree> = match node {
            Node::Parameter(index) if !self.in_lambda => {
                let argument = scope.as_ref().and_then(|frame| frame.arguments.get(*index));
                return Some(
                    argument
                        .and_then(|argument| if let Node::Pack(all) = &**argument { Some(all.len()) } else { None }),
                );
            }
            Node::Joined(parts) | Node::List(parts) | Node::Pack(parts) => parts.iter().collect(),
            Node::Template(name, arguments) => [name].into_iter().chain(arguments).collect(),
            Node::Scoped(a, b) | Node::Member { class: a, member: b } | Node::Array { length: a, element: b } => {
                vec![a, b]
            }
            Node::Qualified(inner, _) | Node::Pointer(inner, _) | Node::Operand(inner) | Node::PackSize(inner) => {
                vec![inner]
            }
            Node::Function { name, result, parameters, .. } => name.iter().chain(result).chain([parameters]).collect(),
            _ => Vec::new(),
        };
        for part in parts {
            if let Some(size) = self.nested(|printer| printer.pack_size(part, scope))? {
                return Some(Some(size));
            }
        }
        Some(None)
    }
}
