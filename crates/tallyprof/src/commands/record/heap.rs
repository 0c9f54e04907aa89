//! `--heap`, and the flag that goes with it.

use tallyprof_heap::{CustomAllocator, HeapRecorder};
use tallyprof_record::extension::Extension;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Follow every allocation, and look for leaks at exit
    #[arg(long)]
    heap: bool,

    /// Also follow this function of a custom allocator: `my_alloc=malloc`, `pool_get=_,size`, `pool_put=_,ptr`. Repeatable
    #[arg(long, value_name = "FUNCTION=ARGUMENTS", requires = "heap")]
    allocator: Vec<CustomAllocator>,
}

impl Options {
    pub fn extension(&self) -> Option<Box<dyn Extension>> {
        self.heap.then(|| Box::new(HeapRecorder::new(self.allocator.clone())) as _)
    }
}
