//! The processes and threads of a recording as they come and go, and what each has mapped.

use super::facts::Facts;
use super::kernel::Kernel;
use super::stacks::Place;
use crate::builds::{Builds, Identity, hexadecimal};
use linux_perf_data::linux_perf_event_reader::{
    CommOrExecRecord, CpuMode, ForkOrExitRecord, Mmap2FileId, Mmap2Record, MmapRecord,
};
use rustc_hash::FxHashMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;
use std::sync::Arc;
use tallyprof_profile::{Process, ProcessId, Thread, ThreadId};
use tallyprof_sample::{AddressSpace, Frame, ImageId, RegisterSet, Stack, StackCopy, Unwinder, maps};

/// The code of one program. A child shares its parent's until either maps more.
#[derive(Clone, Default)]
struct Code {
    space: AddressSpace,
    /// The mappings of files that are not to be had, each with its build's number. A later one covers an earlier.
    missing: Vec<(Range<u64>, Option<u32>)>,
}

/// One program in one process.
#[derive(Default)]
struct Image {
    code: Rc<Code>,
    /// Given at its first sample.
    row: Option<ProcessId>,
}

pub struct Tasks {
    pub builds: Builds,
    pub unwinder: Unwinder,
    pub kernel: Kernel,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    images: FxHashMap<i32, Image>,
    /// By thread id.
    names: FxHashMap<i32, String>,
    thread_rows: FxHashMap<(ProcessId, i32), ThreadId>,
}

impl Tasks {
    pub fn new(builds: Builds) -> Self {
        let (kernel, processes, threads, images, thread_rows) = Default::default();
        let (unwinder, names) = (Unwinder::new(Arc::default()), FxHashMap::from_iter([(0, "swapper".into())]));
        Self { builds, unwinder, kernel, processes, threads, images, names, thread_rows }
    }

    pub fn fork(&mut self, fork: &ForkOrExitRecord, misc: u16) {
        /// perf made the record up, for a process that ran already and whose mappings follow.
        const IS_SYNTHETIC: u16 = 1 << 13;
        let name = self.names.get(&fork.ptid).cloned().unwrap_or_default();
        self.names.insert(fork.tid, name);
        if fork.pid != fork.ppid && fork.pid == fork.tid {
            let parent = self.images.get(&fork.ppid).filter(|_| misc & IS_SYNTHETIC == 0);
            let code = parent.map(|parent| parent.code.clone()).unwrap_or_default();
            self.images.insert(fork.pid, Image { code, row: None });
        }
    }

    pub fn rename(&mut self, record: &CommOrExecRecord) {
        if record.is_execve {
            self.images.remove(&record.pid);
        }
        let name = String::from_utf8_lossy(&record.name.as_slice()).into_owned();
        let process = self.images.get(&record.pid).and_then(|image| image.row);
        if let Some(thread) = process.and_then(|process| self.thread_rows.get(&(process, record.tid))) {
            self.threads[thread.index()].name.clone_from(&name);
        }
        self.names.insert(record.tid, name);
    }

    pub fn thread(&mut self, pid: i32, tid: i32) -> ThreadId {
        let name_of = |id| self.names.get(&id).cloned().unwrap_or_default();
        let process = *self.images.entry(pid).or_default().row.get_or_insert_with(|| {
            self.processes.push(Process { pid: pid.try_into().ok(), name: name_of(pid), ..Process::default() });
            ProcessId::from_index(self.processes.len() - 1)
        });
        *self.thread_rows.entry((process, tid)).or_insert_with(|| {
            self.threads.push(Thread { process, tid: tid.try_into().ok(), name: name_of(tid), ..Thread::default() });
            ThreadId::from_index(self.threads.len() - 1)
        })
    }

    pub fn add_mapping(&mut self, record: &MmapRecord, facts: &Facts) {
        let MmapRecord { pid, address, length, page_offset, cpu_mode, path, .. } = *record;
        if record.is_executable {
            let identity = identity(&path.as_slice(), facts);
            self.map(pid, cpu_mode, address..address.saturating_add(length), page_offset, identity);
        }
    }

    pub fn add_identified_mapping(&mut self, record: &Mmap2Record, facts: &Facts) {
        const EXECUTABLE: u32 = 4;
        let Mmap2Record { pid, address, length, page_offset, cpu_mode, path, .. } = *record;
        let mut identity = identity(&path.as_slice(), facts);
        match &record.file_id {
            Mmap2FileId::BuildId(id) if !id.is_empty() => identity.build_id = Some(hexadecimal(id)),
            Mmap2FileId::InodeAndVersion(file) if identity.build_id.is_none() => identity.inode = Some(file.inode),
            _ => {}
        }
        if record.protection & EXECUTABLE != 0 || cpu_mode == CpuMode::Kernel {
            self.map(pid, cpu_mode, address..address.saturating_add(length), page_offset, identity);
        }
    }

    fn map(&mut self, pid: i32, mode: CpuMode, range: Range<u64>, offset: u64, identity: Identity) {
        match mode {
            CpuMode::Kernel => return self.kernel.add_mapping(offset, identity),
            CpuMode::GuestKernel | CpuMode::GuestUser | CpuMode::Hypervisor => return,
            _ => {}
        }
        let build = (!is_anonymous(&identity)).then(|| self.builds.number(identity));
        let binary = build.and_then(|build| self.builds.all[build as usize].binary.clone());
        let code = Rc::make_mut(&mut self.images.entry(pid).or_default().code);
        let is_known = self.unwinder.map_code(&mut code.space, range.clone(), offset, binary);
        code.missing.retain(|(old, _)| old.start < range.start || range.end < old.end);
        let covers_part = code.missing.iter().any(|(old, _)| old.start < range.end && range.start < old.end);
        if !is_known && (build.is_some() || covers_part) {
            code.missing.push((range, build));
        }
    }

    /// Replaces the contents of `stack`.
    pub fn unwind(&mut self, pid: i32, registers: RegisterSet, in_call: bool, mut copy: StackCopy, stack: &mut Stack) {
        let space = &self.images.entry(pid).or_default().code.space;
        self.unwinder.unwind(space, registers, in_call, &mut copy, stack);
    }

    /// `None` for an address that is in no mapping.
    pub fn place_at(&self, pid: i32, address: u64) -> Option<Place> {
        Some(self.place_of(pid, self.images.get(&pid)?.code.space.frame_at(address)?))
    }

    pub fn place_of(&self, pid: i32, frame: Frame) -> Place {
        if frame.module.is_some() {
            return Place::File(frame);
        }
        let tallyprof_sample::Place::Anonymous { address, .. } = self.unwinder.place(ImageId::default(), frame) else {
            return Place::Unknown;
        };
        let mut missing = self.images.get(&pid).into_iter().flat_map(|image| image.code.missing.iter().rev());
        match missing.find(|(range, _)| range.contains(&address)) {
            Some(&(_, Some(build))) => Place::Missing { build },
            _ => Place::Generated { pid, address },
        }
    }
}

fn identity(path: &[u8], facts: &Facts) -> Identity {
    let build_id = facts.build_ids.get(path).cloned();
    Identity { path: OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into(), build_id, inode: None }
}

fn is_anonymous(identity: &Identity) -> bool {
    let name = identity.path.as_os_str().as_bytes();
    let is_named_so = [&b"//anon"[..], b"[heap]", b"[stack", b"[anon"].iter().any(|start| name.starts_with(start));
    is_named_so || maps::Mapping { path: identity.path.clone(), inode: 1, ..maps::Mapping::default() }.is_anonymous()
}
