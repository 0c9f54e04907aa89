//! Keeps the outline of each source file for the whole recording, since every checkpoint and snapshot needs it again.

use super::outline::Outline;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use tallyprof_binary::Root;
use tallyprof_profile::{is_standard_source, read_source};

type Place = Arc<OnceLock<Option<Arc<Outline>>>>;

static SHELF: Mutex<BTreeMap<PathBuf, Place>> = Mutex::new(BTreeMap::new());

/// `None` for a file of the standard library, and for one that is missing.
pub fn outline_of(root: Option<&Root>, path: &Path) -> Option<Arc<Outline>> {
    let place = SHELF.lock().unwrap_or_else(PoisonError::into_inner).entry(path.into()).or_default().clone();
    let read = || {
        let text = read_source(&Root::way_to(root, Some(path).filter(|path| !is_standard_source(path))?))?;
        Some(Arc::new(Outline::new(&text, path.extension().is_some_and(|it| it == "rs"))))
    };
    place.get_or_init(read).clone()
}
