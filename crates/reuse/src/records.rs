//! Reads the records that the probes wrote. They may hold anything.

use crate::{Kind, SiteId, Sites};
use tallyprof_rewrite::x86_64::locality::{Shape, Tag};

/// A string instruction is one access for each piece of this size that it touches.
const PIECE: u64 = 64;
/// A string instruction that claims more is about to fault.
const LONGEST_RUN: u64 = 1 << 34;
/// No program has addresses beyond these bits.
const ADDRESS_MASK: u64 = (1 << 57) - 1;

#[derive(Debug, PartialEq, Eq)]
pub struct Damaged;

#[allow(unused_variables)]
pub trait Listener {
    /// Comes before each call, iteration and access. `stack` is the low half of the stack pointer.
    fn arrive(&mut self, sites: &Sites, site: SiteId, stack: u32) {}

    fn iteration(&mut self) {}

    fn call(&mut self, sites: &Sites, site: SiteId, stack: u32) {}

    /// The thread's clock, before an access.
    fn clock(&mut self, clock: u64) {}

    /// The clock counts the instruction whose accesses follow as one, but they are this many.
    fn several(&mut self, count: u64) {}

    fn access(&mut self, site: SiteId, address: u64, size: u32, is_fixed: bool);

    fn switch(&mut self, starts_burst: bool, clock: u64) {}
}

#[inline(always)]
pub fn read(
    mut words: &[u64],
    sites: &mut Sites,
    is_sampled: bool,
    listener: &mut impl Listener,
) -> Result<(), Damaged> {
    while let Some(&first) = words.split_off_first() {
        let (tag, stack) = (Tag(first as u32), (first >> 32) as u32);
        if tag == Tag::SWITCH {
            let clock = words.split_off_first().filter(|_| is_sampled).ok_or(Damaged)?;
            listener.switch(stack == u32::MAX, *clock);
            continue;
        }
        let site = sites.find(tag).ok_or(Damaged)?;
        listener.arrive(sites, site, stack);
        match sites[site].kind {
            Kind::Access { shape, size, is_fixed, .. } => {
                if is_sampled {
                    listener.clock(*words.split_off_first().ok_or(Damaged)?);
                }
                let address = *words.split_off_first().ok_or(Damaged)?;
                if shape == Shape::Single {
                    listener.access(site, address & ADDRESS_MASK, size, is_fixed);
                } else {
                    let more = words.split_off(..shape.words() as usize - 1).ok_or(Damaged)?;
                    several(site, (shape, size), address, more, listener);
                }
            }
            Kind::Loop { .. } => listener.iteration(),
            Kind::Call { .. } => listener.call(sites, site, stack),
            Kind::Nothing => return Err(Damaged),
        }
    }
    Ok(())
}

#[inline(never)]
fn several(site: SiteId, (shape, size): (Shape, u32), address: u64, more: &[u64], listener: &mut impl Listener) {
    match shape {
        Shape::Run { backwards } => {
            let length = more[0].checked_mul(size.into()).filter(|&length| length <= LONGEST_RUN).unwrap_or(1);
            let start = if backwards { address.wrapping_add(size.into()).wrapping_sub(length) } else { address };
            let (start, end) = (start & ADDRESS_MASK, (start & ADDRESS_MASK) + length);
            let count = if length == 0 { 0 } else { end.div_ceil(PIECE) - start / PIECE };
            listener.several(count);
            for index in 0..count {
                let piece = (start / PIECE + if backwards { count - 1 - index } else { index }) * PIECE;
                let from = piece.max(start);
                listener.access(site, from, (end.min(piece + PIECE) - from) as u32, false);
            }
        }
        Shape::Lanes { count, index_size, scale, mask_is_bits } => {
            let (indexes, mask) = more.split_at(8);
            let signed = |words: &[u64], size: u32, lane: usize| match size {
                4 => i64::from((words[lane / 2] >> (32 * (lane % 2))) as i32),
                _ => words[lane] as i64,
            };
            let is_active =
                |&lane: &usize| if mask_is_bits { mask[0] >> lane & 1 != 0 } else { signed(mask, size, lane) < 0 };
            let lanes = (0..count.into()).filter(is_active);
            listener.several(lanes.clone().count() as u64);
            for lane in lanes {
                let offset = signed(indexes, index_size.into(), lane).wrapping_mul(scale.into());
                listener.access(site, address.wrapping_add_signed(offset) & ADDRESS_MASK, size, false);
            }
        }
        Shape::Single => {}
    }
}
