//! Four ranks under Open MPI, with the manual's commands.

use tallyprof_profile::{Note, Profile};
use tallyprof_testkit::{Scratch, named, run};

#[test]
fn each_rank_is_kept_and_the_imbalance_shows() {
    let dir = Scratch::new();
    dir.compile_to("mpicc", dir.write("ranks.c", include_str!("programs/ranks.c")), &["-g", "-O2"], "app");
    let commands = crate::manual::commands_in("docs/merging.md");
    let commands: Vec<_> = commands.into_iter().skip_while(|line| !line.starts_with("mpirun")).collect();
    let mut shell = crate::manual::shell(&dir, &commands);
    // Allows root and few cores, and keeps all traffic on this machine.
    shell.envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")]);
    let settings =
        [("rmaps_base_oversubscribe", "1"), ("pml", "ob1"), ("btl", "self,vader"), ("oob_tcp_if_include", "lo")];
    shell.envs(settings.map(|(name, value)| (format!("OMPI_MCA_{name}"), value)));
    let output = run(&mut shell).success().stdout;
    assert!(output.starts_with("6\n") && output.contains("max/mean"), "{output}");

    dir.tallyprof(&["merge", "-o", "all.prof", "."]).success();
    let profile = Profile::load(&dir.join("all.prof")).unwrap();
    let rows = profile.counts.each().flat_map(|(_, counts)| counts.functions);
    let mut steps: Vec<u64> = rows.filter(|row| profile[row.function].name == "step").map(|row| row.calls).collect();
    steps.sort();
    assert_eq!(steps, [3_000_000, 6_000_000, 9_000_000, 12_000_000]);
    assert!(!profile.notes.contains(&Note::UnnamedJitCode), "{:?}", profile.notes);
    let report = dir.tallyprof(&["report", "--by", "process", "--json", "all.prof"]).json();
    let calls = &named(&report["imbalance"], "step")["calls"];
    assert_eq!(["min", "mean", "max"].map(|figure| calls[figure].as_f64()), [3e6, 7.5e6, 12e6].map(Some));
}
