//! Types.

use super::{Node, Parser, Tree, between, joined, text};
use std::rc::Rc;

const BUILT_IN: &[(&str, &str)] = &[
    ("v", "void"),
    ("w", "wchar_t"),
    ("b", "bool"),
    ("c", "char"),
    ("a", "signed char"),
    ("h", "unsigned char"),
    ("s", "short"),
    ("t", "unsigned short"),
    ("i", "int"),
    ("j", "unsigned int"),
    ("l", "long"),
    ("m", "unsigned long"),
    ("x", "long long"),
    ("y", "unsigned long long"),
    ("n", "__int128"),
    ("o", "unsigned __int128"),
    ("f", "float"),
    ("d", "double"),
    ("e", "long double"),
    ("g", "__float128"),
    ("z", "..."),
    ("Dd", "decimal64"),
    ("De", "decimal128"),
    ("Df", "decimal32"),
    ("Dh", "half"),
    ("Di", "char32_t"),
    ("Ds", "char16_t"),
    ("Du", "char8_t"),
    ("Da", "auto"),
    ("Dc", "decltype(auto)"),
    ("Dn", "decltype(nullptr)"),
    ("DF16b", "std::bfloat16_t"),
    ("DF16_", "_Float16"),
    ("DF32_", "_Float32"),
    ("DF64_", "_Float64"),
    ("DF128_", "_Float128"),
    ("DF32x", "_Float32x"),
    ("DF64x", "_Float64x"),
];

impl Parser<'_> {
    pub(super) fn any_type(&mut self) -> Option<Tree> {
        if let Some(name) = self.choose(BUILT_IN) {
            return Some(text(name));
        }
        let tree = match self.rest.as_bytes() {
            [b'S', second, ..] if *second != b't' => {
                let known = self.substitution()?;
                if self.peek() != Some(b'I') {
                    return Some(known);
                }
                self.with_arguments(known)?
            }
            _ => self.nested(Self::new_type)?,
        };
        Some(self.remember(tree))
    }

    fn new_type(&mut self) -> Option<Tree> {
        let qualifiers = self.qualifiers();
        if ["F", "Do", "DO", "Dw", "Dx"].iter().any(|code| self.rest.starts_with(code)) {
            return self.function_type(qualifiers);
        }
        if !qualifiers.is_empty() {
            return Some(Rc::new(Node::Qualified(self.any_type()?, qualifiers)));
        }
        if let Some(sign) = self.choose(&[("P", "*"), ("R", "&"), ("O", "&&")]) {
            return Some(Rc::new(Node::Pointer(self.any_type()?, sign)));
        }
        if let Some(kind) = self.choose(&[("C", " _Complex"), ("G", " _Imaginary")]) {
            return Some(Rc::new(Node::Qualified(self.any_type()?, kind.into())));
        }
        Some(match self.peek()? {
            b'A' if self.eat("A") => Rc::new(Node::Array { length: self.length()?, element: self.any_type()? }),
            b'M' if self.eat("M") => Rc::new(Node::Member { class: self.any_type()?, member: self.any_type()? }),
            b'D' if self.eat("Dp") => Rc::new(Node::Expansion(self.any_type()?)),
            b'D' if self.eat("Dt") || self.eat("DT") => self.decltype()?,
            b'D' if self.eat("Dv") => {
                self.eat("_");
                let length = self.length()?;
                joined([self.any_type()?, between(" __vector(", length, ")")])
            }
            b'u' if self.eat("u") => self.source_name().and_then(|name| self.with_arguments(name))?,
            b'U' if self.eat("U") => {
                let qualifier = self.source_name().and_then(|name| self.with_arguments(name))?;
                joined([self.any_type()?, text(" "), qualifier])
            }
            b'T' => {
                let parameter = self.template_parameter()?;
                // After `operator T`, the arguments are the operator's.
                if self.peek() != Some(b'I') || self.in_conversion {
                    return Some(parameter);
                }
                self.remember(parameter.clone());
                self.with_arguments(parameter)?
            }
            b'0'..=b'9' | b'N' | b'Z' | b'S' | b'L' => self.name()?.0,
            _ => return None,
        })
    }

    fn length(&mut self) -> Option<Tree> {
        let length = if matches!(self.peek()?, b'0'..=b'9' | b'_') { text(self.digits()) } else { self.expression()? };
        self.expect("_").map(|()| length)
    }

    pub(super) fn decltype(&mut self) -> Option<Tree> {
        let expression = self.expression()?;
        self.expect("E").map(|()| between("decltype (", expression, ")"))
    }

    pub(super) fn qualifiers(&mut self) -> String {
        let found = [("r", " restrict"), ("V", " volatile"), ("K", " const")]
            .map(|(code, word)| self.eat(code).then_some(word));
        found.into_iter().rev().flatten().collect()
    }

    fn function_type(&mut self, qualifiers: String) -> Option<Tree> {
        let exceptions = if self.eat("DO") {
            between(" noexcept(", self.expression().filter(|_| self.eat("E"))?, ")")
        } else if self.eat("Dw") {
            between(" throw(", Rc::new(Node::List(self.until("E", Self::any_type)?)), ")")
        } else {
            text(self.choose(&[("Do", " noexcept")]).unwrap_or(""))
        };
        let safety = self.choose(&[("Dx", " transaction_safe")]).unwrap_or("");
        self.expect("F")?;
        self.eat("Y");
        let (result, parameters) = (Some(self.any_type()?), self.parameters()?);
        let reference = self.choose(&[("RE", " &"), ("OE", " &&"), ("E", "")])?;
        let suffix = joined([text(safety), exceptions, text(qualifiers + reference)]);
        Some(Rc::new(Node::Function { name: None, result, parameters, suffix }))
    }

    pub(super) fn parameters(&mut self) -> Option<Tree> {
        let is_end = |rest: &str| matches!(rest.as_bytes(), [] | [b'E', ..] | [b'R' | b'O', b'E', ..]);
        let mut types = Vec::new();
        if !(self.rest.strip_prefix('v').is_some_and(is_end) && self.eat("v")) {
            types.push(self.any_type()?);
        }
        while !is_end(self.rest) {
            types.push(self.any_type()?);
        }
        Some(Rc::new(Node::List(types)))
    }
}
