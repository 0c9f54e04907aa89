//! Ends a recording while some of the program runs on.

use super::occasions::Occasion;
use super::{Order, Tracer};
use std::time::{Duration, Instant};
use tallyprof_sample::ImageId;

const PATIENCE: Duration = Duration::from_secs(1);
const TURN: Duration = Duration::from_micros(200);

impl Tracer<'_, '_> {
    /// Measures what still runs, and lets it run on untraced.
    pub(super) fn leave(&mut self) {
        if self.session.is_attached() {
            // Each pauses only for its own sake. The oldest goes first, so that it forks no more with our code.
            while let Some(id) = self.image_ids().into_iter().filter(|&id| self.has_our_code(id)).min() {
                self.pause_for_parting(id);
                self.orders.push_back(Order::StepBack(id, Occasion::Leaving));
                self.handle_events();
            }
        }
        // A sleeping thread with nothing of ours about it is not woken: the kernel lets it go when the recorder ends.
        for id in self.image_ids() {
            self.let_extensions_read(id);
            self.orders.push_back(Order::StepBack(id, Occasion::Leaving));
        }
        let stays_asleep: Vec<_> = (self.threads.iter())
            .filter(|(_, thread)| !self.has_our_code(thread.image) && !thread.calls.are_watched())
            .filter_map(|(&tracee, _)| matches!(tracee.status().state(), Some('S' | 'D')).then_some(tracee))
            .collect();
        stays_asleep.iter().for_each(|tracee| _ = self.threads.remove(tracee));
        let start = Instant::now();
        loop {
            self.handle_events();
            // Those are the children that were born meanwhile.
            self.orders.extend(self.image_ids().into_iter().map(|id| Order::StepBack(id, Occasion::Leaving)));
            if self.orders.is_empty() && (self.stragglers.is_empty() || start.elapsed() > PATIENCE) {
                break;
            }
            std::thread::sleep(TURN);
        }
    }

    fn has_our_code(&self, id: ImageId) -> bool {
        self.images.get(&id).is_some_and(|image| image.space.borrow().link.is_some())
    }

    /// Waits for a moment at which all its threads can be moved, and one can unmap what is ours.
    fn pause_for_parting(&mut self, id: ImageId) {
        let start = Instant::now();
        while let Some(space) = self.images.get(&id).map(|image| image.space.clone()) {
            self.pause_space(&space);
            let sharers = self.images_in(&space);
            let is_in_vfork = self.threads.values().any(|thread| thread.in_vfork && sharers.contains(&thread.image));
            let is_fit = !is_in_vfork && sharers.iter().any(|&sharer| self.caller_in(sharer).is_some());
            if is_fit || self.is_stopped_by_signal(id) || start.elapsed() > PATIENCE {
                break;
            }
            self.run_for(TURN);
        }
    }

    /// Lets the paused threads go on, and serves their stops.
    pub(super) fn run_for(&mut self, time: Duration) {
        let end = Instant::now() + time;
        loop {
            if self.handle_events() {
                std::thread::sleep(TURN);
            }
            if Instant::now() >= end && self.backlog.is_empty() {
                break;
            }
        }
    }
}
