// Functions whose first statements change their arguments.
use std::hint::black_box;

#[inline(never)]
fn counts_down(mut n: u64) -> u64 {
    n = n.wrapping_sub(1);
    black_box(n.wrapping_add(5)) ^ black_box(n)
}

#[inline(never)]
fn skips(mut text: &str, mut n: u64) -> usize {
    n = n.wrapping_add(2);
    text = &text[1..];
    black_box(n) as usize + black_box(text).len()
}

fn main() {
    println!("{} {}", counts_down(black_box(600)), skips(black_box("abcdef"), black_box(600)));
}
