//! The fix to offer for a name that is not known.

/// Names the candidate that `typed` is probably a misspelling of, or else lists them all.
pub(crate) fn suggestion(typed: &str, candidates: &[impl AsRef<str>]) -> String {
    let candidates = candidates.iter().map(AsRef::as_ref);
    let closest = candidates.clone().map(|name| (edit_distance(typed, name), name)).min();
    match closest {
        Some((distance, name)) if distance <= 2 && distance < typed.len() => {
            format!("did you mean `{name}`?")
        }
        Some(_) => format!("use one of `{}`", candidates.collect::<Vec<_>>().join("`, `")),
        None => "the function has no named arguments".to_owned(),
    }
}

fn edit_distance(from: &str, to: &str) -> usize {
    let mut row: Vec<usize> = (0..=to.chars().count()).collect();
    for (i, old) in from.chars().enumerate() {
        let mut diagonal = std::mem::replace(&mut row[0], i + 1);
        for (j, new) in to.chars().enumerate() {
            let best = (diagonal + usize::from(old != new)).min(row[j] + 1).min(row[j + 1] + 1);
            diagonal = std::mem::replace(&mut row[j + 1], best);
        }
    }
    row[row.len() - 1]
}
