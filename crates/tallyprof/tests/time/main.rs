//! Where `tallyprof record` says the time went, in programs whose split is known.

mod timeline;
mod unseen;
mod waits;

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use tallyprof_testkit::{Outcome, Scratch, Value, named, run, tallyprof_path};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rights {
    Ours,
    /// At the kernel's usual setting, its own time is hidden from this user's perf events.
    OrdinaryUser,
    /// A seccomp filter refuses perf events, as in a container.
    NoPerf,
}

const ALL_RIGHTS: [Rights; 3] = [Rights::Ours, Rights::OrdinaryUser, Rights::NoPerf];

struct Program(Scratch);

impl Program {
    fn build(name: &str) -> Self {
        let (folder, tests) = (Scratch::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests"));
        std::fs::set_permissions(folder.path(), PermissionsExt::from_mode(0o777)).unwrap();
        folder.compile_to("gcc", format!("{tests}/time/{name}"), &["-O2", "-g", "-pthread"], "program");
        folder.compile("gcc", format!("{tests}/record/programs/deny.c"), &["-D_GNU_SOURCE"]);
        // Another user may not be able to reach the build folder.
        // A file that this process wrote could still be open in a child that another test is starting.
        folder.run("cp", &[tallyprof_path().to_str().unwrap(), "tallyprof"]).success();
        Self(folder)
    }

    fn report(&self, rights: Rights, options: &[&str], scene: &str) -> Report {
        self.report_of(rights, &[], options, &["./program", scene])
    }

    fn report_of(&self, rights: Rights, launcher: &[&str], options: &[&str], program: &[&str]) -> Report {
        let sample = || {
            self.record(rights, launcher, options, program);
            let json = self.0.tallyprof(&["report", "--json"]).json();
            std::fs::remove_file(self.0.join("tally.prof")).unwrap();
            Report { rights, json }
        };
        tallyprof_testkit::unstalled(sample, |report| {
            let unsampled = report.functions().iter().find(|row| row["name"] == "[unsampled]");
            unsampled
                .and_then(|row| Some(row["self_seconds"].as_f64()? / report.json["seconds"].as_f64()?))
                .unwrap_or(0.0)
        })
    }

    /// `launcher` is the start of a command line, which ends by running `record`.
    fn record(&self, rights: Rights, launcher: &[&str], options: &[&str], program: &[&str]) -> Outcome {
        const NOBODY: u32 = 65534;
        let mut command = self.0.command(self.0.join("deny"));
        command.arg(if rights == Rights::NoPerf { "perf_event_open" } else { "nothing" });
        command.args(launcher).args(["./tallyprof", "record", "-q"]);
        if rights == Rights::OrdinaryUser && self.is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        run(command.args(options).arg("--").args(program)).success()
    }

    fn is_root(&self) -> bool {
        self.0.path().metadata().unwrap().uid() == 0
    }
}

struct Report {
    rights: Rights,
    json: Value,
}

impl Report {
    fn functions(&self) -> &[Value] {
        self.json["functions"].as_array().unwrap()
    }

    fn percent(&self, seconds: &Value) -> f64 {
        100.0 * seconds.as_f64().unwrap() / self.json["seconds"].as_f64().unwrap()
    }

    fn total(&self, function: &str) -> f64 {
        self.percent(&named(&self.json["functions"], function)["total_seconds"])
    }

    fn arc(&self, caller: &str, callee: &str) -> f64 {
        let is = |index: &Value, name: &str| self.functions()[index.as_u64().unwrap() as usize]["name"] == name;
        let arcs = self.json["arcs"].as_array().unwrap().iter();
        arcs.filter(|arc| is(&arc["caller"], caller) && is(&arc["callee"], callee))
            .map(|arc| self.percent(&arc["seconds"]))
            .sum()
    }

    #[track_caller]
    fn assert_near(&self, percent: f64, expected: f64, points: f64) {
        assert!(
            (percent - expected).abs() <= points,
            "{:?}: {percent}%, not {expected}%, in {}",
            self.rights,
            self.json
        );
    }

    /// 0 where the report states none.
    fn stated_share_of_cut_stacks(&self) -> f64 {
        let mut warnings = self.json["warnings"].as_array().unwrap().iter().filter_map(Value::as_str);
        let share = warnings.find_map(|warning| warning.strip_prefix("The stacks of ")?.split_once('%'));
        share.map_or(0.0, |(percent, _)| percent.parse().unwrap())
    }

    fn warns(&self, words: &str) -> bool {
        self.json["warnings"].as_array().unwrap().iter().any(|warning| warning.as_str().unwrap().contains(words))
    }
}

#[test]
fn callers_that_call_equally_often_get_their_own_shares() {
    let program = Program::build("shares.c");
    for rights in ALL_RIGHTS {
        let report = program.report(rights, &[], "callers");
        report.assert_near(100.0 * report.arc("light", "helper") / report.total("helper"), 10.0, 3.0);
        report.assert_near(100.0 * report.arc("heavy", "helper") / report.total("helper"), 90.0, 3.0);
        // The counter in the worker's loop must not take the loop's time with it.
        let seconds = named(&report.json["functions"], "helper")["total_seconds"].as_f64().unwrap();
        report.assert_near(100.0 * seconds / 0.5, 100.0, 25.0);
    }
}

#[test]
fn an_inlined_function_is_a_frame_under_each_site() {
    let report = Program::build("shares.c").report(Rights::Ours, &[], "inlined");
    report.assert_near(report.arc("light_site", "compute"), 10.0, 3.0);
    report.assert_near(report.arc("heavy_site", "compute"), 90.0, 3.0);
}

#[test]
fn time_in_read_is_at_the_top() {
    let program = Program::build("shares.c");
    for rights in ALL_RIGHTS {
        let report = program.report(rights, &[], "reads");
        assert!(report.functions()[0]["name"].as_str().unwrap().contains("read"), "{rights:?}: {}", report.json);
        report.assert_near(report.total("reader"), 75.0, 10.0);
    }
}

#[test]
fn a_sleeper_has_half_of_the_wall_time_and_none_of_the_cpu_time() {
    let program = Program::build("shares.c");
    for rights in ALL_RIGHTS {
        let report = program.report(rights, &["--clock", "wall"], "waits");
        report.assert_near(report.total("waiter"), 50.0, 10.0);
        report.assert_near(report.total("wall_worker"), 50.0, 10.0);
    }
    let report = program.report(Rights::Ours, &[], "waits");
    report.assert_near(report.total("wall_worker"), 100.0, 5.0);
}

#[test]
fn large_stacks_are_whole_or_the_share_of_cut_ones_is_stated() {
    let program = Program::build("shares.c");
    for rights in ALL_RIGHTS {
        let report = program.report(rights, &[], "large");
        report.assert_near(report.total("large_frame"), 100.0, 10.0);
        // The ptrace sampler reads every stack whole.
        let cut = if rights == Rights::NoPerf { 0.0 } else { report.stated_share_of_cut_stacks() };
        report.assert_near(report.total("main") + cut, 100.0, 10.0);
    }
    // At this rate even an unoptimised recorder keeps up with such stacks.
    let report = program.report(Rights::Ours, &["-F", "100"], "deep");
    assert_eq!(named(&report.json["functions"], "recurse")["calls"], 100_000);
    report.assert_near(report.total("recurse"), 100.0, 15.0);
    report.assert_near(report.stated_share_of_cut_stacks(), 100.0, 15.0);
}

#[test]
fn interrupts_cut_no_system_call_short() {
    let program = Program::build("undisturbed.c");
    program.0.run("./program", &[]).success();
    for rights in [Rights::OrdinaryUser, Rights::NoPerf] {
        program.report(rights, &["-F", "4000"], "");
    }
}

#[test]
fn a_share_that_counting_may_have_bent_has_a_wider_margin() {
    const TIGHT_LOOPS: &str = r#"
        #define LOOP(name) __attribute__((noipa)) void name(void) { for (int n = 300000000; n; n--) asm(""); }
        LOOP(first) LOOP(second)
        int main(void) { first(), second(); }"#;
    let folder = Scratch::new();
    let program = folder.compile_text("gcc", "tight.c", TIGHT_LOOPS, &["-O2", "-g"]);
    let beyond_sampling = |option: &str| {
        folder.record(&[option], &program, &[]).success();
        let report = folder.tallyprof(&["report", "--json"]).json();
        let number = |value: &Value| value.as_f64().unwrap();
        let first = named(&report["functions"], "first");
        let share = number(&first["self_seconds"]) / number(&report["seconds"]);
        number(&first["share_margin"]) - 196.0 * (share * (1.0 - share) / number(&report["samples"])).sqrt()
    };
    assert!(beyond_sampling("--count=lines") > 5.0);
    assert!(folder.tallyprof(&["report"]).success().stdout.contains("~ marks a share"));
    assert!(beyond_sampling("--twice") < 1e-6);
}
