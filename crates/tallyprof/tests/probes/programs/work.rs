#[inline(never)]
fn work(n: u64) -> u64 {
    let mut total = 0;
    for i in 0..n { // heading
        total += i % 7; // body
    }
    total
}

fn main() {
    println!("{}", work(std::hint::black_box(5)) + work(std::hint::black_box(1000)));
}
