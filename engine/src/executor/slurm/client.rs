//! Slurm's commands: `sbatch`, `squeue` and `scancel`.

use std::collections::HashSet;
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::sync::{LazyLock, Mutex};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use engine_runtime::files;
use engine_runtime::key::Key;

use super::Settings;

/// Takes the whole command as its arguments, so that no path is ever read by a shell.
const SCRIPT: &str = "#!/bin/sh\nexec \"$@\" \"$SLURM_ARRAY_TASK_ID\"\n";

/// All of this process's Slurm jobs, and no others, have this name.
static JOB_NAME: LazyLock<String> =
    LazyLock::new(|| format!("engine-{}", Key::of(&(process::id(), SystemTime::now())).short()));
/// Whether anything has been submitted. It is locked during a submission, so that cancelling misses none.
static SUBMITTED: Mutex<bool> = Mutex::new(false);

/// The number of a job array, and of a task in it.
pub type TaskId = (u64, usize);

pub struct Client<'a> {
    settings: &'a Settings,
}

impl<'a> Client<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self { settings }
    }

    /// Submits a worker for each of the first `tasks` packs in `folder`, and returns the array's number.
    pub fn submit(&self, folder: &Path, tasks: usize, excluded_nodes: &[String]) -> Result<u64> {
        let Settings { partition, time, cpus, gpus, options, program, .. } = self.settings;
        let script = folder.join("worker.sh");
        files::write(&script, SCRIPT)?;
        let program = program.as_ref().map_or_else(std::env::current_exe, |program| Ok(program.into()))?;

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
            .args([folder, &script, &program])
            .args(["--jobs", &cpus.to_string(), "worker"])
            .arg(folder);

        let mut submitted = SUBMITTED.lock().unwrap();
        *submitted = true;
        let answer = output(&mut sbatch)?;
        // The answer is the job's number, and perhaps `;` and the cluster's name.
        let number = answer.lines().last().and_then(|line| line.split(';').next()?.trim().parse().ok());
        number.with_context(|| format!("sbatch gave no job number, but: {answer}"))
    }

    /// This process's tasks that are waiting, running or still ending.
    pub fn live_tasks(&self) -> Result<HashSet<TaskId>> {
        let mut squeue = Command::new("squeue");
        squeue.args(["--all", "--array", "--noheader", "--format=%F %K", "--name", &JOB_NAME]);
        // Users set these to narrow their own listings, which here would make live jobs look lost.
        for (variable, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"SQUEUE_")) {
            squeue.env_remove(variable);
        }
        let task = |line: &str| line.split_once(' ').and_then(|(job, task)| job.parse().ok().zip(task.parse().ok()));
        Ok(output(&mut squeue)?.lines().filter_map(task).collect())
    }
}

/// Cancels every Slurm job of this process. None can be submitted for as long as the result is held.
pub fn cancel_all() -> impl Sized {
    let submitted = SUBMITTED.lock().unwrap();
    if *submitted && let Err(error) = output(Command::new("scancel").args(["--name", &JOB_NAME])) {
        tracing::warn!("{error:#}\nhint: run `scancel --name {}`", *JOB_NAME);
    }
    submitted
}

fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().to_string_lossy().into_owned();
    let output = command.stdin(Stdio::null()).output().map_err(|error| {
        anyhow::anyhow!("cannot run {name}: {error}\nhint: --executor slurm needs a machine that can submit Slurm jobs")
    })?;
    ensure!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
