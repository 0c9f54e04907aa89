//! What is wrong with a probe, shown with a caret under the place.

use std::ops::Range;
use unicode_width::UnicodeWidthStr;

#[derive(Clone, Debug, PartialEq)]
pub struct Mistake {
    /// In bytes of the probe's text.
    pub span: Range<usize>,
    pub message: String,
    pub help: Option<String>,
    /// A name that is not in scope, which in optimised code need not hold for every copy of a place.
    pub(crate) is_unknown_name: bool,
}

impl Mistake {
    pub fn new(span: &Range<usize>, message: impl Into<String>) -> Self {
        Self { span: span.clone(), message: message.into(), help: None, is_unknown_name: false }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// On several lines.
    pub fn show(&self, spec: &str) -> String {
        const CONTEXT: usize = 60;
        let part = |range: Range<usize>| spec.get(range).unwrap_or_default().replace(char::is_control, " ");
        let start = |text: String| match text.char_indices().nth(CONTEXT) {
            Some((end, _)) => format!("{}…", &text[..end]),
            None => text,
        };
        let reversed = |text: String| text.chars().rev().collect::<String>();
        let before = reversed(start(reversed(part(0..self.span.start))));
        let (at, after) = (start(part(self.span.clone())), start(part(self.span.end..spec.len())));
        let carets = format!("{}{}", " ".repeat(before.width()), "^".repeat(at.width().max(1)));
        let help = self.help.as_ref().map(|help| format!("\n  {help}")).unwrap_or_default();
        format!("--probe: {}\n  {before}{at}{after}\n  {carets}{help}", self.message)
    }

    /// On one line.
    pub fn sentence(&self) -> String {
        self.help.as_ref().map_or_else(|| self.message.clone(), |help| format!("{}; {help}", self.message))
    }
}

/// The first few, and how many more there are.
pub(crate) fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    const MOST: usize = 30;
    let mut seen = rustc_hash::FxHashSet::default();
    let names: Vec<String> =
        names.into_iter().map(|it| it.as_ref().to_owned()).filter(|it| seen.insert(it.clone())).collect();
    let more = if names.len() > MOST { format!(" and {} more", names.len() - MOST) } else { String::new() };
    names[..names.len().min(MOST)].join(", ") + &more
}
