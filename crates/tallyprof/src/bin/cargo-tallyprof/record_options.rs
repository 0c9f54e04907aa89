//! Offers every option of `tallyprof record`, by asking its parser, and hands on those that were given.

use anyhow::Result;
use clap::{Arg, ArgAction, ArgMatches, CommandFactory, Parser};
use std::ffi::OsString;
use std::sync::LazyLock;

/// Keeps these apart from our own arguments.
const PREFIX: &str = "record ";

/// Copies that take any value: `record` checks them.
pub fn arguments() -> &'static [Arg] {
    static PARSER: LazyLock<clap::Command> = LazyLock::new(|| {
        let mut parser = tallyprof::Cli::command();
        parser.build();
        parser
    });
    static COPIES: LazyLock<Vec<Arg>> = LazyLock::new(|| {
        let originals = PARSER.find_subcommand("record").into_iter().flat_map(|record| record.get_arguments());
        // Here -p is the package, and there is no process to attach to.
        originals.filter(|arg| !arg.is_positional() && !matches!(arg.get_short(), Some('p' | 'h'))).map(copy).collect()
    });
    &COPIES
}

fn copy(original: &'static Arg) -> Arg {
    let mut copy = Arg::new(&*format!("{PREFIX}{}", original.get_id()).leak())
        .short(original.get_short())
        .long(original.get_long())
        .hide(original.is_hide_set())
        .help_heading("Recording")
        .display_order(1000 + original.get_display_order());
    let mut help = original.get_help().map(ToString::to_string).unwrap_or_default();
    if !original.get_action().takes_values() {
        return copy.help(help).action(ArgAction::SetTrue);
    }
    let choices: Vec<_> = original.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
    if !choices.is_empty() {
        help += &format!(" [possible values: {}]", choices.join(", "));
    }
    if let Some(range) = original.get_num_args() {
        copy = copy.num_args(range);
    }
    copy.help(help)
        .action(ArgAction::Append)
        .value_parser(clap::value_parser!(OsString))
        .value_names(original.get_value_names().unwrap_or_default().iter().cloned())
        .require_equals(original.is_require_equals_set())
}

/// The options as words for `record`, checked now rather than after a long build.
///
/// With `anchor_output`, the profile goes to this folder although the program runs in another.
pub fn given(matches: &ArgMatches, anchor_output: bool) -> Result<Vec<OsString>> {
    let mut words = Vec::new();
    for argument in arguments() {
        let id = argument.get_id().as_str();
        let flag = argument
            .get_long()
            .map_or_else(|| format!("-{}", argument.get_short().unwrap_or('-')), |long| format!("--{long}"));
        if !argument.get_action().takes_values() {
            words.extend(matches.get_flag(id).then(|| flag.into()));
            continue;
        }
        let uses = matches.get_occurrences::<OsString>(id).into_iter().flatten();
        let mut values: Vec<Option<OsString>> = uses.map(|mut values| values.next().cloned()).collect();
        if anchor_output && argument.get_short() == Some('o') {
            let path = values.pop().flatten().unwrap_or_else(|| "tally.prof".into());
            values.push(Some(std::path::absolute(path)?.into()));
        }
        for value in values {
            words.push(value.into_iter().fold(OsString::from(&flag), |flag, value| [flag, value].join("=".as_ref())));
        }
    }
    let (start, end) = (["tallyprof", "record"].map(OsString::from), ["--", "program"].map(OsString::from));
    tallyprof::Cli::try_parse_from([&start[..], &words, &end].concat())?;
    Ok(words)
}

pub fn is_quiet(matches: &ArgMatches) -> bool {
    let quiet = arguments().iter().find(|argument| argument.get_short() == Some('q'));
    quiet.is_some_and(|argument| matches.get_flag(argument.get_id().as_str()))
}
