//! Learners that adapt to a person from a few images.
