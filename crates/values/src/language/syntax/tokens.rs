//! Cuts text into tokens.

use crate::language::Mistake;
use std::ops::Range;

/// Longer ones first.
const SIGNS: [&str; 29] = [
    "||", "&&", "==", "!=", "<=", ">=", "<<", ">>", "->", "::", "|", "^", "&", "<", ">", "+", "-", "*", "/", "%", "!",
    "~", ".", ",", "(", ")", "[", "]", "=",
];

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    Integer(u64),
    Float(f64),
    Character(char),
    Text(Vec<u8>),
    Word(String),
    Special(String),
    Sign(&'static str),
    End,
}

/// The last is [`Token::End`].
pub fn tokens(text: &str, mut at: usize) -> Result<Vec<(Token, Range<usize>)>, Mistake> {
    let mut tokens: Vec<(Token, Range<usize>)> = Vec::new();
    loop {
        let rest = text[at..].trim_start();
        at = text.len() - rest.len();
        let Some(first) = rest.chars().next() else { break };
        let (token, length) = match first {
            '0'..='9' => number(rest, at, matches!(tokens.last(), Some((Token::Sign("."), _))))?,
            '"' | '\'' => quoted(rest, at, first)?,
            '$' => (Token::Special(word(&rest[1..]).into()), 1 + word(&rest[1..]).len()),
            _ if !word(rest).is_empty() => (Token::Word(word(rest).into()), word(rest).len()),
            _ => match SIGNS.iter().find(|sign| rest.starts_with(**sign)) {
                Some(sign) => (Token::Sign(sign), sign.len()),
                None => {
                    return Err(Mistake::new(&(at..at + first.len_utf8()), format!("{first:?} has no meaning here")));
                }
            },
        };
        tokens.push((token, at..at + length));
        at += length;
    }
    tokens.push((Token::End, text.len()..text.len()));
    Ok(tokens)
}

fn word(text: &str) -> &str {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default()
}

/// After a dot it is a tuple's field, as in `pair.0.1`.
fn number(text: &str, at: usize, is_field: bool) -> Result<(Token, usize), Mistake> {
    let radix = [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().find(|(prefix, _)| text.starts_with(prefix));
    let mut length = word(text).len();
    let mut extend = |signs: &[char], applies: fn(&str) -> bool| {
        let more = text[length..].strip_prefix(signs).filter(|more| more.starts_with(|c: char| c.is_ascii_digit()));
        length += more.filter(|_| applies(&text[..length])).map_or(0, |more| 1 + word(more).len());
    };
    if radix.is_none() && !is_field {
        extend(&['.'], |_| true);
        extend(&['+', '-'], |so_far| so_far.ends_with(['e', 'E']));
    }
    let digits = text[..length].replace('_', "");
    let token = match radix {
        Some((prefix, radix)) => u64::from_str_radix(&digits[prefix.len()..], radix).ok().map(Token::Integer),
        None if digits.contains(['.', 'e', 'E']) => digits.parse().ok().map(Token::Float),
        None => digits.parse().ok().map(Token::Integer),
    };
    let mistake = || {
        Mistake::new(&(at..at + length), "this is not a number of up to 64 bits")
            .help("write it as 42, 0x2a or 4.2, with no suffix")
    };
    Ok((token.ok_or_else(mistake)?, length))
}

fn quoted(text: &str, at: usize, quote: char) -> Result<(Token, usize), Mistake> {
    let (mut characters, mut bytes, mut last) = (text.char_indices().skip(1), Vec::new(), Vec::new());
    while let Some((offset, character)) = characters.next() {
        if character == quote {
            return match (quote, &last[..]) {
                ('"', _) => Ok((Token::Text(bytes), offset + 1)),
                (_, &[only]) => Ok((Token::Character(only), offset + 1)),
                _ => Err(Mistake::new(&(at..at + offset + 1), "expected one character")
                    .help("text stands between double quotes")),
            };
        }
        let mut next = || characters.next().map(|(_, character)| character);
        let byte = match (character == '\\').then(&mut next) {
            None => None,
            Some(Some('n')) => Some(Some(b'\n')),
            Some(Some('t')) => Some(Some(b'\t')),
            Some(Some('r')) => Some(Some(b'\r')),
            Some(Some('0')) => Some(Some(0)),
            Some(Some(same @ ('\\' | '"' | '\''))) => Some(Some(same as u8)),
            Some(Some('x')) => {
                let mut digit = || next()?.to_digit(16);
                Some(digit().zip(digit()).map(|(high, low)| (16 * high + low) as u8))
            }
            Some(_) => Some(None),
        };
        match byte {
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
            Some(Some(byte)) => bytes.push(byte),
            Some(None) => {
                let known = r#"the escapes are \n, \t, \r, \0, \\, \", \' and \xNN"#;
                return Err(Mistake::new(&(at + offset..at + offset + 1), "unknown escape").help(known));
            }
        }
        last.push(byte.flatten().map_or(character, char::from));
    }
    Err(Mistake::new(&(at..at + 1), "this quote is never closed"))
}
