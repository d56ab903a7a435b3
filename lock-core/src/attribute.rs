//! What the attribute expands to. Not public API.
