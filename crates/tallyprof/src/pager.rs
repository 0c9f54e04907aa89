//! Shows text that is longer than the terminal through the user's pager.

use std::io::{self, IsTerminal, Write};
use std::process::{Command, Stdio};

const USUAL_HEIGHT: usize = 24;
/// What the shell exits with when it cannot run a command.
const NOT_RUN: [i32; 2] = [126, 127];

/// Says whether it was shown. It is not where it fits the terminal, or where there is no terminal or no pager.
pub fn show(text: &str) -> io::Result<bool> {
    let Some(pager) = command().filter(|_| io::stdout().is_terminal() && text.lines().count() >= height()) else {
        return Ok(false);
    };
    let mut shell = Command::new("/bin/sh");
    // Colours pass through, and the text stays on the screen afterwards.
    shell.args(["-c", &pager]).env("LESS", std::env::var_os("LESS").unwrap_or("FRX".into()));
    let mut child = shell.stdin(Stdio::piped()).spawn()?;
    // Ctrl-C is for the pager. If it ended this process, the pager and the shell would fight over the terminal.
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGINT, libc::SIG_IGN) };
    let written = child.stdin.take().map_or(Ok(()), |mut input| input.write_all(text.as_bytes()));
    let status = child.wait()?;
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
        _ => Ok(!status.code().is_some_and(|code| NOT_RUN.contains(&code))),
    }
}

fn command() -> Option<String> {
    let chosen = ["TALLYPROF_PAGER", "PAGER"].into_iter().find_map(|name| std::env::var(name).ok());
    let is_capable = std::env::var("TERM").is_ok_and(|terminal| terminal != "dumb");
    let usual = || is_capable.then(|| "command -v less >/dev/null || exit 127; exec less -R".into());
    chosen.or_else(usual).filter(|pager| !pager.trim().is_empty())
}

fn height() -> usize {
    terminal_size::terminal_size_of(io::stdout()).map_or(USUAL_HEIGHT, |(_, height)| height.0.into())
}
