//! The keys that workers fight over.

/// Hash tags that start out on the three shards of a cluster, one each.
pub(crate) const TAGS: [&str; 3] = ["{a}", "{b}", "{c}"];

/// Taken exclusively: alone, with other keys, and around nested calls.
pub(crate) fn mutex(tag: &str) -> String {
    format!("mutex:{tag}")
}

/// Taken by readers and writers.
pub(crate) fn document(tag: &str) -> String {
    format!("document:{tag}")
}

/// Taken by permit.
pub(crate) fn pool(tag: &str) -> String {
    format!("pool:{tag}")
}

pub(crate) fn is_pool(key: &str) -> bool {
    key.starts_with("pool:")
}

/// The keys that every worker asks for all the time, by which progress is judged.
pub(crate) fn hot() -> impl Iterator<Item = String> {
    TAGS.into_iter().flat_map(|tag| [mutex(tag), document(tag), pool(tag)])
}

/// Taken under `min_hold`, which would choke a hot key.
pub(crate) fn job(tag: &str) -> String {
    format!("job:{tag}")
}

/// Taken under `once_per`.
pub(crate) const PERIODIC: &str = "periodic";

/// Stood for by campaigns.
pub(crate) const LEADER: &str = "leader";

/// Seldom contended, and spread over the slots.
pub(crate) fn cold(number: u64) -> String {
    format!("cold:{number}")
}

/// Held for seconds by one worker while the others try to get in.
pub(crate) fn shift(number: u64) -> String {
    format!("shift:{}:{number}", TAGS[number as usize % TAGS.len()])
}

/// The start of the keys that pass from holder to holder as tickets.
pub(crate) const PARCEL: &str = "parcel:";
