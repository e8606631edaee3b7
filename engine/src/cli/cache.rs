//! `engine cache`

use std::time::Duration;

use anyhow::Result;
use engine_runtime::store::{EntryKind, Pruning, Store};
use engine_runtime::{files, units};
use serde::Serialize;
use serde_json::json;

use super::{Global, output};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  engine cache
  engine cache prune --older-than 30d
  engine cache prune --max-size 20GB")]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Show what the cache holds [default]
    List,
    /// Remove entries, but none that a run in progress has used
    #[group(required = true)]
    Prune {
        /// Remove what has not been used for this long, such as 30d, 12h or 10min
        #[arg(long, value_name = "AGE", value_parser = units::parse_duration)]
        older_than: Option<Duration>,
        /// Shrink the cache to this size, such as 20GB or 0; features go first, and the longest unused before the rest
        #[arg(long, value_name = "SIZE", value_parser = units::parse_bytes)]
        max_size: Option<u64>,
    },
}

#[derive(Serialize)]
struct KindSummary {
    kind: EntryKind,
    entries: usize,
    bytes: u64,
    /// Since the least recently used entry was used.
    oldest_seconds: Option<f64>,
}

pub fn run(args: Args, global: &Global) -> Result<()> {
    let store = global.store()?;
    let Some(Action::Prune { older_than, max_size }) = args.action else { return list(&store, global) };
    let pruned = store.prune(Pruning { older_than, max_bytes: max_size })?;
    if global.json {
        return output::json(&pruned);
    }
    output::line(format!("Removed {}, {}", units::count(pruned.entries, "file"), units::bytes(pruned.bytes)))?;
    if pruned.in_use > 0 {
        output::line(format!("Kept {} that a run in progress uses", pruned.in_use))?;
    }
    Ok(())
}

fn list(store: &Store, global: &Global) -> Result<()> {
    let entries = store.entries();
    let kinds = EntryKind::ALL.map(|kind| {
        let own = || entries.iter().filter(|entry| entry.kind == kind);
        let oldest = own().map(|entry| entry.last_used).min();
        let oldest_seconds = oldest.map(|time| time.elapsed().unwrap_or_default().as_secs_f64());
        KindSummary { kind, entries: own().count(), bytes: own().map(|entry| entry.bytes).sum(), oldest_seconds }
    });
    let bytes = kinds.iter().map(|kind| kind.bytes).sum();
    let (folder, free) = (store.folder().display().to_string(), files::free_bytes(store.folder()));
    if global.json {
        return output::json(&json!({ "folder": folder, "bytes": bytes, "free_bytes": free, "kinds": kinds }));
    }
    let cells = |KindSummary { kind, entries, bytes, oldest_seconds }| {
        let oldest = oldest_seconds.map(units::seconds).unwrap_or_default();
        [kind.to_string(), entries.to_string(), units::bytes(bytes), oldest]
    };
    output::table(["kind", "files", "size", "longest unused"], kinds.map(cells))?;
    let free = free.map(|free| format!(", with {} free", units::bytes(free))).unwrap_or_default();
    output::line(format!("\n{} in {folder}{free}", units::bytes(bytes)))
}
