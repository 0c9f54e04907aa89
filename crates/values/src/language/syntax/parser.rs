//! Precedence climbing, with Rust's order of operators.

use super::tokens::{Token, tokens};
use super::{DEEPEST, Expression, Infix, Kind, MOST_PRINTS, Prefix};
use crate::language::Mistake;
use std::ops::Range;
use tallyprof_binary::Relation;
use tallyprof_binary::variables::Type;

const COMPARISON: u8 = 3;
const INFIXES: [(&str, Infix, u8); 18] = [
    ("||", Infix::Either, 1),
    ("&&", Infix::Both, 2),
    ("==", Infix::Compare(Relation::Equal), COMPARISON),
    ("!=", Infix::Compare(Relation::Unequal), COMPARISON),
    ("<", Infix::Compare(Relation::Less), COMPARISON),
    ("<=", Infix::Compare(Relation::AtMost), COMPARISON),
    (">", Infix::Compare(Relation::Greater), COMPARISON),
    (">=", Infix::Compare(Relation::AtLeast), COMPARISON),
    ("|", Infix::Or, 4),
    ("^", Infix::Xor, 5),
    ("&", Infix::And, 6),
    ("<<", Infix::ShiftLeft, 7),
    (">>", Infix::ShiftRight, 7),
    ("+", Infix::Add, 8),
    ("-", Infix::Subtract, 8),
    ("*", Infix::Multiply, 9),
    ("/", Infix::Divide, 9),
    ("%", Infix::Remainder, 9),
];
const PREFIXES: [(&str, Prefix); 5] = [
    ("-", Prefix::Negate),
    ("!", Prefix::Not),
    ("~", Prefix::Complement),
    ("*", Prefix::Dereference),
    ("&", Prefix::AddressOf),
];

pub struct Parser<'a> {
    text: &'a str,
    tokens: Vec<(Token, Range<usize>)>,
    next: usize,
    /// Brackets and prefixes that are open.
    nesting: usize,
}

type Parsed = Result<Expression, Mistake>;

fn too_deep(span: &Range<usize>) -> Mistake {
    Mistake::new(span, format!("this is nested more than {DEEPEST} deep")).help("split it between several probes")
}

fn node(span: Range<usize>, kind: Kind) -> Parsed {
    let depth = 1 + match &kind {
        Kind::Field(inner, _) | Kind::Prefix(_, inner) | Kind::Cast(inner, _) => inner.depth,
        Kind::Index(left, right) | Kind::Infix(_, left, right) => left.depth.max(right.depth),
        _ => 0,
    };
    if depth > DEEPEST { Err(too_deep(&span)) } else { Ok(Expression { span, kind, depth }) }
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, from: usize) -> Result<Self, Mistake> {
        Ok(Self { text, tokens: tokens(text, from)?, next: 0, nesting: 0 })
    }

    fn peek(&self) -> &(Token, Range<usize>) {
        &self.tokens[self.next]
    }

    fn take(&mut self) -> (Token, Range<usize>) {
        let token = self.peek().clone();
        self.next = (self.next + 1).min(self.tokens.len() - 1);
        token
    }

    fn sign(&mut self, sign: &'static str) -> Option<Range<usize>> {
        (self.peek().0 == Token::Sign(sign)).then(|| self.take().1)
    }

    pub fn keyword(&mut self, keyword: &str) -> Option<Range<usize>> {
        matches!(&self.peek().0, Token::Word(word) if word == keyword).then(|| self.take().1)
    }

    fn expected(&self, what: &str) -> Mistake {
        let (token, span) = self.peek();
        let mistake = Mistake::new(span, format!("expected {what}"));
        match token {
            Token::Sign("=") => mistake.help("a probe changes nothing; `==` compares"),
            Token::Sign("(") => mistake.help("a probe cannot call functions; only `.len()` is known"),
            Token::Word(word) if word == "if" => mistake.help("the condition comes once, before `print`"),
            _ => mistake,
        }
    }

    /// Reads to the end of the text.
    pub fn prints(&mut self) -> Result<Vec<(String, Expression)>, Mistake> {
        let mut prints = Vec::new();
        let mut goes_on = self.keyword("print").is_some();
        while goes_on {
            let expression = self.expression()?;
            if prints.len() == MOST_PRINTS {
                return Err(Mistake::new(
                    &expression.span,
                    format!("a probe prints at most {MOST_PRINTS} expressions"),
                ));
            }
            prints.push((self.text[expression.span.clone()].to_owned(), expression));
            goes_on = self.sign(",").is_some();
        }
        match self.peek().0 {
            Token::End => Ok(prints),
            _ if prints.is_empty() => Err(self.expected("an operator, `print` or the end")),
            _ => Err(self.expected("an operator, a comma or the end")),
        }
    }

    pub fn expression(&mut self) -> Parsed {
        self.above(0)
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T, Mistake>) -> Result<T, Mistake> {
        if self.nesting == DEEPEST {
            return Err(too_deep(&self.peek().1));
        }
        self.nesting += 1;
        let parsed = parse(self);
        self.nesting -= 1;
        parsed
    }

    /// Takes the operators that bind more tightly than `floor`.
    fn above(&mut self, floor: u8) -> Parsed {
        let (mut left, mut has_compared) = (self.cast()?, false);
        while let Some(&(_, infix, level)) =
            INFIXES.iter().find(|it| self.peek().0 == Token::Sign(it.0) && it.2 > floor)
        {
            let (_, at) = self.take();
            if level == COMPARISON && std::mem::replace(&mut has_compared, true) {
                return Err(Mistake::new(&at, "comparisons cannot be chained").help("join them with `&&`"));
            }
            let right = self.nested(|parser| parser.above(level))?;
            left = node(left.span.start..right.span.end, Kind::Infix(infix, Box::new(left), Box::new(right)))?;
        }
        Ok(left)
    }

    fn cast(&mut self) -> Parsed {
        let mut value = self.prefixed()?;
        while self.keyword("as").is_some() {
            let to = self.type_name()?;
            value = node(value.span.start..self.tokens[self.next - 1].1.end, Kind::Cast(Box::new(value), to))?;
        }
        Ok(value)
    }

    fn type_name(&mut self) -> Result<Type, Mistake> {
        if self.sign("*").is_some() {
            return Ok(self.nested(Self::type_name)?.pointer());
        }
        let name = if let Token::Word(name) = &self.peek().0 { name.as_str() } else { "" };
        let integer = |size| Type::Integer { size, signed: name.starts_with('i') };
        let named = match name {
            "i8" | "u8" => integer(1),
            "i16" | "u16" => integer(2),
            "i32" | "u32" => integer(4),
            "i64" | "u64" | "isize" | "usize" => integer(8),
            "f32" => Type::Float { size: 4 },
            "f64" => Type::Float { size: 8 },
            "bool" => Type::Boolean,
            "char" => Type::Character { size: 1, signed: true },
            "str" => Type::Character { size: 1, signed: true }.pointer(),
            "ptr" => Type::Void.pointer(),
            _ => {
                let known = "the types are i8 to i64, u8 to u64, f32, f64, bool, char, str, ptr and *TYPE";
                return Err(self.expected("a type").help(known));
            }
        };
        self.take();
        Ok(named)
    }

    fn prefixed(&mut self) -> Parsed {
        let Some(&(_, prefix)) = PREFIXES.iter().find(|(sign, _)| self.peek().0 == Token::Sign(sign)) else {
            return self.suffixed();
        };
        let (start, operand) = (self.take().1.start, self.nested(Self::prefixed)?);
        node(start..operand.span.end, Kind::Prefix(prefix, Box::new(operand)))
    }

    fn suffixed(&mut self) -> Parsed {
        let mut value = self.atom()?;
        loop {
            let start = value.span.start;
            if self.sign("[").is_some() {
                let index = self.nested(Self::expression)?;
                let end = self.sign("]").ok_or_else(|| self.expected("`]`"))?.end;
                value = node(start..end, Kind::Index(Box::new(value), Box::new(index)))?;
            } else if self.sign(".").or_else(|| self.sign("->")).is_some() {
                let name = match &self.peek().0 {
                    Token::Word(name) => name.clone(),
                    Token::Integer(number) => number.to_string(),
                    _ => return Err(self.expected("the name of a field")),
                };
                let mut end = self.take().1.end;
                if ["len", "size", "length"].contains(&&*name) && self.sign("(").is_some() {
                    end = self.sign(")").ok_or_else(|| self.expected("`)`"))?.end;
                }
                value = node(start..end, Kind::Field(Box::new(value), name))?;
            } else {
                return Ok(value);
            }
        }
    }

    fn atom(&mut self) -> Parsed {
        let (token, mut span) = self.peek().clone();
        let mut kind = match token {
            Token::Integer(value) => Kind::Integer(value),
            Token::Float(value) => Kind::Float(value),
            Token::Character(value) => Kind::Character(value),
            Token::Text(bytes) => Kind::Text(bytes),
            Token::Special(name) => Kind::Special(name),
            Token::Word(word) if word == "return" => {
                return Err(self.expected("a value").help("the result is `$return`"));
            }
            Token::Word(word) if !["if", "print", "as"].contains(&&*word) => Kind::Name(word),
            Token::Sign("(") => {
                self.take();
                let inner = self.nested(Self::expression)?;
                let end = self.sign(")").ok_or_else(|| self.expected("`)`"))?.end;
                return Ok(Expression { span: span.start..end, ..inner });
            }
            _ => return Err(self.expected("a value")),
        };
        self.take();
        while let Kind::Name(path) = &mut kind
            && self.sign("::").is_some()
        {
            let Token::Word(word) = &self.peek().0 else { return Err(self.expected("a name")) };
            *path += &format!("::{word}");
            span.end = self.take().1.end;
        }
        node(span, kind)
    }
}
