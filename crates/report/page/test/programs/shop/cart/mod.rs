use std::hint::black_box;

#[inline(never)]
pub fn price(round: u64) -> u64 {
    tallyprof_counters::count!("prices");
    let items: Vec<u64> = (0..black_box(600)).map(|item| item * round % 97).collect();
    items.iter().fold(0, |sum, item| black_box(sum) + item)
}

#[inline(never)]
pub fn refund(sum: u64) {
    println!("{sum}");
}
