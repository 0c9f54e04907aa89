//! Shortening the name of a function, so that what identifies it goes last.

use crate::text::{cut_end, cut_start, width};
use std::borrow::Cow;

/// What programmers write for the longest spellings.
const USUAL_SPELLINGS: [(&str, &str); 6] = [
    ("[abi:cxx11]", ""),
    ("std::__cxx11::", "std::"),
    ("std::basic_string<char, std::char_traits<char>, std::allocator<char> >", "std::string"),
    ("std::basic_string_view<char, std::char_traits<char> >", "std::string_view"),
    ("{{closure}}", "{closure}"),
    ("(anonymous namespace)::", ""),
];
/// A part of a name that is cut to less than this says nothing.
const LEAST_PART: usize = 4;

/// A function's name in at most `room` columns. First to go are the scopes within its arguments, and those arguments
/// that are nested; then its own outer scopes and its trait; then its parameters and its generic arguments.
pub fn cut_name(name: &str, room: usize) -> Cow<'_, str> {
    if width(name) <= room {
        return name.into();
    }
    let fits = |text: &String| width(text) <= room;
    let usual = USUAL_SPELLINGS.iter().fold(name.to_owned(), |name, (long, short)| name.replace(long, short));
    if fits(&usual) {
        return usual.into();
    }
    if let Some((file, address)) =
        usual.rsplit_once("+0x").filter(|(_, address)| address.len() + 3 + LEAST_PART <= room)
    {
        return format!("{}+0x{address}", cut_end(file, room - address.len() - 3)).into();
    }
    let (path, separator) = (without_inner_scopes(&usual), scope_separator(&usual));
    if fits(&path) {
        return path.into();
    }
    let has_trait = usual.starts_with('<') || usual.contains("<impl ");
    let path = without_trait(&path);
    let flat = without_arguments(&path, 2, "<(");
    let (without_parameters, bare) = (without_arguments(&flat, 1, "("), without_arguments(&flat, 1, "<("));
    let forms = [without_arguments(&path, 3, "<("), flat, without_parameters, bare];
    // A method without its type could be any of hundreds.
    let owner = |form: &String| keep_last(form, separator, if has_trait || is_method(form, separator) { 2 } else { 1 });
    let candidates = forms.iter().flat_map(|form| shorter_paths(form, separator, &owner(form)));
    if let Some(short) = candidates.into_iter().find(fits) {
        return short.into();
    }
    squeeze(&owner(&forms[forms.len() - 1]), separator, room).into()
}

/// D, Go and Java put dots between scopes. So do a clone such as `parse.part.0` and a library, but with a number.
fn scope_separator(name: &str) -> &'static str {
    let is_numbered = split(name, ".").iter().any(|part| part.starts_with(|c: char| c.is_ascii_digit()));
    if name.contains("::") || is_numbered { "::" } else { "." }
}

/// Each character with its place and the number of brackets around it. A bracket is not within itself.
fn with_depths(name: &str) -> impl Iterator<Item = (usize, char, usize)> {
    name.char_indices().scan(0_usize, move |depth, (at, c)| {
        let before = &name[..at];
        let is_sign = || before.ends_with('-') || before.trim_end_matches(['<', '>', '=', '-']).ends_with("operator");
        match c {
            '<' | '>' if is_sign() => {}
            '<' | '(' | '{' | '[' => {
                *depth += 1;
                return Some((at, c, *depth - 1));
            }
            '>' | ')' | '}' | ']' => *depth = depth.saturating_sub(1),
            _ => {}
        }
        Some((at, c, *depth))
    })
}

/// At the separators that are in no brackets.
fn split<'a>(name: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for (at, _, depth) in with_depths(name) {
        // Rust's `::<` starts arguments, not a part.
        if depth == 0 && at >= start && name[at..].starts_with(separator) && !is_turbofish(&name[at..]) {
            parts.push(&name[start..at]);
            start = at + separator.len();
        }
    }
    parts.push(&name[start..]);
    parts
}

fn is_turbofish(rest: &str) -> bool {
    rest.starts_with("::<") && !rest.starts_with("::<impl ")
}

/// `f<a::b::C>` as `f<C>`.
fn without_inner_scopes(name: &str) -> String {
    let (mut short, mut word_start) = (String::new(), 0);
    for (at, c, depth) in with_depths(name) {
        short.push(c);
        let (so_far, rest) = name.split_at(at + c.len_utf8());
        let ends_scope = so_far.ends_with("::") || (c == '.' && !name.contains("::"));
        if depth > 0
            && ends_scope
            && short.len() > word_start + 2
            && rest.starts_with(|c: char| c.is_alphabetic() || c == '_')
        {
            short.truncate(word_start);
        } else if !(c.is_alphanumeric() || c == '_' || (c == ':' && !ends_scope)) {
            word_start = short.len();
        }
    }
    short
}

/// Rust's `<Type as Trait>::method` and `module::<impl Trait for Type>::method` as `Type::method`.
fn without_trait(name: &str) -> String {
    let parts = split(name, "::");
    let Some(at) = parts.iter().rposition(|part| part.starts_with('<') && part.ends_with('>')) else {
        return name.into();
    };
    let inner = &parts[at][1..parts[at].len() - 1];
    let of_type = match inner.strip_prefix("impl ") {
        Some(implemented) => split(implemented, " for ").pop(),
        None => split(inner, " as ").first().copied(),
    };
    of_type.into_iter().chain(parts[at + 1..].iter().copied()).collect::<Vec<_>>().join("::")
}

/// Replaces by an ellipsis what is `limit` deep in one of these brackets.
fn without_arguments(name: &str, limit: usize, brackets: &str) -> String {
    let (mut short, mut is_skipping) = (String::new(), false);
    let mut characters = with_depths(name).peekable();
    while let Some((_, c, depth)) = characters.next() {
        is_skipping &= depth >= limit;
        if !is_skipping {
            short.push(c);
        }
        let opens = characters.peek().is_some_and(|&(.., next)| next > depth);
        if !is_skipping && opens && depth + 1 >= limit && brackets.contains(c) {
            short.push('…');
            is_skipping = true;
        }
    }
    short
}

/// A closure, or what calls one, is known only by the function that holds it.
fn is_anonymous(part: &str) -> bool {
    let is_gos = part.strip_prefix("func").is_some_and(|number| number.parse::<u32>().is_ok());
    is_gos || ["{", "$_", "__lambda", "__foreachbody", "operator()"].iter().any(|start| part.starts_with(start))
}

fn is_method(name: &str, separator: &str) -> bool {
    let parts = split(name, separator);
    let mut named = parts.iter().rev().filter(|part| !is_anonymous(part));
    named.nth(1).is_some_and(|owner| owner.starts_with(char::is_uppercase) || owner.contains('<'))
}

/// The last `count` parts that have names, with the closures after them.
fn keep_last(name: &str, separator: &str, count: usize) -> String {
    let parts = split(name, separator);
    let named = (0..parts.len()).rev().filter(|&at| !is_anonymous(parts[at]));
    parts[named.take(count).last().unwrap_or(0)..].join(separator)
}

/// `name` with ever fewer of its outer scopes, down to `least`.
fn shorter_paths(name: &str, separator: &str, least: &str) -> Vec<String> {
    let parts = split(name, separator);
    let ends = (1..parts.len()).map(|first| parts[first..].join(separator)).take_while(|end| end.len() >= least.len());
    let marked = ends.map(|end| format!("…{separator}{end}"));
    std::iter::once(name.to_owned()).chain(marked).chain([format!("…{least}")]).collect()
}

/// Cuts the longest part again and again, so that something of each stays.
fn squeeze(name: &str, separator: &str, room: usize) -> String {
    let bare = name.replace("::<…>", "").replace("<…>", "").replace("!(…)", "").replace("(…)", "");
    let mut parts = split(&bare, separator);
    // Of closures within closures, the innermost is enough.
    parts.dedup_by(|inner, outer| {
        let is_nested = is_anonymous(inner) && is_anonymous(outer);
        if is_nested && !inner.starts_with("operator()") {
            *outer = inner;
        }
        is_nested
    });
    let mut widths: Vec<usize> = parts.iter().map(|part| width(part)).collect();
    for _ in room..widths.iter().sum::<usize>() + separator.len() * (parts.len() - 1) {
        let spare = |&at: &usize| widths[at] * if is_anonymous(parts[at]) { 3 } else { 1 };
        let Some(at) = (0..parts.len()).rev().filter(|&at| widths[at] > LEAST_PART).max_by_key(spare) else {
            return if parts.len() > 1 { cut_start(&bare, room) } else { cut_end(&bare, room) }.into();
        };
        widths[at] -= 1;
    }
    parts.iter().zip(widths).map(|(part, room)| cut_end(part, room)).collect::<Vec<_>>().join(separator)
}

/// The first word of `name` that none of its look-alikes has, or else the first in which it differs from one.
pub fn telling_word<'a>(name: &'a str, others: &[&str]) -> Option<&'a str> {
    fn words(name: &str) -> impl Iterator<Item = &str> {
        let parts =
            name.split_inclusive(['&', '*']).flat_map(|part| part.split([' ', ',', ':', '.', '<', '>', '(', ')']));
        parts.filter(|word| !word.is_empty())
    }
    let is_its_own = |word: &&str| others.iter().all(|other| words(other).all(|theirs| theirs != *word));
    words(name).find(is_its_own).or_else(|| {
        let shared = |other: &&str| words(name).zip(words(other)).take_while(|(ours, theirs)| ours == theirs).count();
        words(name).nth(others.iter().map(shared).max()?)
    })
}
