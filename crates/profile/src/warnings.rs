//! Telling kinds of warnings apart, and adding up those of many runs.

use rustc_hash::FxHashMap;

/// Whether a warning concerns only the samples of time, which a view of something else has no use for.
pub fn is_of_time(warning: &str) -> bool {
    is_of_few_samples(warning) || warning.contains("% of the time") || warning.contains("samples were lost")
}

/// Whether a warning says only that a run's samples were few, which need not hold for a sum.
pub fn is_of_few_samples(warning: &str) -> bool {
    warning.contains("too few samples")
}

/// Keeps each warning once, in order. Those that differ only in their first percentage become one, with a range.
#[derive(Default)]
pub(crate) struct Warnings {
    texts: Vec<String>,
    /// By the words before and after the percentage.
    known: FxHashMap<(String, String), usize>,
}

impl Warnings {
    pub fn add(&mut self, warning: &str) {
        let (before, range, after) = split(warning).map_or((warning, None, ""), |(a, range, b)| (a, Some(range), b));
        let index = *self.known.entry((before.into(), after.into())).or_insert(self.texts.len());
        let Some(text) = self.texts.get_mut(index) else { return self.texts.push(warning.into()) };
        if let Some(((_, old, _), new)) = split(text).zip(range) {
            let (least, most) = (old.0.min(new.0), old.1.max(new.1));
            if least < most {
                *text = format!("{before}{least}% to {most}%{after}");
            }
        }
    }

    pub fn finish(self) -> Vec<String> {
        self.texts
    }
}

/// Around the first `12%` or `12% to 15%` that is a word of its own.
fn split(text: &str) -> Option<(&str, (u32, u32), &str)> {
    let (head, rest) = text.split_once('%')?;
    let (before, number) = head.split_at(head.rfind(' ').map_or(0, |space| space + 1));
    let least = number.parse().ok()?;
    let upper = || {
        let (number, after) = rest.strip_prefix(" to ")?.split_once('%')?;
        Some((number.parse().ok()?, after))
    };
    let (most, after) = upper().unwrap_or((least, rest));
    after.starts_with(' ').then_some((before, (least, most), after))
}
