//! `engine schema`

use anyhow::Result;

use super::output;
use crate::spec::schema;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Example:
  engine schema > experiments/schema.json
Editors that use Taplo or Tombi then help with any file whose first line is
  #:schema ./schema.json")]
pub struct Args {
    /// Print the schema of dataset files instead
    #[arg(long)]
    dataset: bool,
    /// Print a reference of all keys, in Markdown
    #[arg(long, conflicts_with_all = ["dataset", "json"])]
    markdown: bool,
}

pub fn run(args: Args) -> Result<()> {
    if args.markdown {
        return output::line(schema::reference().trim_end());
    }
    output::line(format!("{:#}", if args.dataset { schema::dataset() } else { schema::experiment() }))
}
