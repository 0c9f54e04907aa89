//! The instances of a generic function or a template: the name that they share, and their sum.

use rustc_hash::FxHashMap;
use std::borrow::Cow;
use tallyprof_profile::{FunctionId, IdMap, Profile, References};

/// Gives the time and counts of all instances of a generic function in one module to the first, and renames it.
pub fn sum_instances(profile: &mut Profile) {
    let mut firsts = FxHashMap::default();
    let mut representatives = Vec::with_capacity(profile.functions.len());
    for (index, function) in profile.functions.iter().enumerate() {
        let name = generic_name(&function.name);
        // Rust's older symbols give all instances one name. Namesakes in C have no scope, and are not instances.
        let may_be_instance = name != function.name || name.contains("::");
        let own = FunctionId::from_index(index);
        let key = (function.module, function.source, function.inlined, name);
        representatives.push(if may_be_instance { *firsts.entry(key).or_insert(own) } else { own });
    }
    for (index, &first) in representatives.iter().enumerate().filter(|(index, first)| first.index() != *index) {
        let name = generic_name(&profile.functions[index].name).into_owned();
        // The sum is a lower bound if any instance ran uncounted.
        let uncounted = profile.functions[index].uncounted.clone();
        let first = &mut profile[first];
        first.uncounted = first.uncounted.take().or(uncounted);
        (first.name, first.symbol) = (name, None);
        first.aliases.clear();
    }
    let map = IdMap::of_functions(representatives);
    profile.copies.remap(&map);
    profile.frames.remap(&map);
    profile.counts.remap(&map);
    profile.times.remap(&map);
    profile.other_events.remap(&map);
}

/// `name` with each list of generic arguments as `<…>`, and then C++'s parameters, which vary with them, as `(…)`.
pub fn generic_name(name: &str) -> Cow<'_, str> {
    if !name.contains('<') {
        return name.into();
    }
    let (mut shared, mut rest) = (String::new(), name);
    let mut is_generic = false;
    while let Some(next) = rest.chars().next() {
        let elided = match next {
            '<' if opens_arguments(&shared, rest) => Some("<…>"),
            '(' if is_generic && opens_parameters(&shared, rest) => Some("(…)"),
            _ => None,
        };
        match elided.zip(elided.and_then(|_| bracket_length(rest))) {
            Some((text, length)) => {
                shared.push_str(text);
                rest = &rest[length..];
                is_generic = true;
            }
            // An open bracket with no end: nothing after it can be trusted.
            None if elided.is_some() => return (shared + rest).into(),
            None => {
                shared.push(next);
                rest = &rest[next.len_utf8()..];
            }
        }
    }
    shared.into()
}

fn ends_in_operator(before: &str) -> bool {
    before.trim_end_matches(['<', '>', '=', '-', '+', '*', '/', '!', '(', ')', '[', ']']).ends_with("operator")
}

/// Not Rust's `<Type as Trait>` or `<impl Trait for Type>`, and not C++'s `operator<` or `operator<<`.
fn opens_arguments(before: &str, rest: &str) -> bool {
    if before.ends_with("operator") || before.ends_with("operator<") || rest.starts_with("<impl ") {
        return false;
    }
    before.ends_with(|last: char| last.is_alphanumeric() || matches!(last, '_' | ':' | ']'))
        || ends_in_operator(before.trim_end())
}

fn opens_parameters(before: &str, rest: &str) -> bool {
    !rest.starts_with("()") && !before.ends_with([':', ' ', '<', '&'])
}

/// Of the bracket that `text` starts with, and all that it holds.
fn bracket_length(text: &str) -> Option<usize> {
    let (open, close) = if text.starts_with('<') { ('<', '>') } else { ('(', ')') };
    let mut depth = 0;
    for (at, letter) in text.char_indices().filter(|&(_, letter)| letter == open || letter == close) {
        if letter == open {
            depth += 1;
        } else if !(letter == '>' && text[..at].ends_with('-')) {
            depth -= 1;
            if depth == 0 {
                return Some(at + 1);
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::generic_name;

    #[test]
    fn arguments_go_and_everything_else_stays() {
        for (name, shared) in [
            ("app::largest::<u8>", "app::largest::<…>"),
            ("app::call::<fn() -> u8>::{closure#0}", "app::call::<…>::{closure#0}"),
            ("<app::Stack<Vec<u8>> as core::ops::Drop>::drop", "<app::Stack<…> as core::ops::Drop>::drop"),
            ("core::ptr::drop_in_place<(u8,u8)>", "core::ptr::drop_in_place<…>"),
            ("core::num::<impl usize>::pow", "core::num::<impl usize>::pow"),
            ("<&str as Debug>::fmt", "<&str as Debug>::fmt"),
            ("Box<int>::put(int const&) const", "Box<…>::put(…) const"),
            ("Box<int>::operator()(int)", "Box<…>::operator()(…)"),
            ("operator<(Point, Point)", "operator<(Point, Point)"),
            ("operator<< <char>(Out&, char)", "operator<< <…>(…)"),
            ("plain(int)", "plain(int)"),
            ("broken<int", "broken<int"),
        ] {
            assert_eq!(generic_name(name), shared);
        }
    }
}
