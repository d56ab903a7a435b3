//! What a user may have meant by a key that matched nothing.

use crate::args::StoreArgs;

pub(crate) fn for_unknown(typed: &str, store: &StoreArgs) -> Option<String> {
    let prefix = store.prefix.as_deref().unwrap_or("lock:");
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
