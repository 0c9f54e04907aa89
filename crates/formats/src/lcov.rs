//! The tracefile that lcov, genhtml and most coverage services read.

use rustc_hash::FxHashSet;
use std::io::{self, Write};
use tallyprof_analysis::coverage::{FileCoverage, Fraction, Summary};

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
    for (index, function) in file.functions.iter().enumerate() {
        let mut name =
            function.symbol.as_ref().unwrap_or(&function.name).replace(|c: char| c == ',' || c.is_control(), "?");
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
