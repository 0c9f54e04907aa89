//! Reads the records that the probes wrote. They may hold anything.

use crate::reuse::{Kind, SiteId, Sites};
use crate::x86_64::{IS_QUICK, RANK_MASK, Role, Shape, Tag};

const PIECE: u64 = Shape::RUN_PIECE;
/// A string instruction that claims more is about to fault.
const LONGEST_RUN: u64 = 1 << 34;
/// No program has addresses beyond these bits.
const ADDRESS_MASK: u64 = (1 << 57) - 1;

#[derive(Debug, PartialEq, Eq)]
pub struct Damaged;

/// Of a thread that samples, or of one that reports every access.
#[allow(unused_variables)]
pub trait Listener<const IS_SAMPLED: bool> {
    /// Comes before each call, iteration and access. `stack` is the low half of the stack pointer.
    fn arrive(&mut self, sites: &Sites, site: SiteId, stack: u32) {}

    /// Whether it can do without the calls and iterations in which no access was reported.
    fn skips_empty_scopes(&self) -> bool {
        false
    }

    fn iterations(&mut self, count: u32) {}

    fn call(&mut self, sites: &Sites, site: SiteId, stack: u32) {}

    /// The thread's clock, before an access; and whether that is known to be a quick reuse.
    fn clock(&mut self, clock: u64, is_quick: bool) {}

    /// The clock counts the instruction whose accesses follow as one, but they are this many.
    fn several(&mut self, count: u64) {}

    fn access(&mut self, site: SiteId, address: u64, size: u32, is_fixed: bool);

    fn switch(&mut self, starts_burst: bool, clock: u64) {}
}

#[inline(always)]
pub fn read<const IS_SAMPLED: bool>(
    mut words: &[u64],
    sites: &mut Sites,
    listener: &mut impl Listener<IS_SAMPLED>,
) -> Result<(), Damaged> {
    let mut lasting = Vec::new();
    while let Some(&first) = words.first() {
        if IS_SAMPLED && listener.skips_empty_scopes() && is_scope(first) {
            let scopes;
            (scopes, words) = words.split_at(words.iter().take_while(|&&word| is_scope(word)).count());
            find_lasting(scopes, &mut lasting);
            lasting.iter().rev().try_for_each(|&(word, times)| read_scope(word, times, sites, listener))?;
            continue;
        }
        words = &words[1..];
        let (tag, stack) = split(first);
        if tag == Tag::SWITCH {
            let clock = words.split_off_first().filter(|_| IS_SAMPLED).ok_or(Damaged)?;
            listener.switch(stack == u32::MAX, *clock);
            continue;
        }
        let site = sites.find(tag).ok_or(Damaged)?;
        match sites[site].kind {
            Kind::Access { shape, size, is_fixed, .. } => {
                listener.arrive(sites, site, stack);
                if IS_SAMPLED {
                    let clock = words.split_off_first().ok_or(Damaged)?;
                    listener.clock(clock & !IS_QUICK, clock & IS_QUICK != 0);
                }
                let address = *words.split_off_first().ok_or(Damaged)?;
                if shape == Shape::Single {
                    listener.access(site, address & ADDRESS_MASK, size, is_fixed);
                } else {
                    let more = words.split_off(..shape.words() as usize - 1).ok_or(Damaged)?;
                    several(site, (shape, size), address, more, listener);
                }
            }
            _ => read_scope(first, 1, sites, listener)?,
        }
    }
    Ok(())
}

/// With the instructions for bits and vectors, where the processor has them.
pub fn read_quickly<const IS_SAMPLED: bool>(
    words: &[u64],
    sites: &mut Sites,
    listener: &mut impl Listener<IS_SAMPLED>,
) -> Result<(), Damaged> {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,bmi2,lzcnt,popcnt")]
        fn read_with_avx2<const IS_SAMPLED: bool>(
            words: &[u64],
            sites: &mut Sites,
            listener: &mut impl Listener<IS_SAMPLED>,
        ) -> Result<(), Damaged> {
            read(words, sites, listener)
        }
        use std::arch::is_x86_feature_detected as has;
        if has!("avx2") && has!("bmi2") && has!("lzcnt") && has!("popcnt") {
            // SAFETY: the processor has the features that the function was compiled for.
            return unsafe { read_with_avx2(words, sites, listener) };
        }
    }
    read(words, sites, listener)
}

/// The tag and the stack pointer.
#[inline(always)]
fn split(first_word: u64) -> (Tag, u32) {
    (Tag(first_word as u32), (first_word >> 32) as u32)
}

#[inline(always)]
fn is_scope(first_word: u64) -> bool {
    const ROLES: u32 = 1 << Role::Iteration as u32 | 1 << Role::Call as u32;
    let (tag, _) = split(first_word);
    tag != Tag::SWITCH && ROLES >> (tag.0 % Role::ALL.len() as u32) & 1 != 0
}

#[inline(always)]
fn read_scope<const IS_SAMPLED: bool>(
    word: u64,
    times: u32,
    sites: &mut Sites,
    listener: &mut impl Listener<IS_SAMPLED>,
) -> Result<(), Damaged> {
    let (tag, ranked_stack) = split(word);
    let (site, stack) = (sites.find(tag).ok_or(Damaged)?, ranked_stack & !RANK_MASK);
    listener.arrive(sites, site, stack);
    match sites[site].kind {
        Kind::Loop { .. } => listener.iterations(times),
        Kind::Call { .. } => listener.call(sites, site, stack),
        _ => return Err(Damaged),
    }
    Ok(())
}

/// Keeps, last first, the calls and iterations that no later one shows to have ended, by being as far out or further.
/// Each comes with the number of times that it was repeated.
#[inline(never)]
fn find_lasting(scopes: &[u64], lasting: &mut Vec<(u64, u32)>) {
    lasting.clear();
    let Some(&last) = scopes.last() else { return };
    let (mut outermost, mut times) = (last, 0);
    for &word in scopes.iter().rev() {
        if split(word).1.wrapping_sub(split(outermost).1) as i32 > 0 {
            lasting.push((outermost, times));
            (outermost, times) = (word, 0);
        }
        times += u32::from(word == outermost);
    }
    lasting.push((outermost, times));
}

#[inline(never)]
fn several<const IS_SAMPLED: bool>(
    site: SiteId,
    (shape, size): (Shape, u32),
    address: u64,
    more: &[u64],
    listener: &mut impl Listener<IS_SAMPLED>,
) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_calls_and_iterations_that_are_still_open_last() {
        let word = |number, role, stack: u32| u64::from(stack) << 32 | u64::from(Tag::new(number, role).0);
        // The second stack crosses a multiple of 4 GiB.
        for stack in [0x1000, 0] {
            let [outer, inner] = [(1, 7), (2, 6)].map(|(number, rank)| word(number, Role::Iteration, stack | rank));
            let [first, second] = [3, 4].map(|number| word(number, Role::Call, stack));
            let nested = word(5, Role::Call, stack.wrapping_sub(32));
            let mut lasting = Vec::new();
            find_lasting(
                &[inner, outer, inner, outer, inner, first, inner, first, nested, second, nested],
                &mut lasting,
            );
            assert_eq!(lasting, [(nested, 1), (second, 1), (inner, 2), (outer, 2)]);
        }
    }
}
