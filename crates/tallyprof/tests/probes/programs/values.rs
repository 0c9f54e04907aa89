// The comment after "gdb:" lists what is printed at that line.
use std::cell::Cell;
use std::hint::black_box;
use std::sync::atomic::{AtomicU32, Ordering};

static CALLS: AtomicU32 = AtomicU32::new(0);
static mut LIMIT: i64 = -9;
thread_local!(static LEVEL: Cell<u16> = const { Cell::new(7) });

#[derive(Clone, Copy)]
enum Mode {
    Quick,
    Careful,
}

enum Shape {
    Dot,
    Circle { radius: f64 },
    Named(&'static str, u8),
}

struct Point {
    x: i32,
    y: f32,
    pair: (u8, i64),
}

trait Area {
    fn area(&self) -> i64;
}

impl Area for Point {
    #[inline(never)]
    fn area(&self) -> i64 {
        i64::from(self.x) * self.pair.1
    }
}

#[inline(never)]
fn sink(value: i64) {
    black_box(value);
}

#[inline(never)]
fn scalars(small: i8, large: u64, real: f64, truth: bool, letter: char, mode: Mode) -> f64 {
    sink(1); // gdb: small, large, real, truth, letter, mode, large % 1000, real * 2.0
    f64::from(small) + large as f64 + real + f64::from(truth as u8 + letter as u8 + mode as u8)
}

#[inline(never)]
fn fields(point: &Point, numbers: &[i32; 3], text: &str) -> usize {
    let shadowed = 1;
    let shadowed = black_box(shadowed + point.x);
    sink(2); // gdb: point.x, point.y, point.pair.1, (*numbers)[2], text, shadowed
    black_box((point, numbers, text, shadowed)).2.len()
}

#[inline(never)]
fn largest<T: PartialOrd + Copy>(left: T, right: T) -> T {
    sink(3); // gdb: left, right
    if left > right { left } else { right }
}

#[inline(never)]
fn collections(name: &String, items: &Vec<u16>, slice: &[i64], words: &[&str], shape: &Shape) -> Option<u32> {
    CALLS.fetch_add(1, Ordering::Relaxed);
    LEVEL.set(LEVEL.get() + 1);
    sink(4); // collected
    black_box((name, items, slice, words));
    match black_box(shape) {
        Shape::Dot => None,
        Shape::Circle { radius } => Some(*radius as u32),
        Shape::Named(name, number) => Some(name.len() as u32 + u32::from(*number)),
    }
}

fn main() {
    let point = black_box(Point { x: -4, y: 0.1, pair: (3, 1 << 40) });
    let mut sum = scalars(black_box(-8), black_box(u64::MAX), black_box(1.5), black_box(true), black_box('x'), black_box(Mode::Careful));
    sum += scalars(black_box(8), black_box(2), black_box(-0.5), black_box(false), black_box('A'), black_box(Mode::Quick));
    sum += fields(&point, black_box(&[1, 2, -3]), black_box("plain text")) as f64 + point.area() as f64;
    sum += largest(black_box(1.5), black_box(-2.5)) + f64::from(largest(black_box(3_u16), black_box(60000)));
    unsafe { LIMIT = black_box(LIMIT) * 2 };
    let (name, items) = (String::from("grüße"), (0..40).collect::<Vec<u16>>());
    for shape in [Shape::Dot, Shape::Circle { radius: 2.5 }, Shape::Named("star", 5)] {
        let found = collections(black_box(&name), black_box(&items), black_box(&[-1, 2]), black_box(&["a", ""]), &shape);
        sum += f64::from(found.unwrap_or(9));
    }
    println!("{sum} {}", point.y + f32::from(point.pair.0));
}
