//! What needs every thread at rest: snapshots, resets, and leaving a program that runs on.

use super::Tracer;
use super::signals::depart;
use crate::results::Measured;
use crate::space::SharedSpace;
use crate::tally::Tally;
use crate::tracee::{self, FAULTS, Resume, Status, Tracee, next_instruction};
use rustc_hash::FxHashSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tallyprof_binary::ProcessAddress;
use tallyprof_sample::ImageId;

const POLL_INTERVAL: Duration = Duration::from_micros(50);

impl Tracer<'_, '_> {
    /// Stops the threads of the images that `is_chosen` picks. They stay in the backlog until the loop goes on.
    ///
    /// Each stop is handled as far as it can be, so that no thread is left half way into a fork or a handler.
    pub(super) fn pause(&mut self, is_chosen: impl Fn(&Self, ImageId) -> bool, already_stopped: Option<Tracee>) {
        self.pause_until(is_chosen, already_stopped, None);
    }

    /// Returns false if a thread has not stopped in that time.
    pub(super) fn pause_within(&mut self, is_chosen: impl Fn(&Self, ImageId) -> bool, time: Duration) -> bool {
        self.pause_until(is_chosen, None, Some(Instant::now() + time))
    }

    fn pause_until(
        &mut self,
        is_chosen: impl Fn(&Self, ImageId) -> bool,
        already_stopped: Option<Tracee>,
        deadline: Option<Instant>,
    ) -> bool {
        let was_holding = std::mem::replace(&mut self.is_holding, true);
        let is_ours = |tracer: &Self, tracee| tracer.threads.get(&tracee).is_some_and(|it| is_chosen(tracer, it.image));
        let is_open = |status| !matches!(status, Status::Held(_) | Status::GroupStop(_));
        let stopped: FxHashSet<Tracee> =
            self.backlog.iter().map(|&(tracee, _)| tracee).chain(already_stopped).collect();
        let mut awaited = FxHashSet::default();
        for (&tracee, thread) in &self.threads {
            let runs = !thread.exiting && !thread.in_vfork && !stopped.contains(&tracee);
            if runs && is_ours(self, tracee) && tracee.interrupt().is_ok() {
                awaited.insert(tracee);
            }
        }
        loop {
            while let Some(index) = self.backlog.iter().position(|&(it, status)| is_open(status) && is_ours(self, it))
                && let Some((tracee, status)) = self.backlog.remove(index)
            {
                self.dispatch(tracee, status);
            }
            // A thread that calls `exec` ends the others, and takes the id of the first.
            awaited.retain(|tracee| self.threads.get(tracee).is_some_and(|thread| !thread.exiting));
            if awaited.is_empty() || deadline.is_some_and(|deadline| deadline < Instant::now()) {
                break;
            }
            let reported = self.backlog.len();
            while let Ok(Some((tracee, status))) = tracee::poll() {
                awaited.remove(&tracee);
                self.backlog.push_back((tracee, status));
            }
            if self.backlog.len() == reported {
                std::thread::sleep(POLL_INTERVAL);
            }
        }
        self.is_holding = was_holding;
        awaited.is_empty()
    }

    /// Pauses all the threads that run in this memory.
    pub(super) fn pause_space(&mut self, space: &SharedSpace) {
        self.pause(|tracer, id| tracer.images.get(&id).is_some_and(|it| Rc::ptr_eq(&it.space, space)), None);
        // An interrupt overtakes the signal of a trap, which must be met while we still know that it is ours.
        for tracee in self.images_in(space).into_iter().flat_map(|id| self.live_threads(id)).collect::<Vec<_>>() {
            let Some(index) = self.backlog.iter().position(|&entry| entry == (tracee, Status::Held(0))) else {
                continue;
            };
            let pending = tracee.status().signals("SigPnd") & FAULTS;
            if tracee.signal_mask().is_ok_and(|mask| pending & !mask != 0) && self.can_inject(tracee) {
                self.backlog.remove(index);
                let next = tracee.resume(Resume::Continue, 0).and_then(|()| tracee.wait());
                self.check(tracee, "taking a fault", next).into_iter().for_each(|status| self.dispatch(tracee, status));
            }
        }
    }

    pub(super) fn images_in(&self, space: &SharedSpace) -> Vec<ImageId> {
        self.images.iter().filter(|(_, image)| Rc::ptr_eq(&image.space, space)).map(|(&id, _)| id).collect()
    }

    pub(super) fn live_threads(&self, id: ImageId) -> Vec<Tracee> {
        self.threads
            .iter()
            .filter(|(_, thread)| thread.image == id && !thread.exiting)
            .map(|(&tracee, _)| tracee)
            .collect()
    }

    pub(super) fn let_extensions_read(&mut self, id: ImageId) {
        if let Some(&first) = self.live_threads(id).first() {
            self.tell_extensions(first, |extension, stopped| extension.read_memory(stopped, false));
        }
    }

    /// The image's tally as if its threads, which are paused, ended now.
    fn tally_now(&mut self, id: ImageId, except: Option<Tracee>) -> Tally {
        self.let_extensions_read(id);
        let Some(image) = self.images.get(&id) else { return Tally::default() };
        let (mut tally, space) = (image.tally.clone(), image.space.borrow());
        tally.read_bindings(&space);
        let threads = self.live_threads(id).into_iter().filter(|&tracee| Some(tracee) != except);
        for registers in threads.filter_map(|tracee| tracee.registers().ok()) {
            depart(&space, next_instruction(&registers), registers.rsp, &mut tally, false);
        }
        tally
    }

    pub(super) fn image_ids(&self) -> Vec<ImageId> {
        self.images.keys().copied().collect()
    }

    /// Only counts need the threads to stand still.
    fn pause_counted(&mut self, already_stopped: Option<Tracee>) {
        self.pause(
            |tracer, id| tracer.images.get(&id).is_some_and(|it| it.space.borrow().is_counting()),
            already_stopped,
        );
    }

    /// The program runs on while the profile is named, unless threads are being held.
    pub(super) fn snapshot(&mut self) {
        self.pause_counted(None);
        let mut processes: Vec<Arc<Measured>> = self.ended.clone();
        for id in self.image_ids() {
            let (tally, reading) = (self.tally_now(id, None), self.read_slabs(id));
            processes.push(Arc::new(self.images[&id].measure(id, tally, reading)));
        }
        while !self.is_holding && !self.backlog.is_empty() {
            self.handle_events();
        }
        let profile = self.session.profile(processes, false);
        self.session.observer.snapshot(profile);
    }

    /// `entered` is a thread in the probe at the entry of `--start-at`'s function, with that probe's address.
    pub(super) fn reset(&mut self, entered: Option<(Tracee, ProcessAddress)>) {
        let starter = entered.map(|(tracee, _)| tracee);
        // Other threads may be asking for the same.
        self.session.waiting_to_start = false;
        self.pause_counted(starter);
        (self.ended, self.gathering) = Default::default();
        for id in self.image_ids() {
            let (mut baseline, reading) = (self.tally_now(id, starter), self.read_slabs(id));
            let is_here =
                starter.and_then(|starter| self.threads.get(&starter)).is_some_and(|thread| thread.image == id);
            let Some(image) = self.images.get_mut(&id) else { continue };
            let space = image.space.borrow();
            image.tally.forget_arcs(&space, &reading);
            baseline.take(&space, reading);
            // That call is the first that counts.
            if let Some((mapped, place)) = entered.filter(|_| is_here).and_then(|(_, address)| space.place(address))
                && let Some(counter) = mapped.shadow.entry_counter(mapped.bias.in_file(place.original))
            {
                baseline.module(&mapped.shadow).take_off(counter, 1);
            }
            image.baseline = Some(baseline);
        }
        self.session.reset();
    }
}
