//! Holds docs/commands.md to the command line's own definition.

use crate::{options_of, parser};
use tallyprof_testkit::project_root;

const MARKER: &str =
    "<!-- The rest follows --help. To renew it: TALLYPROF_BLESS=1 cargo test --test product reference -->\n";
const TABLE_HEAD: &str = "\n| Option | Meaning |\n|---|---|\n";
/// An option that so many commands have is described once.
const SHARED_FROM: usize = 3;

fn row(option: &clap::Arg) -> String {
    let mut name = option.get_short().map(|letter| format!("-{letter}, ")).unwrap_or_default();
    name += &format!("--{}", option.get_long().unwrap());
    let mut help = option.get_help().map(ToString::to_string).unwrap_or_default();
    if option.get_action().takes_values() {
        let value = &option.get_value_names().unwrap()[0];
        name += &if option.is_require_equals_set() { format!("[={value}]") } else { format!(" {value}") };
        let choices: Vec<_> =
            option.get_possible_values().iter().map(|value| format!("`{}`", value.get_name())).collect();
        if !choices.is_empty() {
            help += &format!(" ({})", choices.join(", "));
        }
        if let [default] = option.get_default_values() {
            help += &format!(" [default: {}]", default.display());
        }
    }
    format!("| `{name}` | {} |\n", help.replace('|', "\\|"))
}

fn reference() -> String {
    let parser = parser();
    let all: Vec<String> = parser.get_subcommands().flat_map(options_of).map(|(_, option)| row(option)).collect();
    let is_shared = |row: &String| all.iter().filter(|other| *other == row).count() >= SHARED_FROM;
    let mut text = String::new();
    for command in parser.get_subcommands() {
        let usage = command.clone().render_usage().to_string().replace("Usage: ", "");
        text += &format!("\n## {}\n\n    {usage}\n\n{}.", command.get_name(), command.get_about().unwrap());
        let (shared, own): (Vec<_>, Vec<_>) = options_of(command).partition(|(_, option)| is_shared(&row(option)));
        if !shared.is_empty() {
            let names: Vec<_> = shared.iter().map(|(long, _)| format!("`--{long}`")).collect();
            text += &format!("\n[Shared options](#shared-options): {}.", names.join(", "));
        }
        text += "\n";
        if !own.is_empty() {
            text += TABLE_HEAD;
            text.extend(own.iter().map(|(_, option)| row(option)));
        }
    }
    let firsts = all.iter().enumerate().filter(|&(index, row)| is_shared(row) && !all[..index].contains(row));
    text + "\n## Shared options\n" + TABLE_HEAD + &firsts.map(|(_, row)| row.as_str()).collect::<String>()
}

#[test]
fn the_reference_is_what_help_says() {
    let path = project_root().join("docs/commands.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let expected = format!("{}{MARKER}{}", page.split_once(MARKER).expect("the marker").0, reference());
    if std::env::var_os("TALLYPROF_BLESS").is_some() {
        return std::fs::write(path, expected).unwrap();
    }
    let stale = expected.lines().find(|line| !page.contains(line));
    assert!(page == expected, "docs/commands.md is out of date, as in {stale:?}\n{MARKER}");
}
