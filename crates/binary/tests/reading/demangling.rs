//! Demangling whole libraries, against `c++filt`.

use tallyprof_binary::{demangle, demangle_as_binutils};
use tallyprof_testkit::{Scratch, fuzz_bytes, run_with_input};

fn symbols_of(scratch: &Scratch, library: &str, prefix: &str) -> Vec<String> {
    let path = scratch.run("gcc", &[&format!("-print-file-name={library}")]).success().stdout;
    let listing = scratch.run("nm", &["--format=posix", path.trim()]).success().stdout;
    // Type `n` only names a group of sections.
    let rows = listing.lines().filter_map(|line| line.split_once(' ')).filter(|(_, rest)| !rest.starts_with('n'));
    let mut symbols: Vec<String> = rows.filter(|(name, _)| name.starts_with(prefix)).map(|row| row.0.into()).collect();
    symbols.sort_unstable();
    symbols.dedup();
    symbols
}

#[test]
fn all_of_phobos() {
    let scratch = Scratch::new();
    let mut symbols = symbols_of(&scratch, "libphobos2-ldc.a", "_D");
    symbols.extend(symbols_of(&scratch, "libdruntime-ldc.a", "_D"));
    let input = symbols.join("\n") + "\n";
    let filtered = run_with_input(scratch.command("c++filt").args(["-s", "dlang"]), input.as_bytes()).success().stdout;
    let (mut agreed, mut beyond, mut neither) = (0, 0, Vec::new());
    let mut differences = Vec::new();
    for (symbol, expected) in symbols.iter().zip(filtered.lines()) {
        let name = demangle(symbol);
        match (expected == symbol, name == *symbol) {
            (true, true) => neither.push(symbol),
            (true, false) => beyond += 1,
            _ if name == expected => agreed += 1,
            _ => differences.push(format!("{symbol}\n  c++filt: {expected}\n  ours:    {name}")),
        }
    }
    println!("{agreed} as c++filt, {beyond} that it cannot read, {} that neither can", neither.len());
    differences.sort_by_key(String::len);
    assert!(
        differences.is_empty(),
        "{} differ:\n{}",
        differences.len(),
        differences[..differences.len().min(10)].join("\n")
    );
    assert!(agreed > 10_000);
    assert!(neither.len() < 10, "{neither:#?}");
}

#[test]
fn no_symbol_of_the_cpp_library_stays_mangled() {
    let symbols = symbols_of(&Scratch::new(), "libstdc++.a", "_Z");
    let mangled: Vec<_> =
        symbols.iter().filter(|symbol| !symbol.starts_with("_ZZ") && demangle(symbol).starts_with("_Z")).collect();
    assert!(symbols.len() > 5000 && mangled.is_empty(), "{} {:#?}", mangled.len(), &mangled[..mangled.len().min(20)]);
}

#[test]
fn cpp_names_are_spelled_as_binutils_spells_them() {
    let scratch = Scratch::new();
    let mut symbols = symbols_of(&scratch, "libstdc++.a", "_Z");
    let compiler = scratch.run("g++", &["-print-prog-name=cc1plus"]).success().stdout;
    let listing =
        scratch.run("nm", &["-D", "--defined-only", "--format=just-symbols", compiler.trim()]).success().stdout;
    symbols.extend(listing.lines().filter(|name| name.starts_with("_Z") && !name.contains('@')).map(String::from));
    symbols.push(MISREAD_BY_BINUTILS.into());
    let input = symbols.join("\n") + "\n";
    let filtered = run_with_input(scratch.command("c++filt").arg("--no-verbose"), input.as_bytes()).success().stdout;
    assert_eq!(filtered.lines().count(), symbols.len());
    for (symbol, expected) in symbols.iter().zip(filtered.lines()).filter(|(symbol, expected)| symbol != expected) {
        assert_eq!(demangle_as_binutils(symbol).as_deref(), Some(expected), "{symbol}");
    }
}

const MISREAD_BY_BINUTILS: &str =
    "_ZSt11__addressofIZSt9call_onceIZ4mainEUlvE4_JEEvRSt9once_flagOT_DpOT0_EUlvE_EPS4_RS4_";

#[test]
fn cpp_parameters_are_whole_and_right() {
    assert_eq!(demangle("_ZN1AC1IiEEcT_"), "A::A<int>(char, int)");
    assert!(demangle(MISREAD_BY_BINUTILS).ends_with("::{lambda()#1}&)"));
}

#[test]
fn hostile_cpp_symbols_stay_mangled() {
    let reference = |index: u32| format!("S{}_", char::from_digit(index, 36).unwrap().to_ascii_uppercase());
    let doubling: String = (0..35).map(|index| format!("S_I{0}{0}E", reference(index))).collect();
    for rest in [
        format!("1f1AIiE{doubling}"),
        format!("N{}E", "1a".repeat(8000)),
        format!("1fIX{}Li1EEE", "ng".repeat(8000)),
        format!("1f{}i", "Z1fI".repeat(4000)),
        "1fIT_EvT_".into(),
    ] {
        let symbol = format!("_Z{rest}");
        assert!(demangle(&symbol) == symbol, "{symbol:.20}");
    }
}

#[test]
fn names_that_grow_without_bound_stay_mangled() {
    // Each type is a map from the one before it to the same.
    let doubling = format!("_D1fFHii{}Zv", "HQeQg".to_owned() + &"HQgQi".repeat(60));
    let deep = [("_D1fF", "P", "iZv"), ("_Z1f", "P", "i"), ("_D", "__T", "1a")];
    let deep = deep.map(|(start, level, end)| format!("{start}{}{end}", level.repeat(100_000)));
    assert!(demangle("_D1fFHiiHQeQgHQgQiZv").ends_with(", int[int][int[int]][int[int][int[int]]])"));
    for symbol in deep.iter().chain([&doubling, &"_D1fFPQbZv".to_owned()]) {
        assert!(demangle(symbol) == *symbol, "{}", &symbol[..10]);
    }
}

#[test]
fn fuzz_demangle() {
    let scratch = Scratch::new();
    let mut valid = symbols_of(&scratch, "libdruntime-ldc.a", "_D");
    valid.extend(symbols_of(&scratch, "libstdc++.a", "_Z"));
    let others = ["_ZN3app4work17h0123456789abcdefE.llvm.1", "_RINvCs1_3app4workhEB2_", "__a_MOD_b", "_QMaPb"];
    valid.extend(others.repeat(100).into_iter().map(String::from));
    fuzz_bytes(5000, &valid, |bytes| {
        let symbol = String::from_utf8_lossy(bytes);
        assert!(demangle(&symbol).len() < 1 << 20);
    });
}
