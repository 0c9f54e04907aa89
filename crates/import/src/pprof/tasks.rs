//! A pprof file has labels where a profile has processes and threads. Each set of labels becomes a thread.

use super::{Error, string};
use rustc_hash::FxHashMap;
use tallyprof_formats::pprof::proto;
use tallyprof_profile::{Process, ProcessId, Profile, RawPath, Thread, ThreadId};

/// The labels that say where a sample ran, as in our own export.
const TASK_KEYS: [&str; 5] = ["host", "process", "pid", "thread", "tid"];

#[derive(Default)]
pub struct Tasks {
    processes: Vec<Process>,
    threads: Vec<Thread>,
    host: Option<String>,
    process_rows: FxHashMap<[Option<String>; 3], ProcessId>,
    /// By the key, text and number of each label.
    thread_rows: FxHashMap<Vec<[i64; 3]>, ThreadId>,
}

impl Tasks {
    pub fn thread(&mut self, message: &proto::Profile, labels: &[proto::Label]) -> Result<ThreadId, Error> {
        let mut key: Vec<[i64; 3]> = labels.iter().map(|label| [label.key, label.text, label.number]).collect();
        key.sort_unstable();
        if let Some(&known) = self.thread_rows.get(&key) {
            return Ok(known);
        }
        let in_words = |&[key, text, number]: &[i64; 3]| {
            let value = if text == 0 { number.to_string() } else { string(message, text)?.into() };
            Ok((String::from(string(message, key)?), value))
        };
        let mut labels = key.iter().map(in_words).collect::<Result<Vec<_>, Error>>()?;
        labels.sort();
        let [host, process_name, pid, thread_name, tid] =
            TASK_KEYS.map(|wanted| labels.iter().find(|(key, _)| key == wanted).map(|(_, value)| value.clone()));
        let number = |text: &Option<String>| text.as_ref()?.parse().ok();
        self.host = self.host.take().or(host.clone());
        let process = *self.process_rows.entry([host, process_name, pid]).or_insert_with_key(|[_, name, pid]| {
            self.processes.push(Process {
                pid: number(pid),
                name: name.clone().unwrap_or_default(),
                ..Process::default()
            });
            ProcessId::from_index(self.processes.len() - 1)
        });
        let others = labels.iter().filter(|(key, _)| !TASK_KEYS.contains(&key.as_str()));
        let words: Vec<String> =
            thread_name.into_iter().chain(others.map(|(key, value)| format!("{key}={value}"))).collect();
        self.threads.push(Thread { process, tid: number(&tid), name: words.join(" "), labels });
        self.thread_rows.insert(key, ThreadId::from_index(self.threads.len() - 1));
        Ok(ThreadId::from_index(self.threads.len() - 1))
    }

    /// The profile has its one run.
    pub fn finish(mut self, profile: &mut Profile) {
        let run = &mut profile.runs[0];
        let program = run.command.first().map(|path| RawPath::from(path).base_name().into_owned()).unwrap_or_default();
        self.processes.iter_mut().filter(|it| it.name.is_empty()).for_each(|it| it.name.clone_from(&program));
        run.host = self.host;
        (profile.processes, profile.threads) = (self.processes, self.threads);
    }
}
