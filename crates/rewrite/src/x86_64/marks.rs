//! What each byte of a unit's copy stands for.

use crate::graph::Node;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MarkKind {
    /// The program's own instruction, or what stands for it.
    Program,
    /// Ours, but it has changed nothing yet, so it can start over.
    Probe,
    /// Ours, and it must run to its end before the program may look.
    Inside,
}

/// Says what the code from `at` to the next mark means.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mark {
    pub at: u32,
    pub kind: MarkKind,
    /// The instruction of the original that is next.
    pub home: u64,
    /// How far the counters have followed the thread.
    pub node: Node,
    /// On an edge: all of the block has run.
    pub past_block: bool,
    /// A thread that is to continue at `home` can start here.
    pub resumes: bool,
    /// Instructions that are copied in a row share the mark of the first. The last starts so many bytes later.
    pub row: u8,
}

impl Mark {
    /// That of the instruction so many bytes into its row.
    fn advanced(&self, bytes: u64) -> Self {
        match bytes.min(self.row.into()) {
            0 => *self,
            bytes => Self { at: self.at + bytes as u32, home: self.home + bytes, resumes: true, row: 0, ..*self },
        }
    }
}

#[derive(Default)]
pub(crate) struct Marks {
    /// By offset.
    pub list: Vec<Mark>,
    /// Where each jump within the copy leads, and where it stands. Sorted.
    pub jumps: Vec<(u32, u32)>,
}

impl Marks {
    /// The one that covers this offset, with its whole row.
    pub fn over(&self, offset: u32) -> Option<&Mark> {
        self.list[..self.list.partition_point(|mark| mark.at <= offset)].last()
    }

    /// That of the instruction at this offset.
    pub fn at(&self, offset: u32) -> Option<Mark> {
        self.over(offset).map(|mark| mark.advanced((offset - mark.at).into()))
    }

    /// Where a thread must go to continue at `home`, at which an instruction starts.
    pub fn resuming(&self, home: u64) -> Option<Mark> {
        let holds = |mark: &&Mark| (u64::from(!mark.resumes)..=mark.row.into()).contains(&home.wrapping_sub(mark.home));
        self.list.iter().find(holds).map(|mark| mark.advanced(home - mark.home))
    }

    /// Where the jumps to this offset stand.
    pub fn jumps_to(&self, offset: u32) -> impl Iterator<Item = u32> {
        let onwards = self.jumps[self.jumps.partition_point(|&(to, _)| to < offset)..].iter();
        onwards.take_while(move |&&(to, _)| to == offset).map(|&(_, from)| from)
    }
}
