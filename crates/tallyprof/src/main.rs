//! The `tallyprof` command.

fn main() {}
