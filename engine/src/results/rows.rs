//! The result tables. Errors are in degrees. Sizes without `total_` are the head's.

use crate::table;

/// The start of the names of the columns of `trials` that hold genes.
pub const GENE_PREFIX: &str = "gene.";

table! {
    /// A run's winner.
    SummaryRow in "summary" {
        genome: String,
        fitness: f64,
        val_mae: f64,
        val_yaw: f64,
        val_pitch: f64,
        val_roll: Option<f64>,
        /// On the first test set, after the final training.
        test_mae: Option<f64>,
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
    /// A distinct candidate of a run. `extra` has each fitness component, and each gene after [`GENE_PREFIX`].
    TrialRow in "trials" {
        trial: usize,
        iteration: usize,
        genome: String,
        /// `ok`, `diverged`, `pruned` or `infeasible`.
        status: String,
        /// The best epoch's.
        val_mae: Option<f64>,
        params: u64,
        head_mb: f64,
        mflops: f64,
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
        val_mae: Option<f64>,
    }
}

table! {
    /// A final model on a test set.
    TestRow in "tests" {
        model: String,
        genome: String,
        /// 1 for the run's winner.
        rank: usize,
        dataset: String,
        n: usize,
        /// Images left out because the detector found no face in them.
        missed: usize,
        yaw: f64,
        pitch: f64,
        roll: Option<f64>,
        mae: f64,
        geodesic: Option<f64>,
        /// The `mae` of always answering zero.
        zero_mae: f64,
        /// The numbers that the model file stores for the head. Kernel taps that only meet padding are not among them.
        head_weights: u64,
        /// As stored.
        head_mb: f64,
        total_mb: f64,
    }
}

table! {
    /// A final model on a test image. `extra` has the dataset's own columns.
    PredictionRow in "predictions" {
        model: String,
        dataset: String,
        image: String,
        true_yaw: f64,
        true_pitch: f64,
        true_roll: Option<f64>,
        yaw: f64,
        pitch: f64,
        roll: f64,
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
