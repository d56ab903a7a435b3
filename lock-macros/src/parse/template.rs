//! Key templates: the syntax of `format!`, plus fields and paths, minus positional arguments.

use proc_macro2::{Ident, Span};

#[derive(Debug, PartialEq)]
pub(crate) enum Piece {
    /// With `{{` and `}}` already reduced to one brace.
    Text(String),
    Placeholder(Placeholder),
}

/// `{path::to::root.field.0:spec}`. Names are kept without `r#`.
#[derive(Debug, PartialEq)]
pub(crate) struct Placeholder {
    pub(crate) path: Vec<String>,
    pub(crate) fields: Vec<String>,
    /// What follows the colon. `format!` checks it.
    pub(crate) spec: String,
    /// The names that the spec takes a width or a precision from.
    pub(crate) counts: Vec<String>,
}

/// Splits a template into pieces, or says what is wrong with it and how to fix that.
pub(crate) fn parse_template(template: &str) -> Result<Vec<Piece>, String> {
    let mut pieces = Vec::new();
    let mut rest = template;
    while let Some(next) = rest.chars().next() {
        rest = &rest[next.len_utf8()..];
        if matches!(next, '{' | '}') {
            if let Some(after_escape) = rest.strip_prefix(next) {
                rest = after_escape;
            } else if next == '{' {
                pieces.push(Piece::Placeholder(take_placeholder(&mut rest)?));
                continue;
            } else {
                return Err("this key has an unmatched `}`; write `}}` for a literal brace".into());
            }
        }
        match pieces.last_mut() {
            Some(Piece::Text(text)) => text.push(next),
            _ => pieces.push(Piece::Text(next.to_string())),
        }
    }
    Ok(pieces)
}

/// Reads from just after `{` to just after its `}`.
fn take_placeholder(rest: &mut &str) -> Result<Placeholder, String> {
    let (value, after_value) = rest.split_at(value_length(rest));
    let after_colon = after_value.strip_prefix(':').unwrap_or(after_value);
    let fill = if after_value.starts_with(':') { fill_length(after_colon) } else { 0 };
    let Some(length) = after_colon[fill..].find('}') else {
        return Err(
            "this key has an unclosed `{`; add `}`, or write `{{` for a literal brace".into()
        );
    };
    let spec = &after_colon[..fill + length];
    *rest = &after_colon[spec.len() + 1..];

    let value = value.trim();
    if value.chars().all(|c| c.is_ascii_digit()) {
        return Err(format!("`{{{value}}}` names no argument; write its name, as in `{{id}}`"));
    }
    let unraw = |name: &str| name.strip_prefix("r#").unwrap_or(name).to_owned();
    let mut parts = value.split('.');
    let path: Vec<String> = parts.next().unwrap_or(value).split("::").map(unraw).collect();
    let fields: Vec<String> = parts.map(unraw).collect();
    let is_index = |field: &str| field.parse::<u32>().is_ok_and(|n| n.to_string() == field);
    if !path.iter().all(|name| is_name(name)) || !fields.iter().all(|f| is_name(f) || is_index(f)) {
        return Err(format!(
            "`{{{}}}` is not a name or a field; compute the key in an expression, \
             as in `key = format!(…)`",
            value.escape_debug()
        ));
    }
    Ok(Placeholder { path, fields, spec: spec.to_owned(), counts: counts(&spec[fill..])? })
}

/// The value ends at `}` or at a colon, unless that colon is part of a path.
fn value_length(text: &str) -> usize {
    let mut at = 0;
    while let Some(offset) = text[at..].find([':', '}']) {
        at += offset;
        match text[at..].strip_prefix("::") {
            Some(next) if next.starts_with(is_name_character) => at += 2,
            _ => return at,
        }
    }
    text.len()
}

/// A fill may be any character, even `}` or `$`, and is known by the alignment that follows it.
fn fill_length(spec: &str) -> usize {
    let mut characters = spec.chars();
    match (characters.next(), characters.next()) {
        (Some(fill), Some('<' | '^' | '>')) => fill.len_utf8(),
        _ => 0,
    }
}

fn counts(spec: &str) -> Result<Vec<String>, String> {
    let positional = || "a key's width or precision is a number or a name, as in `{id:width$}`";
    if spec.contains('*') {
        return Err(positional().into());
    }
    let name_before_dollar = |(dollar, _)| {
        let before: &str = &spec[..dollar];
        let word = &before[before.trim_end_matches(is_name_character).len()..];
        let name = word.strip_prefix('0').unwrap_or(word);
        if is_name(name) { Ok(name.to_owned()) } else { Err(positional().into()) }
    };
    spec.match_indices('$').map(name_before_dollar).collect()
}

fn is_name_character(character: char) -> bool {
    character == '_' || character.is_alphanumeric()
}

fn is_path_keyword(name: &str) -> bool {
    matches!(name, "self" | "Self" | "super" | "crate")
}

fn is_name(name: &str) -> bool {
    is_path_keyword(name)
        || name != "_"
            && name.chars().all(is_name_character)
            && syn::parse_str::<Ident>(&format!("r#{name}")).is_ok()
}

/// The token for a name from a [`Placeholder`]. It is raw, so `{type}` finds `r#type`.
pub(crate) fn identifier(name: &str, span: Span) -> Ident {
    if is_path_keyword(name) { Ident::new(name, span) } else { Ident::new_raw(name, span) }
}

#[cfg(test)]
mod tests;
