// Usage: nests KERNEL
use std::hint::black_box;

fn product(n: usize, c: &mut [f64], a: &[f64], b: &[f64]) {
    for i in 0..n / 128 {
        for j in 0..n { // product middle
            let mut sum = 0.0;
            for k in 0..n { // product inner
                sum += a[i * n + k] * b[k * n + j];
            }
            c[i * n + j] = sum;
        }
    }
}

fn stencil(n: usize, out: &mut [f64], grid: &[f64]) {
    for x in 1..n - 1 { // stencil outer
        for y in 1..n - 1 { // stencil inner
            out[y * n + x] = grid[(y - 1) * n + x] + grid[(y + 1) * n + x] + grid[y * n + x - 1] + grid[y * n + x + 1];
        }
    }
}

fn main() {
    let is_product = std::env::args().nth(1).unwrap() == "product";
    let n = black_box(520);
    let (a, b, mut c) = (vec![1.0; n * n], vec![2.0; n * n], vec![0.0; n * n]);
    if is_product {
        product(n, &mut c, black_box(&a), black_box(&b));
    } else {
        stencil(n, &mut c, black_box(&a));
    }
    println!("{}", black_box(&c)[n + 1]);
}
