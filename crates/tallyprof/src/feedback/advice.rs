//! The flags that use a profile, and those that the recorded build should have had.

use super::quoted;
use crate::output::warn;
use anyhow::{Result, bail};
use tallyprof_binary::{Binary, DebugInfo};
use tallyprof_feedback::bolt::BranchProfile;
use tallyprof_feedback::gcc::AutoProfile;
use tallyprof_feedback::{Build, Compiler};

/// Start-up code and a few routines in assembly are always left out.
const NOTABLE_SHARE: f64 = 0.01;

pub(super) struct Situation<'a> {
    /// Where the profile goes, as a shell takes it.
    pub file: String,
    /// The command that records the job again.
    pub recording: String,
    /// Whether counting covered all of each run.
    pub is_whole: bool,
    /// The program, or else the first library.
    pub binary: &'a Binary,
}

impl Situation<'_> {
    pub fn for_llvm(&self, build: &Build) -> Result<Vec<String>> {
        let (name, file) = (self.name(), &self.file);
        let flags = "`-g -fdebug-info-for-profiling` (Rust: `-Cdebuginfo=1 -Zdebug-info-for-profiling`)";
        let compiler = self.compiler(build, flags)?;
        let wanted =
            if compiler == Compiler::Rustc { "-Zdebug-info-for-profiling" } else { "-fdebug-info-for-profiling" };
        match compiler {
            Compiler::Gcc(_) => warn(&format!(
                "GCC built {name}, and LLVM inlines otherwise; use `--format gcc-afdo`, or record a build by clang \
                 with `-g {wanted}`"
            )),
            Compiler::Clang | Compiler::Rustc if !build.has_discriminators() => warn(&format!(
                "{name} was built without `{wanted}`, so the blocks of one line cannot be told apart; add that and \
                 record again, for the full gain"
            )),
            _ => {}
        }
        if compiler == Compiler::Rustc {
            return Ok(vec![
                "Rebuild with a nightly rustc, and these beside the flags that it had:".into(),
                format!("  {wanted} -Zprofile-sample-use={file}"),
                "With a stable one, use `--format bolt`. `cargo tallyprof pgo` takes all the steps.".into(),
            ]);
        }
        // That makes every function without counts a cold one, which is right only if none is missing.
        let is_complete = self.is_whole && build.share_left_out() < NOTABLE_SHARE;
        let accurate = if is_complete { " -fprofile-sample-accurate" } else { "" };
        Ok(vec![
            "Rebuild with clang, and these beside the flags that it had:".into(),
            format!("  -fdebug-info-for-profiling -fprofile-sample-use={file}{accurate}"),
        ])
    }

    pub fn for_gcc(&self, profile: &AutoProfile) -> Result<Vec<String>> {
        if self.compiler(&profile.build, "`-g`")?.is_llvm() {
            warn(&format!(
                "LLVM built {}, and GCC inlines otherwise; use `--format llvm-sample`, or record a build by GCC",
                self.name()
            ));
        }
        let mut lines = vec![
            format!("It is for {}. Rebuild with this beside the flags that it had:", profile.readers()),
            format!("  -fauto-profile={}", self.file),
        ];
        match profile.flag_against_crash() {
            Some(flag) if profile.is_vectorised() => {
                lines.push(format!("If GCC then crashes in its pass `vect`, add `{flag}` for that file."));
            }
            Some(flag) => lines[1] += &format!(" {flag}"),
            None => {}
        }
        Ok(lines)
    }

    pub fn for_bolt(&self, profile: &BranchProfile) -> Vec<String> {
        let (name, path) = (self.name(), self.binary.path());
        if !has_relocations(self.binary) {
            warn(&format!(
                "{name} was linked without `-Wl,-q` (Rust: `-Clink-arg=-Wl,-q`), so BOLT can neither move nor split \
                 its functions; add that and record again, for the full gain"
            ));
        }
        if profile.lacks_arms {
            warn(&format!("this profile does not say where jumps through tables led; run `{}` again", self.recording));
        }
        let (optimised, flags) = (quoted(path.with_added_extension("bolt")), bolt_flags(self.binary).join(" "));
        vec![
            "Optimise it with:".into(),
            format!("  llvm-bolt {} -o {optimised} -data={} {flags}", quoted(path), self.file),
        ]
    }

    pub fn stripped(&self) -> String {
        format!(
            "{} has no symbols, which BOLT needs; link it with `-Wl,-q`, do not strip it, and run `{}` again",
            self.name(),
            self.recording
        )
    }

    /// `flags` are those that give the debug info that the format needs.
    fn compiler(&self, build: &Build, flags: &str) -> Result<Compiler> {
        let (name, info) = (self.name(), self.binary.debug_info());
        let Some(compiler) = build.compiler() else {
            if let Some(missing) = info.and_then(DebugInfo::missing_split_unit) {
                bail!("the debug info of {name} is in {}, which is missing; put it back", quoted(missing));
            }
            let lack =
                if info.is_some() { "debug info that does not say where its functions start" } else { "no debug info" };
            bail!(
                "{name} has {lack}; build it with {flags} and run `{}` again, or use `--format bolt`",
                self.recording
            );
        };
        if build.share_left_out() >= NOTABLE_SHARE {
            warn(&format!(
                "{:.0}% of the instructions that ran are left out, for lack of debug info; build all the code with {flags}",
                100.0 * build.share_left_out()
            ));
        }
        Ok(compiler)
    }

    fn name(&self) -> String {
        quoted(self.binary.path().file_name().unwrap_or_default())
    }
}

fn has_relocations(binary: &Binary) -> bool {
    binary.has_section(".rela.text")
}

/// What to ask of `llvm-bolt`, beside the names of the files.
pub fn bolt_flags(binary: &Binary) -> Vec<&'static str> {
    let moving = ["-reorder-functions=hfsort", "-split-functions", "-split-all-cold"];
    ["-reorder-blocks=ext-tsp"].into_iter().chain(moving.into_iter().filter(|_| has_relocations(binary))).collect()
}
