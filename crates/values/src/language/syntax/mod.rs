//! From the text of a probe to its tree.

mod parser;
mod tokens;

use crate::language::Mistake;
use std::ops::Range;
use tallyprof_binary::Relation;
use tallyprof_binary::variables::Type;

/// How deep an expression may be.
pub const DEEPEST: usize = 48;
pub const MOST_PRINTS: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub text: String,
    /// The start of the name of the only module to look in.
    pub module: Option<String>,
    pub location: Location,
    pub location_span: Range<usize>,
    pub condition: Option<Expression>,
    /// Each with its text.
    pub prints: Vec<(String, Expression)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    Line { file: String, line: u32 },
    Function { name: String, at_return: bool },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Expression {
    pub span: Range<usize>,
    pub kind: Kind,
    depth: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Integer(u64),
    Float(f64),
    Character(char),
    Text(Vec<u8>),
    /// A variable or an enumerator, perhaps with its scopes.
    Name(String),
    /// What follows a `$`.
    Special(String),
    Field(Box<Expression>, String),
    Index(Box<Expression>, Box<Expression>),
    Prefix(Prefix, Box<Expression>),
    Infix(Infix, Box<Expression>, Box<Expression>),
    Cast(Box<Expression>, Type),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefix {
    Negate,
    Not,
    Complement,
    Dereference,
    AddressOf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Infix {
    Either,
    Both,
    Compare(Relation),
    Or,
    Xor,
    And,
    ShiftLeft,
    ShiftRight,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Spec {
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        let start = text.len() - text.trim_start().len();
        let location_span = start..text[..first_keyword(text)].trim_end().len().max(start);
        let whole = &text[location_span.clone()];
        let (module, place) = match whole.split_once('!') {
            Some((module, place)) if !module.is_empty() && !module.contains([' ', ':']) && module != "operator" => {
                (Some(module.to_owned()), place)
            }
            _ => (None, whole),
        };
        let mut parser = parser::Parser::new(text, location_span.end)?;
        let return_span = parser.keyword("return");
        let location = location(place, &location_span, return_span.as_ref())?;
        let condition = parser.keyword("if").map(|_| parser.expression()).transpose()?;
        let mut prints = parser.prints()?;
        if let Some(span) = return_span.filter(|_| prints.is_empty()) {
            prints.push(("$return".into(), Expression { span, kind: Kind::Special("return".into()), depth: 1 }));
        }
        Ok(Self { text: text.into(), module, location, location_span, condition, prints })
    }
}

/// Where the location ends, which may itself hold spaces.
fn first_keyword(text: &str) -> usize {
    let starts = text.char_indices().filter(|(_, c)| c.is_whitespace()).map(|(at, c)| at + c.len_utf8());
    let is_keyword = |&at: &usize| {
        let word = text[at..].split(|c: char| !c.is_alphanumeric() && !"_.:/".contains(c)).next();
        matches!(word, Some("if" | "print" | "return"))
    };
    // A function may be called `print`.
    let first_word = text.len() - text.trim_start().len();
    starts.filter(|&at| at > first_word).find(is_keyword).unwrap_or(text.len())
}

fn location(text: &str, span: &Range<usize>, at_return: Option<&Range<usize>>) -> Result<Location, Mistake> {
    const FORM: &str = "a probe is LOCATION [return] [if CONDITION] [print EXPRESSION, ...]";
    if text.is_empty() {
        return Err(Mistake::new(span, "expected a function or FILE:LINE").help(FORM));
    }
    let last_colon = text.rsplit_once(':').filter(|(file, _)| !file.ends_with(':') && !file.ends_with("[abi"));
    let Some((file, line)) = last_colon else {
        let stray = text.find(char::is_whitespace).filter(|_| !text.contains(['(', '<']) && !text.contains("operator"));
        if let Some(space) = stray {
            let rest = text[space..].trim_start();
            return Err(unexpected_word(span.end - rest.len(), rest).help(FORM));
        }
        return Ok(Location::Function { name: text.into(), at_return: at_return.is_some() });
    };
    let line_span = span.end - line.len()..span.end;
    match (line.parse(), line.split_once(char::is_whitespace), at_return) {
        (_, Some((number, rest)), _) if number.parse::<u32>().is_ok() => {
            Err(unexpected_word(span.end - rest.trim_start().len(), rest.trim_start()).help(FORM))
        }
        (Err(_) | Ok(0), ..) => Err(Mistake::new(&line_span, "expected a line number, from 1")),
        _ if file.is_empty() => Err(Mistake::new(span, "expected the name of a file before the line")),
        (Ok(_), _, Some(span)) => Err(Mistake::new(span, "only a function returns").help("name it instead of a line")),
        (Ok(line), _, None) => Ok(Location::Line { file: file.into(), line }),
    }
}

fn unexpected_word(at: usize, rest: &str) -> Mistake {
    let length = rest.find(char::is_whitespace).unwrap_or(rest.len());
    Mistake::new(&(at..at + length), "expected `if`, `print` or `return`")
}
