//! The parser against random trees and random damage, and binding against damaged debug info.

use std::sync::Arc;
use tallyprof_binary::Binary;
use tallyprof_testkit::{Rng, Scratch, SmallRng, fuzz, fuzz_bytes};
use tallyprof_values::language::syntax::{DEEPEST, Expression, Kind, Location};
use tallyprof_values::language::{Copied, Module, Spec};
use tallyprof_values::x86_64::{Area, Capture, Spot, ValueProbes};

/// From the loosest to the tightest, each with the name that the tree gives it.
const LEVELS: [&[(&str, &str)]; 9] = [
    &[("||", "Either")],
    &[("&&", "Both")],
    &[("==", "Compare(Equal)"), ("<", "Compare(Less)"), (">=", "Compare(AtLeast)")],
    &[("|", "Or")],
    &[("^", "Xor")],
    &[("&", "And")],
    &[("<<", "ShiftLeft"), (">>", "ShiftRight")],
    &[("+", "Add"), ("-", "Subtract")],
    &[("*", "Multiply"), ("/", "Divide"), ("%", "Remainder")],
];
const PREFIX: usize = LEVELS.len();
const SUFFIX: usize = PREFIX + 1;

/// Text with only the brackets that it needs where `least` binds around it, and the outline of its tree.
fn random_tree(rng: &mut SmallRng, depth: u32, least: usize) -> (String, String) {
    let level = if depth == 0 { SUFFIX + 1 } else { rng.random_range(0..=SUFFIX + 1) };
    let (text, outline) = match level {
        ..PREFIX => {
            let (sign, name) = LEVELS[level][rng.random_range(0..LEVELS[level].len())];
            let left = random_tree(rng, depth - 1, level + usize::from(name.starts_with("Compare")));
            let right = random_tree(rng, depth - 1, level + 1);
            (format!("{} {sign} {}", left.0, right.0), format!("{name}({}, {})", left.1, right.1))
        }
        PREFIX => {
            let ((sign, name), inner) = (
                [("-", "Negate"), ("!", "Not"), ("*", "Dereference")][rng.random_range(0..3)],
                random_tree(rng, depth - 1, PREFIX),
            );
            (format!("{sign}{}", inner.0), format!("{name}({})", inner.1))
        }
        SUFFIX => match (random_tree(rng, depth - 1, SUFFIX), random_tree(rng, depth - 1, 0), rng.random()) {
            (of, index, true) => (format!("{}[{}]", of.0, index.0), format!("Index({}, {})", of.1, index.1)),
            (of, ..) => (format!("{}->next", of.0), format!("Field({}, next)", of.1)),
        },
        _ => {
            let number = rng.random::<u64>() >> rng.random_range(0..64);
            match rng.random_range(0..4) {
                0 => (format!("{number:#x}"), format!("Integer({number})")),
                1 => (format!("{:e}", number as f64 / 1e9), format!("Float({:?})", number as f64 / 1e9)),
                2 => ("a::größe".into(), "Name(\"a::größe\")".into()),
                _ => (r#""\x41\"""#.into(), "Text([65, 34])".into()),
            }
        }
    };
    (if level < least { format!("({text})") } else { text }, outline)
}

fn outline(expression: &Expression) -> String {
    match &expression.kind {
        Kind::Infix(infix, left, right) => format!("{infix:?}({}, {})", outline(left), outline(right)),
        Kind::Prefix(prefix, inner) => format!("{prefix:?}({})", outline(inner)),
        Kind::Index(of, index) => format!("Index({}, {})", outline(of), outline(index)),
        Kind::Field(of, name) => format!("Field({}, {name})", outline(of)),
        leaf => format!("{leaf:?}"),
    }
}

#[test]
fn fuzz_a_printed_tree_parses_to_itself() {
    fuzz(1000, |rng| {
        let (condition, print) = (random_tree(rng, 5, 0), random_tree(rng, 5, 0));
        let spec = Spec::parse(&format!("f if {} print {}", condition.0, print.0)).unwrap();
        assert_eq!(outline(&spec.condition.unwrap()), condition.1);
        assert_eq!((&spec.prints[0].0, outline(&spec.prints[0].1)), (&print.0, print.1));
    });
}

#[test]
fn fuzz_damaged_text_is_a_mistake_within_it() {
    let valid =
        [r#"lib!a::b<T> return if s == "é\n" && *(p as *u8) > 1e-3 print $return, v.0.len(), 'x'"#, "é.c:12 if a[1]"];
    fuzz_bytes(3000, &valid, |bytes| {
        let text = String::from_utf8_lossy(bytes);
        if let Err(mistake) = Spec::parse(&text) {
            assert!(text.get(mistake.span.clone()).is_some() && mistake.show(&text).contains('^'));
        }
    });
}

#[test]
fn nesting_has_a_limit() {
    for (open, close) in [("(", ")"), ("-", ""), ("a[", "]"), ("1 + ", ""), ("", ".f"), ("", " as u8")] {
        let nested = |depth| Spec::parse(&format!("f if {}a{}", open.repeat(depth), close.repeat(depth)));
        assert!(nested(DEEPEST - 1).is_ok());
        assert!(nested(20_000).unwrap_err().message.contains("nested more than"));
    }
}

#[test]
fn a_location_may_hold_spaces_and_keywords() {
    for name in ["print", "<a::B as C>::f", "operator!=", "f(int, char const*)", "ns::print"] {
        let spec = Spec::parse(&format!(" {name}  print x")).unwrap();
        assert_eq!((spec.module, spec.location), (None, Location::Function { name: name.into(), at_return: false }));
    }
}

#[test]
fn fuzz_damaged_debug_info_and_records() {
    const SOURCE: &str = "enum kind { A, B }; __thread int own; volatile int sunk;
        struct node { struct node *next; enum kind kind; int low : 3; float grid[2][2]; const char *name; } root;
        static inline int inner(int n) { sunk = n; return n * 3 > own ? n : own; }
        __attribute__((noinline)) struct node walk(struct node *node, long n) {
            for (int i = 0; i < n; i++) sunk = inner(i + node->low);
            return *node; }
        int main(int argc) { return walk(&root, argc).low; }";
    let dir = Scratch::new();
    let program = dir.compile_text("gcc", "a.c", SOURCE, &["-g", "-O2"]);
    let bytes = dir.read(&program);
    let specs =
        ["walk if node->kind == B print *node, root.grid[n], own", "walk return", "a.c:5 print i, n", "inner print n"];
    let specs = specs.map(|text| Spec::parse(text).unwrap());
    let whole = Arc::new(Binary::open(&program).unwrap());
    assert!(specs.iter().all(|spec| !Module::new(&whole).bind(spec).unwrap().spots.is_empty()));
    // The debug sections follow the compiler's name, and come before the symbols.
    let start = bytes.windows(5).position(|it| it == b"GCC: ").unwrap();
    let end = start + bytes[start..].windows(10).position(|it| it == b"crtstuff.c").unwrap();
    fuzz(400, |rng| {
        let mut damaged = bytes.clone();
        (0..rng.random_range(1..8))
            .for_each(|_| damaged[rng.random_range(start..end)] = rng.random::<u8>() >> rng.random_range(0..8));
        let binary = Arc::new(Binary::from_bytes(&program, damaged).unwrap());
        let module = Module::new(&binary);
        for bound in specs.iter().filter_map(|spec| module.bind(spec).ok()).flat_map(|bound| bound.spots) {
            let starts = Capture::starts(&bound.captures);
            assert!(starts[bound.captures.len()] <= Capture::MOST_WORDS);
            let words: Vec<u64> =
                (0..Capture::MOST_WORDS).map(|_| rng.random::<u64>() << rng.random_range(0..16)).collect();
            bound
                .shapes
                .iter()
                .for_each(|shape| drop(Copied { words: &words, starts: &starts }.value(shape).to_string()));
            let tallyprof_values::language::BoundSpot { function, address, when, condition, captures, .. } = bound;
            let spot =
                Spot { id: 0, probe: 0, function, address, when, condition, captures: Some(captures), request: None };
            ValueProbes::new(Area(0), vec![spot]);
        }
    });
}
