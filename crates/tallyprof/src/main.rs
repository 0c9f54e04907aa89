//! The `tallyprof` command.

fn main() -> std::process::ExitCode {
    tallyprof::run(std::env::args_os())
}
