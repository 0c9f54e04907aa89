//! Random programs: loops, switches, computed gotos, recursion, indirect and tail calls, and exceptions.
//!
//! Built with `-DORACLE`, a program counts its own calls, arcs and lines. The build that is recorded has no trace of that.

use tallyprof_testkit::{Rng, SeedableRng, SmallRng};

const PRELUDE: &str = r#"//@ oracle -DORACLE -O0
//@ self-counting
#include "case.h"
#ifdef ORACLE
static long calls[FUNCTIONS + 1], arcs[FUNCTIONS + 1][FUNCTIONS], lines[20000], site;
#define ENTER(id) enum { SELF = id }; calls[id]++; arcs[site][id]++;
#define HERE(argument) (site = SELF, argument)
#define LINE lines[__LINE__]++;
#else
#define ENTER(id)
#define HERE(argument) argument
#define LINE
#endif
typedef unsigned long word;
static long fuel;
static word state;
struct Guard { word value; ~Guard() { state = state * 3 + value; } };
"#;

const MAIN: &str = r#"
int main() {
#ifdef ORACLE
    enum { SELF = FUNCTIONS };
#endif
    word x = 1;
    for (int round = 0; round < 60; round++) {
        fuel = 100;
        try { x += table[round % FUNCTIONS](HERE(x + round)); } catch (word thrown) { x ^= thrown; }
    }
    printf("%lu %lu\n", x, state);
#ifdef ORACLE
    for (int callee = 0; callee < FUNCTIONS; callee++) {
        expect("calls f%d %ld", callee, calls[callee]);
        expect("arc main f%d %ld", callee, arcs[FUNCTIONS][callee]);
        for (int caller = 0; caller < FUNCTIONS; caller++) expect("arc f%d f%d %ld", caller, callee, arcs[caller][callee]);
    }
    for (int line = 0; line < 20000 && getenv("EXPECT_LINES"); line++)
        if (lines[line]) expect("line-at random.cpp %d %ld", line, lines[line]);
#endif
}
// An optimiser merges and copies lines.
//@[O0] env EXPECT_LINES=1
"#;

pub fn program(seed: u64) -> String {
    let mut rng = SmallRng::seed_from_u64(seed);
    let functions = rng.random_range(4..=12);
    let mut writer =
        Writer { rng, text: format!("#define FUNCTIONS {functions}\n{PRELUDE}"), functions, current: 0, labels: 0 };
    if seed.is_multiple_of(8) {
        // The valgrind of Debian 12 cannot read clang's DWARF 5, and sees no call where a `ret` leads to a function.
        writer.line("//@ flags -gdwarf-4 //@[!static !mretpoline !mfunction-return=thunk !fsplit-stack] callgrind");
    }
    let names: Vec<String> = (0..functions).map(|id| format!("f{id}")).collect();
    names.iter().for_each(|name| writer.line(&format!("KEEP word {name}(word x);")));
    writer.line(&format!("static word (*volatile table[])(word) = {{{}}};", names.join(", ")));
    (0..functions).for_each(|id| writer.function(id));
    writer.text + MAIN
}

struct Writer {
    rng: SmallRng,
    text: String,
    functions: usize,
    current: usize,
    labels: usize,
}

impl Writer {
    fn line(&mut self, text: &str) {
        self.text.push_str(text);
        self.text.push('\n');
    }

    fn function(&mut self, id: usize) {
        self.current = id;
        self.line(&format!("KEEP word f{id}(word x) {{ ENTER({id})"));
        match self.rng.random_range(0..8) {
            0 => self.arithmetic(),
            1 => self.tail_call(),
            2 => self.computed_goto(),
            _ => self.block(3, false),
        }
        self.line("return x; }");
    }

    fn block(&mut self, depth: u32, in_loop: bool) {
        (0..self.rng.random_range(1..=3 + depth / 2)).for_each(|_| self.statement(depth, in_loop));
    }

    fn nested(&mut self, opening: &str, depth: u32, in_loop: bool, closing: &str) {
        self.line(opening);
        self.block(depth - 1, in_loop);
        self.line(closing);
    }

    fn statement(&mut self, depth: u32, in_loop: bool) {
        let (test, rare) = (self.condition(2), self.condition(23));
        match self.rng.random_range(if depth == 0 { 0..9 } else { 2..18 }) {
            0..=2 => self.arithmetic(),
            3 | 4 => {
                let call = self.call(true);
                // The barrier keeps a recursive call from becoming a loop.
                self.line(&format!("if (fuel-- > 0) {{\nLINE x += {call};\nBARRIER(); }}"));
            }
            5 => self.tail_call(),
            6 => self.line(&format!("if (__builtin_expect({rare}, 0)) throw x;")),
            7 if in_loop => self.line(&format!("if ({test}) continue;\nif ({rare}) break;")),
            7 | 8 => self.line(&format!("if ({rare}) return x + 1;")),
            9 => self.nested(&format!("if ({test}) {{"), depth, in_loop, "}"),
            10 => {
                self.nested(&format!("if ({test} || {rare}) {{"), depth, in_loop, "} else");
                self.nested("{", depth, in_loop, "}");
            }
            11 | 12 => self.nested("for (word left = x % 5; left; left--) {", depth, true, "}"),
            13 => self.nested("{ int pass = 0; do {", depth, true, "} while (++pass < 3); }"),
            14 | 15 => self.switch(depth, in_loop),
            16 => {
                self.nested("try {", depth, in_loop, "} catch (word thrown)");
                self.nested("{ x += thrown;", depth, in_loop, &format!("if ({test}) throw; }}"));
            }
            _ => self.nested("{ Guard guard{x};", depth, in_loop, "}"),
        }
    }

    fn condition(&mut self, one_in: u32) -> String {
        format!("(x >> {}) % {one_in} == 0", self.rng.random_range(0..24))
    }

    fn arithmetic(&mut self) {
        let (odd, shift) = (self.rng.random::<u32>() | 1, self.rng.random_range(1..30));
        let change = match self.rng.random_range(0..4) {
            0 => format!("x = x * {odd}u + {shift}"),
            1 => format!("x ^= (x >> {shift}) + {odd}u"),
            2 => format!("x += (state += x) < x << {shift}"),
            _ => format!("x += (word)((x & 0xffff) * 1.{shift})"),
        };
        self.line(&format!("LINE {change};"));
    }

    /// A jump to a function's own entry is a loop by definition, so a tail call never goes there.
    fn call(&mut self, may_recurse: bool) -> String {
        let (first, choices) = (self.current + usize::from(!may_recurse), self.functions - usize::from(!may_recurse));
        if self.rng.random_ratio(1, 3) {
            format!("table[({first} + x % {choices}) % FUNCTIONS](HERE(x + 1))")
        } else {
            format!("f{}(HERE(x ^ 5))", (first + self.rng.random_range(0..choices)) % self.functions)
        }
    }

    fn tail_call(&mut self) {
        let (test, call) = (self.condition(3), self.call(false));
        self.line(&format!("if ({test} && fuel-- > 0) return {call};"));
    }

    fn switch(&mut self, depth: u32, in_loop: bool) {
        let cases = self.rng.random_range(3..10);
        self.line(&format!("switch (x % {}) {{", cases + 1));
        for case in 0..cases {
            self.line(&format!("case {case}:"));
            self.arithmetic();
            if self.rng.random_ratio(1, 3) {
                self.statement(depth - 1, in_loop);
            }
            if self.rng.random_ratio(2, 3) {
                self.line("break;");
            }
        }
        self.line("}");
    }

    /// A small threaded interpreter, some of whose handlers fall into the next.
    fn computed_goto(&mut self) {
        let labels = self.labels..self.labels + self.rng.random_range(2..7);
        self.labels = labels.end;
        let addresses: Vec<String> = labels.clone().map(|label| format!("&&op{label}")).collect();
        let dispatch = format!("if (!steps--) return x;\ngoto *ops[(x >> 3) % {}];", labels.len());
        self.line(&format!("static void *const ops[] = {{{}}};\nint steps = 12;\n{dispatch}", addresses.join(", ")));
        for label in labels {
            self.line(&format!("op{label}:"));
            self.arithmetic();
            self.statement(1, false);
            if self.rng.random_ratio(3, 4) {
                self.line(&dispatch);
            }
        }
    }
}
