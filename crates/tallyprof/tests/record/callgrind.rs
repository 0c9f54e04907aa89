//! Holds the calls and instructions of each function of an executable to callgrind's.
//!
//! Functions are matched by address, so names play no part. These differences of definition are taken out:
//! callgrind counts every pass of a `rep` instruction, takes a jump to a function's own entry for a call, and does not
//! know which file the code outside `.text` belongs to.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use tallyprof_profile::{FunctionId, Profile};
use tallyprof_testkit::{Running, Scratch};

/// The start-up helpers of gcc's crtbegin.o have neither sizes nor unwind entries, so they run untouched.
const UNBOUNDED: [&str; 4] = ["deregister_tm_clones", "register_tm_clones", "__do_global_dtors_aux", "frame_dummy"];

pub struct Comparison {
    pub differences: Vec<String>,
    pub functions: usize,
}

#[derive(Default)]
struct Theirs {
    executions: BTreeMap<u64, u64>,
    /// By target: the site, where that is in the same file, and the number of calls.
    calls: HashMap<u64, Vec<(Option<u64>, u64)>>,
}

#[derive(Default)]
struct Disassembly {
    text: HashSet<u64>,
    repeated: HashSet<u64>,
    jumps: HashSet<u64>,
}

pub fn compare(
    folder: &Scratch,
    profile: &Profile,
    program: &Path,
    args: &[&str],
    environment: &[(&str, &str)],
) -> Comparison {
    let mut valgrind = folder.command("valgrind");
    valgrind.envs(environment.iter().copied());
    valgrind.args(["--tool=callgrind", "--callgrind-out-file=callgrind.out", "--dump-instr=yes", "--dump-line=no"]);
    valgrind.args(["--compress-pos=no", "--compress-strings=no", "--skip-plt=no", "--vex-guest-chase=no"]);
    let outcome = Running::start(valgrind.arg(program).args(args)).wait_at_most(std::time::Duration::from_secs(1800));
    outcome.expect("callgrind ends").success();
    let program = program.canonicalize().expect("the program exists");
    let mut theirs = parse(&String::from_utf8_lossy(&folder.read("callgrind.out")), &program.to_string_lossy());
    let code = disassemble(folder, &program);

    let (_, counts) = profile.counts.each().next().unwrap();
    let is_compared = |id: FunctionId| {
        profile[id].module.is_some_and(|module| profile[module].path.as_path() == program)
            && profile[id].address.is_some_and(|address| code.text.contains(&address))
    };
    let (mut instructions, mut owners) = (HashMap::new(), HashMap::new());
    for block in counts.blocks.iter().filter(|block| is_compared(block.function)) {
        for address in block.address..block.address + u64::from(block.size) {
            let Some(executions) = theirs.executions.remove(&address) else { continue };
            let executions = if code.repeated.contains(&address) { block.count } else { executions };
            *instructions.entry(block.function).or_insert(0) += executions;
            owners.insert(address, block.function);
        }
    }
    let mut comparison = Comparison { differences: vec![], functions: 0 };
    for row in counts.functions.iter().filter(|row| is_compared(row.function)) {
        let is_loop = |site| code.jumps.contains(&site) && owners.get(&site) == Some(&row.function);
        let arcs = profile[row.function].address.and_then(|entry| theirs.calls.get(&entry)).into_iter().flatten();
        let calls: u64 = arcs.filter(|(site, _)| !site.is_some_and(is_loop)).map(|arc| arc.1).sum();
        let expected = (calls, Some(instructions.get(&row.function).copied().unwrap_or(0)));
        let (name, found) = (&profile[row.function].name, (row.calls, row.instructions));
        if found != expected {
            comparison.differences.push(format!("{name}: calls and instructions {found:?}, by callgrind {expected:?}"));
        }
        comparison.functions += 1;
    }
    theirs.executions.retain(|address, _| code.text.contains(address));
    if let Some(first) = theirs.executions.keys().next() {
        let missed = theirs.executions.len();
        comparison
            .differences
            .push(format!("callgrind saw {missed} instructions that we lack, the first at {first:#x}"));
    }
    assert!(comparison.functions > 0, "no function of {} has counts", program.display());
    comparison
}

fn parse(text: &str, program: &str) -> Theirs {
    let number = |word: &str| word.strip_prefix("0x").map_or(word.parse(), |hex| u64::from_str_radix(hex, 16));
    let pair = |text: &str| {
        let mut numbers = text.split(' ').map(|word| number(word).unwrap_or_else(|_| panic!("bad line: {text}")));
        (numbers.next().expect("a number"), numbers.next().unwrap_or(0))
    };
    let (mut theirs, mut in_program, mut callee_in_program) = (Theirs::default(), false, None);
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        if let Some(object) = line.strip_prefix("ob=") {
            in_program = object == program;
        } else if let Some(object) = line.strip_prefix("cob=") {
            callee_in_program = Some(object == program);
        } else if let Some(call) = line.strip_prefix("calls=") {
            let (calls, target) = pair(call.trim_end());
            let (site, _inclusive) = pair(lines.next().expect("the cost of a call"));
            if callee_in_program.take().unwrap_or(in_program) {
                theirs.calls.entry(target).or_default().push((in_program.then_some(site), calls));
            }
        } else if in_program && line.starts_with("0x") {
            let (address, executions) = pair(line);
            *theirs.executions.entry(address).or_insert(0) += executions;
        }
    }
    theirs
}

fn disassemble(folder: &Scratch, program: &Path) -> Disassembly {
    let listing = folder.run("objdump", &["-d", "-j", ".text", "--no-show-raw-insn", &program.to_string_lossy()]);
    let mut code = Disassembly::default();
    let listing = listing.success().stdout;
    let is_unbounded = |function: &&str| UNBOUNDED.iter().any(|name| function.contains(&format!(" <{name}>:")));
    let lines = listing.split("\n\n").filter(|function| !is_unbounded(function)).flat_map(str::lines);
    for (address, instruction) in lines.filter_map(|line| line.split_once(":\t")) {
        let Ok(address) = u64::from_str_radix(address.trim(), 16) else { continue };
        code.text.insert(address);
        if instruction.starts_with("rep") && instruction.contains("(%r") {
            code.repeated.insert(address);
        } else if instruction.trim_start_matches("notrack ").starts_with('j') {
            code.jumps.insert(address);
        }
    }
    code
}
