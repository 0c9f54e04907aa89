//! Where results and messages go.

use crate::{pager, progress};
use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;
use tallyprof_profile::{Note, Profile, write_atomically};
use tallyprof_report::notes;
use tallyprof_report::text::printable;

/// The width for output that no terminal limits: names are then never shortened.
pub const UNLIMITED_WIDTH: usize = usize::MAX / 2;

/// Writes styled text to stdout or the pager, without the styles where colour is not wanted. A closed pipe is no error.
pub fn print(text: &str) -> Result<()> {
    let coloured = anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never;
    let text = if coloured { text.into() } else { anstream::adapter::strip_str(text).to_string() };
    progress::erase();
    if pager::show(&text).context("cannot run the pager; set PAGER, or make it empty for none")? {
        return Ok(());
    }
    write_to(None, |out| out.write_all(text.as_bytes()))
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    write_to(None, |out| {
        serde_json::to_writer(&mut *out, value)?;
        writeln!(out)
    })
}

/// Writes a file atomically, or stdout when there is no path or it is `-`. A closed pipe is not an error.
pub fn write_to(path: Option<&Path>, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    if let Some(path) = path.filter(|path| *path != Path::new("-")) {
        return write_atomically(path, write).with_context(|| format!("cannot write {}", path.display()));
    }
    // What goes into a pipe may reach the terminal too.
    progress::erase();
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the output"),
    }
}

/// The columns that text on stdout may fill.
pub fn width() -> usize {
    width_of(io::stdout())
}

/// The columns that text on `stream` may fill: `COLUMNS`, or else the terminal's.
pub fn width_of(stream: impl std::os::fd::AsFd + IsTerminal) -> usize {
    let asked = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok()).filter(|&columns| columns > 0);
    let fallback = if stream.is_terminal() { 80 } else { UNLIMITED_WIDTH };
    let columns = asked.or_else(|| terminal_size::terminal_size_of(stream).map(|(width, _)| usize::from(width.0)));
    columns.unwrap_or(fallback).min(UNLIMITED_WIDTH)
}

pub fn warn(message: &str) {
    labelled(AnsiColor::Yellow.on_default().bold(), "warning", message);
}

pub fn warn_of(note: &Note) {
    warn(&notes::sentence(note));
}

/// For a command whose own output has no room for the profile's notes.
pub fn warn_of_notes(profile: &Profile) {
    notes::of(profile).iter().for_each(|sentence| warn(sentence));
}

/// Prints an error with its causes, and gives the exit code.
pub fn fail(error: &anyhow::Error, code: u8) -> ExitCode {
    labelled(AnsiColor::Red.on_default().bold(), "error", &format!("{error:#}"));
    ExitCode::from(code)
}

fn labelled(style: Style, label: &str, message: &str) {
    progress::erase();
    let lines: Vec<_> = message.lines().map(printable).collect();
    // With stderr closed there is nowhere left to complain.
    let _ = writeln!(anstream::stderr(), "tallyprof: {style}{label}:{style:#} {}", lines.join("\n"));
}
