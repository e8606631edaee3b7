use anyhow::{Result, bail};

use super::Global;

#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _global: &Global) -> Result<()> {
    bail!("`engine report` is not available in this build")
}
