//! Grouping that keeps the order of its input, so that no output depends on a hash.

use std::collections::HashMap;
use std::hash::Hash;

/// Groups in the order in which each first appears. None is empty.
pub fn group<T, K: Hash + Eq + Clone>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<(K, Vec<T>)> {
    let mut places = HashMap::new();
    let mut groups: Vec<(K, Vec<T>)> = Vec::new();
    for item in items {
        let place = *places.entry(key(&item)).or_insert_with_key(|key: &K| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(item);
    }
    groups
}

/// Without repeats, in the order in which each first appears.
pub fn distinct<T: Hash + Eq + Clone>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    group(items, T::clone).into_iter().map(|(item, _)| item).collect()
}
