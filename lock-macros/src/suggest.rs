//! The fix to offer for a name that is not known.

/// Names the candidate that `typed` is probably a misspelling of, or else lists them all.
pub(crate) fn suggestion(typed: &str, candidates: &[impl AsRef<str>]) -> String {
    let candidates = candidates.iter().map(AsRef::as_ref);
    let closest = candidates.clone().map(|name| (strsim::levenshtein(typed, name), name)).min();
    match closest {
        Some((distance, name)) if distance <= 2 && distance < typed.len() => {
            format!("did you mean `{name}`?")
        }
        Some(_) => format!("use one of `{}`", candidates.collect::<Vec<_>>().join("`, `")),
        None => "the function has no named arguments".to_owned(),
    }
}
