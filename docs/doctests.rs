//! Makes a doctest of each Rust example in the README and the manual.

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
mod readme {}

#[cfg(doctest)]
#[doc = include_str!("attribute.md")]
mod attribute {}

#[cfg(doctest)]
#[doc = include_str!("backends.md")]
mod backends {}

#[cfg(doctest)]
#[doc = include_str!("etcd.md")]
mod etcd {}

#[cfg(doctest)]
#[doc = include_str!("frameworks.md")]
mod frameworks {}

#[cfg(doctest)]
#[doc = include_str!("hosts.md")]
mod hosts {}

#[cfg(doctest)]
#[doc = include_str!("locks.md")]
mod locks {}

#[cfg(doctest)]
#[doc = include_str!("mysql.md")]
mod mysql {}

#[cfg(doctest)]
#[doc = include_str!("postgres.md")]
mod postgres {}

#[cfg(doctest)]
#[doc = include_str!("recipes.md")]
mod recipes {}

#[cfg(doctest)]
#[doc = include_str!("redis.md")]
mod redis {}

#[cfg(doctest)]
#[doc = include_str!("sqlite.md")]
mod sqlite {}

#[cfg(doctest)]
#[doc = include_str!("stores.md")]
mod stores {}

#[cfg(doctest)]
#[doc = include_str!("test-servers.md")]
mod test_servers {}

#[cfg(doctest)]
#[doc = include_str!("testing.md")]
mod testing {}
