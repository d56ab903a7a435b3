//! Which variables a piece of code may use.

use std::collections::HashSet;

use proc_macro2::{Ident, TokenStream, TokenTree};
use syn::ext::IdentExt;

/// Errs towards too many names, which costs at most one `unused_variables` warning.
pub(super) struct Mentions(HashSet<String>);

impl Mentions {
    pub(super) fn of(code: &TokenStream) -> Self {
        let mut mentions = Self(HashSet::new());
        mentions.add(code.clone());
        mentions
    }

    pub(super) fn add(&mut self, code: TokenStream) {
        let mut punctuation = String::new();
        for token in code {
            match token {
                TokenTree::Punct(punct) => {
                    punctuation.push(punct.as_char());
                    continue;
                }
                TokenTree::Ident(_) if punctuation == "." || punctuation.ends_with("::") => {}
                TokenTree::Ident(name) => self.0.extend([name.unraw().to_string()]),
                TokenTree::Group(group) => self.add(group.stream()),
                TokenTree::Literal(literal) => self.add_captures(&literal.to_string()),
            }
            punctuation.clear();
        }
    }

    /// A string may be a format string, which captures the names between its braces.
    fn add_captures(&mut self, literal: &str) {
        let placeholders = literal.split('{').skip(1).filter_map(|rest| rest.split('}').next());
        let words =
            placeholders.flat_map(|text| text.split(|c: char| c != '_' && !c.is_alphanumeric()));
        self.0.extend(words.map(|word| word.trim_start_matches('0').to_owned()));
    }

    pub(super) fn contains(&self, name: &Ident) -> bool {
        self.0.contains(&name.unraw().to_string())
    }
}
