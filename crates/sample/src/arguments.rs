//! Which files a process was given, which tells one compiler of a build from the next.
//!
//! Looking a file up can wait for ever: for a server that is gone, or for a FUSE daemon that waits for the tracer. So a
//! thread of its own does that.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Condvar, LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// A linker can have any number of arguments.
const MOST_LOOKED_UP: usize = 256;
const MOST_KEPT: usize = 16;
/// From the start of the process. After that it goes without its files.
const PATIENCE: Duration = Duration::from_secs(2);

/// Those of a process's arguments that name a file with something in it. No other is kept, as it may hold a secret.
#[derive(Clone, Debug, Default)]
pub struct FileArguments(Option<Arc<Answer>>);

#[derive(Debug)]
struct Answer {
    files: Mutex<Option<Vec<String>>>,
    has_come: Condvar,
    due: Instant,
}

struct Question {
    command_line: Vec<u8>,
    root: PathBuf,
    folder: PathBuf,
    answer: Arc<Answer>,
}

/// Without the thread nothing receives the questions, and sending one fails.
static QUESTIONS: LazyLock<Sender<Question>> = LazyLock::new(|| {
    let (sender, questions) = channel();
    drop(crate::sampling::spawn("file arguments", || questions.into_iter().for_each(Question::answer)));
    sender
});

impl FileArguments {
    /// A process that has ended, or that may not be looked into, has none.
    pub fn of(pid: i32) -> Self {
        let ask = || {
            let command_line = std::fs::read(format!("/proc/{pid}/cmdline")).ok()?;
            // The program's own name is followed by at least one more.
            command_line.iter().filter(|&&byte| byte == 0).nth(1)?;
            let [root, folder] = ["root", "cwd"].map(|link| std::fs::read_link(format!("/proc/{pid}/{link}")).ok());
            let due = Instant::now() + PATIENCE;
            let answer = Arc::new(Answer { files: Mutex::new(None), has_come: Condvar::new(), due });
            QUESTIONS.send(Question { command_line, root: root?, folder: folder?, answer: answer.clone() }).ok()?;
            Some(answer)
        };
        Self(ask())
    }

    /// Each once, as the process had them.
    pub fn wait(&self) -> Vec<String> {
        let Some(answer) = &self.0 else { return Vec::new() };
        let files = answer.files.lock().unwrap_or_else(PoisonError::into_inner);
        let left = answer.due.saturating_duration_since(Instant::now());
        let waited = answer.has_come.wait_timeout_while(files, left, |files| files.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.clone().unwrap_or_default()
    }
}

impl Question {
    fn answer(self) {
        let arguments: Vec<&[u8]> = self.command_line.split(|&byte| byte == 0).take(MOST_LOOKED_UP).collect();
        let mut files: Vec<String> = Vec::new();
        for pair in arguments.windows(2) {
            // What a second build overwrites is there already, but is no input.
            let (is_output, path) = (pair[0] == b"-o", Path::new(OsStr::from_bytes(pair[1])));
            let name = path.to_string_lossy();
            let is_wanted = !is_output && files.len() < MOST_KEPT && !files.iter().any(|file| *file == name);
            let ours = path.strip_prefix("/").map_or_else(|_| self.folder.join(path), |rest| self.root.join(rest));
            if is_wanted && ours.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) {
                files.push(name.into());
            }
        }
        *self.answer.files.lock().unwrap_or_else(PoisonError::into_inner) = Some(files);
        self.answer.has_come.notify_all();
    }
}
