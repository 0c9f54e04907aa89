//! Counts that may be lower bounds, as text and as JSON.

use crate::numbers::{counted, grouped};
use serde_json::Value;
use tallyprof_profile::{Count, Doubt};

pub const ESTIMATE_KEY: &str =
    "~ before a count marks an estimate: the optimiser unrolled, vectorised, moved, merged or removed that code.";

/// A lower bound gets a `≥` before it, and an unknown count has no text.
pub fn marked(count: Count, text: impl FnOnce(u64) -> String) -> Option<String> {
    match count {
        Count::Exact(count) => Some(text(count)),
        Count::AtLeast(count) => Some(format!("≥{}", text(count))),
        Count::Unknown => None,
    }
}

/// To the last digit.
pub fn in_full(count: Count) -> Option<String> {
    marked(count, grouped)
}

/// As [`in_full`], after a `~` where there is a doubt.
pub fn with_doubt(count: Count, doubt: Option<Doubt>) -> Option<String> {
    if doubt.is_some() && count.is_known() { Some(format!("~{}", grouped(count.seen()))) } else { in_full(count) }
}

pub fn doubt_name(doubt: Doubt) -> &'static str {
    match doubt {
        Doubt::Removed => "removed",
        Doubt::Merged => "merged",
        Doubt::Moved => "moved",
        Doubt::Unrolled => "unrolled",
        Doubt::Vectorised => "vectorised",
    }
}

/// For a sentence, in which a blank would not do.
pub fn in_words(count: Count) -> String {
    in_full(count).unwrap_or_else(|| "unknown".into())
}

/// As in `≥2 calls`.
pub fn with_noun(count: Count, noun: &str) -> Option<String> {
    marked(count, |count| counted(count, noun))
}

/// Sets `field` of an object to an exact count. A lower bound makes it null, and goes in `field_at_least`.
pub fn set_json(object: &mut Value, field: &str, count: Count) {
    object[field] = count.exact().into();
    if let Some(least) = count.lower_bound() {
        object[format!("{field}_at_least")] = least.into();
    }
}
