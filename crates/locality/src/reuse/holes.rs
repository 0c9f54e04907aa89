//! A set of slots that only grows, and says how many of its members come after a new one.
//!
//! Most new holes are near the newest slot. So the two newest blocks keep their counts to themselves, and only older
//! ones are in the shallow tree of sums.

const FAN_OUT: usize = 16;
pub const BLOCK: u32 = 64 * FAN_OUT as u32;

#[derive(Clone, Copy, Default)]
#[repr(C, align(32))]
struct Block {
    /// For each word, the holes in those after it.
    later: [u16; FAN_OUT],
    words: [u64; FAN_OUT],
}

/// For each child, the holes in those after it.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Node([u32; FAN_OUT]);

/// 1 for each child before this one, and 0 for the others. As a window on one table, it is a single load of a vector.
#[inline(always)]
fn before(child: usize) -> [u16; FAN_OUT] {
    static STEP: [[u16; FAN_OUT]; 2] = [[1; FAN_OUT], [0; FAN_OUT]];
    STEP.as_flattened()[FAN_OUT - child..].first_chunk().copied().unwrap_or_default()
}

pub struct Holes {
    blocks: Vec<Block>,
    /// From the nodes over the blocks up to the root.
    levels: Vec<Vec<Node>>,
    /// The holes of the two newest blocks, by the parity of their numbers.
    recent: [u32; 2],
}

impl Holes {
    pub fn new(slots: usize) -> Self {
        let blocks = vec![Block::default(); slots.div_ceil(BLOCK as usize)];
        let (mut levels, mut children) = (Vec::new(), blocks.len());
        while children > 1 {
            children = children.div_ceil(FAN_OUT);
            levels.push(vec![Node::default(); children]);
        }
        Self { blocks, levels, recent: [0; 2] }
    }

    pub fn slots(&self) -> usize {
        self.blocks.len() * BLOCK as usize
    }

    /// Call it before the first slot of a block becomes the newest.
    pub fn start_block(&mut self, first_slot: u32) {
        let block = (first_slot / BLOCK) as usize;
        let holes = std::mem::take(&mut self.recent[block % 2]);
        self.add_to_tree(block.saturating_sub(2), holes);
    }

    /// Makes a hole of `slot`, and returns the number of holes after it.
    #[inline(always)]
    pub fn add(&mut self, slot: u32, newest: u32) -> u32 {
        let (index, newest) = ((slot / BLOCK) as usize, (newest / BLOCK) as usize);
        let (block, word) = (&mut self.blocks[index], slot as usize / 64 % FAN_OUT);
        let in_block = (block.words[word] >> (slot % 64)).count_ones() + u32::from(block.later[word]);
        block.words[word] |= 1 << (slot % 64);
        for (later, step) in block.later.iter_mut().zip(&before(word)) {
            *later = later.wrapping_add(*step);
        }
        if index + 1 < newest {
            return in_block + self.recent[0] + self.recent[1] + self.add_to_tree(index, 1);
        }
        let in_newest = self.recent[newest % 2] * u32::from(index != newest);
        self.recent[index % 2] += 1;
        in_block + in_newest
    }

    /// Returns the holes that the tree has after this block.
    #[inline(always)]
    fn add_to_tree(&mut self, block: usize, holes: u32) -> u32 {
        let (mut child, mut later) = (block, 0);
        for level in &mut self.levels {
            let node = &mut level[child / FAN_OUT].0;
            later += node[child % FAN_OUT];
            for (later, &step) in node.iter_mut().zip(&before(child % FAN_OUT)) {
                *later = later.wrapping_add(u32::from(step).wrapping_mul(holes));
            }
            child /= FAN_OUT;
        }
        later
    }

    /// A function that gives the number of holes before any slot.
    #[inline(always)]
    pub fn ranks(&self) -> impl Fn(u32) -> u32 + use<> {
        let mut holes = 0;
        let count = |word: u64| {
            holes += word.count_ones();
            (word, holes - word.count_ones())
        };
        let words: Vec<_> = self.blocks.iter().flat_map(|block| block.words).map(count).collect();
        move |slot| {
            let (word, before) = words[slot as usize / 64];
            before + (word & ((1 << (slot % 64)) - 1)).count_ones()
        }
    }
}
