//! The commands that the manual and `--help` show.

use crate::{app, parser};
use std::process::Command;
use tallyprof_testkit::{Scratch, project_root, run, tallyprof_path};

/// The lines of a page's code blocks that use tallyprof, other than summaries of usage.
pub fn commands_in(page: &str) -> Vec<String> {
    let text = std::fs::read_to_string(project_root().join(page)).unwrap().replace("\\\n", " ");
    let mut is_fenced = false;
    let code = text.lines().filter(|line| {
        is_fenced ^= line.starts_with("```");
        is_fenced || line.starts_with("    ")
    });
    let lines = code.map(|line| line.trim().trim_start_matches("$ "));
    lines.filter(|line| !line.contains(" [") && !uses(line).is_empty()).map(String::from).collect()
}

/// The arguments of each use of `tallyprof` in a line of shell.
fn uses(line: &str) -> Vec<Vec<String>> {
    let (mut words, mut quote) = (vec![String::new()], None);
    for character in line.chars() {
        match (quote, character) {
            (None, '\'' | '"') => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            (None, '#') => break,
            (None, ' ') => words.push(String::new()),
            (None, ';' | '|' | '&' | '>') => words.extend([";".into(), String::new()]),
            _ => words.last_mut().unwrap().push(character),
        }
    }
    words.retain(|word| !word.is_empty());
    let commands = words.split(|word| word == ";").filter(|words| !words.iter().any(|word| word == "cargo"));
    let from_name = |words: &[String]| Some(words[words.iter().position(|word| word == "tallyprof")?..].to_vec());
    commands.filter_map(from_name).filter(|words| words.len() > 1).collect()
}

/// Runs lines of shell in `dir`, with tallyprof in the path, up to the first that fails.
pub fn shell(dir: &Scratch, lines: &[String]) -> Command {
    let tallyprof = tallyprof_path();
    let mut shell = dir.command("bash");
    shell.env("PATH", format!("{}:{}", tallyprof.parent().unwrap().display(), std::env::var("PATH").unwrap()));
    shell.env("BROWSER", "true").args(["-exo", "pipefail", "-c", &lines.join("\n")]);
    shell
}

#[test]
fn every_command_in_the_manual_and_the_help_is_accepted() {
    let pages = ["", "docs"].into_iter().flat_map(|folder| std::fs::read_dir(project_root().join(folder)).unwrap());
    let pages = pages.map(|entry| entry.unwrap().path().display().to_string()).filter(|path| path.ends_with(".md"));
    let mut lines: Vec<String> = pages.flat_map(|page| commands_in(&page)).collect();
    for help in parser().get_subcommands().filter_map(|command| command.get_after_help()).map(ToString::to_string) {
        // Two spaces start an example's explanation.
        lines.extend(help.lines().filter_map(|line| line.strip_prefix("  ")?.split("  ").next()).map(String::from));
    }
    let all: Vec<_> = lines.iter().flat_map(|line| uses(line)).collect();
    assert!(all.len() > 60, "only {} commands were found", all.len());
    for words in all {
        let refusal = <tallyprof::Cli as clap::Parser>::try_parse_from(&words).err().filter(clap::Error::use_stderr);
        assert!(refusal.is_none(), "{}: {}", words.join(" "), refusal.unwrap());
    }
}

/// The pages whose commands suit any program. The guide and the ranks have tests of their own.
#[test]
fn the_general_pages_can_be_followed() {
    let dir = Scratch::new();
    let app = app(&dir);
    for name in ["program", "server"] {
        std::fs::copy(&app, dir.join(name)).unwrap();
    }
    dir.record(&[], &app, &["spin"]).success();
    for name in ["a.prof", "b.prof", "runs/c.prof"] {
        dir.write(name, dir.read("tally.prof"));
    }
    dir.write("stacks.folded", "main;handle;leaf 3\n");
    dir.write("input", "");
    for page in ["exports", "merging", "reading", "html", "time", "timed-calls"] {
        let mut commands = commands_in(&format!("docs/{page}.md"));
        commands.truncate(commands.iter().position(|line| line.starts_with("mpirun")).unwrap_or(usize::MAX));
        assert!(!commands.is_empty(), "{page} has no commands");
        run(&mut shell(&dir, &commands)).success();
    }
    for made in ["cpu.pb.gz", "all.prof", "tally.html", "calls.json"] {
        assert!(!dir.read(made).is_empty(), "{made}");
    }
}
