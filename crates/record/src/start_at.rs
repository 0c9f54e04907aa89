//! `--start-at`: a probe that tells the recorder when a function is first called.

use crate::extension::Extension;
use std::sync::Arc;
use tallyprof_binary::Binary;
use tallyprof_naming::Namer;
use tallyprof_profile::{Note, ProcessId};
use tallyprof_rewrite::x86_64::iced_x86::{ConditionCode, Register};
use tallyprof_rewrite::x86_64::{Asm, Request, slab_slot};
use tallyprof_rewrite::{Event, Probes, Site, op, slab};
use tallyprof_sample::ImageId;

pub struct StartAt {
    pub function: String,
    pub found: bool,
}

impl Extension for StartAt {
    fn needs_tracing(&self) -> Option<&'static str> {
        Some("--start-at")
    }

    fn probes(&mut self, binary: &Arc<Binary>, selected: bool) -> Result<Option<Arc<dyn Probes>>, String> {
        if !selected {
            return Ok(None);
        }
        let entries: Vec<u64> = binary.symbols().named(&self.function).map(|function| function.address).collect();
        self.found |= !entries.is_empty();
        Ok((!entries.is_empty()).then(|| Arc::new(Entries(entries)) as _))
    }

    fn fill(&mut self, namer: &mut Namer, _: &dyn Fn(ImageId) -> Option<ProcessId>) {
        if !self.found {
            namer.profile_mut().notes.push(Note::NoStartFunction { function: self.function.clone() });
        }
    }
}

struct Entries(Vec<u64>);

impl Probes for Entries {
    fn only_in(&self) -> Option<Vec<u64>> {
        Some(self.0.clone())
    }

    fn emit(&self, site: &Site, asm: &mut Asm) {
        if site.event != Event::Entry || !self.0.contains(&site.function) {
            return;
        }
        let (reported, done) = (slab_slot(Register::None, slab::START_REPORTED), asm.label());
        asm.save_flags(site.scratch, 0);
        op!(asm, Cmp_rm8_imm8, reported, 0);
        asm.jump_if(ConditionCode::ne, done);
        op!(asm, Mov_rm8_imm8, reported, 1);
        asm.request(Request::START, 0);
        asm.bind(done);
        asm.restore_flags(site.scratch, 0);
    }
}
