//! The tables of a few-shot run. Errors are in degrees.

use crate::table;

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
