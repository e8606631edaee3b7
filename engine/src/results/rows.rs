//! The result tables. Sizes without `total_` are the head's.
//!
//! A field that ends in `error` holds the task's metric, and its column is named after that: `val_mae`, `log_loss`.

use engine_runtime::job::Span;

use crate::table;

/// The start of the names of the columns of `trials` that hold genes.
pub const GENE_PREFIX: &str = "gene.";

table! {
    /// A run's winner. `extra` has the task's other figures, such as `val_yaw` and `test_accuracy`.
    SummaryRow in "summary" {
        genome: String,
        fitness: f64,
        val_error: f64,
        /// On the first test set, after the final training.
        test_error: Option<f64>,
        params: u64,
        head_mb: f64,
        mflops: f64,
        total_mb: f64,
        total_mflops: f64,
        /// The winner's file in `models/`, without the ending.
        model: Option<String>,
        /// Candidates that were trained.
        trials: usize,
        /// Samples trained on by the search and by ranking its leaders again, cached or not.
        samples: u64,
        stop: String,
    }
}

table! {
    /// A distinct candidate of a run. `extra` has each fitness component, and each gene after [`GENE_PREFIX`]. Where
    /// they apply, it has the measured `ms`, the `reason` of a script's rejection, and the `model` of a final training.
    TrialRow in "trials" {
        trial: usize,
        iteration: usize,
        genome: String,
        /// `ok`, `pruned`, `diverged`, `rejected` or `infeasible`.
        status: String,
        /// The best epoch's.
        val_error: Option<f64>,
        params: u64,
        head_mb: f64,
        mflops: f64,
        /// Results of format 1 lack it.
        total_mb: Option<f64>,
        total_mflops: f64,
        fitness: Option<f64>,
        epochs: usize,
        /// Samples trained on, cached or not.
        samples: u64,
    }
}

table! {
    /// An epoch of a training.
    EpochRow in "epochs" {
        genome: String,
        /// `search`, `rerank` or `final`.
        phase: String,
        train_seed: u64,
        /// From 1.
        epoch: usize,
        train_loss: f64,
        /// Missing in a final training, which has no data held out.
        val_error: Option<f64>,
    }
}

table! {
    /// A final model on a test set. `extra` has the task's other figures, those of a constant answer and of the
    /// uncertainty, and `total_mflops`, which results of format 1 lack.
    TestRow in "tests" {
        model: String,
        genome: String,
        /// 1 for the run's winner, and 0 for a trial that `final.trials` names.
        rank: usize,
        dataset: String,
        n: usize,
        /// Images left out because the detector found no face in them.
        missed: usize,
        error: f64,
        /// The numbers that the model file stores for the head. Kernel taps that only meet padding are not among them.
        head_weights: u64,
        /// As stored.
        head_mb: f64,
        total_mb: f64,
    }
}

table! {
    /// A final model on a test image. `extra` has `true_NAME` and `NAME` for each angle or column of the task,
    /// the uncertainty, the image's `group`, and the dataset's own columns.
    PredictionRow in "predictions" {
        model: String,
        dataset: String,
        image: String,
    }
}

table! {
    /// A stage or a training. Work that several runs share is computed for one of them and cached for the others.
    TimingRow in "timings" {
        /// `dataset`, `features`, `trial`, `rerank`, `final`, `test`, ...
        stage: String,
        /// The dataset or the genome.
        subject: String,
        cached: bool,
        seconds: f64,
        /// Images extracted, or samples trained on.
        samples: u64,
    }
}

impl TimingRow {
    /// `computed` is `None` for cached work.
    pub fn new(stage: &str, subject: &str, computed: Option<Span>, samples: u64) -> Self {
        let (cached, seconds) = (computed.is_none(), computed.map_or(0.0, |span| span.seconds()));
        Self { stage: stage.to_owned(), subject: subject.to_owned(), cached, seconds, samples, ..Self::default() }
    }
}

table! {
    /// A layer of a run's winner.
    LayerRow in "layers" {
        genome: String,
        name: String,
        kind: String,
        kernel: usize,
        height: usize,
        width: usize,
        channels: usize,
        params: u64,
        mflops: f64,
    }
}

table! {
    /// A sample's label. It is listed under the first run that uses its dataset in that role.
    AngleRow in "angles" {
        dataset: String,
        /// `train`, `validation` or `test`.
        role: String,
        yaw: f64,
        pitch: f64,
        roll: Option<f64>,
    }
}

table! {
    /// Like [`AngleRow`], outside pose. `extra` has the task's columns.
    LabelRow in "labels" {
        dataset: String,
        role: String,
    }
}

table! {
    /// A picture for the report.
    PictureRow in "pictures" {
        /// `activation` or `worst`.
        kind: String,
        /// The layer or the dataset.
        group: String,
        label: String,
        png: Vec<u8>,
    }
}

table! {
    /// A method on the test persons' tasks of one size. Each person has the same weight.
    FewShotRow in "few_shot" {
        method: String,
        ways: usize,
        shots: usize,
        tasks: usize,
        persons: usize,
        mae: f64,
        /// Half the width of the 95% interval over persons. Missing for a single person.
        ci95: Option<f64>,
        /// How much lower the error is than with no adaptation on the same tasks.
        gain: f64,
        /// Likewise over persons, and paired.
        gain_ci95: Option<f64>,
        yaw: f64,
        pitch: f64,
        roll: Option<f64>,
        val_mae: f64,
        /// The inner rate or the ridge penalty that the validation persons chose.
        setting: Option<f64>,
        /// Whether the validation persons chose this method.
        chosen: bool,
        /// The run's file in `models/`, without the ending, in the rows that it was chosen by.
        model: Option<String>,
    }
}

table! {
    /// A method on one person's tasks of one size.
    PersonRow in "few_shot_persons" {
        method: String,
        ways: usize,
        shots: usize,
        person: String,
        /// `validation` or `test`.
        role: String,
        mae: f64,
    }
}

table! {
    /// A step of meta-training. A loss is the mean squared error on query images after adaptation.
    EpisodeRow in "episodes" {
        method: String,
        ways: usize,
        /// From 1.
        episode: usize,
        train_loss: f64,
        /// On fixed tasks of the test persons, now and then. It steers nothing.
        test_loss: Option<f64>,
    }
}
