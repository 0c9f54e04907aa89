//! Readable names for the symbols of C++, Rust, D and Fortran.

mod cpp;
mod d;

use std::borrow::Cow;
use std::fmt::Write;

/// Back-references let a short symbol stand for a name of any length. One beyond this stays mangled.
const LONGEST_NAME: usize = 1 << 18;

/// Suffixes that only keep local symbols apart, with a number that changes from build to build.
const UNIQUE_SUFFIXES: [&str; 3] = [".llvm.", ".__uniq.", ".lto_priv."];

/// The name as its author would write it, or the symbol itself where it is not mangled.
///
/// C++ and D names have their parameters, which tell overloads apart, and no return type. Rust names have no hash.
/// A compiler's clone keeps its suffix: `hot.constprop.0`, `hot(int) [clone .constprop.0]`.
pub fn demangle(symbol: &str) -> Cow<'_, str> {
    let symbol = without_unique_suffixes(symbol);
    if !symbol.starts_with('_') {
        return symbol;
    }
    let name = rust(&symbol).or_else(|| {
        let (stem, clone) = symbol.split_at(symbol.find('.').unwrap_or(symbol.len()));
        let name = cpp::demangle(stem, cpp::Style::Plain).or_else(|| d::demangle(stem)).or_else(|| fortran(stem))?;
        Some(with_clone(name, clone))
    });
    name.map_or(symbol, Cow::Owned)
}

/// A C++ or Rust name exactly as the tools of binutils print it, with return types.
pub fn demangle_as_binutils(symbol: &str) -> Option<String> {
    rust(symbol).or_else(|| {
        let (stem, suffixes) = symbol.split_at(symbol.find('.').unwrap_or(symbol.len()));
        let mut name = cpp::demangle(stem, cpp::Style::Binutils)?;
        for (index, part) in suffixes.split('.').skip(1).enumerate() {
            // A number belongs to the clone before it.
            if index > 0 && part.starts_with(|c: char| c.is_ascii_digit()) {
                name.insert_str(name.len() - 1, &format!(".{part}"));
            } else {
                name = with_clone(name, &format!(".{part}"));
            }
        }
        Some(name)
    })
}

/// Whether `demangled` is `name`, perhaps with parameters, generic arguments or a clone's suffix added.
pub(crate) fn answers_to(demangled: &str, name: &str) -> bool {
    let Some(rest) = demangled.strip_prefix(name) else { return false };
    let rest = rest.split(" [clone ").next().unwrap_or(rest);
    let rest = rest.strip_prefix("::").filter(|rest| rest.starts_with('<')).unwrap_or(rest);
    if [".constprop.", ".isra."].iter().any(|suffix| rest.starts_with(suffix)) {
        return true;
    }
    // Anything outside brackets, but for qualifiers, names something else: a longer word, or a lambda within.
    let mut depth = 0_usize;
    let outside = rest.chars().filter(|&c| {
        let before = depth;
        depth = (depth + usize::from("(<[".contains(c))).saturating_sub(usize::from(")>]".contains(c)));
        before == 0 && depth == 0
    });
    let outside: String = outside.collect();
    outside.is_empty() || (outside.starts_with(' ') && !outside.contains("::"))
}

fn without_unique_suffixes(symbol: &str) -> Cow<'_, str> {
    let mut symbol = Cow::Borrowed(symbol);
    if !symbol.contains('.') {
        return symbol;
    }
    for suffix in UNIQUE_SUFFIXES {
        if let Some((before, after)) = symbol.split_once(suffix) {
            let rest = after.trim_start_matches(|c: char| c.is_ascii_digit() || ('A'..='F').contains(&c));
            if !before.is_empty() && rest.len() < after.len() && (rest.is_empty() || rest.starts_with('.')) {
                symbol = Cow::Owned(format!("{before}{rest}"));
            }
        }
    }
    symbol
}

fn with_clone(name: String, clone: &str) -> String {
    if clone.is_empty() { name } else { format!("{name} [clone {clone}]") }
}

#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        if self.0.len() + text.len() > LONGEST_NAME {
            return Err(std::fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}

fn rust(symbol: &str) -> Option<String> {
    let end =
        if symbol.starts_with("_R") { symbol.find('.').unwrap_or(symbol.len()) } else { legacy_rust_end(symbol)? };
    let (stem, clone) = symbol.split_at(end);
    let mut name = Bounded::default();
    write!(name, "{:#}", rustc_demangle::try_demangle(stem).ok()?).ok()?;
    Some(with_clone(name.0, clone))
}

/// A legacy Rust symbol is a C++ one whose last part is a hash: `17h`, 16 digits and `E`.
fn legacy_rust_end(symbol: &str) -> Option<usize> {
    symbol.strip_prefix("_ZN")?;
    symbol.rmatch_indices("17h").map(|(at, _)| at + 3).find_map(|hash| {
        let (digits, rest) = symbol.as_bytes()[hash..].split_at_checked(16)?;
        (digits.iter().all(u8::is_ascii_hexdigit) && matches!(rest, [b'E'] | [b'E', b'.', ..])).then_some(hash + 17)
    })
}

/// gfortran's `__module_MOD_procedure`, and flang's `_QMmodulePprocedure`, in which only the tags are capitals.
fn fortran(symbol: &str) -> Option<String> {
    let parts: Vec<&str> = match symbol.strip_prefix("_Q") {
        Some(tagged) if tagged.contains('P') => tagged.strip_prefix(['M', 'F', 'P'])?.split(['S', 'F', 'P']).collect(),
        Some(_) => return None,
        None => <[&str; 2]>::from(symbol.strip_prefix("__")?.split_once("_MOD_")?).into(),
    };
    let is_name = |part: &&str| part.starts_with(|c: char| c.is_ascii_lowercase() || c == '_');
    parts.iter().all(is_name).then(|| parts.join("::"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_as_their_authors_wrote_them() {
        for (symbol, name) in [
            ("main", "main"),
            ("i", "i"),
            ("_start", "_start"),
            ("hot.constprop.0", "hot.constprop.0"),
            ("helper.llvm.8810", "helper"),
            ("helper.lto_priv.0.isra.1", "helper.isra.1"),
            ("_Z4worki", "work(int)"),
            ("_Z4workd", "work(double)"),
            ("_Z3maxIiET_S0_S0_", "max<int>(int, int)"),
            ("_ZL3hoti.constprop.0", "hot(int) [clone .constprop.0]"),
            ("_ZZ4mainENKUliE_clEi", "main::{lambda(int)#1}::operator()(int) const"),
            ("_ZN3app4work17h0123456789abcdefE", "app::work"),
            ("_ZN3app4work17h0123456789abcdefE.llvm.123", "app::work"),
            ("_ZN3app4main28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE", "app::main::{{closure}}"),
            ("_RNvCs1234_3app4work.llvm.99", "app::work"),
            ("_RNvCs1234_3app4work.specialized.1", "app::work [clone .specialized.1]"),
            ("__solver_MOD_step", "solver::step"),
            ("_QMsolverPstep", "solver::step"),
            ("_D3app4workFiZv", "app.work(int)"),
            ("_Dmain", "D main"),
            ("_DYNAMIC", "_DYNAMIC"),
            ("_Znonsense", "_Znonsense"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }

    #[test]
    fn a_function_answers_to_its_plain_name() {
        for full in ["work", "work(int) const", "work<int>(int)", "work::<u8>", "work.isra.0", "work() [clone .a]"] {
            assert!(answers_to(full, "work"), "{full}");
        }
        for full in ["worker", "work::inner", "work(int)::{lambda()#1}::operator()() const", "work.part.0"] {
            assert!(!answers_to(full, "work"), "{full}");
        }
    }
}
