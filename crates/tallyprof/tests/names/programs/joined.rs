//! Two copies of `scan` that start alike. It is called 900 times.

use std::hint::black_box;

#[inline(always)]
fn scan(table: &[u64; 64], x: u64, is_early: bool) -> u64 {
    let mut sum = table[(x % 61) as usize] * 7 + table[(x % 59) as usize];
    for i in 0..x % 5 {
        sum += black_box(if is_early { i * i } else { x });
    }
    sum
}

#[inline(never)]
fn choose(table: &[u64; 64], x: u64) -> u64 {
    if x % 3 == 0 {
        scan(table, x, true)
    } else {
        scan(table, x, false)
    }
}

fn main() {
    for x in 0..900 {
        black_box(choose(black_box(&[1; 64]), black_box(x)));
    }
}
