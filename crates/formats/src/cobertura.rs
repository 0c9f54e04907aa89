//! Cobertura's XML, which GitLab, Jenkins and Azure Pipelines read: a package for each folder, a class for each file.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use tallyprof_analysis::coverage::{FileCoverage, Fraction, Summary};

/// Files under `root` are named from there, as services need to match them to a repository.
pub fn write(summary: &Summary, root: &Path, seconds_since_1970: u64, out: &mut dyn Write) -> io::Result<()> {
    let mut packages: BTreeMap<&Path, Vec<(&Path, &FileCoverage)>> = BTreeMap::new();
    for file in &summary.files {
        let path = file.path.as_path().strip_prefix(root).unwrap_or(file.path.as_path());
        packages.entry(path.parent().unwrap_or(path)).or_default().push((path, file));
    }
    let [lines, branches] = fractions(&summary.files);
    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    writeln!(
        out,
        r#"<coverage {} lines-covered="{}" lines-valid="{}" branches-covered="{}" branches-valid="{}" version="tallyprof {}" timestamp="{seconds_since_1970}">"#,
        rates([lines, branches]),
        lines.covered,
        lines.total,
        branches.covered,
        branches.total,
        env!("CARGO_PKG_VERSION"),
    )?;
    writeln!(out, "<sources><source>{}</source></sources>\n<packages>", escape(&root.to_string_lossy()))?;
    for (folder, files) in packages {
        let name = folder.to_string_lossy().trim_start_matches('/').replace('/', ".");
        let rates = rates(fractions(files.iter().map(|&(_, file)| file)));
        writeln!(out, "<package name=\"{}\" {rates}>\n<classes>", escape(if name.is_empty() { "." } else { &name }))?;
        files.into_iter().try_for_each(|(path, file)| write_class(path, file, out))?;
        writeln!(out, "</classes>\n</package>")?;
    }
    writeln!(out, "</packages>\n</coverage>")
}

fn write_class(path: &Path, file: &FileCoverage, out: &mut dyn Write) -> io::Result<()> {
    let path = escape(&path.to_string_lossy());
    writeln!(out, "<class name=\"{path}\" filename=\"{path}\" {}>\n<methods>", rates(fractions([file])))?;
    let mut uses = BTreeMap::new();
    for function in &file.functions {
        let (name, line, calls) = (escape(&function.name), function.line, function.entries_at_least());
        // Jenkins refuses a class in which two methods have the same name and signature.
        let uses = uses.entry(name.clone()).and_modify(|uses| *uses += 1).or_insert(1);
        let signature = if *uses == 1 { String::new() } else { format!("#{uses}") };
        let rates = rates([Fraction::of([calls]), Fraction::default()]);
        let lines = format!(r#"<lines><line number="{line}" hits="{calls}" branch="false"/></lines>"#);
        writeln!(out, r#"<method name="{name}" signature="{signature}" {rates}>{lines}</method>"#)?;
    }
    writeln!(out, "</methods>\n<lines>")?;
    for (line, count) in file.line_counts() {
        write!(out, r#"<line number="{line}" hits="{count}" "#)?;
        match Fraction::of_branches(file.branches_on(line)) {
            Fraction { total: 0, .. } => writeln!(out, r#"branch="false"/>"#)?,
            Fraction { covered, total } => {
                let percent = 100 * covered / total;
                writeln!(out, r#"branch="true" condition-coverage="{percent}% ({covered}/{total})"/>"#)?;
            }
        }
    }
    writeln!(out, "</lines>\n</class>")
}

/// Of lines and of branches, as the rows hold them.
fn fractions<'a>(files: impl IntoIterator<Item = &'a FileCoverage>) -> [Fraction; 2] {
    let mut sums = [Fraction::default(); 2];
    for file in files {
        for (sum, part) in sums.iter_mut().zip([Fraction::of_lines(&file.lines), Fraction::of_branches(&file.branches)])
        {
            *sum = Fraction { covered: sum.covered + part.covered, total: sum.total + part.total };
        }
    }
    sums
}

/// The format has no way to say "none", and its readers expect 1 where there is nothing to cover.
fn rates(fractions: [Fraction; 2]) -> String {
    let [lines, branches] = fractions.map(|fraction| fraction.percent().map_or(1.0, |percent| percent / 100.0));
    format!(r#"line-rate="{lines:.6}" branch-rate="{branches:.6}" complexity="0""#)
}

fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '"' => escaped.push_str("&quot;"),
            // XML cannot hold most of these, even as references.
            _ if letter.is_control() || matches!(letter, '\u{fffe}' | '\u{ffff}') => escaped.push('\u{fffd}'),
            _ => escaped.push(letter),
        }
    }
    escaped
}
