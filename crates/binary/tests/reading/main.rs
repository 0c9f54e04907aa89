//! Reading real binaries, against binutils and LLVM.

mod debug_files;
mod demangling;
mod lines;
mod symbols;

use std::path::PathBuf;
use tallyprof_binary::{Binary, FileAddress};
use tallyprof_testkit::Scratch;

/// Builds the two-file program of `programs/` as `output`.
fn build(scratch: &Scratch, compiler: &str, flags: &[&str], output: &str) -> PathBuf {
    scratch.write("shared.h", include_str!("programs/shared.h"));
    scratch.write("first.c", include_str!("programs/first.c"));
    scratch.write("second.c", include_str!("programs/second.c"));
    scratch.compile_to(compiler, "first.c", &[&["second.c", "-O2"], flags].concat(), output)
}

fn open(scratch: &Scratch, name: &str) -> Binary {
    Binary::open(&scratch.join(name)).unwrap()
}

/// The inlined functions and lines at `address`, outermost first, as in `first.c:22 > norm shared.h:8`.
fn frames(binary: &Binary, address: u64) -> String {
    let Some(info) = binary.debug_info() else { return "?".into() };
    let frames = info.frames_at(FileAddress(address)).into_iter().map(|frame| {
        let name = frame.inlined.map(|id| info.declaration(id).name.unwrap_or_default() + " ").unwrap_or_default();
        let Some(position) = frame.position else { return name + "?" };
        format!("{name}{}:{}", info.path(position.file).file_name().unwrap_or_default().display(), position.line)
    });
    frames.collect::<Vec<_>>().join(" > ")
}

/// All that is known of every byte of the program's own functions, wherever they were placed.
fn description(binary: &Binary) -> Vec<String> {
    let mut rows = Vec::new();
    for function in ["main", "init", "second"].iter().flat_map(|name| binary.symbols().named(name)) {
        let info = binary.debug_info();
        let definition = info.and_then(|info| info.definition_at(FileAddress(function.address)));
        rows.push(format!("{} at {:?}", function.name(binary), definition.map(|position| position.line)));
        rows.extend(function.ranges().flatten().map(|address| frames(binary, address)));
    }
    rows
}
