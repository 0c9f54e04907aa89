//! What goes into a page, and who can read a profile.

use crate::made::{self, saved};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use tallyprof_profile::*;
use tallyprof_testkit::{Scratch, run};

const MARKER: &str = "not-for-others";

/// All the data of a page, unpacked.
fn chunks(dir: &Scratch) -> String {
    let script = "grep -o 'id=\"chunk-[^>]*>[^<]*' tally.html | cut -d'>' -f2 | while read -r c; do echo $c | base64 -d | gunzip; done";
    dir.run("sh", &["-c", script]).success().stdout
}

#[test]
fn a_source_that_changed_is_named_and_left_out() {
    let dir = Scratch::new();
    let program = dir.compile_text("gcc", "app.c", "int main(void) {\n    return 2 - 2;\n}\n", &["-g"]);
    dir.record(&["-F", "0"], program, &[]).success();
    dir.tallyprof(&["html"]).success();
    assert!(chunks(&dir).contains("return 2 - 2"));

    dir.write("app.c", format!("{MARKER}\n").repeat(9));
    dir.tallyprof(&["html"]).fails_with(0, &["changed since it was recorded", "app.c"]);
    let data = chunks(&dir);
    assert!(!data.contains(MARKER) && data.contains("changed since it was recorded"), "{data}");
    for command in [&["annotate"][..], &["annotate", "--json"], &["annotate", "--asm"]] {
        let text = dir.tallyprof(command).success().stdout;
        assert!(!text.contains(MARKER) && text.contains("--show-edited"), "{text}");
    }
    assert!(dir.tallyprof(&["annotate", "--show-edited"]).success().stdout.contains(MARKER));
}

#[test]
fn without_a_checksum_only_files_that_the_user_pointed_at_go_in() {
    let (dir, elsewhere) = (Scratch::new(), Scratch::new());
    let secret = elsewhere.write("secret", MARKER);
    std::os::unix::fs::symlink(&secret, dir.join("link.c")).unwrap();
    dir.write("moved/own.c", MARKER);
    dir.write(".hidden/key", MARKER);
    let embeds = |path: &Path, options: &[&str]| {
        let mut profile = made::profile("main 1");
        profile.files.push(SourceFile { path: path.into(), ..SourceFile::default() });
        profile.functions[0].source = Some(SourceLine { file: FileId(0), line: 1 });
        let foreign = saved(&profile);
        dir.tallyprof(&[&["html", foreign.join("tally.prof").to_str().unwrap()], options].concat()).success();
        chunks(&dir).contains(MARKER)
    };
    let around = Path::new("..").join(elsewhere.path().file_name().unwrap()).join("secret");
    assert!(dir.join(&around).is_file());
    for path in [&secret, &around, &dir.join(&around), &dir.join("link.c"), &dir.join(".hidden/key")] {
        assert!(!embeds(path, &[]), "{}", path.display());
    }
    assert!(!embeds(&Path::new("/build/..").join(&around), &["--path-map", "/build=moved"]));
    assert!(embeds(&dir.join("moved/own.c"), &[]));
    assert!(embeds(Path::new("/build/secret"), &["--path-map", &format!("/build={}", elsewhere.path().display())]));
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn a_rescue_copy_is_for_its_owner_alone() {
    let (dir, temporary) = (Scratch::new(), Scratch::new());
    std::fs::create_dir(dir.join("private")).unwrap();
    let mut command = dir.record_command(&["-q", "-o", "private/p.prof"], "rmdir", &["private"]);
    run(command.env("TMPDIR", temporary.path())).fails_with(125, &["the profile is in"]);
    let copies: Vec<_> = temporary.path().read_dir().unwrap().map(|file| file.unwrap().path()).collect();
    assert_eq!(copies.iter().map(|copy| mode(copy)).collect::<Vec<_>>(), [0o600]);
    assert_eq!(Profile::load(&copies[0]).unwrap().runs[0].command, ["rmdir", "private"]);
}

#[test]
fn a_private_profile_is_replaced_by_a_private_one() {
    let dir = Scratch::new();
    std::fs::set_permissions(dir.write("tally.prof", ""), std::fs::Permissions::from_mode(0o600)).unwrap();
    dir.record(&["-q", "--count", "none"], "true", &[]).success();
    assert_eq!(["tally.prof", "tally.prof.old"].map(|name| mode(&dir.join(name))), [0o600; 2]);
}
