//! One word of a marker.

/// `text` as one field, which is never empty and has no space.
pub(super) fn field(text: &str) -> String {
    if text.is_empty() { "-".to_owned() } else { text.replace(char::is_whitespace, "_") }
}
