//! What `#[distributed_lock]` expands to. None of it is public API.

use std::fmt::{self, Write};
use std::marker::PhantomData;
pub use std::string::String;
use std::time::Duration;

use super::manager::LockManager;
pub use super::outlive::outlive;
use super::request::LockRequest;
pub use crate::call::Section;
use crate::error::LockError;
use crate::lease::ManyKeys;

/// [`LockManager::lock`], without a second clone of the manager.
#[inline]
pub fn lock(
    manager: LockManager,
    key: String,
    name: &'static str,
    function: &'static str,
) -> LockRequest {
    manager.into_lock(key).name(name).function(function)
}

/// [`LockManager::lock_all`], without a second clone of the manager.
pub fn lock_all(
    manager: LockManager,
    keys: impl IntoIterator<Item = String>,
    name: &'static str,
    function: &'static str,
) -> LockRequest<ManyKeys> {
    manager.into_lock_all(keys).name(name).function(function)
}

/// [`LockManager::lock_any`].
pub fn lock_any(
    manager: LockManager,
    keys: impl IntoIterator<Item = String>,
    name: &'static str,
    function: &'static str,
) -> LockRequest {
    manager.lock_any(keys).name(name).function(function)
}

/// Like [`enter`], for a plain `fn`.
///
/// # Errors
/// As for [`LockRequest::run_blocking`].
pub fn enter_blocking<K>(request: LockRequest<K>) -> Result<Section<K>, LockError> {
    request.call.enter_blocking()
}

/// Named by a function whose return type shows work that has yet to be done.
#[deprecated = "the lock is released when this function returns, so the future, stream or task that \
                it returns runs unlocked. Finish that work in the body, or lend it the lock with \
                `lease.scope(…)`. If this is meant, add `#[allow(deprecated)]`"]
pub const RETURNS_UNLOCKED_WORK: () = ();

/// Takes the request's keys for a body that the attribute's own code makes.
///
/// # Errors
/// As for [`LockRequest::acquire`].
pub fn enter<K>(
    request: LockRequest<K>,
) -> impl Future<Output = Result<Section<K>, LockError>> + Send {
    request.call.enter()
}

/// Stands for the annotated function's return type, which may have no name (`impl Trait`).
#[derive(Debug)]
pub struct Returns<T>(PhantomData<fn() -> T>);

impl<T> Returns<T> {
    /// Leaves `T` to inference.
    pub const NEW: Self = Self(PhantomData);

    /// Returning this from a block fixes that block's type.
    ///
    /// # Panics
    /// Always, so it belongs in a branch that is never taken.
    pub fn hint(self) -> T {
        unreachable!("a type hint is never run")
    }

    /// Calls `on_error`. The bound saves a closure from spelling out its types.
    pub fn handle(self, error: LockError, on_error: impl FnOnce(LockError) -> T) -> T {
        on_error(error)
    }
}

impl<T> Clone for Returns<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Returns<T> {}

/// A return type that can carry a lock failure.
#[diagnostic::on_unimplemented(
    message = "`#[distributed_lock]` cannot return a `LockError` as `{Self}`",
    label = "a lock failure has to leave through this type",
    note = "return `Result<T, E>` with `E: From<LockError>`, or add `on_error = |error| …`"
)]
pub trait CarriesLockError {
    /// The value that reports `error`.
    fn carry(error: LockError) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E: From<LockError>> CarriesLockError for Result<T, E> {
    fn carry(error: LockError) -> Self {
        Err(error.into())
    }
}

/// Turns a lock failure into the return value.
pub fn fail<T: CarriesLockError>(error: LockError) -> T {
    T::carry(error)
}

/// The value of `manager = expression`. Deref coercion sees through any reference or smart pointer.
#[inline]
pub fn manager(manager: &LockManager) -> LockManager {
    manager.clone()
}

/// A value that can name a lock.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not text, so it cannot be a key",
    label = "expected a string, or another `AsRef<str>`",
    note = "a template formats any `Display` value, as in `key = \"order:{{id}}\"`"
)]
pub trait KeyText {
    /// The key.
    fn key_text(&self) -> &str;
}

#[diagnostic::do_not_recommend]
impl<T: AsRef<str> + ?Sized> KeyText for T {
    fn key_text(&self) -> &str {
        self.as_ref()
    }
}

/// The value of a template. `format!` would start too small for most keys, and allocate twice.
pub fn render(template: fmt::Arguments<'_>) -> String {
    let mut key = String::with_capacity(56);
    key.write_fmt(template).expect("a `Display` in the key's template failed");
    key
}

/// The value of `key = expression`.
pub fn key<T: KeyText + ?Sized>(key: &T) -> String {
    key.key_text().to_owned()
}

/// Values that can name several locks.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not give text, so it cannot be `keys`",
    label = "expected a collection or an iterator of strings",
    note = "format each item, as in `keys = ids.iter().map(|id| format!(\"order:{{id}}\"))`"
)]
pub trait KeyTexts {
    /// The keys.
    fn key_texts(self) -> Vec<String>;
}

#[diagnostic::do_not_recommend]
impl<I: IntoIterator<Item: AsRef<str>>> KeyTexts for I {
    fn key_texts(self) -> Vec<String> {
        self.into_iter().map(|item| key(&item)).collect()
    }
}

/// The value of `keys = expression`.
pub fn keys<I: KeyTexts>(keys: I) -> Vec<String> {
    keys.key_texts()
}

/// A value of `ttl`, `wait`, `min_hold`, `max_hold` or `once_per`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a duration",
    label = "expected whole seconds or a `std::time::Duration`",
    note = "a string with a unit, such as \"500ms\", has to be a literal"
)]
pub trait ToDuration {
    /// `None` for seconds that no `Duration` holds.
    fn to_duration(&self) -> Option<Duration>;
}

/// A value of `permits`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a number of permits",
    label = "expected an integer"
)]
pub trait ToCount {
    /// `None` for a number that no `u32` holds.
    fn to_count(&self) -> Option<u32>;
}

#[diagnostic::do_not_recommend]
impl ToDuration for Duration {
    fn to_duration(&self) -> Option<Duration> {
        Some(*self)
    }
}

#[diagnostic::do_not_recommend]
impl<T: ToDuration> ToDuration for &T {
    fn to_duration(&self) -> Option<Duration> {
        T::to_duration(self)
    }
}

#[diagnostic::do_not_recommend]
impl<T: ToCount> ToCount for &T {
    fn to_count(&self) -> Option<u32> {
        T::to_count(self)
    }
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        #[diagnostic::do_not_recommend]
        impl ToDuration for $integer {
            fn to_duration(&self) -> Option<Duration> {
                u64::try_from(*self).ok().map(Duration::from_secs)
            }
        }

        #[diagnostic::do_not_recommend]
        impl ToCount for $integer {
            fn to_count(&self) -> Option<u32> {
                u32::try_from(*self).ok()
            }
        }
    )*};
}

integers!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);

/// The value of a duration option that is not a literal.
///
/// # Errors
///
/// `Invalid`, naming `option`, if the seconds are negative or overflow.
pub fn duration<T: ToDuration>(
    value: &T,
    option: &str,
    lock: &'static str,
    keys: &[String],
) -> Result<Duration, LockError> {
    value.to_duration().ok_or_else(|| out_of_range(option, lock, keys))
}

/// The value of a `permits` that is not a literal.
///
/// # Errors
///
/// `Invalid`, naming `option`, if the number is negative or overflows.
pub fn count<T: ToCount>(
    value: &T,
    option: &str,
    lock: &'static str,
    keys: &[String],
) -> Result<u32, LockError> {
    value.to_count().ok_or_else(|| out_of_range(option, lock, keys))
}

#[cold]
fn out_of_range(option: &str, lock: &'static str, keys: &[String]) -> LockError {
    let key = keys.first().map_or("", String::as_str);
    LockError::invalid(key, format!("`{option}` is negative or too large")).about(lock, false)
}

/// Part of an argument, which an option reads before the body takes it. `peek` gives a copy if it
/// can, because an inherent method is tried before that of [`PeekByReference`].
#[derive(Debug)]
pub struct Peek<'a, T: ?Sized>(pub &'a T);

impl<T: Copy> Peek<'_, T> {
    /// A copy of the part.
    pub fn peek(self) -> T {
        *self.0
    }
}

/// What [`Peek`] falls back to.
pub trait PeekByReference<'a, T: ?Sized> {
    /// A reference to the part.
    fn peek(self) -> &'a T;
}

impl<'a, T: ?Sized> PeekByReference<'a, T> for Peek<'a, T> {
    fn peek(self) -> &'a T {
        self.0
    }
}
