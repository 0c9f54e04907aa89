//! The calls that are written in a source file of a language with braces, by function, block and statement.
//!
//! This is no parser. What it misreads can only change whether a count is called an estimate.

use super::tokens::{Token, tokens};
use std::ops::RangeInclusive;

type Lines = RangeInclusive<u32>;

/// A name before an argument list.
#[derive(Clone, Debug, PartialEq)]
pub struct WrittenCall {
    pub name: Box<str>,
    pub statement: Lines,
    /// An index into [`Body::blocks`].
    pub block: usize,
    /// It is in an assertion, which a build may leave out.
    pub is_asserted: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    /// Without the line of its opening brace, unless it has no other.
    pub lines: Lines,
    pub parent: Option<usize>,
}

/// The definition of a function, with the closures in it.
#[derive(Clone, Debug, PartialEq)]
pub struct Body {
    pub name: Box<str>,
    /// From its heading on.
    pub lines: Lines,
    pub blocks: Vec<Block>,
    pub calls: Vec<WrittenCall>,
    pub statements: usize,
}

/// In the order of the file.
pub struct Outline(pub Vec<Body>);

impl Outline {
    pub fn new(text: &[u8], is_rust: bool) -> Self {
        let mut reader = Reader { is_rust, bodies: Vec::new(), open: None, statement: Vec::new() };
        for (line, token) in tokens(text, is_rust) {
            match token {
                Token::Sign(sign @ (b';' | b'{' | b'}')) => reader.end_statement(sign, line),
                _ => reader.statement.push((line, token)),
            }
        }
        Self(reader.bodies)
    }

    pub fn body_at(&self, line: u32) -> Option<&Body> {
        self.0.get(self.0.partition_point(|body| *body.lines.end() < line)).filter(|body| body.lines.contains(&line))
    }
}

struct Reader<'a> {
    is_rust: bool,
    bodies: Vec<Body>,
    /// With its innermost open block.
    open: Option<(Body, usize)>,
    statement: Vec<(u32, Token<'a>)>,
}

impl Reader<'_> {
    fn end_statement(&mut self, sign: u8, line: u32) {
        let statement = self.statement.first().map_or(line, |&(first, _)| first)..=line;
        let open = self.open.take();
        self.open = match (open, sign) {
            (Some((mut body, block)), _) => {
                self.add_calls(&mut body, block, statement);
                self.go_on(body, block, sign, line)
            }
            (None, b'{') => self.name_defined().map(|name| {
                let blocks = vec![Block { lines: line..=line, parent: None }];
                let mut body =
                    Body { name: text_of(name), lines: statement.clone(), blocks, calls: Vec::new(), statements: 0 };
                // A constructor's initialisers.
                self.add_calls(&mut body, 0, statement);
                body.calls.retain(|call| !self.is_rust && call.name != body.name);
                (body, 0)
            }),
            // The semicolon of an array's type.
            (None, b';') if self.is_rust && self.is_within_brackets() => return,
            (None, _) => None,
        };
        self.statement.clear();
    }

    fn go_on(&mut self, mut body: Body, block: usize, sign: u8, line: u32) -> Option<(Body, usize)> {
        body.statements += usize::from(!self.statement.is_empty());
        match sign {
            b'{' => {
                let inner = body.blocks.len();
                body.blocks.push(Block { lines: line..=line, parent: Some(block) });
                Some((body, inner))
            }
            b'}' => {
                let Block { lines, parent } = &mut body.blocks[block];
                *lines = (lines.start() + 1).min(line)..=line;
                let Some(parent) = *parent else {
                    self.bodies.push(Body { lines: *body.lines.start()..=line, ..body });
                    return None;
                };
                Some((body, parent))
            }
            _ => Some((body, block)),
        }
    }

    fn add_calls(&self, body: &mut Body, block: usize, statement: Lines) {
        let is_assertion = |word: &[u8]| word.windows(6).any(|part| part.eq_ignore_ascii_case(b"assert"));
        let is_asserted = matches!(self.statement.first(), Some((_, Token::Word(word))) if is_assertion(word));
        let call = |name| WrittenCall { name: text_of(name), statement: statement.clone(), block, is_asserted };
        body.calls.extend(self.names_called().map(call));
    }

    fn names_called(&self) -> impl Iterator<Item = &[u8]> {
        let token = |at: usize| self.statement.get(at).map(|&(_, token)| token);
        (0..self.statement.len()).filter_map(move |at| {
            let Token::Word(name) = token(at)? else { return None };
            let is_sign = |offset: usize, sign: u8| token(at + offset) == Some(Token::Sign(sign));
            let has_types = if self.is_rust { is_sign(1, b':') && is_sign(3, b'<') } else { is_sign(1, b'<') };
            ((is_sign(1, b'(') || has_types) && !is_keyword(name)).then_some(name)
        })
    }

    /// Of the function that the statement is the heading of.
    fn name_defined(&self) -> Option<&[u8]> {
        if self.statement.iter().any(|&(_, token)| token == Token::Word(b"namespace")) {
            return None;
        }
        let is_attribute = |name: &[u8]| name.starts_with(b"__attribute") || !name.iter().any(u8::is_ascii_lowercase);
        self.statement.windows(2).find_map(|pair| match (pair[0].1, pair[1].1) {
            (Token::Word(b"fn"), Token::Word(name)) if self.is_rust => Some(name),
            (Token::Word(name @ b"operator"), _) if !self.is_rust => Some(name),
            (Token::Word(name), Token::Sign(b'(')) if !self.is_rust && !is_attribute(name) => {
                Some(name).filter(|name| !is_keyword(name))
            }
            _ => None,
        })
    }

    fn is_within_brackets(&self) -> bool {
        let count = |sign| self.statement.iter().filter(|&&(_, token)| token == Token::Sign(sign)).count();
        count(b'[') > count(b']')
    }
}

/// Those that a bracket may follow.
fn is_keyword(word: &[u8]) -> bool {
    matches!(word, b"if" | b"while" | b"for" | b"switch" | b"catch" | b"return" | b"sizeof")
}

fn text_of(name: &[u8]) -> Box<str> {
    String::from_utf8_lossy(name).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    type Call = (String, Lines);

    fn calls(text: &str, is_rust: bool) -> Vec<(String, Lines, Vec<Call>)> {
        let of = |body: Body| {
            let calls = body.calls.into_iter().map(|call| (call.name.into(), call.statement));
            (body.name.into(), body.lines, calls.collect())
        };
        Outline::new(text.as_bytes(), is_rust).0.into_iter().map(of).collect()
    }

    #[test]
    fn comments_strings_and_directives_hold_no_calls() {
        let text = "#define A(x) { \\\n a(x)\nnamespace n { int one(char c) { // b() {\r\n\
                    /* c() } */ return c == '}' ? two(\"d() \\\" {\",\n R\"x(\")}e()x\") : 1'000; } }";
        assert_eq!(calls(text, false), [("one".into(), 3..=5, vec![("two".into(), 4..=5)])]);
    }

    #[test]
    fn rust_has_lifetimes_raw_strings_and_closures() {
        let text = "impl<'a, F: Fn(u8)> S<'a, F> {\npub(crate) fn one(x: &'a [u8; 2]) {\n\
                    two::<u8>(r#\"a(\"}\"#, '{');\nx.map(|y| { three(y) });\n}\n}";
        let written = vec![("two".into(), 3..=3), ("map".into(), 4..=4), ("three".into(), 4..=4)];
        assert_eq!(calls(text, true), [("one".into(), 2..=5, written)]);
    }

    #[test]
    fn a_statement_is_neither_a_function_nor_a_call() {
        let text = "TEST(one) { two(); if (a) { three(); } }\nint four() { while (a) return (five()); }";
        assert_eq!(calls(text, false), [("four".into(), 2..=2, vec![("five".into(), 2..=2)])]);
    }

    #[test]
    fn any_start_of_a_file_can_be_read() {
        let text = "fn a() { b('\\'', r##\"x\"##, R\"y(z)y\"); /* c */ }} # d \\\n \"e";
        for end in 0..=text.len() {
            assert!([false, true].iter().all(|&is_rust| calls(&text[..end], is_rust).len() <= 1));
        }
    }
}
