//! Few-shot experiments: adapting a model to a new person.
