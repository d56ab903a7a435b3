//! Keeps a password that was typed in the wrong place out of messages.

use std::ffi::OsStr;

use clap::error::{ContextKind, ContextValue, ErrorKind};

/// What is shown in place of such an argument.
pub(crate) const HIDDEN: &str = "(hidden)";

/// Whether an argument may be, or be part of, an address with a password.
pub(crate) fn may_be_in(argument: &OsStr) -> bool {
    let text = argument.to_string_lossy().to_ascii_lowercase();
    text.contains('@') || (text.contains('=') && (text.contains("pass") || text.contains("://")))
}

/// Removes all that was typed, since the shell splits a password with spaces into plain words.
pub(crate) fn hide_arguments(error: &mut clap::Error) {
    let typed = match error.kind() {
        ErrorKind::UnknownArgument => ContextKind::InvalidArg,
        ErrorKind::InvalidSubcommand => ContextKind::InvalidSubcommand,
        _ => ContextKind::InvalidValue,
    };
    // An empty value is how clap says that one is missing.
    if error.get(typed).is_some_and(|value| !value.to_string().is_empty()) {
        error.insert(typed, ContextValue::String(HIDDEN.into()));
    }
    error.remove(ContextKind::Suggested);
}
