use std::future::Future;
use std::task::{Context, Poll, Waker};

macro_rules! clamp {
    ($value:expr, $most:expr) => {
        if $value > $most { $most } else { $value }
    };
}

macro_rules! define {
    ($name:ident, $factor:expr) => {
        fn $name(value: u32) -> u32 {
            if value == 0 {
                return 1;
            }
            value * $factor
        }
    };
}
define!(double, 2);
define!(triple, 3);

fn largest<T: PartialOrd + Copy>(items: &[T]) -> Option<T> {
    let mut best = *items.first()?;
    for &item in items {
        if item > best {
            best = item;
        }
    }
    Some(best)
}

fn never_called(value: u32) -> u32 {
    let add = |other: u32| value + other;
    add(1)
}

fn never_instantiated<T: Default>() -> T {
    T::default()
}

#[derive(Debug, Clone, PartialEq)]
enum Shape {
    Dot,
    Line(u32),
    Box { width: u32, height: u32 },
}

trait Area {
    fn area(&self) -> u32;
    fn is_flat(&self) -> bool {
        self.area() == 0
    }
}

impl Area for Shape {
    fn area(&self) -> u32 {
        match *self {
            Shape::Dot | Shape::Line(0) => 0,
            Shape::Line(length) if length > 9 => 1,
            Shape::Line(_) => 0,
            Shape::Box { width, height } => width * height,
        }
    }
}

async fn pause(mut times: u32) {
    std::future::poll_fn(|_| {
        if times == 0 {
            return Poll::Ready(());
        }
        times -= 1;
        Poll::Pending
    })
    .await
}

async fn fetch(key: u32) -> Result<u32, String> {
    pause(key).await;
    if key % 2 == 1 && key > 1 || key == 99 { Err(format!("odd {key}")) } else { Ok(key) }
}

async fn never_awaited() -> u32 {
    7
}

fn block_on<F: Future>(future: F) -> F::Output {
    let mut future = std::pin::pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            break output;
        }
    }
}

fn main() {
    let rounds = std::env::args().count() as u32;
    assert_eq!(largest(&[1, 5, 2]), Some(5));
    assert_eq!(largest::<f64>(&[]), None);
    assert_eq!(largest(b"ba"), Some(b'b'));
    let fallback = || never_called(rounds);
    let total: u32 = (0..10).filter(|value| value % 3 == 0).map(|value| clamp!(value, 5)).sum();
    let total = Some(total).unwrap_or_else(fallback) + double(rounds - 1) + triple(2);
    for shape in [Shape::Dot, Shape::Line(3), Shape::Box { width: 2, height: rounds }] {
        let Shape::Box { .. } = shape.clone() else { continue };
        println!("{shape:?} {}", shape.is_flat());
    }
    drop(never_awaited());
    let sum = block_on(async {
        let mut sum = 0;
        for key in 0..=rounds + 1 {
            sum += fetch(key).await?;
        }
        Ok::<_, String>(sum)
    });
    println!("{total} {sum:?}");
}
