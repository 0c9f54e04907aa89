//! Making text safe for a terminal, and making it fit one.

pub use crate::names::cut_name;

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

fn fitting(chars: impl Iterator<Item = char>, room: usize) -> impl Iterator<Item = char> {
    chars.scan(0, move |used, c| {
        *used += c.width().unwrap_or(0);
        (*used <= room).then_some(c)
    })
}

/// A path or `file:line` by its end, and any other name of a file, such as a library's, by its start.
pub fn cut_place(text: &str, room: usize) -> Cow<'_, str> {
    let base = text.rsplit('/').next().unwrap_or(text);
    if base.contains(".so") && width(base) >= room { cut_end(base, room) } else { cut_start(text, room) }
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
