//! Lines and inlining at every address, against `llvm-symbolizer`.

use crate::{build, description, frames, open};
use tallyprof_binary::{Binary, FileAddress};
use tallyprof_testkit::{Scratch, Value, fuzz_bytes, run_with_input};

fn assert_agrees_with_llvm(scratch: &Scratch, binary: &Binary, step: usize) {
    let functions = binary.symbols().functions().iter();
    let addresses: Vec<u64> = functions.flat_map(|function| function.ranges().flatten()).step_by(step).collect();
    let input: String = addresses.iter().map(|address| format!("{address:#x}\n")).collect();
    let mut command = scratch.command("llvm-symbolizer-22");
    command.args(["--output-style=JSON", "--basenames", "--no-demangle", "--obj"]).arg(binary.path());
    let answers = run_with_input(&mut command, input.as_bytes()).success().stdout;
    assert_eq!(answers.lines().count(), addresses.len());
    let mut inlined = 0;
    for (address, answer) in addresses.into_iter().zip(answers.lines()) {
        let answer: Value = answer.parse().unwrap();
        let levels = answer["Symbol"].as_array().unwrap().iter().rev().enumerate().map(|(depth, level)| {
            let name = tallyprof_binary::demangle(level["FunctionName"].as_str().unwrap());
            let name = if depth == 0 { String::new() } else { format!("{name} ") };
            let file = level["FileName"].as_str().unwrap();
            if level["Line"] == 0 { name + "?" } else { format!("{name}{file}:{}", level["Line"]) }
        });
        let expected = levels.collect::<Vec<_>>().join(" > ");
        inlined += usize::from(expected.contains(" > "));
        assert_eq!(frames(binary, address), expected, "{binary:?} at {address:#x}");
    }
    assert!(inlined > 0);
}

#[test]
fn c_from_each_compiler_and_linker() {
    let scratch = Scratch::new();
    for (compiler, flags) in [
        ("gcc", ["-gdwarf-4", "-no-pie", "-fuse-ld=gold"]),
        ("gcc", ["-gdwarf-5", "-ffunction-sections", "-fuse-ld=bfd"]),
        ("gcc", ["-g", "-flto", "-fuse-ld=bfd"]),
        ("clang", ["-gdwarf-4", "-ffunction-sections", "-fuse-ld=mold"]),
        ("clang", ["-gdwarf-5", "-ffunction-sections", "-fuse-ld=lld"]),
    ] {
        let path = build(&scratch, compiler, &[&flags[..], &["-Wl,--gc-sections"]].concat(), "app");
        assert_agrees_with_llvm(&scratch, &Binary::open(&path).unwrap(), 1);
    }
}

#[test]
fn other_architectures() {
    let scratch = Scratch::new();
    scratch.write("shared.h", include_str!("programs/shared.h"));
    scratch.write("bare.c", "#include \"shared.h\"\nlong work(struct point *p) {\n    return norm(p);\n}\n");
    for target in ["i386-linux-gnu", "aarch64-linux-gnu", "powerpc-linux-gnu", "thumbv7-linux-gnueabi"] {
        let flags = ["-target", target, "-g", "-O2", "-shared", "-nostdlib", "-fuse-ld=lld"];
        let binary = Binary::open(&scratch.compile("clang", "bare.c", &flags)).unwrap();
        assert_eq!(binary.symbols().named("work").next().unwrap().address % 2, 0, "{target}");
        assert_agrees_with_llvm(&scratch, &binary, 1);
    }
}

#[test]
fn rust_with_its_standard_library() {
    let scratch = Scratch::new();
    let source = "fn main() { println!(\"{}\", std::env::args().map(|arg| arg.len()).sum::<usize>()); }";
    let path = scratch.compile_text("rustc", "app.rs", source, &["-O", "-g"]);
    assert_agrees_with_llvm(&scratch, &Binary::open(&path).unwrap(), 101);
}

#[test]
fn the_outline_has_inlined_lines_and_their_calls() {
    let scratch = Scratch::new();
    build(&scratch, "gcc", &["-g", "-O0"], "app");
    let binary = open(&scratch, "app");
    let (outline, info) = (binary.outline(), binary.debug_info().unwrap());
    let unused = outline.iter().find(|outline| outline.function.symbol() == Some("unused")).unwrap();
    let mut lines: Vec<_> = unused.lines.iter().map(|at| (info.path(at.file).to_path_buf(), at.line)).collect();
    lines.sort();
    assert_eq!(lines, [(scratch.join("first.c"), 17), (scratch.join("shared.h"), 4)]);
    assert_eq!(unused.definition.unwrap().line, 17);
}

#[test]
fn fuzz_elf() {
    let scratch = Scratch::new();
    // Without padding, most faults fall on something that is read.
    let small = ["-fuse-ld=lld", "-Wl,-z,norelro"];
    let variants = [("gcc", "-gdwarf-4"), ("clang", "-gdwarf-5"), ("gcc", "-gz")];
    let valid = variants.map(|(compiler, flag)| {
        std::fs::read(build(&scratch, compiler, &[&small[..], &["-g", flag]].concat(), "app")).unwrap()
    });
    fuzz_bytes(1500, &valid, |bytes| {
        let Ok(binary) = Binary::from_bytes(&scratch.join("damaged"), bytes.to_vec()) else { return };
        assert!(!binary.build_id().is_empty());
        for outline in binary.outline() {
            let address = FileAddress(outline.function.address);
            let holder = binary.symbols().at(address);
            assert!(holder.is_none_or(|holder| holder.ranges().any(|range| range.contains(&address.0))));
            assert!(!frames(&binary, address.0.wrapping_add(outline.function.size / 2)).is_empty());
        }
        if binary.symbols().functions().iter().flat_map(|function| function.ranges()).all(|r| r.end - r.start < 4096) {
            description(&binary);
        }
    });
}
