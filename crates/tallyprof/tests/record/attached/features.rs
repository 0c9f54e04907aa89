//! The features in a process that was running, and in one that has files of its own.

use super::{assert_untouched, attach, build, detach, start};
use crate::calls;
use serde_json::json;
use tallyprof_testkit::{Scratch, named, run};

#[test]
fn probes_times_the_heap_and_waits_cover_the_span() {
    let dir = Scratch::for_ordinary_user();
    let mut server = start(&dir);
    // With its first thread, the C library installs a handler.
    server.ask("contend");
    server.ask("allocate=30");
    server.ask("requests=9000");
    let before = assert_untouched(server.pid);
    let options = ["--probe", "request if size > 4096 print size", "--trace-calls", "--heap", "--waits"];
    let recorder = attach(&dir, server.pid, &options);
    for request in ["requests=4100", "free=20", "allocate=12", "free=5", "contend"] {
        server.ask(request);
    }
    detach(&dir, recorder);
    assert_eq!(assert_untouched(server.pid), before);
    server.finish().success();

    let view = |name| dir.tallyprof(&[name, "--json"]).json();
    let probe = &view("probes")["probes"][0];
    assert_eq!([&probe["hits"], &probe["matches"]], [4100, 3]);
    assert_eq!(named(&view("report")["functions"], "request")["calls"], 4100);
    let heap = view("heap");
    let site = heap["sites"].as_array().unwrap().iter().find(|site| site["function"] == "allocate").unwrap();
    assert_eq!(json!([site["allocations"], site["exit_bytes"], site["leaked_bytes"]]), json!([12, 700, null]));
    assert_eq!((&heap["bad_frees"], &heap["lower_bounds"]), (&json!([]), &json!(false)));
    let lock = &view("waits")["locks"][0];
    assert_eq!((&lock["name"], &lock["waits"]), (&json!("contended"), &json!(1)), "{lock}");
}

#[test]
fn a_containers_own_files_give_the_names_and_the_sources() {
    let dir = Scratch::new();
    build(&dir, &[&format!("-fdebug-prefix-map={}=/mnt", dir.path().display())]);
    let script = r#"
        objcopy --only-keep-debug busy busy.debug
        objcopy --strip-all --add-gnu-debuglink=busy.debug busy
        mkfifo requests
        await() { until grep -qs "$1" "$2"; do kill -0 $!; sleep 0.05; done; }
        inside='mount -t tmpfs none /mnt; mv busy busy.debug busy.cpp /mnt; exec /mnt/busy'
        unshare --pid --fork --mount-proc sh -ec "$inside" < requests > answers &
        exec 3> requests
        await '^1 ready' answers
        "$0" record -p $(pgrep -x busy) --count lines --embed-sources --probe 'request if size == 2' 2> notices 3>&- &
        await measuring notices
        echo requests=6 >&3
        exec 3>&-
        wait $!"#;
    let mut outer = dir.command("unshare");
    outer.args(["--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec", script]);
    run(outer.arg(dir.tallyprof_path())).success();
    let profile = super::saved(&dir);
    assert_eq!((calls(&profile, "request"), profile.probes[0].matches), (6, 1));
    let source = profile.files.iter().find(|file| file.path.as_path() == std::path::Path::new("/mnt/busy.cpp"));
    assert_eq!(source.and_then(|file| file.text.as_deref()), Some(super::SOURCE));
}
