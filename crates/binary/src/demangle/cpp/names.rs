//! Functions, variables and the scopes that hold them.

use super::expressions::OPERATORS;
use super::{Node, Parser, Tree, between, joined, text};
use std::rc::Rc;

/// The short and the whole spelling, and the name of its constructors.
const ABBREVIATIONS: [(&str, [&str; 3]); 6] = [
    ("Sa", ["std::allocator", "std::allocator", "allocator"]),
    ("Sb", ["std::basic_string", "std::basic_string", "basic_string"]),
    ("Ss", ["std::string", "std::basic_string<char, std::char_traits<char>, std::allocator<char> >", "basic_string"]),
    ("Si", ["std::istream", "std::basic_istream<char, std::char_traits<char> >", "basic_istream"]),
    ("So", ["std::ostream", "std::basic_ostream<char, std::char_traits<char> >", "basic_ostream"]),
    ("Sd", ["std::iostream", "std::basic_iostream<char, std::char_traits<char> >", "basic_iostream"]),
];
const OF_TYPES: [(&str, &str); 5] = [
    ("TV", "vtable for "),
    ("TT", "VTT for "),
    ("TI", "typeinfo for "),
    ("TS", "typeinfo name for "),
    ("TF", "typeinfo fn for "),
];
const OF_ENTITIES: [(&str, &str); 5] = [
    ("TH", "TLS init function for "),
    ("TW", "TLS wrapper function for "),
    ("GV", "guard variable for "),
    ("GTt", "transaction clone for "),
    ("GTn", "non-transaction clone for "),
];

fn scoped(scope: Tree, name: Tree) -> Tree {
    Rc::new(Node::Scoped(scope, name))
}

fn last_part(name: &Tree) -> &Node {
    let mut part = &**name;
    while let Node::Scoped(_, inner) = part {
        part = inner;
    }
    part
}

/// The arguments that the template parameters in a function's signature stand for.
pub fn arguments_of(name: &Tree) -> Option<&[Tree]> {
    if let Node::Template(_, arguments) = last_part(name) { Some(arguments) } else { None }
}

impl Parser<'_> {
    pub(super) fn encoding(&mut self, with_result: bool) -> Option<Tree> {
        self.nested(|parser| match parser.peek()? {
            b'T' | b'G' => parser.special_name(with_result),
            _ => parser.function_or_variable(with_result),
        })
    }

    fn function_or_variable(&mut self, with_result: bool) -> Option<Tree> {
        let (name, qualifiers) = self.name()?;
        if matches!(self.peek(), None | Some(b'E')) {
            return Some(name);
        }
        let states_result =
            matches!(last_part(&name), Node::Template(name, _) if !matches!(last_part(name), Node::Special(_)));
        let result = if states_result { Some(self.any_type()?).filter(|_| with_result) } else { None };
        Some(Rc::new(Node::Function {
            name: Some(name),
            result,
            parameters: self.parameters()?,
            suffix: text(qualifiers),
        }))
    }

    fn special_name(&mut self, with_result: bool) -> Option<Tree> {
        if let Some(what) = self.choose(&OF_TYPES) {
            return Some(joined([text(what), self.any_type()?]));
        }
        if let Some(what) = self.choose(&OF_ENTITIES) {
            return Some(joined([text(what), self.encoding(with_result)?]));
        }
        if self.eat("TC") {
            let derived = self.any_type()?;
            self.index(10)?;
            return Some(joined([text("construction vtable for "), self.any_type()?, text("-in-"), derived]));
        }
        self.expect("T")?;
        let (what, offsets) = match self.peek()? {
            b'h' => ("non-virtual thunk to ", 1),
            b'v' => ("virtual thunk to ", 1),
            _ => self.expect("c").map(|()| ("covariant return thunk to ", 2))?,
        };
        for _ in 0..offsets {
            for _ in 0..self.choose(&[("h", 1), ("v", 2)])? {
                self.eat("n");
                self.index(10)?;
            }
        }
        Some(joined([text(what), self.encoding(with_result)?]))
    }

    /// With the qualifiers that follow the parameters of a member function.
    pub(super) fn name(&mut self) -> Option<(Tree, String)> {
        if self.eat("N") {
            let qualifiers = self.qualifiers() + self.choose(&[("R", " &"), ("O", " &&")]).unwrap_or("");
            return Some((self.scopes(true)?, qualifiers));
        }
        if self.eat("Z") {
            return self.nested(Self::local_name);
        }
        let (name, is_new) = match self.peek()? {
            b'S' if self.eat("St") => (scoped(text("std"), self.unqualified_name()?), true),
            b'S' => (self.substitution()?, false),
            _ => (self.unqualified_name()?, true),
        };
        if is_new && self.peek() == Some(b'I') {
            self.remember(name.clone());
        }
        Some((self.with_arguments(name)?, String::new()))
    }

    /// Names within names, up to an `E`.
    pub(super) fn scopes(&mut self, remembered: bool) -> Option<Tree> {
        let mut name: Option<Tree> = None;
        while !self.eat("E") {
            let is_old = self.peek()? == b'S';
            let longer = match (self.peek()?, name.take()) {
                (b'S', None) if self.eat("St") => text("std"),
                (b'S', None) => self.substitution()?,
                (b'T', None) => self.template_parameter()?,
                (b'D', None) if self.eat("Dt") || self.eat("DT") => self.decltype()?,
                (b'I', Some(name)) => self.with_arguments(name)?,
                (_, Some(scope)) => scoped(scope, self.unqualified_name()?),
                (_, None) => self.unqualified_name()?,
            };
            if remembered && !is_old && self.peek()? != b'E' {
                self.remember(longer.clone());
            }
            // Marks the variable whose initialiser holds a lambda.
            self.eat("M");
            name = Some(longer);
        }
        name
    }

    fn local_name(&mut self) -> Option<(Tree, String)> {
        let mut function = self.encoding(false)?;
        self.expect("E")?;
        if self.eat("d") {
            function = scoped(function, text(format!("{{default arg#{}}}", self.index(10)? + 1)));
        }
        let (entity, qualifiers) = if self.eat("s") { (text("string literal"), String::new()) } else { self.name()? };
        self.discriminator();
        Some((scoped(function, entity), qualifiers))
    }

    fn discriminator(&mut self) {
        match self.rest.as_bytes() {
            [b'_', b'_', b'0'..=b'9', ..] => drop((self.eat("__"), self.index(10))),
            [b'_', b'0'..=b'9', ..] => drop((self.eat("_"), self.digits())),
            _ => {}
        }
    }

    pub(super) fn unqualified_name(&mut self) -> Option<Tree> {
        let mut name = match self.peek()? {
            b'0'..=b'9' => self.source_name()?,
            b'L' if self.eat("L") => (self.source_name()?, self.discriminator()).0,
            b'U' if self.eat("Ut") => text(format!("{{unnamed type#{}}}", self.index(10)? + 1)),
            b'U' if self.eat("Ul") => {
                let parameters = Rc::new(Node::Lambda(self.parameters()?));
                self.expect("E")?;
                between("{lambda(", parameters, &format!(")#{}}}", self.index(10)? + 1))
            }
            b'D' if self.eat("DC") => between("[", Rc::new(Node::List(self.until("E", Self::source_name)?)), "]"),
            b'C' if self.eat("CI") => {
                self.take(1)?;
                self.any_type()?;
                Rc::new(Node::Special(text(self.last_name)))
            }
            letter @ (b'C' | b'D') => {
                self.take(2).filter(|code| code.ends_with(|digit: char| digit.is_ascii_digit()))?;
                Rc::new(Node::Special(text(format!("{}{}", if letter == b'D' { "~" } else { "" }, self.last_name))))
            }
            _ => self.operator_name()?,
        };
        let last_name = self.last_name;
        while self.eat("B") {
            let tagged = joined([name.clone(), between("[abi:", self.source_name()?, "]")]);
            name = if matches!(*name, Node::Special(_)) { Rc::new(Node::Special(tagged)) } else { tagged };
        }
        self.last_name = last_name;
        Some(name)
    }

    pub(super) fn source_name(&mut self) -> Option<Tree> {
        let length = self.digits().parse().ok().filter(|&length| length > 0)?;
        let name = self.take(length)?;
        self.last_name = if name.starts_with("_GLOBAL__N") { "(anonymous namespace)" } else { name };
        Some(Rc::new(Node::Name(self.last_name.into())))
    }

    fn operator_name(&mut self) -> Option<Tree> {
        if self.eat("cv") {
            let outer = std::mem::replace(&mut self.in_conversion, true);
            let target = self.any_type();
            self.in_conversion = outer;
            return Some(Rc::new(Node::Special(joined([text("operator "), target?]))));
        }
        if self.eat("li") {
            return Some(joined([text("operator\"\" "), self.source_name()?]));
        }
        let (symbol, _) = self.choose(OPERATORS)?;
        let space = if symbol.starts_with(char::is_alphabetic) { " " } else { "" };
        Some(text(format!("operator{space}{}", symbol.trim_end())))
    }

    pub(super) fn substitution(&mut self) -> Option<Tree> {
        if let Some([short, whole, constructor]) = self.choose(&ABBREVIATIONS) {
            self.last_name = constructor;
            return Some(text(if matches!(self.rest.as_bytes(), [b'C' | b'D', b'0'..=b'9', ..]) {
                whole
            } else {
                short
            }));
        }
        self.expect("S")?;
        let index = self.index(36)?;
        self.substitutions.get(index).cloned()
    }

    /// Adds the template arguments that come next, if any do.
    pub(super) fn with_arguments(&mut self, name: Tree) -> Option<Tree> {
        if !self.eat("I") {
            return Some(name);
        }
        let outer = (self.last_name, std::mem::take(&mut self.in_conversion));
        let arguments = self.until("E", Self::template_argument)?;
        (self.last_name, self.in_conversion) = outer;
        Some(Rc::new(Node::Template(name, arguments)))
    }

    pub(super) fn template_argument(&mut self) -> Option<Tree> {
        self.nested(|parser| match parser.peek()? {
            b'L' => parser.expression(),
            b'X' if parser.eat("X") => parser.expression().filter(|_| parser.eat("E")),
            b'J' | b'I' if parser.take(1).is_some() => {
                Some(Rc::new(Node::Pack(parser.until("E", Self::template_argument)?)))
            }
            // Newer compilers declare the parameter first where the argument leaves it in doubt.
            b'T' if parser.eat("Ty") || (parser.eat("Tn") && parser.any_type().is_some()) => parser.template_argument(),
            b'T' if parser.eat("Tp") => parser.template_argument(),
            _ => parser.any_type(),
        })
    }

    pub(super) fn template_parameter(&mut self) -> Option<Tree> {
        self.expect("T")?;
        Some(Rc::new(Node::Parameter(self.index(10)?)))
    }
}
