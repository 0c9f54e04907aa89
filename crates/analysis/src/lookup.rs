//! Finding a function by any unambiguous part of its name.

use std::collections::BTreeSet;
use std::fmt;
use tallyprof_profile::{Function, FunctionId, Profile};

const MAX_CANDIDATES: usize = 12;
const MAX_SUGGESTIONS: usize = 5;
/// Names are compared and listed up to this many characters.
const NAME_CHARS: usize = 200;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum LookupError {
    Unknown { query: String, nearest: Vec<String> },
    Ambiguous { query: String, candidates: Vec<String> },
}

impl fmt::Display for LookupError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let names = match self {
            Self::Unknown { query, nearest } => {
                let more = if nearest.is_empty() { "" } else { "; the nearest names are:" };
                write!(out, "no function that ran matches `{query}`{more}")?;
                nearest
            }
            Self::Ambiguous { query, candidates } => {
                write!(out, "`{query}` matches {} functions; choose one of:", candidates.len())?;
                candidates
            }
        };
        for name in names.iter().take(MAX_CANDIDATES) {
            write!(out, "\n  {}", name.chars().take(NAME_CHARS).collect::<String>())?;
        }
        match names.len().saturating_sub(MAX_CANDIDATES) {
            0 => Ok(()),
            more => write!(out, "\n  and {more} more"),
        }
    }
}

/// The function that `query` means, with its inlined copies and its other builds. `FILE:NAME` tells namesakes apart.
pub fn find_function(profile: &Profile, query: &str) -> Result<Vec<FunctionId>, LookupError> {
    // The kernel has a `memcpy` too, and `[kernel]:memcpy` names it.
    let is_kernels = |function: &Function| function.module.is_some_and(|module| profile[module].is_kernel());
    let mut found = best_matches(profile, query, |function| !is_kernels(function));
    if found.is_empty() {
        found = best_matches(profile, query, is_kernels);
    }
    if let Some((place, name)) = split_place(query).filter(|_| found.is_empty()) {
        found = best_matches(profile, name, |function| {
            let module = function.module.map(|module| &profile[module].path);
            let file = function.source.map(|source| &profile[source.file].path);
            module.into_iter().chain(file).any(|path| path.as_path().ends_with(place))
        });
    }
    // Hundreds of small functions of the standard library are inlined into any program, and are rarely the ones meant.
    let is_meant = |id: &FunctionId| !profile[*id].inlined || !profile.is_standard(&profile[*id]);
    let meant: BTreeSet<&str> = found.iter().filter(|id| is_meant(id)).map(|&id| &*profile[id].name).collect();
    found.retain(|&id| meant.is_empty() || meant.contains(&*profile[id].name));
    if found.is_empty() {
        return Err(LookupError::Unknown { query: query.into(), nearest: nearest_names(profile, query) });
    }
    let names: BTreeSet<&str> = found.iter().map(|&id| &*profile[id].name).collect();
    let placed = found.iter().filter_map(|&id| Some((&*profile[id].name, &profile[profile[id].source?.file].path)));
    let placed: BTreeSet<_> = placed.collect();
    let candidates = match names.len() {
        1 if placed.len() <= 1 => return Ok(found),
        1 => placed.iter().map(|(name, path)| format!("{}:{name}", path.text())).collect(),
        _ => names.into_iter().map(String::from).collect(),
    };
    Err(LookupError::Ambiguous { query: query.into(), candidates })
}

/// The matches of the strictest rule that has any.
fn best_matches(profile: &Profile, query: &str, eligible: impl Fn(&Function) -> bool) -> Vec<FunctionId> {
    let lowercase = query.to_lowercase();
    let rules: [&dyn Fn(&str) -> bool; 5] = [
        &|name| name == query,
        // gfortran appends an underscore to the name of an external procedure.
        &|name| bare_name(name) == query || name.strip_suffix('_') == Some(query),
        &|name| bare_name(name).strip_suffix(query).is_some_and(|scope| scope.ends_with([':', '.', ' '])),
        &|name| name.contains(query),
        &|name| name.to_lowercase().contains(&lowercase),
    ];
    let matches = |rule: &&dyn Fn(&str) -> bool| -> Vec<FunctionId> {
        let is_match = |function: &Function| {
            function.symbol.as_deref() == Some(query)
                || std::iter::once(&function.name).chain(&function.aliases).any(|name| rule(name))
        };
        let ids = (0..profile.functions.len()).map(FunctionId::from_index);
        ids.filter(|&id| eligible(&profile[id]) && is_match(&profile[id])).collect()
    };
    rules.iter().map(matches).find(|found| !found.is_empty()).unwrap_or_default()
}

/// A name without its parameters and its template or generic arguments.
fn bare_name(name: &str) -> String {
    let mut depth = 0usize;
    let outside = |c: &char| {
        let was_outside = depth == 0;
        match c {
            '<' | '(' => depth += 1,
            '>' | ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        was_outside && depth == 0
    };
    let bare: String = name.chars().filter(outside).collect();
    bare.trim_end_matches(" const").trim_end_matches("::").into()
}

/// What a function is called where it is defined. Its symbol and its debug info may spell the scopes differently.
pub(crate) fn last_name(name: &str) -> String {
    bare_name(name).rsplit([':', '.', ' ']).next().unwrap_or_default().into()
}

/// Splits at the first colon that is not half of `::`.
fn split_place(query: &str) -> Option<(&str, &str)> {
    query.split_once(':').filter(|(place, name)| !place.is_empty() && !name.starts_with(':'))
}

fn nearest_names(profile: &Profile, query: &str) -> Vec<String> {
    let clipped = |text: &str| text.chars().take(NAME_CHARS).collect::<String>().to_lowercase();
    let query = clipped(query);
    let names: BTreeSet<&str> = profile.functions.iter().map(|function| &*function.name).collect();
    let likeness = |name: &str| {
        let bare = clipped(&bare_name(name));
        let last = bare.rsplit("::").next().unwrap_or(&bare);
        strsim::jaro_winkler(&query, &bare).max(strsim::jaro_winkler(&query, last))
    };
    let mut scored: Vec<(f64, &str)> = names.into_iter().map(|name| (likeness(name), name)).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    let best = scored.first().map_or(0.0, |best| best.0);
    let close = scored.into_iter().take_while(|&(score, _)| score >= best - 0.15);
    close.take(MAX_SUGGESTIONS).map(|(_, name)| name.into()).collect()
}
