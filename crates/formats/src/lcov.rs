//! The tracefile that lcov, genhtml and most coverage services read.

use rustc_hash::FxHashSet;
use std::collections::BTreeMap;
use std::io::{self, Write};
use tallyprof_analysis::coverage::{FileCoverage, Fraction, Summary};

/// What lcov 2 takes for a sign that a function lies within another.
const LAMBDA: &str = "{lambda(";
/// The files in which it looks for that.
const C_EXTENSIONS: &str = "c h i C H I icc cpp cc cxx hh hpp hxx";

/// Each total is that of the rows above it, which is how lcov itself reads them.
pub fn write(summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
    for file in &summary.files {
        // The format has no escapes, and a line break would start a record.
        let path: Vec<u8> = file.path.0.iter().map(|&byte| if byte.is_ascii_control() { b'?' } else { byte }).collect();
        out.write_all(&[b"TN:\nSF:", &*path, b"\n"].concat())?;
        write_functions(file, out)?;
        for on_line in file.branches.chunk_by(|left, right| left.line == right.line) {
            for (block, branch) in on_line.iter().enumerate() {
                let reached = branch.outcomes.iter().flatten().any(|&count| count > 0);
                for (way, count) in branch.outcomes.iter().enumerate() {
                    match count {
                        Some(count) if reached => writeln!(out, "BRDA:{},{block},{way},{count}", branch.line)?,
                        Some(_) => writeln!(out, "BRDA:{},{block},{way},-", branch.line)?,
                        None => {}
                    }
                }
            }
        }
        let (branches, lines) = (Fraction::of_branches(&file.branches), Fraction::of_lines(&file.lines));
        writeln!(out, "BRF:{}\nBRH:{}", branches.total, branches.covered)?;
        file.line_counts().try_for_each(|(line, count)| writeln!(out, "DA:{line},{count}"))?;
        writeln!(out, "LF:{}\nLH:{}\nend_of_record", lines.total, lines.covered)?;
    }
    Ok(())
}

fn write_functions(file: &FileCoverage, out: &mut dyn Write) -> io::Result<()> {
    // A function is known by its name alone, which ends at a comma; symbols have none, and genhtml can demangle them.
    let mut taken = FxHashSet::default();
    let mut names = Vec::new();
    let nested = nested_functions(file);
    for (index, function) in file.functions.iter().enumerate() {
        let name = function.symbol.as_ref().filter(|_| !function.name.contains(LAMBDA)).unwrap_or(&function.name);
        let mut name = name.replace(|c: char| c == ',' || c.is_control(), "?");
        if nested.contains(&function.line) && !name.contains(LAMBDA) {
            name = format!("{name} {LAMBDA})}}");
        }
        if !taken.insert(name.clone()) {
            name = format!("{name}.{index}");
        }
        writeln!(out, "FN:{},{name}", function.line)?;
        names.push(name);
    }
    for (function, name) in file.functions.iter().zip(names) {
        writeln!(out, "FNDA:{},{name}", function.entries_at_least())?;
    }
    writeln!(out, "FNF:{}\nFNH:{}", file.totals.functions.total, file.totals.functions.covered)
}

/// The first lines of the functions that lcov 2 would refuse. It takes each but a lambda to reach up to the next, and
/// demands that it ran just if one of those lines did. Stating the last line instead would break lcov 1.
fn nested_functions(file: &FileCoverage) -> FxHashSet<u32> {
    let extension = file.path.as_path().extension().unwrap_or_default();
    let mut ran_by_line = BTreeMap::<u32, bool>::new();
    for function in file.functions.iter().filter(|function| !function.name.contains(LAMBDA)) {
        *ran_by_line.entry(function.line).or_default() |= function.entries_at_least() > 0;
    }
    let (mut nested, mut runs) = (FxHashSet::default(), file.lines.iter().rev().peekable());
    // Of the lines from here up to the next function that is not nested.
    let (mut any_ran, mut end) = (None, u32::MAX);
    for (first, ran) in ran_by_line.into_iter().rev().filter(|_| C_EXTENSIONS.split(' ').any(|it| it == extension)) {
        while let Some(run) = runs.peek().filter(|run| run.last >= first) {
            any_ran = any_ran.max((run.first < end).then_some(run.count > 0));
            if run.first < first {
                break;
            }
            runs.next();
        }
        if any_ran == Some(ran) {
            (any_ran, end) = (None, first);
        } else {
            nested.insert(first);
        }
    }
    nested
}
