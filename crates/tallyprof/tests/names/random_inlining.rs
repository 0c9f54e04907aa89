//! Random programs of small functions that call one another in branches and loops, in C and in Rust.

#[path = "../record/inlined_calls.rs"]
mod inlined_calls;

use tallyprof_testkit::{Rng, Scratch, SeedableRng, SmallRng};

const PROGRAMS_IN_CI: u64 = 12;

struct Writer {
    rng: SmallRng,
    lines: Vec<String>,
    is_rust: bool,
    functions: usize,
}

impl Writer {
    fn program(seed: u64, is_rust: bool) -> String {
        let mut rng = SmallRng::seed_from_u64(seed);
        let functions = rng.random_range(6..=10);
        let mut writer = Self { rng, lines: Vec::new(), is_rust, functions };
        writer.line("#include <stdio.h>\ntypedef unsigned long word;\nword table[64];", "#![allow(warnings)]");
        for id in (0..functions).rev() {
            writer.line(
                &format!("static inline word f{id}(word x, word *t) {{"),
                &format!("#[inline]\nfn f{id}(mut x: u64, t: &mut [u64; 64]) -> u64 {{"),
            );
            writer.block(id, 2);
            writer.both("return x;\n}");
        }
        writer.line(
            "int main(int count, char **words) {\nword x = count, *t = table;\nfor (word r = 0; r < 199 + count; r++) {",
            "fn main() {\nlet (mut x, t) = (std::env::args().count() as u64, &mut [7; 64]);\nfor r in 0..199 + x {",
        );
        for id in (0..functions).step_by(2) {
            writer.both(&format!("x ^= f{id}(x * 6364136223846793005 ^ r, t);"));
        }
        writer.line("}\nprintf(\"%lu\\n\", x);\n}", "}\nprintln!(\"{x}\");\n}");
        writer.lines.join("\n")
    }

    fn line(&mut self, c: &str, rust: &str) {
        self.lines.push(if self.is_rust { rust } else { c }.into());
    }

    fn both(&mut self, text: &str) {
        self.line(text, text);
    }

    fn block(&mut self, id: usize, depth: u32) {
        for _ in 0..self.rng.random_range(1..=3) {
            self.statement(id, depth);
        }
    }

    fn statement(&mut self, id: usize, depth: u32) {
        let (odd, shift) = (self.rng.random::<u32>() >> 1 | 1, self.rng.random_range(1..30));
        let test = format!("(x >> {shift}) % {} == 0", [2, 3, 7][self.rng.random_range(0..3)]);
        let callee = (id + 1 < self.functions).then(|| self.rng.random_range(id + 1..self.functions));
        let index = if self.is_rust { "(x % 64) as usize" } else { "x % 64" };
        match (self.rng.random_range(0..if depth == 0 { 6 } else { 11 }), callee) {
            (0 | 1, Some(callee)) => self.both(&format!("x ^= f{callee}(x >> 1, t);")),
            (0 | 2, _) => self.both(&format!("x = x * {odd} + {shift};")),
            (1 | 3, _) => self.both(&format!("t[{index}] ^= x;\nx += {odd};")),
            (4, _) => self.both(&format!("x ^= t[{index}] >> {shift};")),
            (5, _) => self.both(&format!("if ({test}) {{ return x ^ {odd}; }}")),
            (6, Some(callee)) => self.nested(&format!("if (f{callee}(x, t) % 2 == 0) {{"), id, depth),
            (6 | 7, _) => self.nested(&format!("if ({test}) {{"), id, depth),
            (8, _) => {
                self.nested(&format!("if ({test}) {{"), id, depth);
                self.nested("else {", id, depth);
            }
            (kind, _) => {
                let trips = if kind == 9 { "x % 5" } else { "3" };
                let (c, rust) = (format!("for (word n = {trips}; n; n--) {{"), format!("for _ in 0..{trips} {{"));
                self.nested(if self.is_rust { &rust } else { &c }, id, depth);
            }
        }
    }

    fn nested(&mut self, opening: &str, id: usize, depth: u32) {
        self.both(opening);
        self.block(id, depth - 1);
        self.both("}");
    }
}

#[test]
fn exact_entries_are_the_calls_of_a_build_without_inlining() {
    let programs = std::env::var("TALLYPROF_RANDOM_PROGRAMS").map_or(PROGRAMS_IN_CI, |text| text.parse().unwrap());
    let mut compared = Vec::new();
    for seed in 0..programs {
        let (compiler, file, levels) = match seed % 6 {
            0 | 2 | 4 => ("gcc", "random.c", ["-O2", "-O0"]),
            1 | 3 => ("clang", "random.c", ["-O2", "-O0"]),
            _ => ("rustc", "random.rs", ["-O", "-Coverflow-checks=no"]),
        };
        let (dir, source) = (Scratch::new(), Writer::program(seed, compiler == "rustc"));
        let [optimised, plain] = levels.map(|level| {
            let program = dir.compile_text(compiler, file, &source, &["-g", level]);
            dir.record(&["-q", "-F0"], &program, &[]).success();
            dir.tallyprof(&["report", "--json"]).json()
        });
        let own = inlined_calls::compare(&optimised, &plain).into_iter().filter(|it| it.function.0.ends_with(file));
        compared.extend(own.filter(|it| it.share > 0.0).map(|function| (seed, function)));
    }
    let exact: Vec<_> = compared.iter().filter(|(_, function)| function.is_exact).collect();
    let wrong: Vec<_> = exact.iter().filter(|(_, function)| function.calls != function.expected).collect();
    println!("{} of {} are marked exact", exact.len(), compared.len());
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert!(4 * exact.len() >= 3 * compared.len(), "only {} of {} are exact", exact.len(), compared.len());
}
