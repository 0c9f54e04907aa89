//! Making text safe for a terminal, and making it fit one.

use std::borrow::Cow;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Escapes control characters, so that a name cannot move the cursor or reorder the line.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut safe = String::new();
    for c in text.chars() {
        if is_unsafe(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe.into()
}

/// The columns that unstyled text fills.
pub fn width(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.width() }
}

/// The start of `text`, in at most `room` columns.
pub fn cut_end(text: &str, room: usize) -> Cow<'_, str> {
    if width(text) <= room {
        return text.into();
    }
    fitting(text.chars(), room.saturating_sub(1)).chain(['…']).collect()
}

/// The end of `text`, in at most `room` columns; for paths.
pub fn cut_start(text: &str, room: usize) -> Cow<'_, str> {
    if width(text) <= room {
        return text.into();
    }
    let kept: usize = fitting(text.chars().rev(), room.saturating_sub(1)).map(char::len_utf8).sum();
    format!("…{}", &text[text.len() - kept..]).into()
}

/// What C++ programmers write for the standard library's longest spellings.
const USUAL_SPELLINGS: [(&str, &str); 4] = [
    ("[abi:cxx11]", ""),
    ("std::__cxx11::", "std::"),
    ("std::basic_string<char, std::char_traits<char>, std::allocator<char> >", "std::string"),
    ("std::basic_string_view<char, std::char_traits<char> >", "std::string_view"),
];

/// A function's name in at most `room` columns. Nested arguments go first, then the outer scopes.
pub fn cut_name(name: &str, room: usize) -> Cow<'_, str> {
    if width(name) <= room {
        return name.into();
    }
    let usual = USUAL_SPELLINGS.iter().fold(name.to_owned(), |name, (long, short)| name.replace(long, short));
    let mut short = usual.clone();
    for depth in [3, 2, 1] {
        if width(&short) > room {
            short = without_arguments(&usual, depth);
        }
    }
    if width(&short) > room {
        short = without_trait(&short).unwrap_or(short);
    }
    let Some(separator) = scope_separator(&short).filter(|_| width(&short) > room) else {
        return cut_end(&short, room).into_owned().into();
    };
    let end = cut_start(&short, room);
    // Half the name of a scope reads worse than none of it.
    end.find(separator).map_or(end.replacen("…:", "…", 1), |scope_end| format!("…{}", &end[scope_end..])).into()
}

/// D, Go and Java put dots between scopes. So do a clone such as `parse.part.0` and a library, but with a number.
fn scope_separator(name: &str) -> Option<&'static str> {
    let is_dotted = name.contains('.') && !name.split('.').any(|part| part.starts_with(|c: char| c.is_ascii_digit()));
    if name.contains("::") { Some("::") } else { is_dotted.then_some(".") }
}

/// Rust's `<Type as Trait>::method` as `Type::method`.
fn without_trait(name: &str) -> Option<String> {
    let (of_type, rest) = name.strip_prefix('<')?.split_once(" as ")?;
    Some(format!("{of_type}::{}", rest.rsplit_once(">::")?.1))
}

/// Replaces what is `limit` brackets deep by an ellipsis.
fn without_arguments(name: &str, limit: usize) -> String {
    // The type in Rust's `<Type as Trait>::method` is the point of the name.
    let mut limit = limit + usize::from(name.starts_with('<'));
    let mut in_leading_type = name.starts_with('<');
    let (mut short, mut depth) = (String::new(), 0usize);
    for (at, c) in name.char_indices() {
        let before = &name[..at];
        let in_operator = || before.trim_end_matches(['<', '>', '=', '-']).ends_with("operator");
        match c {
            '<' | '>' if in_operator() || before.ends_with('-') => short.extend((depth < limit).then_some(c)),
            '<' | '(' => {
                short.extend((depth < limit).then_some(c));
                depth += 1;
                short.extend((depth == limit && !name[at + 1..].starts_with(')')).then_some('…'));
            }
            '>' | ')' => {
                depth = depth.saturating_sub(1);
                short.extend((depth < limit).then_some(c));
                if depth == 0 && std::mem::take(&mut in_leading_type) {
                    limit -= 1;
                }
            }
            _ => short.extend((depth < limit).then_some(c)),
        }
    }
    short
}

fn fitting(chars: impl Iterator<Item = char>, room: usize) -> impl Iterator<Item = char> {
    chars.scan(0, move |used, c| {
        *used += c.width().unwrap_or(0);
        (*used <= room).then_some(c)
    })
}

/// Breaks a paragraph into lines of at most `room` columns, as far as its words allow.
pub fn wrap(text: &str, room: usize) -> Vec<String> {
    let mut lines: Vec<(String, usize)> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some((line, used)) if *used + 1 + width(word) <= room => {
                line.extend([" ", word]);
                *used += 1 + width(word);
            }
            _ => lines.push((word.into(), width(word))),
        }
    }
    lines.into_iter().map(|(line, _)| line).collect()
}

/// Text for XML or HTML, in an element or a quoted attribute.
pub fn markup(text: &str) -> String {
    let escaped = printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    escaped.replace('"', "&quot;").replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
