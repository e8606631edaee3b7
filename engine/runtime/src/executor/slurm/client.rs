//! Slurm's commands: `sbatch`, `squeue` and `scancel`.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::sync::{LazyLock, Mutex, OnceLock};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use super::Settings;
use crate::files;
use crate::key::Key;

/// Takes the whole command as its arguments, so that no path is ever read by a shell.
const SCRIPT: &str = "#!/bin/sh\nexec \"$@\" \"$SLURM_ARRAY_TASK_ID\"\n";

/// All of this process's Slurm jobs, and no others, have this name.
pub static JOB_NAME: LazyLock<String> =
    LazyLock::new(|| format!("engine-{}", Key::of(&(process::id(), SystemTime::now())).short()));
/// The words that start the engine, in a process whose executable is something else, such as Python.
pub static OWN_COMMAND: OnceLock<Vec<OsString>> = OnceLock::new();
/// The clusters that may have jobs of this process. It is locked during a submission, so that cancelling misses none.
static CLUSTERS: Mutex<BTreeSet<ClusterName>> = Mutex::new(BTreeSet::new());

/// `None` for the local cluster.
type ClusterName = Option<String>;

/// Each cluster numbers its own jobs, and with `--clusters` any of several may take an array.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ArrayId {
    pub number: u64,
    cluster: ClusterName,
}

/// Submits a worker for each of the first `tasks` packs in `folder`, as one job array.
pub fn submit(settings: &Settings, folder: &Path, tasks: usize, excluded_nodes: &[String]) -> Result<ArrayId> {
    let Settings { partition, time, cpus, gpus, options, program, .. } = settings;
    let script = folder.join("worker.sh");
    files::write(&script, SCRIPT)?;
    let program = match (program, OWN_COMMAND.get()) {
        (Some(program), _) => vec![program.into()],
        (None, Some(command)) => command.clone(),
        (None, None) => vec![std::env::current_exe()?.into()],
    };

    // Of two excludes only the last would count, so the user's own joins ours.
    let own_excludes = options.iter().filter_map(|option| option.strip_prefix("--exclude="));
    let excluded: Vec<&str> = own_excludes.chain(excluded_nodes.iter().map(String::as_str)).collect();
    let mut sbatch = Command::new("sbatch");
    sbatch
        .args(["--nodes=1", "--ntasks=1", &format!("--cpus-per-task={cpus}")])
        .args(partition.iter().map(|partition| format!("--partition={partition}")))
        .args(time.iter().map(|time| format!("--time={time}")))
        .args(gpus.iter().map(|gpus| format!("--gres=gpu:{gpus}")))
        .args(options)
        .args((!excluded.is_empty()).then(|| format!("--exclude={}", excluded.join(","))))
        .args(["--parsable", "--no-requeue", "--output=%a.log"])
        .args([format!("--job-name={}", *JOB_NAME), format!("--array=0-{}", tasks - 1)])
        .arg("--chdir")
        .args([folder, &script])
        .args(program)
        .args(["--jobs", &cpus.to_string(), "worker"])
        .arg(folder);

    let mut clusters = CLUSTERS.lock().unwrap();
    let array = output(&mut sbatch).and_then(|answer| {
        let line = answer.lines().last().unwrap_or_default().trim();
        let (number, cluster) = line.split_once(';').map_or((line, None), |(number, name)| (number, Some(name)));
        let number = number.parse().with_context(|| format!("sbatch gave no job number, but: {answer}"))?;
        Ok(ArrayId { number, cluster: cluster.map(str::to_owned) })
    });
    // An sbatch that timed out may have submitted its job all the same.
    clusters.insert(array.as_ref().ok().and_then(|array| array.cluster.clone()));
    array
}

/// The tasks that are waiting, running or still ending, on the clusters of `arrays`.
pub fn live_tasks<'a>(arrays: impl IntoIterator<Item = &'a ArrayId>) -> Result<HashSet<(ArrayId, usize)>> {
    let mut tasks = HashSet::new();
    for cluster in BTreeSet::from_iter(arrays.into_iter().map(|array| &array.cluster)) {
        // Without `--me`, the controller sends every user's jobs for squeue to sift.
        let listing =
            output(on_own_jobs("squeue", cluster).args(["--me", "--all", "--array", "--noheader", "--format=%F %K"]))?;
        tasks.extend(listing.lines().filter_map(|line| {
            let (number, task) = line.trim().split_once(' ')?;
            Some((ArrayId { number: number.parse().ok()?, cluster: cluster.clone() }, task.parse().ok()?))
        }));
    }
    Ok(tasks)
}

/// Cancels every Slurm job of this process. None can be submitted for as long as the result is held.
pub fn cancel_all() -> impl Sized {
    let clusters = CLUSTERS.lock().unwrap();
    for cluster in clusters.iter() {
        let mut scancel = on_own_jobs("scancel", cluster);
        if let Err(error) = output(&mut scancel) {
            let arguments: Vec<_> = scancel.get_args().map(|argument| argument.to_string_lossy()).collect();
            tracing::warn!("{error:#}\nhint: run `scancel {}`", arguments.join(" "));
        }
    }
    clusters
}

/// Whether Slurm has answered and said no, so that a smaller request may succeed.
pub fn is_refusal(error: &anyhow::Error) -> bool {
    let text = error.to_string();
    text.starts_with("sbatch failed") && !["Unable to contact", "timed out"].iter().any(|words| text.contains(words))
}

/// `squeue` or `scancel`, for this process's jobs on one cluster.
fn on_own_jobs(program: &str, cluster: &ClusterName) -> Command {
    let mut command = Command::new(program);
    command.args(["--name", &JOB_NAME]).args(cluster.iter().map(|name| format!("--clusters={name}")));
    // Users set these to narrow their own commands, which here would miss jobs.
    let prefix = format!("{}_", program.to_uppercase());
    for (variable, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with(&prefix)) {
        command.env_remove(variable);
    }
    command
}

fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().to_string_lossy().into_owned();
    let output = command.stdin(Stdio::null()).output().map_err(|error| {
        anyhow::anyhow!("cannot run {name}: {error}\nhint: --executor slurm needs a machine that can submit Slurm jobs")
    })?;
    ensure!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
