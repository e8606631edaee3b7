//! How fast jobs go here, for estimates of time and for packing jobs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::job::{Profile, Units};
use crate::key::Key;
use crate::store::{EntryKind, Store};

/// Less work than this is mostly overhead, and says little about the rate.
const MIN_SECONDS: f64 = 5.0;

/// For each kind of work, the seconds that its jobs guessed and those that they took.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Times(BTreeMap<String, (f64, f64)>);

pub struct Rates {
    times: Times,
    /// For a kind of work that has not been timed.
    slowness: f64,
}

impl Rates {
    /// Each from the last run that did enough of its kind.
    pub fn recall(store: &Store, profile: &Profile) -> Self {
        Self { times: Times::recall(store, profile), slowness: profile.slowness as f64 }
    }

    pub fn corrected(&self, units: Units, guessed: f64) -> f64 {
        guessed * self.times.0.get(units.title).map_or(self.slowness, |(then_guessed, took)| took / then_guessed)
    }
}

impl Times {
    fn recall(store: &Store, profile: &Profile) -> Self {
        store.get(EntryKind::Memos, key(profile)).unwrap_or_default()
    }

    pub(super) fn add(&mut self, units: Units, guessed: f64, took: f64) {
        let sums = self.0.entry(units.title.to_owned()).or_default();
        *sums = (sums.0 + guessed, sums.1 + took);
    }

    pub(super) fn remember(mut self, store: &Store, profile: &Profile) {
        self.0.retain(|_, (guessed, took)| *guessed > 0.0 && *took >= MIN_SECONDS);
        if !self.0.is_empty() {
            let mut all = Self::recall(store, profile);
            all.0.append(&mut self.0);
            // Only an estimate is lost if this cannot be stored.
            let _ = store.put(EntryKind::Memos, key(profile), &all);
        }
    }
}

fn key(profile: &Profile) -> Key {
    Key::of(&("rates", profile))
}
