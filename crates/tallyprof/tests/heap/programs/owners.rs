// Rust's collections, a cycle of counted references, and a forgotten vector.
use std::cell::RefCell;
use std::hint::black_box;
use std::rc::Rc;
use std::sync::OnceLock;

#[cfg(feature = "mimalloc")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[cfg(feature = "in-library")]
use library as _;

#[cfg(feature = "inlined")]
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

struct Node(RefCell<Option<Rc<Node>>>);

#[repr(align(256))]
struct Wide(#[allow(dead_code)] u8);

static KEPT: OnceLock<Vec<u8>> = OnceLock::new();

#[inline(never)]
fn boxes() {
    for number in 0..1000u64 {
        drop(black_box(Box::new(number)));
    }
    drop(black_box(Box::new(Wide(0))));
}

#[inline(never)]
fn growing() {
    let mut bytes = black_box(vec![0u8; 100]);
    bytes.reserve_exact(900);
    black_box(&mut bytes).reserve_exact(99_900);
    black_box(bytes);
}

#[inline(never)]
fn kept() {
    KEPT.get_or_init(|| black_box(vec![1; 333]));
}

#[inline(never)]
fn leaking() {
    std::mem::forget(black_box(vec![7u8; 5000]));
    let first = Rc::new(Node(RefCell::new(None)));
    *black_box(&first).0.borrow_mut() = Some(Rc::new(Node(RefCell::new(Some(first.clone())))));
}

fn main() {
    boxes();
    growing();
    kept();
    leaking();
    println!("done");
}
