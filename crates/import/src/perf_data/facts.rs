//! What a perf.data says about the recording as a whole: its events, its command and its build IDs.

use crate::builds::hexadecimal;
use rustc_hash::FxHashMap;

const BUILD_IDS: u64 = 2;
const HOST: u64 = 3;
const KERNEL_RELEASE: u64 = 4;
const ARCHITECTURE: u64 = 6;
const COMMAND: u64 = 11;
const EVENT_NAMES: u64 = 12;
const IN_PARTS: u64 = 24;
/// The numbers of the features that are read.
pub const FEATURES: [u64; 7] = [BUILD_IDS, HOST, KERNEL_RELEASE, ARCHITECTURE, COMMAND, EVENT_NAMES, IN_PARTS];

const HARDWARE_EVENTS: &str = "cycles instructions cache-references cache-misses branches branch-misses bus-cycles \
                               stalled-cycles-frontend stalled-cycles-backend ref-cycles";
const SOFTWARE_EVENTS: &str = "cpu-clock task-clock page-faults context-switches cpu-migrations minor-faults \
                               major-faults alignment-faults emulation-faults";

struct Attribute {
    kind: u32,
    config: u64,
    read_format: u64,
}

#[derive(Default)]
pub struct Facts {
    events: Vec<Attribute>,
    /// For each attribute that the crate was given. An event with many ids takes several.
    pub event_of_attribute: Vec<u32>,
    event_names: Vec<String>,
    /// By path.
    pub build_ids: FxHashMap<Vec<u8>, String>,
    pub host: Option<String>,
    pub kernel_release: Option<String>,
    pub architecture: Option<String>,
    perf_command: Vec<String>,
    pub is_in_parts: bool,
}

impl Facts {
    /// `attribute` is a `perf_event_attr`. Gives the event's number.
    pub fn add_event(&mut self, mut attribute: &[u8]) -> Option<u32> {
        let [kind, _size] = [number(&mut attribute)?, number(&mut attribute)?];
        let mut word = || take(&mut attribute).map(u64::from_le_bytes);
        let [config, _period, _sample_format, read_format] = [word()?, word()?, word()?, word()?];
        self.events.push(Attribute { kind, config, read_format });
        Some(self.events.len() as u32 - 1)
    }

    /// With the bits that the crate does not know.
    pub fn read_format(&self, event: u32) -> u64 {
        self.events[event as usize].read_format
    }

    /// A file that was cut short has lost its names.
    pub fn event_name(&self, event: usize) -> String {
        let Attribute { kind, config, .. } = self.events[event];
        let names = [HARDWARE_EVENTS, SOFTWARE_EVENTS].get(kind as usize).copied().unwrap_or_default();
        let stated = self.event_names.get(event).map(String::as_str).filter(|name| !name.is_empty());
        let name = stated.or_else(|| names.split_whitespace().nth(config as u32 as usize));
        name.map_or_else(|| format!("event-{kind}-{config:#x}"), String::from)
    }

    /// What perf ran, or else perf's own command line.
    pub fn command(&self) -> Vec<String> {
        let start = self.perf_command.iter().position(|word| word == "--").map_or(0, |dashes| dashes + 1);
        self.perf_command[start..].into()
    }

    /// `None` if it is malformed.
    pub fn add_feature(&mut self, feature: u64, mut bytes: &[u8]) -> Option<()> {
        let bytes = &mut bytes;
        match feature {
            BUILD_IDS => {
                while !bytes.is_empty() {
                    let length = u16::from_le_bytes(take(&mut bytes.get(6..)?)?);
                    self.add_build_id(bytes.split_off(..length.into())?)?;
                }
            }
            HOST => self.host = Some(text(bytes)?),
            KERNEL_RELEASE => self.kernel_release = Some(text(bytes)?),
            ARCHITECTURE => self.architecture = Some(text(bytes)?),
            COMMAND => self.perf_command = (0..number(bytes)?).map(|_| text(bytes)).collect::<Option<_>>()?,
            EVENT_NAMES => {
                let [events, attribute_bytes] = [number(bytes)?, number(bytes)?];
                let name = |_| {
                    bytes.split_off(..attribute_bytes as usize)?;
                    let (ids, name) = (number(bytes)?, text(bytes)?);
                    bytes.split_off(..8 * ids as usize).map(|_| name)
                };
                self.event_names = (0..events).map(name).collect::<Option<_>>()?;
            }
            IN_PARTS => self.is_in_parts = true,
            _ => {}
        }
        Some(())
    }

    /// `record` is whole, with its header.
    pub fn add_build_id(&mut self, mut record: &[u8]) -> Option<()> {
        const HAS_LENGTH: u16 = 1 << 15;
        let [_, _, _, _, low, high, ..]: [u8; 12] = take(&mut record)?;
        let id: [u8; 24] = take(&mut record)?;
        let length = if u16::from_le_bytes([low, high]) & HAS_LENGTH != 0 { id[20].min(20) } else { 20 };
        self.build_ids.insert(before_nul(record).into(), hexadecimal(&id[..length.into()]));
        Some(())
    }
}

pub fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

fn number(bytes: &mut &[u8]) -> Option<u32> {
    take(bytes).map(u32::from_le_bytes)
}

fn text(bytes: &mut &[u8]) -> Option<String> {
    let length = number(bytes)?;
    Some(String::from_utf8_lossy(before_nul(bytes.split_off(..length as usize)?)).into())
}

fn before_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}
