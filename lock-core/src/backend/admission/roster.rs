//! Entries that are found by owner and ordered by rank.

use std::collections::{BTreeMap, BTreeSet};

use crate::backend::owner::OwnerToken;

pub(super) trait Ranked {
    fn owner(&self) -> OwnerToken;
    fn rank(&self) -> u64;
}

/// Every operation takes logarithmic time. A lone entry, the usual case, allocates nothing.
#[derive(Clone, Debug, Default)]
pub(super) enum Roster<T> {
    #[default]
    Empty,
    One(T),
    Many(Box<Indexed<T>>),
}

#[derive(Clone, Debug)]
pub(super) struct Indexed<T> {
    entries: BTreeMap<OwnerToken, T>,
    order: BTreeSet<(u64, OwnerToken)>,
}

impl<T: Ranked> Indexed<T> {
    fn insert(&mut self, entry: T) {
        self.order.insert((entry.rank(), entry.owner()));
        self.entries.insert(entry.owner(), entry);
    }
}

impl<T: Ranked> Roster<T> {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Empty => 0,
            Self::One(_) => 1,
            Self::Many(many) => many.entries.len(),
        }
    }

    /// The owner must not be present already.
    pub(super) fn insert(&mut self, entry: T) {
        let mut many = match std::mem::take(self) {
            Self::Empty => return *self = Self::One(entry),
            Self::One(only) => {
                let mut many =
                    Box::new(Indexed { entries: BTreeMap::new(), order: BTreeSet::new() });
                many.insert(only);
                many
            }
            Self::Many(many) => many,
        };
        many.insert(entry);
        *self = Self::Many(many);
    }

    pub(super) fn remove(&mut self, owner: OwnerToken) -> Option<T> {
        match self {
            Self::Many(many) => {
                let entry = many.entries.remove(&owner)?;
                many.order.remove(&(entry.rank(), owner));
                Some(entry)
            }
            Self::One(only) if only.owner() == owner => match std::mem::take(self) {
                Self::One(only) => Some(only),
                _ => None,
            },
            _ => None,
        }
    }

    pub(super) fn get(&self, owner: OwnerToken) -> Option<&T> {
        match self {
            Self::Empty => None,
            Self::One(only) => Some(only).filter(|only| only.owner() == owner),
            Self::Many(many) => many.entries.get(&owner),
        }
    }

    pub(super) fn first(&self) -> Option<&T> {
        self.iter().next()
    }

    pub(super) fn pop_first_if(&mut self, wanted: impl FnOnce(&T) -> bool) -> Option<T> {
        let owner = self.first().filter(|first| wanted(first))?.owner();
        self.remove(owner)
    }

    /// Lowest rank first.
    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        let (only, many) = match self {
            Self::Empty => (None, None),
            Self::One(only) => (Some(only), None),
            Self::Many(many) => (None, Some(many)),
        };
        let many = many
            .into_iter()
            .flat_map(|many| many.order.iter().map(|(_, owner)| &many.entries[owner]));
        only.into_iter().chain(many)
    }
}

impl<T: Ranked> FromIterator<T> for Roster<T> {
    fn from_iter<I: IntoIterator<Item = T>>(entries: I) -> Self {
        let mut roster = Self::Empty;
        entries.into_iter().for_each(|entry| roster.insert(entry));
        roster
    }
}
