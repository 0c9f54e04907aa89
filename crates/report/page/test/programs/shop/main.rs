// Two files of one name, generics, a closure, named counters, and a function that never runs.
mod cart;
mod stock;

fn main() {
    let rounds: u64 = std::env::args().nth(1).unwrap().parse().unwrap();
    let mut sum = 0;
    for round in 0..rounds {
        sum ^= cart::price(round) ^ stock::level(round as u32) ^ stock::level(round as u8);
    }
    if sum == 1 {
        cart::refund(sum);
    }
}
