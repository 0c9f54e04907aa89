//! The words and signs of C, C++, D or Rust, without comments, literals and preprocessor lines.

use memchr::{memchr, memchr_iter, memmem};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    Word(&'a [u8]),
    Sign(u8),
}

/// Each with its line.
pub fn tokens(mut text: &[u8], is_rust: bool) -> impl Iterator<Item = (u32, Token<'_>)> {
    let mut line = 1_u32;
    std::iter::from_fn(move || {
        loop {
            let (length, token) = match text {
                [] => return None,
                [first, ..] if first.is_ascii_whitespace() => {
                    line = line.saturating_add(u32::from(*first == b'\n'));
                    text = &text[1..];
                    continue;
                }
                [b'/', b'/', ..] => (memchr(b'\n', text).unwrap_or(text.len()), None),
                [b'/', b'*', ..] => (past(text, 2, b"*/"), None),
                [b'#', ..] if !is_rust => (past_unescaped(text, b'\n'), None),
                [b'"', ..] | [b'\'', b'\\', ..] => (past_unescaped(text, text[0]), None),
                [b'\'', _, b'\'', ..] => (3, None),
                [first, ..] if is_in_word(*first) => word_or_raw_string(text, is_rust),
                [sign, ..] => (1, Some(Token::Sign(*sign))),
            };
            let (taken, rest) = text.split_at(length);
            text = rest;
            match token {
                Some(token) => return Some((line, token)),
                None => line = line.saturating_add(memchr_iter(b'\n', taken).count() as u32),
            }
        }
    })
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

fn word_or_raw_string(text: &[u8], is_rust: bool) -> (usize, Option<Token<'_>>) {
    let (word, rest) = text.split_at(text.iter().take_while(|&&byte| is_in_word(byte)).count());
    let hashes = rest.iter().take_while(|&&byte| byte == b'#').count();
    match (word, &rest[hashes..]) {
        (b"r" | b"br" | b"cr", [b'"', ..]) if is_rust => {
            (past(text, word.len() + hashes + 1, &[b"\"", &rest[..hashes]].concat()), None)
        }
        (b"R" | b"LR" | b"u8R", [b'"', rest @ ..]) if !is_rust => {
            let delimiter = &rest[..memchr(b'(', rest).unwrap_or(0)];
            (past(text, word.len() + 1, &[b")", delimiter, b"\""].concat()), None)
        }
        _ => (word.len(), Some(Token::Word(word))),
    }
}

fn past(text: &[u8], from: usize, end: &[u8]) -> usize {
    memmem::find(&text[from..], end).map_or(text.len(), |at| from + at + end.len())
}

fn past_unescaped(text: &[u8], end: u8) -> usize {
    let mut at = 1;
    while at < text.len() && text[at] != end {
        at += match text[at..] {
            [b'\\', b'\r', b'\n', ..] => 3,
            [b'\\', ..] => 2,
            _ => 1,
        };
    }
    text.len().min(at + 1)
}
