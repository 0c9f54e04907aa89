//! The guide's commands, and the facts that its story rests on.

use tallyprof_testkit::{Scratch, project_root, tallyprof_path};

#[test]
fn the_guide_can_be_followed() {
    let guide = std::fs::read_to_string(project_root().join("docs/guide.md")).unwrap();
    let commands: Vec<&str> = guide.lines().filter_map(|line| line.strip_prefix("    $ ")).collect();
    let dir = Scratch::new();
    std::os::unix::fs::symlink(project_root().join("examples"), dir.join("examples")).unwrap();
    let script = format!("set -e\nexport COLUMNS=96\ntallyprof() {{ \"$0\" \"$@\"; }}\n{}", commands.join("\n"));
    let output = dir.run("bash", &["-c", &script, tallyprof_path().to_str().unwrap()]).success().stdout;
    for fact in ["161,112,058", "taken 114,", "≥161 M → ≥1.16 M", "sum_of_squares was removed by the optimiser"] {
        assert!(guide.contains(fact) && output.contains(fact), "{fact} in:\n{output}");
    }
}
