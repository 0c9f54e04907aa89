//! Tells the user how a recording goes, and saves its snapshots and checkpoints.

use super::destination::Destination;
use super::lifeline::Lifeline;
use crate::{output, progress};
use std::io::Write;
use std::sync::Arc;
use tallyprof_profile::{Note, Profile};
use tallyprof_record::{Observer, SaveCheckpoint, Unfinished};

pub struct Reporter {
    pub destination: Destination,
    quiet: bool,
    only_samples: bool,
    pub progress: Option<progress::Progress>,
    lifeline: Option<Arc<Lifeline>>,
    pub unfinished: Unfinished,
}

impl Reporter {
    pub fn new(destination: Destination, quiet: bool, only_samples: bool) -> Self {
        Self { destination, quiet, only_samples, progress: None, lifeline: None, unfinished: Unfinished::default() }
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.lifeline.iter().for_each(|lifeline| lifeline.close());
    }
}

impl Observer for Reporter {
    fn starting(&mut self, pid: i32) -> Result<(), String> {
        self.destination.prepare(pid).map_err(|error| format!("{error:#}"))
    }

    fn attached(&mut self, pid: i32) {
        match (self.quiet, self.only_samples) {
            (true, _) => {}
            (false, false) => self.notice(&format!("measuring process {pid}; Ctrl-C ends that, and it runs on")),
            (false, true) => self.notice(&format!(
                "sampling process {pid}; --count, --probe, --trace-calls, --trace-only, --heap and --waits measure more"
            )),
        }
    }

    fn leaves_unfinished(&mut self, unfinished: Unfinished) {
        self.unfinished = unfinished;
    }

    fn notice(&mut self, message: &str) {
        _ = writeln!(std::io::stderr(), "tallyprof: {}", tallyprof_report::text::printable(message));
    }

    fn alarm(&mut self, note: &Note) {
        // Otherwise the summary has it.
        if self.quiet {
            self.notice(&tallyprof_report::notes::sentence(note));
        }
    }

    fn checkpoint_saver(&mut self) -> SaveCheckpoint {
        let lifeline = self.lifeline.insert(Arc::new(Lifeline::new(self.destination.path()))).clone();
        Arc::new(move |profile| lifeline.keep(profile).map_err(|error| format!("{error:#}")))
    }

    fn snapshot(&mut self, profile: Profile) {
        match self.destination.save_snapshot(&profile) {
            Ok(_) if self.quiet => {}
            Ok(path) => self.notice(&format!("wrote the profile so far to {}", path.display())),
            Err(error) => output::warn(&format!("{error:#}")),
        }
    }

    fn finishing(&mut self) {
        self.progress = (!self.quiet).then(|| progress::Progress::start("naming what ran"));
    }
}
