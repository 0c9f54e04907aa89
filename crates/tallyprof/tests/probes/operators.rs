//! Random expressions, compiled into the program, against the same worked out here.

use crate::{built, probe};
use serde_json::json;
use std::cmp::Ordering;
use tallyprof_testkit::{Rng, SmallRng, Value, fuzz};

const INTEGERS: [i64; 8] = [0, 1, -1, 7, 200, -129, i32::MAX as i64, i64::MIN];
const REALS: [f64; 8] = [0.0, -0.0, 0.5, -0.5, 0.1, -3e9, f64::INFINITY, f64::NAN];
const RELATIONS: [&str; 6] = ["==", "!=", "<", "<=", ">", ">="];

/// The text, and its value at each call.
type Made<T> = (String, Vec<Option<T>>);

fn at_calls<T>(text: &str, value: impl Fn(usize, usize) -> T) -> Made<T> {
    (text.into(), (0..64).map(|call| Some(value(call / 8, call % 8))).collect())
}

fn joined<T: Copy, U>(left: Made<T>, sign: &str, right: Made<T>, apply: impl Fn(T, T) -> Option<U>) -> Made<U> {
    let values = left.1.iter().zip(&right.1).map(|(&left, &right)| apply(left?, right?));
    (format!("({} {sign} {})", left.0, right.0), values.collect())
}

fn integer(rng: &mut SmallRng, depth: u32) -> Made<i64> {
    let constant = INTEGERS[rng.random_range(0..7)];
    match rng.random_range(0..if depth == 0 { 5 } else { 12 }) {
        0 => return at_calls("a", |i, _| INTEGERS[i]),
        1 => return at_calls("b", |_, j| INTEGERS[j]),
        2 => return at_calls("narrow", |_, j| (INTEGERS[j] as i32).into()),
        3 => return at_calls("byte", |_, j| (INTEGERS[j] as u8).into()),
        4 => return at_calls(&constant.to_string(), |_, _| constant),
        _ => {}
    }
    let sign = ["+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>"][rng.random_range(0..10)];
    joined(integer(rng, depth - 1), sign, integer(rng, depth - 1), |left, right| match sign {
        "+" => Some(left.wrapping_add(right)),
        "-" => Some(left.wrapping_sub(right)),
        "*" => Some(left.wrapping_mul(right)),
        "/" => (right != 0).then(|| left.wrapping_div(right)),
        "%" => (right != 0).then(|| left.wrapping_rem(right)),
        "&" => Some(left & right),
        "|" => Some(left | right),
        "^" => Some(left ^ right),
        "<<" => left.checked_shl(right.try_into().ok()?),
        _ => left.checked_shr(right.try_into().ok()?),
    })
}

fn real(rng: &mut SmallRng, depth: u32) -> Made<f64> {
    // Each is exact as an `f32`.
    let constant = [0.0, 0.5, -0.5, -3e9][rng.random_range(0..4)];
    match rng.random_range(0..if depth == 0 { 3 } else { 6 }) {
        0 => return at_calls("x", |i, _| REALS[i]),
        1 => return at_calls("y", |_, j| (REALS[j] as f32).into()),
        2 => return at_calls(&format!("{constant:?}"), |_, _| constant),
        3 => return at_calls("wide as f64", |i, _| INTEGERS[i] as u64 as f64),
        _ => {}
    }
    let sign = ["+", "-", "*", "/"][rng.random_range(0..4)];
    joined(real(rng, depth - 1), sign, real(rng, depth - 1), |left, right| match sign {
        "+" => Some(left + right),
        "-" => Some(left - right),
        "*" => Some(left * right),
        _ => (right != 0.0).then_some(left / right),
    })
}

fn truth(rng: &mut SmallRng, depth: u32) -> Made<bool> {
    let sign = RELATIONS[rng.random_range(0..6)];
    let holds = |order: Option<Ordering>| match order {
        None => Some(sign == "!="),
        Some(Ordering::Less) => Some(sign.contains(['<', '!'])),
        Some(Ordering::Greater) => Some(sign.contains(['>', '!'])),
        Some(Ordering::Equal) => Some(sign.contains('=') && sign != "!="),
    };
    match rng.random_range(0..if depth == 0 { 3 } else { 5 }) {
        0 => joined(integer(rng, depth), sign, integer(rng, depth), |left, right| holds(left.partial_cmp(&right))),
        1 => {
            let (left, right) = (real(rng, depth), real(rng, 0));
            // A constant that is compared with an `f32` is rounded to one.
            let is_rounded = right.0 == "y" && !left.0.contains(char::is_alphabetic);
            let rounded = |left: f64| if is_rounded { (left as f32).into() } else { left };
            joined(left, sign, right, |left, right| holds(rounded(left).partial_cmp(&right)))
        }
        2 => joined(at_calls("wide", |i, _| INTEGERS[i]), sign, integer(rng, 0), |wide, signed| {
            holds(i128::from(wide as u64).partial_cmp(&signed.into()))
        }),
        choice => {
            let (left, right, decides) = (truth(rng, depth - 1), truth(rng, depth - 1), choice == 3);
            let values = left.1.iter().zip(&right.1).map(|(&left, &right)| if left? == decides { left } else { right });
            (format!("({} {} {})", left.0, if decides { "||" } else { "&&" }, right.0), values.collect())
        }
    }
}

#[test]
fn fuzz_compiled_expressions() {
    let programs = ["gcc -g -O0", "gcc -g -O2"].map(|command| built("operators.c", command));
    fuzz(3, |rng| {
        let cases: Vec<_> = (0..150).map(|case| (truth(rng, case % 3), integer(rng, 1 + case % 3))).collect();
        let spec = |(case, (condition, print)): (usize, &(Made<bool>, Made<i64>))| {
            format!("pair if {} print {case}, {}", condition.0, print.0)
        };
        let specs: Vec<_> = cases.iter().enumerate().map(spec).collect();
        for program in &programs {
            for ((condition, print), probe) in cases.iter().zip(probe(program, &[], &specs)) {
                let matches = print.1.iter().zip(&condition.1).filter(|(_, holds)| **holds == Some(true));
                let expected: Value = matches.map(|(value, _)| json!(value)).collect();
                assert_eq!(crate::column(&probe, &print.0), expected, "{}", probe["spec"]);
                assert_eq!(
                    probe["undecided"],
                    condition.1.iter().filter(|it| it.is_none()).count(),
                    "{}",
                    probe["spec"]
                );
            }
        }
    });
}
