// A global allocator in the program's own crate, where rustc may inline it. `main` allocates 1,000 blocks.
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering};

struct Own;

static mut MEMORY: [u8; 1 << 22] = [0; 1 << 22];
static USED: AtomicUsize = AtomicUsize::new(0);

// SAFETY: blocks are aligned and apart, and the program takes less than the arena has.
unsafe impl GlobalAlloc for Own {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let used = USED.fetch_add(layout.size() + layout.align(), Ordering::Relaxed);
        if cfg!(counting) {
            // SAFETY: the caller's promise holds.
            return unsafe { System.alloc(layout) };
        }
        ((&raw mut MEMORY) as usize + used).next_multiple_of(layout.align()) as *mut u8
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if cfg!(counting) {
            // SAFETY: the caller's promise holds.
            unsafe { System.dealloc(block, layout) }
        }
    }
}

#[global_allocator]
static GLOBAL: Own = Own;

fn main() {
    for number in 0..1000 {
        drop(std::hint::black_box(Box::new([number as u8; 1000])));
    }
    println!("{}", std::env::args().collect::<Vec<_>>().len());
}
