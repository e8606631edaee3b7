//! How fast jobs go here, for estimates of time and for packing jobs.

use engine_runtime::key::Key;
use engine_runtime::store::{Kind, Store};
use serde::{Deserialize, Serialize};

use super::Span;
use crate::jobs::{Activity, Outline, Profile};

/// Less work than this is mostly overhead, and says little about the rate.
const MIN_SECONDS: f64 = 5.0;

/// [`Outline::cost`] a second, for one job among others. Each is that of the last run, or at first a guess.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Rates {
    features: f64,
    training: f64,
}

impl Rates {
    pub fn recall(store: &Store, profile: &Profile) -> Self {
        store.get(Kind::Memos, Self::key(profile)).unwrap_or(Self { features: 2e11, training: 8e10 })
    }

    pub fn seconds(&self, outline: &Outline) -> f64 {
        outline.cost / if outline.activity == Activity::Features { self.features } else { self.training }
    }

    fn key(profile: &Profile) -> Key {
        Key::of(&("rates", profile))
    }
}

#[derive(Default)]
pub struct Measured {
    features: Tally,
    training: Tally,
}

#[derive(Default)]
struct Tally {
    cost: f64,
    seconds: f64,
}

impl Tally {
    fn rate(&self) -> Option<f64> {
        (self.seconds >= MIN_SECONDS).then(|| self.cost / self.seconds)
    }
}

impl Measured {
    pub fn add(&mut self, outline: &Outline, span: &Span) {
        let tally = match outline.activity {
            Activity::Features => &mut self.features,
            Activity::Trials => &mut self.training,
            Activity::Finals | Activity::Tests => return,
        };
        tally.cost += outline.cost;
        tally.seconds += span.seconds();
    }

    pub fn remember(&self, store: &Store, profile: &Profile) {
        let (features, training) = (self.features.rate(), self.training.rate());
        if features.or(training).is_some() {
            let old = Rates::recall(store, profile);
            let new = Rates { features: features.unwrap_or(old.features), training: training.unwrap_or(old.training) };
            // Only an estimate is lost if this cannot be stored.
            let _ = store.put(Kind::Memos, Rates::key(profile), &new);
        }
    }
}
