//! Holds the entries of inlined functions to the calls of a build without inlining.

use serde_json::Value;
use std::collections::BTreeMap;

/// The file and the line of a definition, and the last word of the name, which is all that two builds spell alike.
type Key = (String, u64, String);

#[derive(Default)]
struct Sum {
    calls: u64,
    is_inlined: bool,
    is_estimate: bool,
    inlined_instructions: u64,
}

/// One function that has inlined copies, and none in the other build.
#[derive(Debug)]
pub struct Compared {
    pub function: Key,
    /// With its entries.
    pub calls: u64,
    pub expected: u64,
    pub is_exact: bool,
    /// That of its inlined copies, in all instructions.
    pub share: f64,
}

/// Both are what `report --json` prints.
pub fn compare(optimised: &Value, plain: &Value) -> Vec<Compared> {
    let (expected, all) = (sums(plain), optimised["instructions"].as_f64().expect("instructions"));
    let inlined = sums(optimised).into_iter().filter(|(_, sum)| sum.is_inlined);
    let compared = inlined.filter_map(|(function, sum)| {
        let expected = expected.get(&function).filter(|sum| !sum.is_inlined)?.calls;
        let share = sum.inlined_instructions as f64 / all;
        Some(Compared { function, calls: sum.calls, expected, is_exact: !sum.is_estimate, share })
    });
    compared.collect()
}

fn sums(report: &Value) -> BTreeMap<Key, Sum> {
    let mut sums: BTreeMap<Key, Sum> = BTreeMap::new();
    for function in report["functions"].as_array().expect("functions") {
        let name = function["name"].as_str().expect("a name");
        let Some((file, line)) = function["file"].as_str().zip(function["line"].as_u64()) else { continue };
        let sum = sums.entry((file.into(), line, last_word(name))).or_default();
        if function["inlined"] == true {
            sum.calls += function["entries"].as_u64().unwrap_or(0);
            sum.is_inlined = true;
            sum.is_estimate |= function["entries_exact"] != true;
            sum.inlined_instructions += function["own_instructions"].as_u64().unwrap_or(0);
        } else if !name.contains(".part.") {
            sum.calls += function["calls"].as_u64().unwrap_or(0);
        }
    }
    sums
}

fn last_word(name: &str) -> String {
    let mut depth = 0;
    let outside = name.chars().filter(|character| {
        let before = depth;
        depth += i32::from("<([".contains(*character)) - i32::from(">)]".contains(*character));
        before <= 0 && depth <= 0
    });
    let bare: String = outside.collect();
    let last = bare.rsplit("::").find(|part| !part.is_empty()).unwrap_or_default();
    last.trim_start_matches('{').split([' ', '.', '#', '}']).next().unwrap_or_default().into()
}
