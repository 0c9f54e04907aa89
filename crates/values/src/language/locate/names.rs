//! The plain names that people call functions and globals by.

/// The parts of a path, without generic arguments, parameters or anonymous scopes.
pub fn segments(name: &str) -> Vec<String> {
    let (mut plain, mut depth, mut rest) = (String::new(), 0_usize, name);
    while let Some(character) = rest.chars().next() {
        if let Some(signs) = rest.strip_prefix("operator").filter(|_| depth == 0) {
            let length = signs.find(|c| !"+-*/%^&|~!=<>,[]".contains(c)).unwrap_or(signs.len());
            let (operator, after) = rest.split_at("operator".len() + if signs.starts_with("()") { 2 } else { length });
            (plain, rest) = (plain + operator, after);
            continue;
        }
        let length = if rest.starts_with("->") { 2 } else { character.len_utf8() };
        match character {
            '<' | '(' | '[' => depth += 1,
            '>' | ')' | ']' => depth = depth.saturating_sub(1),
            _ if depth == 0 => plain.push(character),
            _ => {}
        }
        rest = &rest[length..];
    }
    let parts = plain.split("::").map(|part| part.trim().trim_end_matches(" const").trim());
    parts.filter(|part| !part.is_empty() && !part.starts_with("{impl#")).map(String::from).collect()
}

/// Rust's `<Type as Trait>::method` answers to both `Type::method` and `Trait::method`.
pub fn spellings(name: &str) -> Vec<Vec<String>> {
    let qualified = name.strip_prefix('<').and_then(|name| {
        let mut depth = 1;
        let closes = |character| {
            depth += i32::from(character == '<') - i32::from(character == '>');
            depth == 0
        };
        name.find(closes).map(|end| (&name[..end], &name[end + 1..]))
    });
    let Some((owners, method)) = qualified else { return vec![segments(name)] };
    let owners = owners.rsplit_once(" as ").map_or(vec![owners], |(of_type, of_trait)| vec![of_type, of_trait]);
    owners.into_iter().map(|owner| segments(&format!("{}{method}", owner.trim_start_matches('&')))).collect()
}

/// Only the best kind of match counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    EndInStandardLibrary,
    End,
    Whole,
}

pub fn likeness(path: &[String], wanted: &[String]) -> Option<Likeness> {
    let is_standard = path.first().is_some_and(|root| ["std", "core", "alloc", "__gnu_cxx"].contains(&&**root));
    match path.strip_suffix(wanted)? {
        [] => Some(Likeness::Whole),
        _ if is_standard => Some(Likeness::EndInStandardLibrary),
        _ => Some(Likeness::End),
    }
}

pub fn best<T>(matches: impl Iterator<Item = (Likeness, T)>) -> Vec<T> {
    let matches: Vec<_> = matches.collect();
    let best = matches.iter().map(|&(likeness, _)| likeness).max();
    matches.into_iter().filter(|&(likeness, _)| Some(likeness) == best).map(|(_, found)| found).collect()
}

/// A few of the paths that are most like `wanted`.
pub fn nearest(paths: impl Iterator<Item = Vec<String>>, wanted: &[String]) -> Vec<String> {
    const LONGEST: usize = 80;
    let joined = |path: &[String]| path.join("::").to_lowercase().chars().take(LONGEST).collect::<String>();
    let score = |path: &[String], parts: usize| {
        let end = |path: &[String]| joined(&path[path.len().saturating_sub(parts)..]);
        strsim::normalized_damerau_levenshtein(&end(path), &end(wanted))
    };
    let mut scored: Vec<_> =
        paths.map(|path| (score(&path, 1) + score(&path, wanted.len()), path.join("::"))).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| (a.1.len(), &a.1).cmp(&(b.1.len(), &b.1))));
    scored.dedup();
    let best = scored.first().map_or(0.0, |best| best.0);
    scored.into_iter().take_while(|&(score, _)| score >= best - 0.4).take(4).map(|(_, name)| name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decorated_names_become_plain_paths() {
        for (name, plain) in [
            ("ns::Box<std::pair<int, int> >::get(int) const", &["ns::Box::get"][..]),
            ("(anonymous namespace)::label[abi:cxx11](int)", &["label"]),
            ("V::operator<(V const&) const", &["V::operator<"]),
            ("V::operator()(int)", &["V::operator()"]),
            ("app::{impl#3}::apply<fn(u8) -> u8>", &["app::apply"]),
            ("<app::Square<T> as app::Shape>::area", &["app::Square::area", "app::Shape::area"]),
        ] {
            assert_eq!(spellings(name).iter().map(|path| path.join("::")).collect::<Vec<_>>(), plain);
        }
    }
}
