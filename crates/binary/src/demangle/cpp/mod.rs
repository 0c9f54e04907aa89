//! C++ symbols, after the grammar in the Itanium C++ ABI. Names are spelled as `c++filt --no-verbose` spells them.

mod expressions;
mod names;
mod print;
mod types;

use std::rc::Rc;

const NESTING_LIMIT: usize = 256;
/// Dropping a tree recurses too, and back-references let it grow deeper than the parser ever was.
const LONGEST_SYMBOL: usize = 1 << 14;

type Tree = Rc<Node>;

enum Node {
    /// An identifier.
    Name(String),
    /// Any other fixed text.
    Text(String),
    /// Its parts, with nothing between them.
    Joined(Vec<Tree>),
    /// Its parts, with commas between them.
    List(Vec<Tree>),
    Scoped(Tree, Tree),
    Template(Tree, Vec<Tree>),
    /// A constructor, destructor or conversion, whose symbol has no return type.
    Special(Tree),
    /// Stands for a template argument of the function being printed.
    Parameter(usize),
    Pack(Vec<Tree>),
    Expansion(Tree),
    PackSize(Tree),
    /// A lambda's parameters, in which template parameters are `auto`.
    Lambda(Tree),
    Qualified(Tree, String),
    /// With `*`, `&` or `&&`.
    Pointer(Tree, &'static str),
    Member {
        class: Tree,
        member: Tree,
    },
    Array {
        element: Tree,
        length: Tree,
    },
    /// A function's type, or with a name the function itself.
    Function {
        name: Option<Tree>,
        result: Option<Tree>,
        parameters: Tree,
        suffix: Tree,
    },
    /// Part of an expression, which is bracketed unless it is a plain name.
    Operand(Tree),
}

fn text(text: impl Into<String>) -> Tree {
    Rc::new(Node::Text(text.into()))
}

fn joined<const N: usize>(parts: [Tree; N]) -> Tree {
    Rc::new(Node::Joined(parts.into()))
}

fn between(before: &str, inner: Tree, after: &str) -> Tree {
    joined([text(before), inner, text(after)])
}

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// Without the return types that the symbols of templates state.
    Plain,
    /// With them, and with the one kind of parameter that binutils 2.40 gets wrong.
    Binutils,
}

/// `symbol` has no clone suffix.
pub fn demangle(symbol: &str, style: Style) -> Option<String> {
    let rest = symbol.strip_prefix("_Z").filter(|rest| rest.len() <= LONGEST_SYMBOL)?;
    let parse = |old_scopes| {
        let mut parser = Parser { rest, old_scopes, ..Parser::default() };
        parser.encoding(style == Style::Binutils).filter(|_| parser.rest.is_empty())
    };
    print::print(&parse(false).or_else(|| parse(true))?, style)
}

#[derive(Default)]
struct Parser<'a> {
    rest: &'a str,
    substitutions: Vec<Tree>,
    /// What a constructor or destructor that comes next is called.
    last_name: &'a str,
    depth: usize,
    /// GCC once wrote the scope of an unresolved name as a type. Only a failure tells the two forms apart.
    old_scopes: bool,
    in_conversion: bool,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> Option<u8> {
        self.rest.bytes().next()
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, prefix: &str) -> Option<()> {
        self.eat(prefix).then_some(())
    }

    fn take(&mut self, length: usize) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_at_checked(length)?;
        self.rest = rest;
        Some(taken)
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a str {
        let length = self.rest.bytes().take_while(|&byte| byte.is_ascii() && wanted(byte)).count();
        self.take(length).unwrap_or_default()
    }

    fn digits(&mut self) -> &'a str {
        self.take_while(|byte| byte.is_ascii_digit())
    }

    /// `_` is 0, `0_` is 1, and so on.
    fn index(&mut self, radix: u32) -> Option<usize> {
        let digits = self.take_while(|byte| !byte.is_ascii_lowercase() && char::from(byte).is_digit(radix));
        self.expect("_")?;
        if digits.is_empty() { Some(0) } else { Some(u32::from_str_radix(digits, radix).ok()? as usize + 1) }
    }

    /// The value beside the first code that comes next.
    fn choose<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(code, _)| self.eat(code)).map(|choice| choice.1)
    }

    fn until(&mut self, end: &str, item: fn(&mut Self) -> Option<Tree>) -> Option<Vec<Tree>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            items.push(item(self)?);
        }
        Some(items)
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.depth += 1;
        let parsed = if self.depth > NESTING_LIMIT { None } else { parse(self) };
        self.depth -= 1;
        parsed
    }

    fn remember(&mut self, tree: Tree) -> Tree {
        self.substitutions.push(tree.clone());
        tree
    }
}
