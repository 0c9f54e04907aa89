//! At each marked line, a probe must see what a breakpoint of gdb's sees.

use crate::{built, probe, shown, source};
use tallyprof_testkit::Scratch;

const OPTIMISED_AWAY: &str = "<optimised away>";

/// In our spelling.
fn translate(printed: &str) -> String {
    let from = |mark| printed.find(mark).map(|start| printed[start..].to_owned());
    match printed {
        "<optimized out>" => OPTIMISED_AWAY.into(),
        _ => from('"').or_else(|| from('\'')).unwrap_or_else(|| printed.rsplit("::").next().unwrap().into()),
    }
}

fn agree(ours: &str, theirs: &str) -> bool {
    let is_float = |text: &str| text.contains(['.', 'e']);
    match (ours, ours.parse::<f64>(), theirs.parse::<f64>()) {
        ("true", _, Ok(truth)) => truth == 1.0,
        ("false", _, Ok(truth)) => truth == 0.0,
        // gdb gives an `f32` nine digits, and we the fewest that identify it.
        (_, Ok(own), Ok(other)) if is_float(ours) => own == other || (ours.len() < 10 && own as f32 == other as f32),
        _ => ours == theirs,
    }
}

fn compare(name: &str, command: &str) {
    let (program, text) = (built(name, command), std::fs::read_to_string(source(name)).unwrap());
    let marked = (1..).zip(text.lines()).filter_map(|(line, text)| Some((line, text.split_once("// gdb: ")?.1)));
    let marked: Vec<(u32, &str)> = marked.collect();
    let mut script = String::new();
    for (line, expressions) in &marked {
        let print = |expression| format!("echo \\n@{line} {expression}=\noutput {expression}\necho \\n\n");
        let prints: String = expressions.split(", ").map(print).collect();
        script += &format!("break {name}:{line}\ncommands\nsilent\n{prints}continue\nend\n");
    }
    let dir = Scratch::new();
    dir.write("script", script + "run\n");
    let options =
        ["-batch", "-nx", "-iex", "set auto-load python-scripts off", "-x", "script", program.to_str().unwrap()];
    let gdb = dir.run("gdb", &options).success();
    assert!(gdb.stdout.contains("exited normally"), "{}{}", gdb.stdout, gdb.stderr);

    let specs: Vec<_> = marked.iter().map(|(line, expressions)| format!("{name}:{line} print {expressions}")).collect();
    let (mut compared, mut known, mut differences) = (0, 0, Vec::new());
    for ((line, expressions), probe) in marked.iter().zip(probe(&program, &[], &specs)) {
        for expression in expressions.split(", ") {
            let prefix = format!("@{line} {expression}=");
            let theirs: Vec<_> = gdb.stdout.lines().filter_map(|it| it.strip_prefix(&prefix)).map(translate).collect();
            let ours = shown(&probe, expression);
            // We keep a function's arguments from its entry, so we may know what gdb does not.
            let agrees = |(ours, theirs): (&&str, &String)| agree(ours, theirs) || theirs == OPTIMISED_AWAY;
            if theirs.is_empty() || ours.len() != theirs.len() || !ours.iter().zip(&theirs).all(agrees) {
                differences.push(format!("{name}:{line} {expression}: {ours:?}, and gdb {theirs:?}"));
            }
            compared += theirs.len();
            known += theirs.iter().filter(|value| *value != OPTIMISED_AWAY).count();
        }
    }
    assert!(differences.is_empty(), "{command}\n{}", differences.join("\n"));
    assert!(10 * known >= 8 * compared, "gdb knew only {known} of {compared} values");
}

#[test]
fn c_from_gcc() {
    for flags in ["-g -O0", "-g -O2", "-gdwarf-4 -gz -O2 -no-pie"] {
        compare("values.c", &format!("gcc {flags}"));
    }
}

#[test]
fn c_from_clang() {
    compare("values.c", "clang -g -O0");
    compare("values.c", "clang -g -O2");
}

#[test]
fn cpp() {
    compare("values.cpp", "g++ -g -O0");
    compare("values.cpp", "g++ -g -O2");
}

#[test]
fn rust() {
    compare("values.rs", "rustc -g");
    compare("values.rs", "rustc -g -Copt-level=2");
}
