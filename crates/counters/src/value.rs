//! What can be summed.

/// An integer of up to 64 bits, signed or not, or a `bool` as 0 or 1. It cannot be implemented for other types.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be counted",
    note = "counters take integers of up to 64 bits and `bool`: dereference, round or convert the value"
)]
pub trait Value: Sealed {}

pub trait Sealed: Copy {
    fn widen(self) -> i128;
}

macro_rules! values {
    ($($type:ty),*) => {$(
        impl Value for $type {}

        impl Sealed for $type {
            #[inline(always)]
            fn widen(self) -> i128 {
                self as i128
            }
        }
    )*};
}

values!(bool, u8, u16, u32, u64, usize, i8, i16, i32, i64, isize);
