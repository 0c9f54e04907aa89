//! Expressions, which appear in template arguments and in `decltype`.

use super::{Node, Parser, Tree, between, joined, text};
use std::rc::Rc;

/// Each with its number of operands, or 0 where its expression has a form of its own.
#[rustfmt::skip]
pub const OPERATORS: &[(&str, (&str, u8))] = &[
    ("nw", ("new", 0)), ("na", ("new[]", 0)), ("dl", ("delete ", 1)), ("da", ("delete[] ", 1)),
    ("aw", ("co_await ", 1)), ("ps", ("+", 1)), ("ng", ("-", 1)), ("ad", ("&", 1)), ("de", ("*", 1)), ("co", ("~", 1)),
    ("nt", ("!", 1)), ("pp", ("++", 1)), ("mm", ("--", 1)), ("sz", ("sizeof ", 1)), ("az", ("alignof ", 1)),
    ("tw", ("throw ", 1)), ("pl", ("+", 2)), ("mi", ("-", 2)), ("ml", ("*", 2)), ("dv", ("/", 2)), ("rm", ("%", 2)),
    ("an", ("&", 2)), ("or", ("|", 2)), ("eo", ("^", 2)), ("aS", ("=", 2)), ("pL", ("+=", 2)), ("mI", ("-=", 2)),
    ("mL", ("*=", 2)), ("dV", ("/=", 2)), ("rM", ("%=", 2)), ("aN", ("&=", 2)), ("oR", ("|=", 2)), ("eO", ("^=", 2)),
    ("ls", ("<<", 2)), ("rs", (">>", 2)), ("lS", ("<<=", 2)), ("rS", (">>=", 2)), ("eq", ("==", 2)), ("ne", ("!=", 2)),
    ("lt", ("<", 2)), ("gt", (">", 2)), ("le", ("<=", 2)), ("ge", (">=", 2)), ("ss", ("<=>", 2)), ("aa", ("&&", 2)),
    ("oo", ("||", 2)), ("cm", (",", 2)), ("pm", ("->*", 2)), ("pt", ("->", 2)), ("dt", (".", 2)), ("ds", (".*", 2)),
    ("cl", ("()", 0)), ("ix", ("[]", 0)), ("qu", ("?", 0)),
];
const CASTS: [(&str, &str); 4] =
    [("sc", "static_cast<"), ("dc", "dynamic_cast<"), ("cc", "const_cast<"), ("rc", "reinterpret_cast<")];
const INTEGER_SUFFIXES: [(&str, &str); 6] = [("i", ""), ("j", "u"), ("l", "l"), ("m", "ul"), ("x", "ll"), ("y", "ull")];

fn operand(tree: Tree) -> Tree {
    Rc::new(Node::Operand(tree))
}

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Option<Tree> {
        self.nested(|parser| match parser.peek()? {
            b'L' if parser.eat("L") => parser.literal().filter(|_| parser.eat("E")),
            b'T' => parser.template_parameter(),
            b'0'..=b'9' => parser.unresolved_name(None),
            _ => parser.compound(),
        })
    }

    fn operand(&mut self) -> Option<Tree> {
        self.expression().map(operand)
    }

    fn list(&mut self, end: &str) -> Option<Tree> {
        Some(Rc::new(Node::List(self.until(end, Self::expression)?)))
    }

    fn compound(&mut self) -> Option<Tree> {
        if let Some(cast) = self.choose(&CASTS) {
            return Some(joined([text(cast), self.any_type()?, between(">(", self.expression()?, ")")]));
        }
        if self.rest.starts_with("on") || self.rest.starts_with("dn") {
            return self.unresolved_name(None);
        }
        Some(match self.take(2)? {
            "fp" if self.eat("T") => Rc::new(Node::Name("this".into())),
            "fp" => self.function_parameter()?,
            "fL" if !self.digits().is_empty() => self.expect("p").and_then(|()| self.function_parameter())?,
            fold @ ("fl" | "fr" | "fL" | "fR") => {
                let ((sign, _), pack) = (self.choose(OPERATORS)?, self.operand()?);
                match fold {
                    "fl" => between(&format!("(...{sign}"), pack, ")"),
                    "fr" => between("(", pack, &format!("{sign}...)")),
                    _ => joined([between("(", pack, &format!("{sign}...{sign}")), self.operand()?, text(")")]),
                }
            }
            "sr" => {
                let is_list = !self.old_scopes && self.peek()?.is_ascii_digit();
                let scope = if is_list { self.scopes(false)? } else { self.any_type()? };
                self.unresolved_name(Some(scope))?
            }
            "gs" => joined([text("::"), self.expression()?]),
            "sp" => Rc::new(Node::Expansion(self.expression()?)),
            "sZ" => Rc::new(Node::PackSize(self.expression()?)),
            "sP" => text(self.until("E", Self::template_argument)?.len().to_string()),
            "st" => between("sizeof (", self.any_type()?, ")"),
            "at" => between("alignof (", self.any_type()?, ")"),
            "ti" => between("typeid (", self.any_type()?, ")"),
            "te" => between("typeid (", self.expression()?, ")"),
            "nx" => between("noexcept (", self.expression()?, ")"),
            "tr" => text("throw"),
            "il" => between("{", self.list("E")?, "}"),
            "tl" => joined([self.any_type()?, between("{", self.list("E")?, "}")]),
            "cv" => {
                let target = between("(", self.any_type()?, ")");
                joined([target, operand(if self.eat("_") { self.list("E")? } else { self.expression()? })])
            }
            "cl" => {
                let callee = self.expression()?;
                let name = if let Node::Function { name, .. } = &*callee { name.clone() } else { None };
                joined([operand(name.unwrap_or(callee)), operand(self.list("E")?)])
            }
            "ix" => joined([self.operand()?, between("[", self.expression()?, "]")]),
            "qu" => joined([self.operand()?, text("?"), self.operand()?, text(" : "), self.operand()?]),
            "nw" | "na" => self.new_expression()?,
            "pp" if !self.eat("_") => joined([self.operand()?, text("++")]),
            "mm" if !self.eat("_") => joined([self.operand()?, text("--")]),
            "ad" => {
                let target = self.expression()?;
                let member = match &*target {
                    Node::Function { name: Some(name), suffix, .. } if matches!(**name, Node::Scoped(..)) => {
                        matches!(&**suffix, Node::Text(qualifiers) if qualifiers.is_empty()).then(|| name.clone())
                    }
                    _ => None,
                };
                joined([text("&"), operand(member.unwrap_or(target))])
            }
            code => match OPERATORS.iter().find(|operator| operator.0 == code)?.1 {
                (sign, 1) => joined([text(sign), self.operand()?]),
                (">", _) => between("(", joined([self.operand()?, text(">"), self.operand()?]), ")"),
                (sign, _) => joined([self.operand()?, text(sign), self.operand()?]),
            },
        })
    }

    fn function_parameter(&mut self) -> Option<Tree> {
        self.qualifiers();
        Some(Rc::new(Node::Name(format!("{{parm#{}}}", self.index(10)? + 1))))
    }

    fn unresolved_name(&mut self, scope: Option<Tree>) -> Option<Tree> {
        self.eat("on");
        let name = match self.eat("dn") {
            true if self.peek()?.is_ascii_digit() => joined([text("~"), self.source_name()?]),
            true => joined([text("~"), self.any_type()?]),
            false => self.unqualified_name()?,
        };
        self.with_arguments(scope.map_or(name.clone(), |scope| Rc::new(Node::Scoped(scope, name))))
    }

    fn new_expression(&mut self) -> Option<Tree> {
        let place = if self.eat("_") { text("") } else { between("(", self.list("_")?, ") ") };
        let made = self.any_type()?;
        let initialiser = match self.peek()? {
            b'E' if self.eat("E") => text(""),
            b'p' if self.eat("pi") => operand(self.list("E")?),
            _ => self.expression()?,
        };
        Some(joined([text("new "), place, made, initialiser]))
    }

    fn literal(&mut self) -> Option<Tree> {
        if self.eat("_Z") || self.eat("Z") {
            return self.encoding(true);
        }
        if let Some(truth) = self.choose(&[("b0", "false"), ("b1", "true")]) {
            return Some(text(truth));
        }
        let is_real = matches!(self.peek()?, b'f' | b'd' | b'e' | b'g');
        let kind = self.choose(&INTEGER_SUFFIXES).map(Ok).or_else(|| self.any_type().map(Err))?;
        let sign = if self.eat("n") { "-" } else { "" };
        Some(match (kind, self.take_while(|byte| byte != b'E')) {
            (Ok(suffix), value) => text(format!("{sign}{value}{suffix}")),
            (Err(kind), "") => kind,
            (Err(kind), bits) if is_real => between("(", kind, &format!("){sign}[{bits}]")),
            (Err(kind), value) => between("(", kind, &format!("){sign}{value}")),
        })
    }
}
