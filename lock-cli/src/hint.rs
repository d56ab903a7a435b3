//! What a user may have meant by a key that matched nothing.

/// `prefix` is what the store puts before each key.
pub(crate) fn for_unknown(typed: &str, prefix: &str) -> Option<String> {
    let bare = typed.strip_prefix(prefix).filter(|_| !prefix.is_empty());
    let start = bare.unwrap_or(typed).split_once('*').map(|(start, _)| start);
    match (start, bare) {
        (Some(start), _) => Some(format!(
            "`*` is no wildcard; `lockctl list {start:?}` shows the keys that start so"
        )),
        (None, Some(bare)) => Some(format!("keys are given without the prefix; try {bare:?}")),
        (None, None) => None,
    }
}
