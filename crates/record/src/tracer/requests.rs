//! Serves a thread that has stopped to ask for something.

use super::Tracer;
use crate::log::log;
use crate::tracee::{Registers, Resume, SignalInfo, Status, SystemCall, Tracee};
use std::io;
use tallyprof_binary::ProcessAddress;
use tallyprof_rewrite::x86_64::{Request, RequestFrame};

impl Tracer<'_, '_> {
    /// For a thread that is stopped at a signal. Returns true if that was a request, which has been served.
    pub(super) fn take_request(
        &mut self,
        tracee: Tracee,
        registers: &Registers,
        info: &SignalInfo,
    ) -> io::Result<bool> {
        if info.signal != Request::SIGNAL {
            return Ok(false);
        }
        let is_waiting = registers.r9 & !0xff == RequestFrame::WAITING;
        let has_unblocked = is_waiting && registers.orig_rax as i64 == libc::SYS_ppoll;
        let is_ours = info.errno == Request::MARK;
        if !is_ours && !has_unblocked {
            return Ok(false);
        }
        if has_unblocked {
            // The kernel shows the thread's own mask, and setting it ends the one that `ppoll` was given.
            tracee.set_signal_mask(tracee.signal_mask()?)?;
        }
        if is_waiting {
            tracee.set_registers(&Registers { r9: 0, rax: 0, orig_rax: u64::MAX, ..*registers })?;
        }
        if !is_ours {
            self.put_back(tracee, info.signal)?;
        }
        if is_waiting {
            let served = self.serve(tracee, registers);
            self.check(tracee, "serving a request", served);
        }
        Ok(true)
    }

    /// The program had this signal blocked and pending, and ours was merged into it. The kernel queues it again.
    fn put_back(&mut self, tracee: Tracee, signal: i32) -> io::Result<()> {
        tracee.interrupt()?;
        tracee.resume(Resume::Continue, signal)?;
        match tracee.wait()? {
            Status::Interrupted => Ok(()),
            Status::GroupStop(_) => tracee.interrupt(),
            ending => {
                self.backlog.push_back((tracee, ending));
                Err(io::Error::from_raw_os_error(libc::ESRCH))
            }
        }
    }

    fn serve(&mut self, tracee: Tracee, registers: &Registers) -> io::Result<()> {
        let space = self.space_of(tracee)?;
        let frame = RequestFrame::parse(registers.rsp, space.borrow().memory.words(registers.rsp)?);
        let RequestFrame { rax, rdi, rsi, rdx, r10, r8, r9, .. } = frame;
        match frame.request {
            Request::GUARD => {
                let call = SystemCall { number: (rax as i32).into(), arguments: [rdi, rsi, rdx, r10, r8, r9] };
                self.before_system_call(tracee, call)?
            }
            Request::LIBRARIES => self.on_library_hook(tracee)?,
            Request::TRANSLATE => self.translate(tracee, frame.rsp.wrapping_add_signed(frame.argument.into()))?,
            Request::REACHED => {
                self.reach(tracee, ProcessAddress(rax))?;
                // A program that saved a function's first bytes may have put a knock back.
                space.borrow().mend_stale_patches(&(rax..rax + 1));
                space.borrow().memory.set_word(registers.rsp + RequestFrame::ARGUMENT_AT, 1)?
            }
            Request::START if self.session.waiting_to_start => {
                self.reset(Some((tracee, ProcessAddress(frame.return_address))))
            }
            Request::START => {}
            _ => {
                let registers = Registers { r8, r9, r10, ..*registers };
                self.tell_extensions(tracee, |extension, stopped| extension.serve(stopped, &frame, &registers))
            }
        }
        Ok(())
    }

    /// The word at `slot` is the target of a jump, and becomes its copy.
    fn translate(&mut self, tracee: Tracee, slot: u64) -> io::Result<()> {
        let target = ProcessAddress(self.space_of(tracee)?.borrow().memory.word(slot)?);
        log!("{} jumps to {:#x}, which no table foresaw", tracee.0, target.0);
        if !self.reach(tracee, target)? {
            return Ok(());
        }
        let (_, image) = self.parts(tracee)?;
        let space = image.space.borrow();
        if let Some((mapped, place)) = space.mapped_at(target).and_then(|it| Some((it, it.copy_of(target)?))) {
            space.memory.set_word(slot, place.resume.0)?;
            image.tally.depart(mapped, place.flow, -1);
        }
        Ok(())
    }
}
