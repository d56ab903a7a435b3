//! Where the login of a URL ends.

/// Divides what follows `://` into the login and the rest, or gives `None` if that has two readings.
///
/// The login ends at the last `@`, so that no part of its password is left for a name.
pub fn split_login(text: &str) -> Option<(Option<&str>, &str)> {
    let authority = text.split(['/', '?']).next().unwrap_or_default();
    let at = match text.rsplit_once('@') {
        None => None,
        Some((before, _)) if before.len() < authority.len() => Some(before.len()),
        Some((before, _)) => {
            let in_option = before.split_once('?').is_some_and(|(_, query)| query.contains('='));
            if in_option && !before.contains(':') {
                // Without a colon, the login has no password that could reach this far.
                authority.rfind('@')
            } else if !in_option && authority.contains(':') && !before.contains('@') {
                // A password with a `/` or a `?`.
                Some(before.len())
            } else {
                return None;
            }
        }
    };
    Some(at.map_or((None, text), |at| (Some(&text[..at]), &text[at + 1..])))
}
