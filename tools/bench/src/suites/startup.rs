//! The fixed costs: starting a program that does nothing, and opening a large profile.

use crate::Bench;
use crate::measure::{Series, Variant};
use crate::table::{print_table, verdict};
use std::ffi::OsString;
use tallyprof_testkit::{Scratch, tallyprof_path};

/// `COUNT` functions, each with a loop, branches and a call. `main` calls only the first.
const MANY_FUNCTIONS: &str = r#"
    .macro function name
    .p2align 4
    .type \name, @function
\name:
    .cfi_startproc
    push %rbx
    .cfi_adjust_cfa_offset 8
    mov $3, %ebx
1:
    .rept 6
    imul $33, %eax, %eax
    test $4, %al
    jz 2f
    add %ebx, %eax
2:
    .endr
    call getpid@PLT
    dec %ebx
    jnz 1b
    xor %eax, %eax
    pop %rbx
    .cfi_adjust_cfa_offset -8
    ret
    .cfi_endproc
    .size \name, . - \name
    .endm
    .macro numbered
    function f\@
    .endm

    .globl main
    function main
    .rept COUNT
    numbered
    .endr
    .section .note.GNU-stack, "", @progbits
"#;

pub fn run(bench: &Bench) {
    let folder = Scratch::new();
    let start = |name: &str, job: &[OsString]| {
        bench.compare(name, &[Variant::new("plain", job), Variant::record("tallyprof", &[], job)])
    };
    let sized = |count: u32| {
        let source = MANY_FUNCTIONS.replace("COUNT", &count.to_string());
        let program = folder.compile_text("gcc", &format!("functions{count}.s"), &source, &["-g"]);
        start(&format!("{count} functions"), &[program.into()])
    };
    let nothing = start("true", &["true".into()]);
    let mut idle_compiler = vec![bench.program("cc1").into()];
    idle_compiler.extend(["-quiet", "-fpreprocessed", "-", "-o", "-"].map(OsString::from));
    let compiler = start("cc1", &idle_compiler);
    let (small, large) = (sized(5_000), sized(50_000));

    let profile = folder.join("cc1.prof");
    bench.run_once("cc1", &Variant::record("tallyprof", &[], &bench.job("cc1")).keeping_profile(&profile));
    let report = bench.compare("cc1", &[Variant::new("report", &[tallyprof_path(), "report".into(), profile])]);

    let milliseconds = |series: &Series| series.wall().scaled(1000.0);
    let row = |name: &str, plain: Option<&Series>, ours: &Series, ceiling: Option<f64>| {
        let cell = |series| format!("{:.1}", milliseconds(series));
        let verdict = ceiling.map(|ceiling| verdict(milliseconds(ours).median, ceiling));
        vec![name.to_owned(), plain.map(cell).unwrap_or_default(), cell(ours), verdict.unwrap_or_default()]
    };
    let tenfold = (milliseconds(&small[1]).median * 10.0).round();
    let rows = [
        row("`true`", Some(&nothing[0]), &nothing[1], Some(30.0)),
        row("cc1 with empty input", Some(&compiler[0]), &compiler[1], Some(1000.0)),
        row("5,000 functions", Some(&small[0]), &small[1], None),
        row("50,000 functions", Some(&large[0]), &large[1], Some(tenfold)),
        row("`report` on cc1's profile", None, &report[0], Some(1000.0)),
    ];
    print_table("Start-up: wall time in ms", &["job", "plain", "tallyprof", "ceiling"], &rows);
}
