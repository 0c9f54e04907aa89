//! Version 1 of the profile file is a promise. `version-1.prof` is never written again; `version-1.json` says by name
//! what is in it, and so notices fields that change places and variants that change names.

use serde_json::Value;
use tallyprof_profile::Profile;

pub const FIXTURE: &[u8] = include_bytes!("version-1.prof");

/// The description gives paths as text, and the model has them as bytes.
fn paths_to_bytes(value: &mut Value) {
    if let Some(path) = value.get("path").and_then(Value::as_str) {
        value["path"] = path.as_bytes().into();
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(paths_to_bytes),
        Value::Object(fields) => fields.values_mut().for_each(paths_to_bytes),
        _ => {}
    }
}

#[test]
fn version_1_is_read_whole() {
    let text = include_str!("version-1.json");
    let mut description: Value = serde_json::from_str(text).unwrap();
    paths_to_bytes(&mut description);
    let expected: Profile = serde_json::from_str(&description.to_string()).unwrap();
    assert_eq!(FIXTURE[..12], *b"\x89TALLY\r\n\x01\0\0\0");
    assert_eq!(Profile::from_bytes(FIXTURE).unwrap(), expected);
}
