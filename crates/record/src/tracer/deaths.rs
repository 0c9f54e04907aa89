//! A signal that is about to end the program: its core dump, and whether our code may be to blame.

use super::Tracer;
use super::occasions::Occasion;
use crate::process;
use crate::tracee::{FAULTS, Registers, SignalInfo, Tracee, next_instruction, signal_bit};
use std::io;
use tallyprof_binary::FileAddress;
use tallyprof_profile::Note;
use tallyprof_rewrite::Standing;

/// The signals whose default action is a core dump.
pub const DUMPING: u64 = FAULTS
    | signal_bit(libc::SIGQUIT)
    | signal_bit(libc::SIGABRT)
    | signal_bit(libc::SIGXCPU)
    | signal_bit(libc::SIGXFSZ);

pub fn is_dumping(signal: i32) -> bool {
    signal_bit(signal) & DUMPING != 0
}

impl Tracer<'_, '_> {
    /// The signal has no handler.
    pub(super) fn before_default_action(
        &mut self,
        tracee: Tracee,
        registers: &Registers,
        info: &SignalInfo,
    ) -> io::Result<()> {
        let status = tracee.status();
        // The first process of a PID namespace is safe from what it is merely sent.
        let is_safe = status.number("Tgid").is_some_and(|pid| Tracee(pid).status().ids().last() == Some(&1));
        if !info.is_fault() && (is_safe || status.signals("SigIgn") & signal_bit(info.signal) != 0) {
            return Ok(());
        }
        if info.is_fault() {
            self.explain_fault(tracee, registers, info)?;
        }
        let is_piped =
            || std::fs::read("/proc/sys/kernel/core_pattern").is_ok_and(|to| matches!(to[..], [b'|' | b'@', ..]));
        let dumps = process::limit(tracee.0, process::Resource::CoreSize)? != Some(0) || is_piped();
        if !dumps {
            return Ok(());
        }
        self.parts(tracee)?.1.dies_by = Some(tracee);
        // The other side of a `vfork` lives on in this memory.
        let space = self.space_of(tracee)?;
        if space.borrow().link.is_some() && self.images_in(&space).len() == 1 {
            self.step_back(tracee, Occasion::DumpsCore);
        }
        Ok(())
    }

    fn explain_fault(&mut self, tracee: Tracee, registers: &Registers, info: &SignalInfo) -> io::Result<()> {
        const NEAR: u64 = 4096;
        let (_, image) = self.parts(tracee)?;
        let (process, space, rip) = (image.name.clone(), image.space.borrow(), next_instruction(registers));
        let place = space.place(rip).map(|(_, place)| place);
        let copied = space.mapped_at(rip).and_then(|mapped| {
            let entry = mapped.shadow.function_at(mapped.bias.in_file(place.map_or(rip, |place| place.original)).0)?;
            Some((mapped.shadow.binary(), FileAddress(entry)))
        });
        if copied.is_none() && !space.in_routine(rip) {
            return Ok(());
        }
        // A trap is reported after its instruction; a full stack, or a call to nowhere, would have ended it anyway.
        let is_own_doing = [libc::SIGTRAP, libc::SIGSYS].contains(&info.signal)
            || info.subject.abs_diff(registers.rsp) < NEAR
            || info.code == libc::SI_KERNEL;
        let is_in_ours = !is_own_doing && place.is_none_or(|place| place.standing != Standing::Program);
        let symbol = copied.and_then(|(binary, entry)| binary.symbols().at(entry)?.symbol());
        let module = copied.and_then(|(binary, _)| binary.path().file_name()?.to_str());
        let option = symbol.or(module).map_or("--count none".into(), |name| format!("--skip {}", quoted(name)));
        let function = symbol.map(|symbol| tallyprof_binary::demangle(symbol).into());
        drop(space);

        let words: Vec<String> = self.session.run.command.iter().map(|word| quoted(word)).collect();
        let command = format!("tallyprof record {option} -- {}", words.join(" "));
        let signal = nix::sys::signal::Signal::try_from(info.signal).map_or("a fault", |signal| signal.as_str()).into();
        let note = Note::DiedInCopy { process, signal, function, is_in_ours, command };
        if is_in_ours {
            self.session.observer.alarm(&note);
        }
        self.session.notes.push(note);
        Ok(())
    }
}

/// As a shell needs it.
fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|it| it.is_ascii_alphanumeric() || "_-+=/.,:@%".contains(it));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
