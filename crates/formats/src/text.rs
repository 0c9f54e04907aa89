//! Names in formats that are text.

use std::borrow::Cow;

/// Replaces control characters, for formats in which a name is one line.
pub fn one_line(name: &str) -> Cow<'_, str> {
    if name.contains(char::is_control) { name.replace(char::is_control, "\u{fffd}").into() } else { name.into() }
}
