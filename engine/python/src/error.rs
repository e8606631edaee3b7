//! The engine's errors as Python's exceptions.

use std::io;

use pyo3::exceptions::{PyException, PyFileNotFoundError, PyPermissionError};
use pyo3::prelude::*;

pyo3::create_exception!(experiment_engine, EngineError, PyException, "What the command prints after `error:`.");

/// Does `work` without the interpreter's lock.
pub fn unlocked<T: Send>(python: Python, work: impl FnOnce() -> anyhow::Result<T> + Send) -> PyResult<T> {
    python.detach(work).map_err(|error| {
        let message = format!("{error:#}");
        match error.downcast_ref().map(io::Error::kind) {
            Some(io::ErrorKind::NotFound) => PyFileNotFoundError::new_err(message),
            Some(io::ErrorKind::PermissionDenied) => PyPermissionError::new_err(message),
            _ => EngineError::new_err(message),
        }
    })
}
