//! Writes man pages and shell completions from the command line's own definition, for `scripts/package`.

use clap::CommandFactory;
use clap_complete::Shell;
use std::fs;
use std::io;
use std::path::PathBuf;

/// Where each shell looks, below `share`.
const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "tallyprof"),
    (Shell::Fish, "fish/vendor_completions.d", "tallyprof.fish"),
    (Shell::Zsh, "zsh/vendor-completions", "_tallyprof"),
];

fn main() -> io::Result<()> {
    let share = PathBuf::from(std::env::args_os().nth(1).ok_or(io::Error::other("name the share folder to fill"))?);
    let made = |folder: &str| fs::create_dir_all(share.join(folder)).map(|()| share.join(folder));
    clap_mangen::generate_to(tallyprof::Cli::command(), made("man/man1")?)?;
    for (shell, folder, name) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut tallyprof::Cli::command(), "tallyprof", &mut script);
        fs::write(made(folder)?.join(name), script)?;
    }
    Ok(())
}
