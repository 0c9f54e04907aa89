//! The accesses, calls and loops that ran, numbered as they are first met.

use crate::x86_64::{Access, AccessProbes, CallTarget, Role, Shape, Tag};
use std::sync::Arc;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteId(pub u32);

impl SiteId {
    /// Stands for no site, and for being in no loop.
    pub const NONE: Self = Self(0);

    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The instruction has no such role.
    Nothing,
    Access {
        shape: Shape,
        size: u32,
        is_fixed: bool,
        reads: bool,
        writes: bool,
    },
    /// `branch` is the number of the instruction that stands for it.
    Loop {
        parent: SiteId,
        depth: u8,
        is_seamless: bool,
        branch: u32,
    },
    /// `callee` is the number of its first instruction, or 0.
    Call {
        callee: u32,
        through_pointer: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub kind: Kind,
    /// Its innermost loop; for a loop, itself.
    pub within: SiteId,
    pub instruction: u32,
    /// The number of its function's first instruction.
    pub function: u32,
}

pub struct Sites {
    /// In the order of their numbers.
    modules: Vec<Arc<AccessProbes>>,
    /// By instruction: the first of its sites, which has one for each role.
    first_sites: Vec<u32>,
    sites: Vec<Site>,
}

impl Default for Sites {
    fn default() -> Self {
        let none = Site { kind: Kind::Nothing, within: SiteId::NONE, instruction: 0, function: 0 };
        Self { modules: Vec::new(), first_sites: Vec::new(), sites: vec![none] }
    }
}

impl std::ops::Index<SiteId> for Sites {
    type Output = Site;

    #[inline]
    fn index(&self, id: SiteId) -> &Site {
        &self.sites[id.index()]
    }
}

impl Sites {
    /// The number that the next module's code starts at.
    pub fn next_number(&self) -> u32 {
        self.modules.last().map_or(1, |module| module.numbers().end)
    }

    pub fn add_module(&mut self, module: Arc<AccessProbes>) {
        self.modules.push(module);
        // Fresh zeros take no memory until they are touched, as `resize` would touch them.
        self.first_sites = vec![0; self.next_number() as usize];
        for (index, site) in self.sites.iter().enumerate().skip(1).step_by(Role::ALL.len()) {
            self.first_sites[site.instruction as usize] = index as u32;
        }
    }

    pub fn module_of(&self, instruction: u32) -> Option<&Arc<AccessProbes>> {
        self.modules.iter().find(|module| module.numbers().contains(&instruction))
    }

    #[inline(always)]
    pub fn find(&mut self, tag: Tag) -> Option<SiteId> {
        let first = match *self.first_sites.get(tag.instruction() as usize)? {
            0 => self.add(tag.instruction())?,
            first => first,
        };
        Some(SiteId(first + tag.role() as u32))
    }

    pub(crate) fn tag_of(&self, site: SiteId) -> Tag {
        Tag::new(self[site].instruction, Role::ALL[(site.index() - 1) % Role::ALL.len()])
    }

    #[cold]
    #[inline(never)]
    fn add(&mut self, instruction: u32) -> Option<u32> {
        let module = self.module_of(instruction)?.clone();
        let description = module.describe(instruction)?;
        let function = &description.function;
        let mut site_of = |header: u64| self.find(Tag::new(module.number_of(header), Role::Iteration));
        let (own_loop, around) = match function.innermost_at(description.address) {
            Some(own) if own.header == description.address => (Some(own), own.parent.map(|at| &function.loops[at])),
            around => (None, around),
        };
        let around = around.map_or(Some(SiteId::NONE), |around| site_of(around.header))?;
        let as_loop = own_loop.map(|own| Kind::Loop {
            parent: around,
            depth: own.depth,
            is_seamless: own.is_seamless,
            branch: module.number_of(own.branch),
        });
        let as_access = |index: usize| {
            let &Access { shape, size, is_fixed, reads, writes, .. } = description.accesses.get(index)?;
            Some(Kind::Access { shape, size, is_fixed, reads, writes })
        };
        let as_call = description.call.map(|target| Kind::Call {
            callee: if let CallTarget::Direct(address) = target { module.number_of(address) } else { 0 },
            through_pointer: target == CallTarget::Pointer,
        });
        let first = self.sites.len() as u32;
        let within = if own_loop.is_some() { SiteId(first) } else { around };
        let function = module.number_of(function.entry);
        let kinds = [as_loop, as_access(0), as_access(1), as_call].map(|kind| kind.unwrap_or(Kind::Nothing));
        self.sites.extend(kinds.map(|kind| Site { kind, within, instruction, function }));
        self.first_sites[instruction as usize] = first;
        Some(first)
    }

    /// Of a loop within its function, from 1.
    pub(crate) fn depth(&self, id: SiteId) -> u8 {
        if let Kind::Loop { depth, .. } = self[id].kind { depth } else { 0 }
    }

    pub(crate) fn parent(&self, id: SiteId) -> SiteId {
        if let Kind::Loop { parent, .. } = self[id].kind { parent } else { SiteId::NONE }
    }
}
