//! Functions, lines and returns, in every copy and every module.

use crate::{built, column, marked, probe, read, record, shown};
use serde_json::json;
use tallyprof_testkit::{Scratch, Value};

fn hits(probes: &[Value]) -> Vec<u64> {
    probes.iter().map(|probe| probe["hits"].as_u64().unwrap()).collect()
}

#[test]
fn a_rust_loop() {
    let (body, heading) = (marked("work.rs", "body"), marked("work.rs", "heading"));
    let specs = ["app::work print n", &body, &format!("{body} if i == 500 print total"), &heading, "work return"];
    let probes = probe(&built("work.rs", "rustc -g --crate-name app"), &[], &specs);
    assert_eq!(hits(&probes), [2, 1005, 1005, 1007, 2]);
    assert_eq!(probes[0]["values"], json!([{"n": 5}, {"n": 1000}]));
    assert_eq!((&probes[2]["matches"], &probes[2]["values"]), (&json!(1), &json!([{"total": 1494}])));
    assert_eq!(column(&probes[4], "$return"), json!([10, 2997]));
}

#[test]
fn a_loop_that_may_be_unrolled_says_so() {
    let specs = [format!("{} if i == 500 print total", marked("work.rs", "body")), "work print n".into()];
    let notes = |probe: &Value| probe["notes"].as_array().unwrap().len();
    let probes = probe(&built("work.rs", "rustc -g -O"), &[], &specs);
    assert_eq!((notes(&probes[0]), notes(&probes[1]), column(&probes[1], "n")), (1, 0, json!([5, 1000])));
    let probes =
        probe(&built("work.rs", "rustc -g -O -Cno-vectorize-loops -Cllvm-args=-unroll-runtime=false"), &[], &specs);
    assert_eq!((&probes[0]["hits"], &probes[0]["values"]), (&json!(1005), &json!([{"total": 1494}])));
    assert_eq!(notes(&probe(&built("work.rs", "rustc -g --crate-name app"), &[], &specs)[0]), 0);
}

const SHAPES: &str = "\
volatile int sunk;
__attribute__((noinline)) int add(int a, int b) { sunk++; return a + b; }
#define TWICE(x) do { sunk += x; sunk -= 1; } while (0)
int main(int argc, char **argv) {
    for (int i = 0; i < 7 + argc; i++) {
        sunk = add(i,
                   add(argc, 2));
        TWICE(i);
        if (i % 4 == 1 && sunk > -99) sunk = 1; else sunk = add(i, 2);
        switch (i) {
        case 0: sunk = 7; break;
        case 1: sunk += 3;
        case 2: sunk *= 5; break;
        case 3: add(1, 1); break;
        case 4: sunk--; break;
        case 5: sunk ^= 9; break;
        }
        sunk += 2;
    }
    return 0;
}
";

#[test]
fn a_line_is_hit_once_each_time_it_runs() {
    let dir = Scratch::new();
    let specs = [2, 5, 6, 8, 9, 11, 12, 13, 18].map(|line| format!("shapes.c:{line}"));
    for (compiler, level) in [("gcc", "-O0"), ("gcc", "-O2"), ("clang", "-O0")] {
        let program = dir.compile_text(compiler, "shapes.c", SHAPES, &["-g", level]);
        assert_eq!(hits(&probe(&program, &[], &specs)), [23, 9, 8, 8, 8, 1, 1, 2, 8], "{compiler} {level}");
    }
}

#[test]
fn a_loop_that_gcc_unrolled_is_hit_on_every_pass() {
    let text = "volatile int sunk;\nint main(int n) {\nfor (int i = 0; i < 100 + n; i++)\nsunk += i;\nreturn 0; }";
    let dir = Scratch::new();
    let program = dir.compile_text("gcc", "loop.c", text, &["-g", "-O2", "-funroll-loops"]);
    assert_eq!(hits(&probe(&program, &[], &["loop.c:4"])), [101]);
}

#[test]
fn starts_and_returns_in_c() {
    for command in ["gcc -g -O0", "gcc -g -O2", "clang -g -O0", "clang -g -O2"] {
        let specs = [
            "twice print value",
            "drain",
            "forgets return if $return > 2 print $return, $arg1",
            "make_pair return",
            "make_big return",
            "halve return",
            "forwards return",
        ];
        let probes = probe(&built("values.c", command), &[], &specs);
        assert_eq!(hits(&probes), [4, 1, 2, 1, 1, 1, 1], "{command}");
        assert_eq!(column(&probes[0], "value"), json!([1, -21, 2, -63]), "{command}");
        assert_eq!(probes[2]["values"], json!([{"$return": 5, "$arg1": 9}]), "{command}");
        let results: Vec<_> = probes[3..].iter().flat_map(|probe| shown(probe, "$return")).collect();
        let forwarded = if command.ends_with("-O0") { "5" } else { "<tail call>" };
        assert_eq!(results, ["pair {x: 1.5, y: 3}", "big {a: 7, b: 8, c: 9}", "0.5", forwarded], "{command}");
    }
}

#[test]
fn cpp_names_overloads_and_exceptions() {
    let (tried, caught) = (marked("values.cpp", "tried"), marked("values.cpp", "caught"));
    let names = ["shop::Basket::total", "Basket::total", "larger", "larger<double>", "over", "shop::over(long)"];
    let specs = [&names[..], &["risky return", &tried, &caught]].concat();
    for command in ["g++ -g -O0", "g++ -g -O2"] {
        assert_eq!(hits(&probe(&built("values.cpp", command), &[], &specs)), [2, 2, 2, 1, 2, 1, 4, 6, 2], "{command}");
    }
}

#[test]
fn a_line_of_a_template_is_probed_in_each_instance() {
    let spec = format!("{} print left, left > right", marked("values.cpp", "in a template"));
    for command in ["g++ -g -O0", "g++ -g -O2"] {
        let mut values = probe(&built("values.cpp", command), &[], &[&spec])[0]["values"].as_array().unwrap().clone();
        values.sort_by_key(|values| values["left"].is_f64());
        assert_eq!(values, [json!({"left": 1, "left > right": true}), json!({"left": 0.5, "left > right": false})]);
    }
}

#[test]
fn split_debug_info_is_followed() {
    let probes = probe(&built("values.c", "gcc -g -gsplit-dwarf -O2"), &[], &["twice print value, depth, table[3]"]);
    assert_eq!(probes[0]["values"][3], json!({"value": -63, "depth": 14, "table[3]": 65535}));
}

#[test]
fn rust_generics_and_trait_methods() {
    let specs = ["values::largest print right", "Point::area return", "Area::area print self.x", "main"];
    for command in ["rustc -g", "rustc -g -Copt-level=2"] {
        let probes = probe(&built("values.rs", command), &[], &specs);
        assert_eq!(hits(&probes), [2, 1, 1, 1], "{command}");
        assert_eq!(column(&probes[0], "right"), json!([-2.5, 60000]));
        assert_eq!(column(&probes[1], "$return"), json!([-4_i64 << 40]));
    }
}

#[test]
fn without_debug_info_there_are_registers_and_arguments() {
    let specs = [
        "scalars print $arg1 as i32, $edi, $xmm0, $xmm1 as f32",
        "forgets return print $return, $arg1",
        "walk print *($arg1 as *i32), *(($arg1 + 8) as *str)",
    ];
    let probes = probe(&built("values.c", "gcc -O2"), &[], &specs);
    assert_eq!(probes[0]["values"][0], json!({"$arg1 as i32": -5, "$edi": -5, "$xmm0": 0.25, "$xmm1 as f32": 0.1}));
    assert_eq!(probes[1]["values"], json!([{"$return": 2, "$arg1": 123}, {"$return": 5, "$arg1": 9}]));
    assert_eq!(probes[2]["values"], json!([{"*($arg1 as *i32)": 40, "*(($arg1 + 8) as *str)": "head"}]));
}

#[test]
fn libraries_are_probed_whenever_they_are_loaded() {
    const LIBRARY: &str =
        "int shared = 1; __thread int own = 20;\nint NAME(int n) {\nown += n;\nreturn shared + own; }";
    const PROGRAM: &str = r#"#include <dlfcn.h>
        #include <stdio.h>
        #include <stdlib.h>
        extern int shared; int linked(int);
        int main(void) {
            shared = 5, linked(1), free(calloc(3, 12345));
            for (int n = 2; n < 4; n++) {
                void *library = dlopen("./libplugin.so", RTLD_NOW);
                printf("%d\n", ((int (*)(int))dlsym(library, "loaded"))(n)), dlclose(library);
            }
        }"#;
    let dir = Scratch::new();
    for (name, function) in [("linked", "-DNAME=linked"), ("plugin", "-DNAME=loaded")] {
        let source = dir.write(format!("{name}.c"), LIBRARY.replace("own", &format!("own_{name}")));
        dir.compile_to("gcc", source, &["-g", "-shared", "-fPIC", function], format!("lib{name}.so"));
    }
    let program =
        dir.compile_text("gcc", "host.c", PROGRAM, &["-g", "-fno-builtin", "-L.", "-llinked", "-Wl,-rpath,$ORIGIN"]);
    let specs = [
        "linked.c:4 print shared, own_linked",
        "plugin.c:4 print n, own_plugin",
        "calloc if $arg2 == 12345 print $arg1",
        "libplugin!loaded",
        "nowhere",
        "loaded print wrong",
    ];
    let recorded = record(&dir, &program, &[], &specs, &["--count", "none"]).success();
    assert_eq!(recorded.stdout, "27\n28\n");
    assert!(recorded.stderr.contains("'nowhere' waits") && recorded.stderr.contains("'nowhere' never bound"));
    let probes = read(&dir);
    assert_eq!(probes[0]["values"], json!([{"shared": 5, "own_linked": 21}]));
    assert_eq!(probes[1]["values"], json!([{"n": 2, "own_plugin": 22}, {"n": 3, "own_plugin": 23}]));
    assert_eq!((&probes[2]["values"], &probes[3]["hits"]), (&json!([{"$arg1": 3}]), &json!(2)));
    assert_eq!((&probes[4]["hits"], &probes[5]["hits"]), (&Value::Null, &Value::Null));
    assert!(probes[5]["notes"][0].as_str().unwrap().contains("no variable `wrong` here; in scope: n"));
}

#[test]
fn hits_in_a_loop_that_gcc_vectorises_at_o2_are_lower_bounds() {
    let dir = tallyprof_testkit::Scratch::new();
    let text = "int a[1024], b[1024];\nint main(void) {\n for (int i = 0; i < 1024; i++)\n  a[i] += b[i];\n}\n";
    for (flag, is_vectorised) in [("-O2", true), ("-O1", false)] {
        let found = probe(&dir.compile_text("gcc", "sums.c", text, &["-g", flag]), &[], &["sums.c:4"]).remove(0);
        assert_eq!((found["lower_bounds"] == true, found["hits"] != 1024), (is_vectorised, is_vectorised), "{found}");
    }
}
